"""A rule's condition as the builder draws it. Logic that no drawing gives back exactly stays a formula, or JSON."""

from itertools import product
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

from noeva_dagster.console.editing.forms import typed_json
from noeva_dagster.console.rules.choices import NUMBER, TESTS, WITHOUT_VALUE, FieldTypes, typed_literal, typed_number
from noeva_dagster.console.rules.guessing import gives_back, typed_texts
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import OptionError
from noeva_dagster.rules.evaluation import operation, paths_in
from noeva_dagster.rules.formula_text import as_formula
from noeva_dagster.rules.formulas import logic_of

_ORDERING_TESTS = ("is above", "is at least", "is below", "is at most")
_LIST_TESTS = ("is one of", "is none of")
_EQUALITY_TESTS = ("is", "is not")


class DrawnCondition(BaseModel):
    kind: Literal["test", "and", "or", "formula", "json"] = "test"
    field: str = ""
    test: str = "is"
    value: str = ""  # or the formula, or the JSON
    items: list["DrawnCondition"] = []  # what `and` or `or` joins

    @classmethod
    def of(cls, logic: Any, types: FieldTypes) -> "DrawnCondition":
        """Tries each test with each value in the logic, and returns the first that gives this logic back."""
        operator, arguments = operation(logic) or ("", [])
        if operator in ("and", "or") and len(arguments) > 1:
            return cls(kind=operator, items=[cls.of(item, types) for item in arguments])  # type: ignore[arg-type]
        guesses = []
        field = next((path for path in paths_in(logic) if path in types), None)
        if field is not None:
            guesses = [cls(field=field, test=test, value=value) for test, value in product(TESTS, typed_texts(logic))]
        guesses.append(cls(kind="formula", value=as_formula(logic) or ""))
        for guess in guesses:
            if gives_back(guess, logic, types):
                return guess
        return cls(kind="json", value=json_text(logic))

    def logic(self, types: FieldTypes) -> Any:
        if self.kind == "formula":
            return logic_of(self.value)
        if self.kind == "json":
            return typed_json(self.value)
        if self.kind == "test":
            if not self.field or self.test not in TESTS:
                raise OptionError("choose a field for each condition")
            value = self._typed_value(types.get(self.field, pl.String()))
            return TESTS[self.test]({"var": self.field}, value)
        if not self.items:
            raise OptionError("add a condition")
        parts = [item.logic(types) for item in self.items]
        return parts[0] if len(parts) == 1 else {self.kind: parts}

    def formula(self, types: FieldTypes) -> str | None:
        """Gives None if no formula can say it. What was typed as a formula stays as it is, with any param."""
        if not self.items:
            return self.value if self.kind == "formula" else as_formula(self.logic(types))
        texts = []
        for item in self.items:
            text = item.formula(types)
            if not text:
                return None
            needs_brackets = len(self.items) > 1 and item.kind != "test"
            texts.append(f"({text})" if needs_brackets else text)
        return f" {self.kind} ".join(texts)

    @property
    def in_words(self) -> str:
        if self.kind == "test":
            value = "" if self.test in WITHOUT_VALUE else self.value
            return f"{self.field} {self.test} {value}".strip()
        parts = []
        for item in self.items:
            parts.append(f"({item.in_words})" if item.items else item.in_words)
        return f" {self.kind} ".join(parts) or self.value

    @property
    def fields(self) -> list[str]:
        return [self.field, *(name for item in self.items for name in item.fields)]

    def _typed_value(self, dtype: pl.DataType) -> Any:
        if self.test in _LIST_TESTS:
            return [typed_literal(item.strip(), dtype) for item in self.value.split(",")]
        if self.test in _ORDERING_TESTS and NUMBER.fullmatch(self.value):
            return typed_number(self.value)
        if self.test in _ORDERING_TESTS or self.test in _EQUALITY_TESTS:
            return typed_literal(self.value, dtype)
        return self.value
