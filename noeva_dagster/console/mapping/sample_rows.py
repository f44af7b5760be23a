"""What a mapping makes of its sample: the rows, what would be refused, and the proof of any balances."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.contracts.contract import FIELD
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import NoevaError, UnreadableFile
from noeva_dagster.model.records import FILE, IDENTITY, LINE, ORIGIN, alike
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import Layouts
from noeva_dagster.steps.reconcile import proof
from noeva_dagster.steps.reconcile.columns import for_proof

_STATEMENTS_SHOWN = 5


class Proof(NamedTuple):
    holds: bool
    text: str


@dataclass
class SampleRows:
    rows: pl.DataFrame
    refused: list[pl.DataFrame]
    skipped: int
    failing: set[str]  # the fields that refuse a row

    @classmethod
    def of(cls, sample: Sample, parse: ParseOptions, **of_file: str) -> "SampleRows":
        if (found := parse.read_rows(sample.stream)).problem:
            raise NoevaError(f"The whole file would be refused: {found.problem}")
        added = {name: pl.lit(text, pl.String) for name, text in of_file.items()}
        added |= {FILE: pl.lit(sample.name, pl.Categorical), ORIGIN: pl.lit("", pl.Categorical)}
        rows = pl.concat(alike([*found.passed, IDENTITY.to_frame()]), how="diagonal").with_columns(**added)
        return cls(rows, [part.with_columns(**added) for part in found.refused], found.filtered, set())

    @classmethod
    def by_layout(cls, sample: Sample, layouts: Layouts, name: str) -> "SampleRows":
        try:
            fit = fitting([layouts[name]], sample.stream, sample.name)
            fitting(layouts.values(), sample.stream, sample.name)
        except UnreadableFile as problem:
            cause = str(problem).removeprefix(f"no layout fits; the closest is `{name}`: ")
            raise NoevaError(f"The whole file would be refused: {cause}") from None
        read = cls.of(sample, fit.layout.parse, **fit.fields)
        return read.checked(Contract.model_construct(fields=fit.layout.fields_for(read.rows)), Path())

    def checked(self, contract: Contract, folder: Path) -> "SampleRows":
        if self.rows.is_empty():
            return self
        verdict = contract.verdict(self.rows, folder)
        refused, failing = [*self.refused, verdict.refused(self.rows)], self.failing | set(verdict.faults[FIELD])
        return SampleRows(verdict.rows(self.rows), refused, self.skipped, failing)

    @property
    def refusals(self) -> RefusalCounter:
        return RefusalCounter().add(self.refused)

    def proofs(self, fields: Mapping[str, str]) -> Iterator[Proof]:
        """`fields` has the field for each of the proof's columns."""
        money = {fields[each] for each in (proof.AMOUNT, proof.OPENING, proof.CLOSING, proof.BALANCE)}
        given = [values for values in self.rows if values.name in money and values.count()]
        if len(given) < 2 or not all(values.dtype.is_numeric() for values in given):
            return
        rows = proof.numbered(for_proof(self.rows, fields))
        running = proof.running_balances(rows) if rows[proof.BALANCE].count() else {}
        lines: Sequence[int] = [line for part in self.refused for line in part[LINE].head(10)]
        for statement in proof.summed(rows).head(_STATEMENTS_SHOWN).iter_rows(named=True):
            number, opening, closing = (statement[each] for each in (proof.NUMBER, proof.OPENING, proof.CLOSING))
            if flaw := proof.flaw_of(statement, own := running.get(number)):
                its_rows = rows.filter(pl.col(proof.NUMBER) == number)
                why = (
                    proof.explanations(flaw.difference, its_rows, [("this mapping", n) for n in lines])
                    if flaw.difference
                    else {}
                )
                yield Proof(False, ". ".join([f"Not proved, as {flaw.cause}: {flaw.found}", *why]) + ".")
            elif opening is not None and closing is not None:
                yield Proof(True, f"It adds up: {opening} and movements of {statement['total']} give {closing}.")
            elif own and own.balances > 1:
                yield Proof(True, f"It adds up: each row's balance follows, from {own.opening} to {own.closing}.")
