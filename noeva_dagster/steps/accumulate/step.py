from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, ClassVar, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import close_earlier_inquiries
from noeva_dagster.engine.protocols import Asking, Remembering
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Inflow, Outcome
from noeva_dagster.formats.banks.statements import OF_STATEMENT
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Names, Text
from noeva_dagster.model.questions import IS_QUESTION
from noeva_dagster.model.records import (
    DEAD_STREAM,
    DROPPED_STREAM,
    FILE,
    IDENTITY,
    KEY,
    ORIGIN,
    PLACE,
    ROW,
    WHY,
    Kind,
    Record,
    alike,
    digest,
    identity_of,
    origin_of,
    pick,
    require_fields,
)
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.gaps import Gap
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import DEPENDENT, LASTING, REPEATS, STEP, Shares
from noeva_dagster.steps.accumulate import conflicts, emitted, inherited, tracing
from noeva_dagster.steps.accumulate.balances import Balances
from noeva_dagster.steps.accumulate.booking import Booking
from noeva_dagster.steps.accumulate.bundles import Bundles, each_once
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, WORKING, identifying_values, with_fields
from noeva_dagster.steps.accumulate.exports import wording_fields
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import (
    ASKED,
    NEW,
    ROWS,
    ArrivalListing,
    BookFile,
    file_origins,
    listed_in,
    replaced_in,
    stored_files,
)
from noeva_dagster.steps.accumulate.intake import Intake, listing_of
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.reconcile.proof import ACCOUNT, AMOUNT, BALANCE, CLOSING, CURRENCY, DATE, OPENING, STATEMENT
from noeva_dagster.steps.reconcile.step import KNOWN_BY_NAME, Reconcile


@dataclass(frozen=True)
class _Book:
    """The book as one run has made it."""

    rows: pl.DataFrame  # of all files that the run looked at, each with its entry
    new: pl.DataFrame  # those that stand in the book, and that no other run has emitted
    questions: list[pl.DataFrame]  # the records of the open ones
    asked: list[pl.DataFrame]  # rows that every later run must look at again


class Accumulate(Remembering, Asking):
    """Keeps a book across runs from exports that overlap, so that true twins stay and nothing doubles.

    After `reconcile` it tells movements apart by the bank's balances, ids and amounts, and keeps the first wording.
    Otherwise it holds, of rows that are the `same`, as many as the most that one file had. What the evidence cannot
    settle is a [question](guides/statements.md#questions). A bank's holds, whose `status` is `pending`, never enter
    the book. The step reports how many rows were `new`.
    """

    action: Literal["accumulate"] = "accumulate"
    same: Annotated[Names, Field(min_length=1)] | None = None
    """The fields that make two rows the same, such as an order's id. Not needed after `reconcile`. A row that lacks its
    date, or without a date any of them, is refused."""
    replace: Literal["never", "file"] = "never"
    """When a file of the same name comes. `never` keeps all rows. `file` takes back those that only its earlier version
    had, once none of the new one is refused."""
    emit: Literal["all", "new"] = "all"
    """The whole book, or the rows that no other run has given."""
    running: Text = "balance"
    """Without `reconcile`: the field with the balance after each row, which tells one row from two."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    questions: ClassVar = {
        **doubts.CHOICES,
        conflicts.CONFLICT: conflicts.CHOICES,
        emitted.WITHDRAWN: emitted.CHOICES,
        inherited.DOUBLED: inherited.CHOICES,
    }
    fixed = Remembering.fixed | {"emit"}
    example = "{name: book, action: accumulate}"
    field_references: ClassVar = {"same": Reference.NAMES, "running": Reference.NAMES}

    def why_name_is_fixed(self, field_name: str) -> str | None:
        return "knows the field by this name" if field_name in KNOWN_BY_NAME else None

    def check_inflow(self, inflow: Inflow) -> None:
        is_proved = any(isinstance(step, Reconcile) for step in inflow.steps)
        if self.same is None and not is_proved:
            raise OptionError("needs `same`, unless its rows come through a `reconcile` step")

    @property
    def gives_all(self) -> bool:
        return self.emit == "all"

    def check(self) -> None:
        if self.same and len(set(self.same)) < len(self.same):
            raise OptionError("names a field twice", "same")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run = context.run
        shares = self._usable_shares(run)
        arrived = self._arrived(context)
        fields = self._fields(arrived, shares.values(), context)
        intake = Intake.of(arrived, fields)

        others = Bundles(run.shares_of(self.name).bundles_path, shares, fields.same).updated_folders(run.arrival)
        others.pop(run.arrival, None)
        listings = [ArrivalListing(arrival, folder, listed_in(shares[arrival])) for arrival, folder in others.items()]
        listing = listing_of(intake.rows, listings, context)
        listings = sorted([*listings, listing], key=attrgetter("arrival"))
        files = stored_files(listings)
        replaced = {origin: files.pop(origin) for origin in self._replaced(listings) if origin in files}
        reconcile = _reconcile_before(context)
        balances = Balances(reconcile.name, replaced, context) if reconcile else None

        booking = Booking(fields, files, intake.rows, shares, balances.statements if balances else (), context)
        if self.gives_all:
            book = _whole_book(booking, each_once(others), fields)
        else:
            gaps = balances.narrow_gaps if balances else []
            book = _book_near_new_rows(booking, each_once(others), fields, replaced, gaps, context)

        note = self._note(listing, shares.get(run.arrival), context)
        if balances:
            findings, questions = balances.checked(booking.lined)
            note["findings"] = findings.as_note()
            book.questions.append(questions)
        if run.arrival in shares and not self.gives_all:
            of_other_arrivals = book.new.join(intake.rows.select(ORIGIN, ROW), on=[ORIGIN, ROW], how="anti")
            note[DEPENDENT] = not of_other_arrivals.is_empty()
        self._store(run.folder, fields, _rows_to_store(intake.rows, listing), book, note)
        return self._outcome(intake, book, note["origin"])

    def _arrived(self, context: StepContext) -> pl.DataFrame:
        inputs = alike([*context.inputs.values(), pl.DataFrame(schema=IDENTITY)])
        arrived = pl.concat(inputs, how="diagonal").drop(KEY, strict=False)
        return require_fields(arrived, self.same or (), "same")

    def _outcome(self, intake: Intake, book: _Book, origin: str) -> Outcome:
        """Accounts for every row. Those of earlier runs that pass count as having come in, and so do questions."""
        passed = self._passed(book.rows, book.new)
        own_places = intake.rows.select(ORIGIN, ROW)
        own_passed = passed.select(ORIGIN, ROW).join(own_places, on=[ORIGIN, ROW], how="semi").height
        left_out = book.rows.filter(pl.col(WHY).is_not_null()).join(own_places, on=[ORIGIN, ROW], how="semi")
        question_count = sum(part.height for part in book.questions)
        return Outcome(
            passed.with_columns(pl.lit(origin, pl.Categorical).alias(ORIGIN)),
            [*intake.refused, *book.questions],
            filtered=intake.pending.height + left_out.height,
            merged=intake.rows.height - own_passed - left_out.height,
            records_in=intake.height + passed.height - own_passed + question_count,
            dropped=[
                identity_of(intake.pending).with_columns(pl.lit("being pending").alias(WHY)),
                pick(left_out, [*IDENTITY, WHY]),
            ],
            figures={"new": book.new.height},
        )

    def _usable_shares(self, run: RunContext) -> dict[int, RunFolder]:
        """Gives the shares by arrival, without those that a pass can do without.

        A pass only makes its own share, and a later one that is damaged has a pass of its own.
        """
        shares = run.shares_of(self.name).by_arrival()
        if not (run.rerun.is_pass and self.gives_all):
            return shares
        return {arrival: share for arrival, share in shares.items() if arrival <= run.arrival or share.is_intact(STEP)}

    @property
    def _proof_fields(self) -> dict[str, str]:
        """Gives the field for each of the proof's columns, where no `reconcile` step names them."""
        usual = {name: name for name in (ACCOUNT, AMOUNT, OPENING, CLOSING)}
        return usual | {BALANCE: self.running, DATE: "", CURRENCY: "", STATEMENT: ""}

    def _fields(self, arrived: pl.DataFrame, shares: Iterable[RunFolder], context: StepContext) -> BookFields:
        reconcile = _reconcile_before(context)
        proof = reconcile.proof_fields if reconcile else self._proof_fields
        same = self.same or [proof[ACCOUNT], CURRENCY, proof[DATE], proof[AMOUNT], "description"]
        for name in same:
            if name in arrived.columns and arrived.schema[name].is_nested():
                raise StepError(f"`{name}` is a list, which cannot tell whether two rows are the same")

        schema = _latest_schema(arrived, shares)
        date = next((name for name in (proof[DATE], *same) if schema.get(name) in (pl.Date, pl.Datetime)), None)
        if date is None and self.same is None and arrived.height:
            raise StepError(
                f"give `{proof[DATE]}` the type `date` in a step before this one, or name the fields in `same`"
            )
        of_files = {*_file_fields(context), STATEMENT, proof[OPENING], proof[CLOSING], proof[BALANCE]}
        return BookFields(
            same=same,
            date=date,
            proof=proof | {DATE: date or ""},
            is_proved=reconcile is not None,
            of_files=frozenset(of_files - {proof[ACCOUNT], CURRENCY}),
            has_holds=reconcile is not None or _file_fields(context) >= set(OF_STATEMENT),
        )

    def _replaced(self, listings: Sequence[ArrivalListing]) -> list[str]:
        return sorted(replaced_in(listings)) if self.replace == "file" else []

    def _note(self, listing: ArrivalListing, earlier: RunFolder | None, context: StepContext) -> Record:
        arrival = "" if self.gives_all else str(context.run.arrival)
        return {
            "files": listing.files,
            "same": self.same,
            "origin": origin_of(context.key, arrival, digest("book")),
            "base": self._version(context.run),
            inherited.INHERITED: inherited.inherited_fields(earlier) if earlier else None,
            LASTING: True,
        }

    def _store(self, folder: RunFolder, fields: BookFields, own: pl.DataFrame, book: _Book, note: Record) -> None:
        folder.save_note(self.name, note | {"height": own.height, "size": int(own.estimated_size())})
        folder.save_records(self.name + ROWS, own)
        names = fields.identifying
        folder.save_records(self.name + NEW, pick(with_fields(book.new, names), dict.fromkeys([*names, *IDENTITY])))
        if any(part.height for part in book.asked):
            folder.save_records(self.name + ASKED, identifying_values(book.asked, fields))
        if not book.rows[STANDS].all():
            folder.save_records(self.name + REPEATS, tracing.repeats(book.rows, wording_fields(book.rows, fields)))

    def _passed(self, rows: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows that the step gives, each with a key that stays with it from run to run."""
        entries = rows.filter(STANDS)
        if not entries[ENTRY].is_sorted():
            entries = entries.sort(ENTRY)
        twin_number = pl.int_range(1, pl.len() + 1).over(KEY)
        entries = entries.with_columns(pl.format("{}#{}", KEY, twin_number).alias(KEY))
        if not self.gives_all:
            entries = entries.filter(pl.col(AT).is_in(new[AT].implode()))
        return entries.drop(WORKING)

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        super().commit(run, operations, delivered)
        close_earlier_inquiries(run, operations, self.name)

    def is_outdated(self, run: RunContext) -> bool:
        earlier = run.rerun.earlier
        base = earlier.note(self.name).get("base") if earlier else None
        return base != self._version(run)

    def _version(self, run: RunContext) -> str:
        """Returns a digest that changes with the share of any other arrival."""
        shares = run.shares_of(self.name).by_arrival()
        return digest(*(share.run_id for arrival, share in shares.items() if arrival != run.arrival))

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        return {run.folder.note(self.name)["origin"]: SourceFile(run.key_of(self.name), "", replaces=True)}

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if not folder.has_records(self.name):
            return
        book = folder.scan(self.name)
        file = record[FILE]
        row = record[ROW]
        repeats = self._repeats(folder, pl.col(FILE) == file, pl.col(ROW) == row)
        if repeats.height:
            file = repeats[tracing.ENTRY_FILE][-1]
            row = repeats[tracing.ENTRY_ROW][-1]
        there = book.filter(pl.col(FILE) == file, pl.col(ROW) == row).collect()
        # Two versions of a file have the same name, and so may have different rows in one place.
        same_fields = self._same_in(folder)
        if there.height != 1 and same_fields:
            same = tracing.same_as(record, book, same_fields)
            itself = same.filter(pl.col(FILE) == file, pl.col(ROW) == row)
            there = itself if itself.height else same
        yield self.name, there.tail(1)

    def _same_in(self, folder: RunFolder) -> list[str] | None:
        """Returns the `same` that the step had in this run, which may not be today's."""
        note = folder.note(self.name)
        if "same" in note:
            same: list[str] | None = note["same"]
            return same
        # A run of home format 2 did not note it, but stored just those fields of its new rows.
        return folder.scan(self.name + NEW).collect_schema().names()

    def _repeats(self, folder: RunFolder, *conditions: pl.Expr) -> pl.DataFrame:
        stream = self.name + REPEATS
        return folder.scan(stream).filter(*conditions).collect() if folder.has_records(stream) else pl.DataFrame()

    def merged_rows(self, given: pl.LazyFrame, folder: RunFolder) -> pl.LazyFrame:
        others = [folder.scan(name) for name in (self.name, self.name + DROPPED_STREAM) if folder.has_records(name)]
        if folder.has_records(self.name + DEAD_STREAM):
            refused = folder.dead_letters(self.name).filter(~IS_QUESTION)
            others.append(refused.select(_file=pl.col("file").cast(pl.Categorical), _row="row", _line="line"))
        for rows in others:
            given = given.join(rows, on=PLACE, how="anti", nulls_equal=True, maintain_order="left")
        return given

    def provenance(self, record: Record, folder: RunFolder, streams: Sequence[str], shares: Shares) -> str:
        file = record[FILE]
        row = record[ROW]
        as_repeat = self._repeats(folder, pl.col(FILE) == file, pl.col(ROW) == row)
        places = []
        if as_repeat.height and record.get(KEY) is None:
            file = as_repeat[tracing.ENTRY_FILE][-1]
            row = as_repeat[tracing.ENTRY_ROW][-1]
        same_fields = self._same_in(folder)
        if same_fields:
            holders = each_once(Bundles(shares.bundles_path, shares.by_arrival(), same_fields).folders())
            stored = [*(holder.scan(STEP + ROWS) for holder in holders), folder.scan(self.name + ROWS)]
            places += [tracing.same_as(record, rows, same_fields).select(PLACE) for rows in stored]
        if (file, row) != (record[FILE], record[ROW]):
            places.insert(0, pl.DataFrame([{FILE: file, ROW: row}], IDENTITY))
        places.append(pl.DataFrame([{name: record.get(name) for name in PLACE}], IDENTITY))
        places.append(self._repeats(folder, pl.col(tracing.ENTRY_FILE) == file, pl.col(tracing.ENTRY_ROW) == row))
        return f"in the book, from {tracing.in_words(pl.concat(places, how='diagonal'))}"


def _whole_book(booking: Booking, others: Sequence[RunFolder], fields: BookFields) -> _Book:
    booking.load_all()
    comparison = emitted.compared_with_emitted(booking.rows, others, fields.same, like=None)
    return _Book(booking.rows, comparison.new, questions=[booking.inquiry.refused()], asked=[booking.asked_rows()])


def _book_near_new_rows(
    booking: Booking,
    others: Sequence[RunFolder],
    fields: BookFields,
    replaced: Mapping[str, BookFile],
    gaps: Sequence[Gap],
    context: StepContext,
) -> _Book:
    """Makes as much of the book as `emit: new` needs, and asks about emitted rows that have left it."""
    of_replaced_files = booking.keyed(replaced)
    booking.load_near(of_replaced_files, gaps)
    rows = emitted.with_replaced(booking.rows, of_replaced_files, booking.compared)
    comparison = emitted.compared_with_emitted(rows, others, fields.same, booking.like)
    questions = booking.inquiry.refused()
    asked = booking.asked_rows()
    new, withdrawals = emitted.without_replacements(comparison, context)
    return _Book(rows, new, questions=[questions, withdrawals], asked=[asked, comparison.withdrawn])


def _rows_to_store(rows: pl.DataFrame, listing: ArrivalListing) -> pl.DataFrame:
    origins = [file.origin for file in listing.files if file.is_stored]
    return rows.filter(file_origins(rows).is_in(origins))


def _latest_schema(arrived: pl.DataFrame, shares: Iterable[RunFolder]) -> pl.Schema:
    """A run without rows does not show the fields' types, and must still make the same book."""
    if arrived.height:
        return arrived.schema
    for share in reversed(list(shares)):
        if share.note(STEP)["height"]:
            return share.scan(STEP + ROWS).collect_schema()
    return arrived.schema


def _reconcile_before(context: StepContext) -> Reconcile | None:
    return next((step for step in context.position.neighbours.before if isinstance(step, Reconcile)), None)


def _file_fields(context: StepContext) -> set[str]:
    notes = map(context.run.folder.note, context.position.parsers)
    return {name for note in notes for name in note.get("file_fields", ())}
