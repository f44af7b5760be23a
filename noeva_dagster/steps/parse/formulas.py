"""A layout's `set`: formulas over its typed fields."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from noeva_dagster.contracts.contract import FIELD, FIELD_FAULTS, ValidationResult
from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE, VALUE, faultless
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.mistakes import located
from noeva_dagster.model.options import FILLED
from noeva_dagster.rules.applied import Applied
from noeva_dagster.rules.evaluation import paths_in
from noeva_dagster.rules.rule import Rule


class Formula:
    """The new value of one field."""

    def __init__(self, field: str, written: Any) -> None:
        self.field = field
        with located():
            self._rule = Rule.model_validate({"name": "`set`", "set": {field: written}}, context=FILLED)
        self._reads = list(paths_in(self._rule.results[field]))

    def check_reads_only(self, fields: Collection[str]) -> None:
        for name in self._reads:
            if name not in fields:
                raise OptionError(f"`{name}` is none of the `fields`; {nearest(str(name), fields)}", "set", self.field)

    def can_read(self, rows: pl.DataFrame) -> bool:
        return set(rows.columns).issuperset(self._reads)

    def results(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
        """Returns the value for each row, and a fault for each row that has no answer."""
        if self.field not in rows.columns:
            # A new field gets its type from no rows at all, so that every batch gives it the same.
            without_rows = Applied.of([self._rule], rows.clear()).rows
            rows = rows.with_columns(without_rows[self.field].clear(rows.height))
        applied = Applied.of([self._rule], rows)
        faults = [(at, fault["cause"], fault["found"], self.field) for at, fault in applied.faults.items()]
        return applied.rows[self.field], pl.DataFrame(faults, FIELD_FAULTS, orient="row")


def with_results(typed: ValidationResult, formulas: list[Formula], fields: Mapping[str, Field]) -> ValidationResult:
    """Sets the fields in the rows that passed. Each formula sees the values from before any was set."""
    if not formulas:
        return typed
    columns = []
    all_faults = []
    for formula in formulas:
        values, faults = formula.results(typed.values)
        if formula.field in fields and fields[formula.field].required:
            faults = pl.concat([faults, _left_empty(values)]).unique(AT, keep="first", maintain_order=True)
        columns.append(values)
        all_faults.append(faults)
    faults = pl.concat(all_faults)
    rows = typed.values.with_columns(columns)
    if faults.is_empty():
        return ValidationResult(rows, typed.passed, typed.faults)
    has_answer = faultless(rows.height, faults)
    among_all_rows = faults.with_columns(typed.passed.gather(faults[AT]).alias(AT))
    return ValidationResult(
        rows.filter(has_answer), typed.passed.filter(has_answer), pl.concat([typed.faults, among_all_rows])
    )


def _left_empty(values: pl.Series) -> pl.DataFrame:
    cause = "`set` leaves it empty; say with `coalesce` what an empty field counts as"
    positions = values.is_null().arg_true().to_frame(AT)
    return positions.with_columns(
        pl.lit(cause).alias(CAUSE), pl.lit(None, pl.String).alias(VALUE), pl.lit(values.name).alias(FIELD)
    )


def sections_with_results(sections: pl.DataFrame, formulas: list[Formula]) -> pl.DataFrame:
    """Sets the fields of a file's sections too. One that needs a row, or has no answer, becomes missing."""
    columns = []
    for formula in formulas:
        if formula.can_read(sections):
            values, faults = formula.results(sections)
            columns.append(values.scatter(faults[AT], None) if faults.height else values)
        elif formula.field in sections.columns:
            columns.append(sections[formula.field].clear(sections.height))
    return sections.with_columns(columns)
