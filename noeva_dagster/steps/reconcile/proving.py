"""Judges the statements of some files: which rows pass, which dead letters there are, and what is remembered."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.engine.stream_writer import StreamWriter
from noeva_dagster.formats.banks.statements import BANK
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
from noeva_dagster.steps.reconcile.banks import STATED_BANK, AccountBanks
from noeva_dagster.steps.reconcile.columns import for_proof
from noeva_dagster.steps.reconcile.files import FileFacts, RefusedRow
from noeva_dagster.steps.reconcile.proof import (
    ACCOUNT,
    AMOUNT,
    BALANCE,
    CLOSING,
    CURRENCY,
    NUMBER,
    OPENING,
    STATEMENT,
)

UNRECONCILED = "unreconciled"


class Proving:
    """Proves the statements of one run, a batch of whole files at a time."""

    def __init__(
        self, fields: Mapping[str, str], context: StepContext, empty: pl.DataFrame, banks: AccountBanks
    ) -> None:
        """`fields` has the field for each of the proof's columns."""
        self._fields = dict(fields)
        self._context = context
        self._empty = empty
        self._banks = banks
        self._files = FileFacts(context)
        self._met: set[tuple[str, int, int]] = set()  # sections
        self.held = StreamWriter(context.run, context.report.name + HELD_STREAM)
        self.known: list[Statement] = []
        self._rows_before = 0
        self._all_sections = list(chain.from_iterable(self._files.sections.values()))
        self._sections = {_place(section): section for section in self._all_sections}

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
            statement_of_row = rows.select(NUMBER).join(statements, on=NUMBER, how="left", maintain_order="left")
            records = records.with_columns(
                statement_of_row[balances[name]].cast(records.schema[name]).alias(name) for name in changed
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
        """Proves the sections that no row came from. Each dead letter of these counts as a record."""
        unmet = [section for section in self._all_sections if _place(section) not in self._met]
        wanted = [section for section in unmet if _is_amount(section.get(self._fields[CLOSING]))]
        if not wanted:
            return
        names = [
            name
            for name in (self._fields[OPENING], self._fields[CLOSING], self._fields[ACCOUNT], STATEMENT, LAYOUT)
            if name in wanted[0]
        ]
        table = pl.DataFrame(
            [{name: section.get(name) for name in (*names, *IDENTITY)} for section in wanted],
            schema_overrides=IDENTITY,
            infer_schema_length=None,
        )
        rows = for_proof(table, self._fields).with_columns(is_booked=False).with_row_index(NUMBER)
        _, outcome = self._judged(proof.summed(rows), rows)
        yield Outcome(self._empty, outcome.refused, records_in=sum(map(len, outcome.refused)))

    def _judged(self, statements: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Outcome]:
        """Returns the statements, each with `is_held`, and an outcome that refuses the held ones."""
        statements = statements.with_columns(
            pl.struct(ACCOUNT, STATEMENT, OPENING, CLOSING, currency=pl.col("currencies").list.first())
            .struct.json_encode()
            .alias(KEY),
            self._banks_of(statements),
        )
        statements = self._context.corrected(statements)
        running = proof.running_balances(rows) if rows[BALANCE].count() else {}
        last_sums = proof.last_balances(rows, statements)
        faults = {}
        lines = statements[LINE].to_list()
        day_totals = proof.day_totals(rows)
        for position, statement in enumerate(statements.iter_rows(named=True)):
            self._add_section(statement)
            running_balance = running.get(statement[NUMBER])
            clash = self._banks.clash(statement[ACCOUNT] or "", statement[STATED_BANK])
            flaw = clash or proof.flaw_of(statement, running_balance) or self._unproved_row(statement, running_balance)
            if flaw:
                faults[position] = self._fault(flaw, statement, rows)
                lines[position] = flaw.line or lines[position]
            sums = _StatementSums(day_totals.get(statement[NUMBER], []), last_sums.get(statement[NUMBER], []))
            self._remember(statement, running_balance, sums, is_held=flaw is not None)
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
        if statements[STATED_BANK].count():
            shown = shown.with_columns(statements[STATED_BANK])
        is_held = pl.int_range(pl.len()).is_in(list(faults))
        return statements.with_columns(is_held=is_held), Outcome(self._empty, [refuse_each(shown, faults)])

    def _banks_of(self, statements: pl.DataFrame) -> pl.Series:
        places = statements.select(ORIGIN, ROW).iter_rows()
        sections = [self._files.section_at(origin, row) or {} for origin, row in places]
        return pl.Series(STATED_BANK, [section.get(BANK) or None for section in sections], pl.String)

    def _unproved_row(self, statement: Record, running: proof.Running | None) -> proof.Verdict | None:
        """Finds a refused row that the statement's balances say nothing of.

        Without a balance on either side of it, a refused row breaks no sum. The statement lacks it all the same.
        """
        stated = [statement[name] is not None for name in (OPENING, CLOSING)]
        has_a_balance = running is not None or any(stated)
        if all(stated) or not has_a_balance:
            return None
        refused = self._refused_outside_balances(statement, running)
        if not refused:
            return None
        first = refused[0]
        where = f"the row on line {first.line}" if first.line else f"row {first.row}"
        found = f"`{first.step}` refused {where}"
        is_as_written = self._files.formula_fields(first).isdisjoint([self._fields[AMOUNT], self._fields[BALANCE]])
        if running and len(refused) == 1 and is_as_written:
            balance = self._files.number_in(first, self._fields[BALANCE])
            is_newest = running.is_newest_first == (first.row < statement[ROW])
            if is_newest and balance is not None:
                found += f". By its balance it must have the amount {balance - running.closing}"
        return proof.Verdict("a refused row lies outside what the balances prove", found, line=first.line)

    def _refused_outside_balances(self, statement: Record, running: proof.Running | None) -> list[RefusedRow]:
        """Lists the refused rows that may be of the statement's account, and that no running balance spans."""
        refused = self._files.refused_in(statement[ORIGIN], statement[ROW])
        if running:
            refused = [row for row in refused if not statement[ROW] < row.row < statement["last_row"]]
        accounts = (None, "", statement[ACCOUNT])
        return [row for row in refused if read_json(row.record).get(self._fields[ACCOUNT]) in accounts]

    def _add_section(self, statement: Record) -> None:
        """Adds to the statement what its file says of it: its period, its bank and its currency."""
        is_empty = statement["first_day"] is None and statement["total"] == 0
        exact = self._sections.get(_place(statement)) if is_empty else None
        section = exact or self._files.section_at(statement[ORIGIN], statement[ROW])
        if section:
            self._met.add(_place(section))
            statement[START] = section.get(START)
            statement[END] = section.get(END)
            statement[BANK] = section.get(BANK)
            statement["currencies"] = sorted({*statement["currencies"], *as_text(section.get(CURRENCY)).split()})
            statement["first_day"] = statement["first_day"] or section.get(END) or section.get(START) or None
            statement["last_day"] = statement["last_day"] or statement["first_day"]

    def _fault(self, flaw: proof.Verdict, statement: Record, rows: pl.DataFrame) -> Record:
        sentences = {flaw.found: [flaw.line]}
        if flaw.difference is not None:
            refused = self._files.refused_in(statement[ORIGIN], statement[ROW])
            places = [(row.step, row.line) for row in refused]
            is_set = len(refused) == 1 and self._fields[AMOUNT] in self._files.formula_fields(refused[0])
            own_rows = rows.filter(pl.col(NUMBER) == statement[NUMBER])
            sentences |= proof.explanations(flaw.difference, own_rows, places, is_set)
        details: Record = {"difference": as_text(flaw.difference) or None, "movements": as_text(statement["total"])}
        details["lines"] = sorted({line for lines in sentences.values() for line in lines if line})
        fault = one_fault(UNRECONCILED, flaw.cause, ". ".join(sentences), details=details)
        return fault | {"message": f"{flaw.cause}: {fault['found']}"}

    def _remember(
        self, statement: Record, running: proof.Running | None, sums: "_StatementSums", is_held: bool
    ) -> None:
        opening, closing = proof.balances_of(statement, running)
        day_balances = set()
        last_balances = set()
        if opening is not None and closing is not None:
            day_balances = {str(opening + total) for total in sums.by_day}
            last_balances = {str(closing - total) for total in sums.of_last_day if total is not None}
        known = Statement(
            origin=statement[ORIGIN],
            file=statement[FILE],
            account=statement[ACCOUNT] or "",
            currency=next(iter(statement["currencies"]), ""),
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
            bank=statement.get(BANK) or None,
        )
        self._banks.add(known)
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
