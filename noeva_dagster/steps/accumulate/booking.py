"""One run's work on a book: it loads the rows that matter, finds their entries, and asks what it must."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import Inquiry
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import KEY, WHY, fields_of
from noeva_dagster.state.gaps import Gap
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.state.statements import Statement
from noeva_dagster.steps.accumulate import conflicts, emitted
from noeva_dagster.steps.accumulate.by_evidence import LinedBook
from noeva_dagster.steps.accumulate.by_key import with_entries_by_key
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, identifying_values, keys_of, with_fields
from noeva_dagster.steps.accumulate.exports import day_as_number, days_of
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import ASKED, BookFile, Narrowing, fields_by_file, shares_of, stored_rows
from noeva_dagster.steps.accumulate.inherited import INHERITED, inherited_fields, with_inherited_kept
from noeva_dagster.steps.accumulate.scope import (
    Days,
    DaySpan,
    days_with_ids_of,
    overlaps,
    spans_by_file,
    stored_spans,
    with_stated_periods,
    within,
)

_FORMER_COLUMNS = ("_starts", "_ends", "_opens", "_closes", "_balance")  # of rows stored in format 2


class Booking:
    """Makes the book, or a part of it, for one run.

    `rows` are those of `files`, each with its entry. `own` are this run's, which no share has yet.
    """

    def __init__(
        self,
        fields: BookFields,
        files: Mapping[str, BookFile],
        own: pl.DataFrame,
        shares: Mapping[int, RunFolder],
        statements: Sequence[Statement],
        context: StepContext,
    ) -> None:
        self._fields = fields
        self._files = files
        self._own = own
        self._shares = shares
        self._context = context
        self._statements = statements
        self.rows = own.clear()
        self.lined: LinedBook | None = None
        self.like: pl.DataFrame | None = None  # the rows that it answers for, unless that is the whole book
        self._matters: pl.Series | None = None  # for each row, whether it is one of those

    def load_all(self) -> None:
        notes = [share.note(STEP) for share in shares_of(self._files)]
        height = sum(note["height"] for note in notes)
        size = sum(note["size"] for note in notes)
        self._context.run.memory.require_room_for_all(height, size)
        self._book(self.keyed(self._files).with_row_index(AT))

    def load_near(self, withdrawn: pl.DataFrame, gaps: Sequence[Gap]) -> None:
        """Loads and books only the rows that can bear on those which this run answers for."""
        like = self._answered_for(withdrawn)
        if self._fields.date is None:
            rows = self.keyed(self._files, like)
            keys = keys_of(like, self._fields.same)
            self._book(rows.filter(pl.col(KEY).is_in(keys.implode())).with_row_index(AT))
            self.like = like
            return

        stored = stored_spans(self._files, self._fields)
        own_spans = with_stated_periods(spans_by_file(self._own.lazy(), self._fields), self._statements)
        wanted = [*own_spans.values(), *self._days_in_question(like, gaps)]
        is_first_proof = not any(INHERITED in share.note(STEP) for share in self._shares.values())
        if is_first_proof:  # of a book from a home of format 2
            wanted += overlaps(stored.values())
        days = Days(wanted)
        rows = self._rows_near(days, with_stated_periods(stored, self._statements) | own_spans)
        self._matters = days.have(days_of(rows, self._fields)) if rows.height else rows[AT].is_null()
        self._book(rows)

        entries = self.rows[ENTRY].filter(self._matters)
        self.rows = self.rows.filter(pl.col(ENTRY).is_in(entries.implode()))
        self.like = identifying_values([like, self.rows], self._fields)

    def _answered_for(self, withdrawn: pl.DataFrame) -> pl.DataFrame:
        """Besides its own rows, a run answers for those that were asked about, and for what its arrival gave before."""
        parts = [self._own, withdrawn]
        for share in self._shares.values():
            if share.has_records(STEP + ASKED):
                parts.append(share.records(STEP + ASKED))
        earlier = self._shares.get(self._context.run.arrival)
        if earlier:
            parts.append(emitted.emitted_by(earlier, self._fields.identifying, None))
        return identifying_values(parts, self._fields)

    def _days_in_question(self, like: pl.DataFrame, gaps: Sequence[Gap]) -> list[DaySpan]:
        """Lists the days of the gaps, of stored rows that have a new row's id, and of the rows in `like`."""
        spans = [DaySpan(*map(day_as_number, gap.days)) for gap in gaps if all(gap.days)]
        spans += days_with_ids_of(self._own, self._files, self._fields)
        if like.height:
            spans += [DaySpan(day, day) for day in days_of(like, self._fields).drop_nulls().unique()]
        return spans

    def _rows_near(self, days: Days, spans: Mapping[str, DaySpan]) -> pl.DataFrame:
        """Loads each file whose span comes near these days. `spans` is by origin."""
        near = {
            origin: file for origin, file in self._files.items() if origin in spans and days.are_near(spans[origin])
        }
        narrowing = within(self._fields, [spans[origin] for origin in near])
        return self.keyed(near, within=narrowing).with_row_index(AT)

    def keyed(
        self, files: Mapping[str, BookFile], like: pl.DataFrame | None = None, within: Narrowing = pl.LazyFrame.lazy
    ) -> pl.DataFrame:
        rows = stored_rows(files, self._own, like, within).drop(_FORMER_COLUMNS, strict=False)
        filled = with_fields(rows, self._fields.same)
        return rows.with_columns(keys_of(filled, self._fields.same))

    def _book(self, rows: pl.DataFrame) -> None:
        fields = self._fields
        self._loaded = rows
        self.inquiry = Inquiry(self._context, rows.drop(AT))
        self.compared = [name for name in fields_of(rows) if name not in {*fields.same, *fields.of_files, AT}]
        if fields.date and rows.height:
            self.lined = LinedBook(rows, fields, self._files, self._statements, self._ask)
            self.lined.keep_breaks_at(self._matters)
            rows = with_inherited_kept(self.lined.rows, self._inherited(), self._ask)
        else:
            rows = with_entries_by_key(rows)
        if not (fields.is_proved and fields.date):
            stored_fields = fields_by_file(self._files, self._own)
            rows = conflicts.with_conflicts_settled(rows, self.compared, stored_fields, self._ask)
        self.rows = rows

    def _ask(self, question: Question, position: int) -> str | None:
        """Asks the question if it is about a row that matters, and otherwise only looks for an answer.

        At the rim of what was loaded, a doubt may be one that a file further off settles.
        """
        if self._matters is None or self._matters[position]:
            return self.inquiry.ask(question, position)
        return self.inquiry.answer_to(question, position)

    def _inherited(self) -> dict[str, Sequence[str]]:
        """Gives by origin, for each file that was booked in format 2, the fields that told its rows apart."""
        arrivals = {file.arrival for file in self._files.values()} & self._shares.keys()
        same_by_arrival = {arrival: inherited_fields(self._shares[arrival]) for arrival in arrivals}
        same_by_file: dict[str, Sequence[str]] = {}
        for origin, file in self._files.items():
            same = same_by_arrival.get(file.arrival)
            if same:
                same_by_file[origin] = same
        return same_by_file

    def asked_rows(self) -> pl.DataFrame:
        """Returns the rows that were asked about or left out.

        Every later run looks at these again, since an answer may be given or taken back at any time.
        """
        disputed = self.lined.disputed if self.lined else set()
        positions = self.inquiry.positions | disputed
        left_out = self.rows.filter(pl.col(WHY).is_not_null())[AT]
        return self._loaded.filter(pl.col(AT).is_in(sorted(positions.union(left_out))))
