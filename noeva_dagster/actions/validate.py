from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import BaseModel

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.contracts.field import Fields
from noeva_dagster.contracts.models import apply_model
from noeva_dagster.errors import Mistake
from noeva_dagster.records import HIDDEN, IDENTITY, Kind, pick, take
from noeva_dagster.state.run_folder import Selection
from noeva_dagster.user_code import Code, resolve


class Validate(Step):
    """Holds each row to a contract, and gives its fields their types.

    Only the contract's fields go on. A dead letter lists every failing field.
    """

    action: Literal["validate"] = "validate"
    fields: Fields | None = None
    """Name: a type, or a map of the options below."""
    model: Code | None = None
    """Instead of `fields`, a pydantic model as `module:Class`. Modules are found beside the definition."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    example = "{name: movements, action: validate, fields: {day: date, amount: {type: decimal, decimal_mark: ','}}}"

    def check(self) -> None:
        if bool(self.fields) == (self.model is not None):
            raise Mistake("give either `fields` or `model`")
        for name in (self.fields or {}).keys() & HIDDEN:
            raise Mistake(f"the field name `{name}` is reserved", "fields", name)

    def verify(self, folder: Path) -> None:
        if self.model is not None:
            model = resolve(self.model, folder, "model")
            if not (isinstance(model, type) and issubclass(model, BaseModel) and model.model_fields):
                raise Mistake("expected a pydantic model with at least one field", "model")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        if self.fields:
            verdict = apply_fields(records, self.fields)
        else:
            verdict = apply_model(records, resolve(self.model, context.run.code_folder, "model"))
        rows = verdict.values.hstack(take(pick(records, IDENTITY), verdict.passed))
        changed = [name for name in verdict.values.columns if name not in verdict.untouched]
        return Outcome(rows, [verdict.refused(records)], selection=Selection(verdict.passed, changed))
