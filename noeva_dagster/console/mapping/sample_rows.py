"""What a mapping makes of its sample: the rows, what would be refused, and the proof of any balances."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.contracts.contract import FIELD, ValidationResult
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import NoevaError, UnreadableFile
from noeva_dagster.model.records import FILE, IDENTITY, LINE, ORIGIN, Record, alike, fields_of
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import Layouts
from noeva_dagster.steps.reconcile import proof
from noeva_dagster.steps.reconcile.columns import for_proof

_STATEMENTS_SHOWN = 5
_REFUSED_LINES_NAMED = 10


@dataclass(frozen=True)
class ProofNote:
    holds: bool
    text: str


@dataclass
class SampleRows:
    rows: pl.DataFrame
    refused: list[pl.DataFrame]
    skipped: int
    failing: set[str]  # the fields that refuse a row

    @classmethod
    def of(cls, sample: Sample, parse: ParseOptions, **file_fields: str) -> "SampleRows":
        parsed = parse.read_rows(sample.stream)
        if parsed.problem:
            raise NoevaError(f"The whole file would be refused: {parsed.problem}")
        added = {name: pl.lit(text, pl.String) for name, text in file_fields.items()}
        added |= {FILE: pl.lit(sample.name, pl.Categorical), ORIGIN: pl.lit("", pl.Categorical)}
        rows = pl.concat(alike([*parsed.passed, IDENTITY.to_frame()]), how="diagonal").with_columns(**added)
        refused = [part.with_columns(**added) for part in parsed.refused]
        return cls(rows, refused, skipped=parsed.filtered, failing=set())

    @classmethod
    def by_layout(cls, sample: Sample, layouts: Layouts, name: str) -> "SampleRows":
        try:
            fit = fitting([layouts[name]], sample.stream, sample.name)
            fitting(layouts.values(), sample.stream, sample.name)  # raises if a run could not choose among them
        except UnreadableFile as problem:
            cause = str(problem).removeprefix(f"no layout fits; the closest is `{name}`: ")
            raise NoevaError(f"The whole file would be refused: {cause}") from None
        parsed = cls.of(sample, fit.layout.parse, **fit.fields)
        return parsed._judged_by(fit.layout.verdict)

    def checked(self, contract: Contract, folder: Path) -> "SampleRows":
        return self._judged_by(lambda rows: contract.verdict(rows, folder))

    def _judged_by(self, judge: Callable[[pl.DataFrame], ValidationResult]) -> "SampleRows":
        if self.rows.is_empty():
            return self
        verdict = judge(self.rows)
        return SampleRows(
            refused=[*self.refused, verdict.refused(self.rows)],
            failing=self.failing | set(verdict.faults[FIELD]),
            rows=verdict.rows(self.rows),
            skipped=self.skipped,
        )

    @property
    def fields(self) -> list[str]:
        return fields_of(self.rows)

    @property
    def refusals(self) -> RefusalCounter:
        return RefusalCounter().add(self.refused)

    def proofs(self, fields: Mapping[str, str]) -> list[ProofNote]:
        """Says of the first few statements whether they add up. `fields` has the field for each column of the proof."""
        if not self._has_amounts_to_prove(fields):
            return []
        rows = proof.numbered(for_proof(self.rows, fields))
        running_balances = proof.running_balances(rows) if rows[proof.BALANCE].count() else {}
        notes = []
        for statement in proof.summed(rows).head(_STATEMENTS_SHOWN).iter_rows(named=True):
            number = statement[proof.NUMBER]
            its_rows = rows.filter(pl.col(proof.NUMBER) == number)
            note = self._proof_of(statement, its_rows, running_balances.get(number))
            if note:
                notes.append(note)
        return notes

    def _has_amounts_to_prove(self, fields: Mapping[str, str]) -> bool:
        money_fields = {fields[column] for column in (proof.AMOUNT, proof.OPENING, proof.CLOSING, proof.BALANCE)}
        filled = [values for values in self.rows if values.name in money_fields and values.count()]
        return len(filled) >= 2 and all(values.dtype.is_numeric() for values in filled)

    def _proof_of(self, statement: Record, rows: pl.DataFrame, running: proof.Running | None) -> ProofNote | None:
        flaw = proof.flaw_of(statement, running)
        if flaw:
            sentences = [f"Not proved, as {flaw.cause}: {flaw.found}"]
            if flaw.difference:
                lines = [line for part in self.refused for line in part[LINE].head(_REFUSED_LINES_NAMED)]
                sentences += proof.explanations(flaw.difference, rows, [("this mapping", line) for line in lines])
            return ProofNote(False, ". ".join(sentences) + ".")
        opening = statement[proof.OPENING]
        closing = statement[proof.CLOSING]
        if opening is not None and closing is not None:
            return ProofNote(True, f"It adds up: {opening} and movements of {statement['total']} give {closing}.")
        if running and running.balances > 1:
            text = f"It adds up: each row's balance follows, from {running.opening} to {running.closing}."
            return ProofNote(True, text)
        return None
