"""Judges the statements of some files: which rows pass, which dead letters there are, and what is remembered."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.engine.stream_writer import StreamWriter
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    END,
    FILE,
    HELD_STREAM,
    IDENTITY,
    KEY,
    LINE,
    ORIGIN,
    ROW,
    START,
    Record,
    identity_of,
)
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.selections import Selection
from noeva_dagster.state.statements import Statement
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.reconcile import proof
from noeva_dagster.steps.reconcile.columns import for_proof
from noeva_dagster.steps.reconcile.files import FileFacts
from noeva_dagster.steps.reconcile.proof import (
    ACCOUNT,
    BALANCE,
    CLOSING,
    CURRENCY,
    NUMBER,
    OPENING,
    STATEMENT,
)

UNRECONCILED = "unreconciled"


class Proving:
    """It is given whole files."""

    def __init__(self, fields: Mapping[str, str], context: StepContext, empty: pl.DataFrame) -> None:
        """`fields` has the field for each of the proof's columns."""
        self._fields, self._context, self._empty, self._files = dict(fields), context, empty, FileFacts(context)
        self._met: set[tuple[str, int, int]] = set()  # sections
        self.held = StreamWriter(context.run, context.report.name + HELD_STREAM)
        self.known: list[Statement] = []
        self._rows_before = 0
        self._sections = {_place(each): each for own in self._files.sections.values() for each in own}

    def outcome(self, records: pl.DataFrame) -> Outcome:
        if records.is_empty():
            return Outcome(records, records_in=0, figures={"held": 0})
        rows = proof.numbered(for_proof(records, self._fields))
        statements, outcome = self._judged(proof.summed(rows), rows)
        passes = rows[NUMBER].is_in(statements.filter(~pl.col("is_held"))[NUMBER].implode())
        held = identity_of(records).with_columns(rows[NUMBER]).filter(~passes)
        self.held.add(held.join(statements.select(NUMBER, statement=KEY), on=NUMBER).drop(NUMBER))
        # Later steps get the balances as they were fixed.
        balances = {self._fields[OPENING]: OPENING, self._fields[CLOSING]: CLOSING}
        changed = [name for name in balances if name in records.columns and self._context.report.corrected]
        if changed:
            own = rows.select(NUMBER).join(statements, on=NUMBER, how="left", maintain_order="left")
            records = records.with_columns(
                own[balances[name]].cast(records.schema[name]).alias(name) for name in changed
            )
        selection = Selection(passes.arg_true(), changed).after(self._rows_before)
        self._rows_before += records.height
        return Outcome(
            records if passes.all() else records.filter(passes),
            outcome.refused,
            merged=held.height - int(statements["is_held"].sum()),
            records_in=records.height,
            selection=selection,
            figures={"held": held.height},
        )

    def of_statements_without_rows(self) -> Iterator[Outcome]:
        """It gives no outcome but for a dead letter, which then counts as a record."""
        sections = (each for own in self._files.sections.values() for each in own if _place(each) not in self._met)
        wanted = [each for each in sections if _is_amount(each.get(self._fields[CLOSING]))]
        if not wanted:
            return
        names = [
            name
            for name in (self._fields[OPENING], self._fields[CLOSING], self._fields[ACCOUNT], STATEMENT, LAYOUT)
            if name in wanted[0]
        ]
        table = pl.DataFrame(
            [{name: each.get(name) for name in (*names, *IDENTITY)} for each in wanted],
            schema_overrides=IDENTITY,
            infer_schema_length=None,
        )
        rows = for_proof(table, self._fields).with_columns(is_booked=False).with_row_index(NUMBER)
        _, outcome = self._judged(proof.summed(rows), rows)
        yield Outcome(self._empty, outcome.refused, records_in=sum(map(len, outcome.refused)))

    def _judged(self, statements: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Outcome]:
        statements = statements.with_columns(
            pl.struct(ACCOUNT, STATEMENT, OPENING, CLOSING, currency=pl.col("currencies").list.first())
            .struct.json_encode()
            .alias(KEY)
        )
        statements = self._context.corrected(statements)
        running = proof.running_balances(rows) if rows[BALANCE].count() else {}
        last_sums, faults, lines = proof.last_balances(rows, statements), {}, statements[LINE].to_list()
        day_totals = proof.day_totals(rows)
        for at, statement in enumerate(statements.iter_rows(named=True)):
            self._add_section(statement)
            own = running.get(statement[NUMBER])
            flaw = proof.flaw_of(statement, own) or self._unproved_row(statement, own)
            if flaw:
                faults[at], lines[at] = self._fault(flaw, statement, rows), flaw.line or lines[at]
            sums = _StatementSums(day_totals.get(statement[NUMBER], []), last_sums.get(statement[NUMBER], []))
            self._remember(statement, own, sums, is_held=flaw is not None)
        shown = statements.select(
            ACCOUNT,
            STATEMENT,
            OPENING,
            CLOSING,
            FILE,
            ORIGIN,
            KEY,
            pl.lit(None, pl.UInt32).alias(ROW),
            pl.Series(LINE, lines, pl.UInt32),
        )
        is_held = pl.int_range(pl.len()).is_in(list(faults))
        return statements.with_columns(is_held=is_held), Outcome(self._empty, [refuse_each(shown, faults)])

    def _unproved_row(self, statement: Record, running: proof.Running | None) -> proof.Verdict | None:
        """Without a balance on either side of it, a refused row breaks no sum. The statement lacks it all the same."""
        stated = [statement[name] is not None for name in (OPENING, CLOSING)]
        if all(stated) or not (running or any(stated)):
            return None
        refused = self._files.refused_in(statement[ORIGIN], statement[ROW])
        if running:
            refused = [each for each in refused if not statement[ROW] < each.row < statement["last_row"]]
        accounts = (None, "", statement[ACCOUNT])
        refused = [each for each in refused if read_json(each.record).get(self._fields[ACCOUNT]) in accounts]
        if not refused:
            return None
        row = refused[0]
        found = (
            f"`{row.step}` refused the row on line {row.line}" if row.line else f"`{row.step}` refused row {row.row}"
        )
        balance = self._files.number_in(row, self._fields[BALANCE])
        if (
            running
            and balance is not None
            and len(refused) == 1
            and running.is_newest_first == (row.row < statement[ROW])
        ):
            found += f". By its balance it must have the amount {balance - running.closing}"
        return proof.Verdict("a refused row lies outside what the balances prove", found, line=row.line)

    def _add_section(self, statement: Record) -> None:
        """What its file says of it."""
        is_empty = statement["first_day"] is None and statement["total"] == 0
        exact = self._sections.get(_place(statement)) if is_empty else None
        if section := exact or self._files.section_at(statement[ORIGIN], statement[ROW]):
            self._met.add(_place(section))
            statement[START], statement[END] = section.get(START), section.get(END)
            statement["currencies"] = sorted({*statement["currencies"], *as_text(section.get(CURRENCY)).split()})
            statement["first_day"] = statement["first_day"] or section.get(END) or section.get(START) or None
            statement["last_day"] = statement["last_day"] or statement["first_day"]

    def _fault(self, flaw: proof.Verdict, statement: Record, rows: pl.DataFrame) -> Record:
        sentences = {flaw.found: [flaw.line]}
        if flaw.difference is not None:
            refused = [(each.step, each.line) for each in self._files.refused_in(statement[ORIGIN], statement[ROW])]
            sentences |= proof.explanations(flaw.difference, rows.filter(pl.col(NUMBER) == statement[NUMBER]), refused)
        details: Record = {"difference": as_text(flaw.difference) or None, "movements": as_text(statement["total"])}
        details["lines"] = sorted({line for lines in sentences.values() for line in lines if line})
        fault = one_fault(UNRECONCILED, flaw.cause, ". ".join(sentences), details=details)
        return fault | {"message": f"{flaw.cause}: {fault['found']}"}

    def _remember(
        self, statement: Record, running: proof.Running | None, sums: "_StatementSums", is_held: bool
    ) -> None:
        opening, closing = proof.balances_of(statement, running)
        day_balances, last_balances = set(), set()
        if opening is not None and closing is not None:
            day_balances = {str(opening + total) for total in sums.by_day}
            last_balances = {str(closing - total) for total in sums.of_last_day if total is not None}
        known = Statement(
            origin=statement[ORIGIN],
            file=statement[FILE],
            account=statement[ACCOUNT] or "",
            currency="".join(statement["currencies"][:1]),
            first_day=_as_day(statement["first_day"]),
            last_day=_as_day(statement["last_day"]),
            opening=None if opening is None else str(opening),
            closing=None if closing is None else str(closing),
            last_balances=sorted(last_balances),
            is_held=is_held,
            arrival=self._context.run.arrival,
            day_balances=sorted(day_balances),
            is_unproved=not proof.proves_itself(statement, running),
            opening_day=_as_day(statement.get(START)),
            closing_day=_as_day(statement.get(END)),
        )
        self.known.append(known)


@dataclass(frozen=True)
class _StatementSums:
    by_day: list[Decimal]
    of_last_day: list[Decimal | None]


def _as_day(value: object) -> str | None:
    """A section's day is as its file has it, and may be no date."""
    try:
        return date.fromisoformat(as_text(value)).isoformat()
    except ValueError:
        return None


def _place(section: Record) -> tuple[str, int, int]:
    return section[ORIGIN], section[ROW], section[LINE]


def _is_amount(value: Any) -> bool:
    return isinstance(value, Decimal | int)
