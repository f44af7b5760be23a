from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal

import polars as pl

from noeva_dagster.contracts.terms import Contract
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Pure
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.records import Kind
from noeva_dagster.state.selections import Selection


class Validate(Contract, Pure):
    """Holds each row to a contract, and gives its fields their types.

    Only the contract's fields go on. A dead letter lists every failing field.
    """

    action: Literal["validate"] = "validate"

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    example = "{name: movements, action: validate, fields: {day: date, amount: {type: decimal, decimal_mark: ','}}}"
    field_references: ClassVar = {"fields": Reference.CONTRACT}
    fields_passed_on = "fields"

    @property
    def is_row_by_row(self) -> bool:
        return True

    @property
    def runs_users_code(self) -> bool:
        return self.model is not None or super().runs_users_code

    def plan(self, folder: Path) -> dict[str, Any]:
        return super().plan(folder) | self.described(folder)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        with nullcontext() if self.fields else context.in_working_dir():
            verdict = self.verdict(records, context.run.paths.code)
        rows = verdict.rows(records)
        changed = [name for name in verdict.values.columns if name not in verdict.untouched]
        return Outcome(rows, [verdict.refused(records)], selection=Selection(verdict.passed, changed))
