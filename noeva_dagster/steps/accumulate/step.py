from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import RunContext, StepContext
from noeva_dagster.engine.inquiry import Inquiry, close_earlier_inquiries
from noeva_dagster.engine.protocols import Asking, Remembering
from noeva_dagster.engine.step import Outcome
from noeva_dagster.formats.statements import OF_STATEMENT, is_pending
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.keys import is_missing, key_of
from noeva_dagster.model.options import Names, Text
from noeva_dagster.model.questions import IS_QUESTION
from noeva_dagster.model.records import (
    DEAD_STREAM,
    DROPPED_STREAM,
    FILE,
    IDENTITY,
    KEY,
    LINE,
    ORIGIN,
    PLACE,
    ROW,
    WHY,
    Kind,
    Record,
    alike,
    digest,
    fields_of,
    file_origin,
    identity_of,
    origin_of,
    pick,
    require_fields,
)
from noeva_dagster.model.refusals import fault
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import DEPENDENT, LASTING, STEP, Shares
from noeva_dagster.steps.accumulate import book, conflicts, given
from noeva_dagster.steps.accumulate.book import EDGES, Evidence
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, WORKING, keys_of, with_fields
from noeva_dagster.steps.accumulate.files import (
    ASKED,
    NEW,
    ROWS,
    Listed,
    Listing,
    candidates,
    fields_by_file,
    file_origins,
    listed_in,
    replaced_in,
    shares_of,
    stored_files,
    stored_rows,
)


class Accumulate(Remembering, Asking):
    """Keeps a book across runs from exports that overlap.

    Of rows that are the `same`, it holds as many as the most that any one file had, so true twins stay and nothing
    doubles. If they differ in another field, it asks which is right. A bank's holds, whose `status` is `pending`, never
    enter it. The step reports how many rows were `new`.
    """

    action: Literal["accumulate"] = "accumulate"
    same: Annotated[Names, Field(min_length=1)]
    """The fields that make two rows the same, such as the account, date, amount and text. A row that lacks its date, or
    without a date any of them, is refused."""
    replace: Literal["never", "file"] = "never"
    """When a file of the same name comes. `never` keeps all rows. `file` takes back those that only its earlier version
    had, once none of the new one is refused."""
    emit: Literal["all", "new"] = "all"
    """The whole book, or the rows that no other run has given."""
    running: Text = "balance"
    """Where two files share only their edge day and have the same row on it, this field tells whether it is one row or
    two, or else `opening` and `closing` do. With neither, it asks."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    questions: ClassVar = {
        conflicts.CONFLICT: conflicts.CHOICES,
        book.TWIN: book.CHOICES,
        given.WITHDRAWN: given.CHOICES,
    }
    fixed = Remembering.fixed | {"emit"}
    example = "{name: book, action: accumulate, same: [account, date, amount, description]}"

    @property
    def gives_all(self) -> bool:
        return self.emit == "all"

    def check(self) -> None:
        if len(set(self.same)) < len(self.same):
            raise OptionError("names a field twice", "same")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run = context.run
        inputs = alike([*context.inputs.values(), pl.DataFrame(schema=IDENTITY)])
        arrived = pl.concat(inputs, how="diagonal").drop(KEY, strict=False)
        own, refused, pending = self._booked(require_fields(arrived, self.same, "same"), context)
        others = run.shares_of(self.name).by_arrival()
        earlier = others.pop(run.arrival, None)
        listings = [Listing(arrival, share, listed_in(share)) for arrival, share in others.items()]
        listing = self._listing(own, listings, context)
        listings = sorted([*listings, listing], key=lambda each: each.arrival)
        files = stored_files(listings)
        replaced = {origin: files.pop(origin) for origin in self._replaced(listings) if origin in files}

        like = None
        withdrawn = own.clear()
        if self.gives_all:
            notes = [share.note(STEP) for share in shares_of(files)]
            run.memory.require_room_for_all(sum(note["height"] for note in notes), sum(note["size"] for note in notes))
        else:
            withdrawn = self._keyed(stored_rows(replaced, own, None))
            like = self._touched([own, withdrawn], earlier, others.values())
        rows = self._keyed(stored_rows(files, own, like))
        if like is not None:
            rows = rows.filter(pl.col(KEY).is_in(keys_of(like, self.same).implode()))
        rows = rows.with_row_index(AT)

        inquiry = Inquiry(context, rows.drop(AT, *EDGES, strict=False))
        compared = self._compared(rows, context)
        rows = book.with_entries(rows, inquiry)
        rows = conflicts.with_conflicts_settled(rows, compared, fields_by_file(files, own), inquiry)
        rows = given.with_replaced(rows, withdrawn.drop(EDGES, strict=False), compared)
        comparison = given.compared_with_given(rows, others.values(), self.same, like)
        new = comparison.new
        late_inquiry = Inquiry(context, rows.drop(WORKING))
        if not self.gives_all:
            new = self._without_replacements(comparison, late_inquiry)

        origin = origin_of(context.key, "" if self.gives_all else str(run.arrival), digest("book"))
        stored = own.filter(file_origins(own).is_in([each.origin for each in listing.files if each.is_stored]))
        run.folder.save_records(self.name + ROWS, stored)
        run.folder.save_records(self.name + NEW, pick(new, dict.fromkeys([*self.same, *IDENTITY])))
        asked = sorted(inquiry.positions | late_inquiry.positions)
        if asked:
            run.folder.save_records(self.name + ASKED, pick(rows[asked], self.same))
        is_own = own.select(ORIGIN, ROW)
        note = {"files": listing.files, "origin": origin, "base": self._version(run), LASTING: True}
        if earlier and not self.gives_all:
            note[DEPENDENT] = new.join(is_own, on=[ORIGIN, ROW], how="anti").height > 0
        run.folder.save_note(self.name, note | {"height": stored.height, "size": int(stored.estimated_size())})

        entries = rows.filter(STANDS)
        entries = entries if entries[ENTRY].is_sorted() else entries.sort(ENTRY)
        key = pl.format("{}#{}", KEY, pl.int_range(1, pl.len() + 1).over(KEY))
        entries = entries.with_columns(key.alias(KEY))
        passed = entries if self.gives_all else entries.filter(pl.col(AT).is_in(new[AT].implode()))
        brought = passed.select(ORIGIN, ROW).join(is_own, on=[ORIGIN, ROW], how="semi").height
        left_out = rows.filter(pl.col(WHY).is_not_null()).join(is_own, on=[ORIGIN, ROW], how="semi")
        questions = [inquiry.refused(), late_inquiry.refused()]
        return Outcome(
            passed.with_columns(pl.lit(origin, pl.Categorical).alias(ORIGIN)).drop(WORKING),
            [*refused, *questions],
            filtered=pending.height + left_out.height,
            merged=own.height - brought - left_out.height,
            records_in=arrived.height + passed.height - brought + sum(part.height for part in questions),
            dropped=[
                identity_of(pending).with_columns(pl.lit("being pending").alias(WHY)),
                pick(left_out, [*IDENTITY, WHY]),
            ],
            figures={"new": new.height},
        )

    def _keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = with_fields(rows, self.same)
        return rows.with_columns(keys_of(rows, self.same))

    def _replaced(self, listings: Sequence[Listing]) -> list[str]:
        return sorted(replaced_in(listings)) if self.replace == "file" else []

    def _compared(self, rows: pl.DataFrame, context: StepContext) -> list[str]:
        """The fields in which two rows that are the same must agree: all but those that say something of the file."""
        of_files = {*_file_fields(context), "statement", "opening", "closing", self.running} - {"account", "currency"}
        return [name for name in fields_of(rows) if name not in {*self.same, *of_files, *EDGES, AT}]

    def _without_replacements(self, comparison: given.Comparison, inquiry: Inquiry) -> pl.DataFrame:
        """A row that takes the place of a delivered one waits, since the destination would otherwise have both."""
        waiting = [
            row[KEY]
            for row in comparison.withdrawn.iter_rows(named=True)
            if inquiry.ask(given.withdrawal(row), row[AT]) is None
        ]
        return comparison.new.filter(~pl.col(KEY).is_in(waiting))

    def _booked(
        self, arrived: pl.DataFrame, context: StepContext
    ) -> tuple[pl.DataFrame, list[pl.DataFrame], pl.DataFrame]:
        """The rows for the book, the refused ones, and a bank's holds."""
        for name in self.same:
            if arrived.schema[name].is_nested():
                raise StepError(f"`same` names `{name}`, which is a list")
        pending = is_pending(arrived) & _is_from_a_bank(context)
        rows, refused = arrived.filter(~pending), list[pl.DataFrame]()
        date = next((name for name in self.same if arrived.schema[name] in (pl.Date, pl.Datetime)), None)
        for name in [date] if date else self.same:
            if (lacks := is_missing(key_of([rows[name]]))).any():
                cause = "missing, and `accumulate` needs it"
                errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)))
                why = fault("invalid_record", pl.lit(f"{name}: {cause}"), pl.lit(None), errors=errors)
                rows, refused = rows.filter(~lacks), [*refused, rows.filter(lacks).with_columns(why)]
        return (
            book.with_edges(rows, Evidence(date, "account", "opening", "closing", self.running)),
            refused,
            arrived.filter(pending),
        )

    def _listing(self, own: pl.DataFrame, others: Sequence[Listing], context: StepContext) -> Listing:
        """What this run says of its own files."""
        arrival = context.run.arrival
        before = stored_files(each for each in others if each.arrival < arrival)
        hashes = pl.DataFrame(
            {"file": file_origins(own), "hash": own.with_columns(pl.col(pl.Categorical).cast(pl.String)).hash_rows()}
        )
        prints = {
            file: f"{count}-{total}"
            for file, count, total in hashes.group_by("file").agg(pl.len(), pl.sum("hash")).iter_rows()
        }
        letters = context.letters_upstream().values()
        flawed = {
            file_origin(origin) for each in letters for origin in each.select(pl.col(ORIGIN).unique()).collect()[ORIGIN]
        }
        arrived = context.source_files if context.inputs.keys() == context.position.lineages.keys() else ()
        files = []
        for origin in dict.fromkeys([*hashes["file"].unique(maintain_order=True), *arrived]):
            if origin in prints or origin not in flawed:
                fingerprint = prints.get(origin, "")
                is_stored = origin not in before or before[origin].fingerprint != fingerprint
                files.append(Listed(origin, origin not in flawed, fingerprint, is_stored))
        return Listing(arrival, None, files)

    def _touched(
        self, own: Sequence[pl.DataFrame], earlier: RunFolder | None, others: Iterable[RunFolder]
    ) -> pl.DataFrame:
        """Besides its own rows, a run answers for those that were asked about, and for what its arrival gave before."""
        parts = [*own, *(share.records(STEP + ASKED) for share in others if share.has_records(STEP + ASKED))]
        if earlier:
            parts.append(given.given_by(earlier, self.same, None))
            parts += [earlier.records(STEP + ASKED)] if earlier.has_records(STEP + ASKED) else []
        return pl.concat(alike([pick(with_fields(rows, self.same), self.same) for rows in parts]))

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        super().commit(run, operations, delivered)
        close_earlier_inquiries(run, operations, self.name)

    def is_outdated(self, run: RunContext) -> bool:
        return (run.earlier and run.earlier.note(self.name).get("base")) != self._version(run)

    def _version(self, run: RunContext) -> str:
        return digest(
            *(
                share.run_id
                for arrival, share in run.shares_of(self.name).by_arrival().items()
                if arrival != run.arrival
            )
        )

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        return {run.folder.note(self.name)["origin"]: SourceFile(run.key_of(self.name), "", replaces=True)}

    def _same_as(self, record: Record, rows: pl.LazyFrame) -> pl.DataFrame:
        schema = rows.collect_schema()
        like = pl.DataFrame([pl.Series(name, [record.get(name)], schema.get(name), strict=False) for name in self.same])
        found = with_fields(candidates(rows, like), self.same)
        return found.filter(keys_of(found, self.same) == keys_of(like, self.same)[0])

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if folder.has_records(self.name):
            same = self._same_as(record, folder.scan(self.name))
            itself = same.filter(pl.col(FILE) == record[FILE], pl.col(ROW) == record[ROW])
            yield self.name, itself if itself.height else same.head(1)

    def merged_rows(self, given: pl.LazyFrame, folder: RunFolder) -> pl.LazyFrame:
        others = [folder.scan(name) for name in (self.name, self.name + DROPPED_STREAM) if folder.has_records(name)]
        if folder.has_records(self.name + DEAD_STREAM):
            refused = folder.dead_letters(self.name).filter(~IS_QUESTION)
            others.append(refused.select(_file=pl.col("file").cast(pl.Categorical), _row="row", _line="line"))
        for rows in others:
            given = given.join(rows, on=PLACE, how="anti", nulls_equal=True, maintain_order="left")
        return given

    def provenance(self, record: Record, folder: RunFolder, streams: Sequence[str], shares: Shares) -> str:
        stored = [share.scan(STEP + ROWS) for share in shares.by_arrival().values()]
        found = pl.concat(
            self._same_as(record, rows).select(PLACE) for rows in (*stored, folder.scan(self.name + ROWS))
        )
        lines = found.unique(maintain_order=True).group_by(FILE, maintain_order=True).agg(pl.col(LINE).drop_nulls())
        places = (
            f"{file} (line {', '.join(map(str, numbers))})" if numbers else file for file, numbers in lines.iter_rows()
        )
        return f"in the book, from {' and '.join(places)}"


def _file_fields(context: StepContext) -> set[str]:
    notes = map(context.run.folder.note, context.position.parsers)
    return {name for note in notes for name in note.get("file_fields", ())}


def _is_from_a_bank(context: StepContext) -> bool:
    """Whether the rows were read from statements, or proved as such."""
    steps = {name for lineage in context.position.lineages.values() for name in lineage}
    reports = map(context.run.folder.report, steps)
    is_proved = any(report and report.action == "reconcile" for report in reports)
    return is_proved or _file_fields(context) >= set(OF_STATEMENT)
