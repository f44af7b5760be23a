"""The change that a rule makes to one field, as the builder draws it."""

from decimal import Decimal
from itertools import product
from typing import Any

import polars as pl
from pydantic import BaseModel

from noeva_dagster.console.rules.choices import CHANGES, FORMULA, JSONLOGIC, NEW_FIELD, NUMBER, ChangeInput, FieldTypes
from noeva_dagster.console.rules.guessing import gives_back, typed_texts
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.rules.evaluation import operation
from noeva_dagster.rules.formula_text import as_formula


class DrawnChange(BaseModel):
    field: str = ""  # or NEW_FIELD
    new_field: str = ""
    how: str = "set to"
    value: str = ""
    other: str = ""  # what `replace` puts in place of the value

    @classmethod
    def of(cls, field: str, logic: Any, types: FieldTypes) -> "DrawnChange":
        """Tries each change with each value in the logic, and returns the first that gives this logic back."""
        operator, arguments = operation(logic) or ("", [])
        other = as_text(arguments[-1]) if operator == "replace" and arguments else ""
        hows = [how for how in CHANGES if how not in (FORMULA, JSONLOGIC)]
        guesses = [*product(hows, _likely_values(logic)), (FORMULA, as_formula(logic) or "")]
        for how, value in guesses:
            guess = cls(field=field, how=how, value=value, other=other)
            if gives_back(guess, logic, types):
                return guess
        return cls(field=field, how=JSONLOGIC, value=json_text(logic))

    @property
    def target(self) -> str:
        return self.new_field.strip() if self.field == NEW_FIELD else self.field

    def logic(self, types: FieldTypes) -> Any:
        if not self.target or self.how not in CHANGES:
            raise OptionError("name the new field" if self.field else "choose the field to change")
        dtype = types.get(self.target, pl.String())
        return CHANGES[self.how].logic(ChangeInput({"var": self.target}, dtype, self.value, self.other))

    def formula(self, types: FieldTypes) -> str | None:
        return self.value if self.how == FORMULA else as_formula(self.logic(types))

    @property
    def in_words(self) -> str:
        if "%" in self.how:
            how = self.how.replace("%", self.value.rstrip(" %") + "%")
        elif self.how == "replace":
            how = f"replace {self.value} with {self.other or 'nothing'}"
        elif CHANGES[self.how].asks:
            how = f"{self.how} {self.value}"
        else:
            how = self.how
        target = f"the new field {self.target}" if self.field == NEW_FIELD else self.target
        return f"{target}: {how}"


def _likely_values(logic: Any) -> list[str]:
    """Returns what may have been typed to make this logic. A factor such as 1.15 may have been typed as 15%."""
    operator, arguments = operation(logic) or ("", [])
    values = ["".join(map(_as_part_of_text, arguments))] if operator == "cat" else list(typed_texts(logic))
    factors = [Decimal(value) for value in values if NUMBER.fullmatch(value)]
    percentages = [f"{abs(factor - 1).scaleb(2):f}" for factor in factors]
    return values + percentages


def _as_part_of_text(argument: Any) -> str:
    if isinstance(argument, dict):
        return "{" + str(argument.get("var")) + "}"
    return as_text(argument)
