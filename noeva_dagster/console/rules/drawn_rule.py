"""Rules as the builder draws them. Logic that no drawing gives back exactly stays a formula, or else JSON."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import product
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

from noeva_dagster.console.rules import choices as forms
from noeva_dagster.console.rules.choices import (
    CHANGES,
    FORMULA,
    JSONLOGIC,
    NEW_FIELD,
    NUMBER,
    TESTS,
    WITHOUT_VALUE,
    Types,
)
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import as_text, names_in
from noeva_dagster.rules.evaluation import operation, paths_in
from noeva_dagster.rules.formula_text import as_formula, in_formulas
from noeva_dagster.rules.formulas import logic_of
from noeva_dagster.rules.rule import IN_JSONLOGIC, in_jsonlogic
from noeva_dagster.rules.strict import strictly

_KINDS = {"exclude": "drop the records where", "filter": "keep only the records where", "transform": "where"}


class Condition(BaseModel):
    kind: Literal["test", "and", "or", "formula", "json"] = "test"
    field: str = ""
    test: str = "is"
    value: str = ""  # or the formula, or the JSON
    items: list["Condition"] = []

    @classmethod
    def of(cls, logic: Any, types: Types) -> "Condition":
        name, arguments = operation(logic) or ("", [])
        if name in ("and", "or") and len(arguments) > 1:
            return cls(kind=name, items=[cls.of(item, types) for item in arguments])  # type: ignore[arg-type]
        guesses = product([path for path in paths_in(logic) if path in types][:1], TESTS, _texts_in(logic))
        drawn = [cls(field=field, test=test, value=value) for field, test, value in guesses]
        drawn.append(cls(kind="formula", value=as_formula(logic) or ""))
        return next((each for each in drawn if _gives(each, logic, types)), cls(kind="json", value=json_text(logic)))

    def logic(self, types: Types) -> Any:
        if self.kind in ("formula", "json"):
            return logic_of(self.value) if self.kind == "formula" else forms.from_json(self.value)
        if self.kind != "test":
            if not self.items:
                raise OptionError("add a condition")
            parts = [item.logic(types) for item in self.items]
            return parts[0] if len(parts) == 1 else {self.kind: parts}
        if not self.field or self.test not in TESTS:
            raise OptionError("choose a field for each condition")
        return TESTS[self.test]({"var": self.field}, self._value(types.get(self.field, pl.String())))

    def formula(self, types: Types) -> str | None:
        """What was typed as a formula stays as it is, with any param."""
        if not self.items:
            return self.value if self.kind == "formula" else as_formula(self.logic(types))
        parts = [(item.formula(types), len(self.items) > 1 and item.kind != "test") for item in self.items]
        texts = [f"({text})" if is_apart else text for text, is_apart in parts if text]
        return f" {self.kind} ".join(texts) if len(texts) == len(parts) else None

    @property
    def in_words(self) -> str:
        if self.kind == "test":
            return f"{self.field} {self.test} {'' if self.test in WITHOUT_VALUE else self.value}".strip()
        parts = (f"({item.in_words})" if item.items else item.in_words for item in self.items)
        return f" {self.kind} ".join(parts) or self.value

    @property
    def fields(self) -> list[str]:
        return [self.field, *(name for item in self.items for name in item.fields)]

    def _value(self, dtype: pl.DataType) -> Any:
        if self.test.endswith(" of"):
            return [forms.literal(item.strip(), dtype) for item in self.value.split(",")]
        if self.test in ("is above", "is at least", "is below", "is at most") and NUMBER.fullmatch(self.value):
            return forms.number(self.value)
        is_compared = self.test.startswith("is") and self.test not in WITHOUT_VALUE
        return forms.literal(self.value, dtype) if is_compared else self.value


class Change(BaseModel):
    field: str = ""
    new_field: str = ""
    how: str = "set to"
    value: str = ""
    other: str = ""

    @classmethod
    def of(cls, field: str, logic: Any, types: Types) -> "Change":
        name, parts = operation(logic) or ("", [])
        text = "".join(f"{{{part.get('var')}}}" if isinstance(part, dict) else as_text(part) for part in parts)
        values = [text] if name == "cat" else list(_texts_in(logic))
        values += [f"{abs(Decimal(each) - 1).scaleb(2):f}" for each in values if NUMBER.fullmatch(each)]
        guesses = [*product(list(CHANGES)[:-2], values), (FORMULA, as_formula(logic) or "")]
        other = as_text(parts[-1]) if name == "replace" and parts else ""
        drawn = (cls(field=field, how=how, value=value, other=other) for how, value in guesses)
        raw = cls(field=field, how=JSONLOGIC, value=json_text(logic))
        return next((each for each in drawn if _gives(each, logic, types)), raw)

    @property
    def target(self) -> str:
        return self.new_field.strip() if self.field == NEW_FIELD else self.field

    def logic(self, types: Types) -> Any:
        if not self.target or self.how not in CHANGES:
            raise OptionError("name the new field" if self.field else "choose the field to change")
        typed = forms.Typed({"var": self.target}, types.get(self.target, pl.String()), self.value, self.other)
        return CHANGES[self.how].logic(typed)

    def formula(self, types: Types) -> str | None:
        return self.value if self.how == FORMULA else as_formula(self.logic(types))

    @property
    def in_words(self) -> str:
        how = self.how.replace("%", f"{self.value.rstrip(' %')}%")
        how += f" {self.value}" if CHANGES[self.how].asks and how == self.how else ""
        how += f" with {self.other or 'nothing'}" if self.how == "replace" else ""
        return f"{'the new field ' * (self.field == NEW_FIELD)}{self.target}: {how}"


class DrawnRule(BaseModel):
    name: str = ""
    kind: Literal["filter", "exclude", "transform"] = "exclude"
    when: Condition = Condition(kind="and")
    changes: list[Change] = []
    written: str = ""  # the rule as it was, whose order of keys is kept
    was: int | None = None  # its place then

    @classmethod
    def of(cls, written: Mapping[str, Any], types: Types, fields: Collection[str] = (), at: int = 0) -> "DrawnRule":
        """`fields` are those that the records have when they reach it."""
        rule = in_jsonlogic(written)
        kind = next(key for key in _KINDS if key in rule)
        items = [Condition.of(rule[key], types) for key in ("filter", "exclude", "when") if key in rule]
        changes = [Change.of(field, logic, types) for field, logic in rule.get("transform", {}).items()]
        # As logic, a bare param could not be told from one in quotes.
        for formula in (as_text(written.get(key)) for key in ("keep", "drop", "if")):
            items = [Condition(kind="formula", value=formula)] if names_in(formula) else items
        for change in changes:
            if names_in(formula := as_text(written.get("set", {}).get(change.field))):
                change.how, change.value = FORMULA, formula
            if change.field not in fields:
                change.field, change.new_field = NEW_FIELD, change.field
        when = items[0] if items and items[0].items else Condition(kind="and", items=items)
        name = as_text(rule.get("name"))
        return cls(name=name, kind=kind, when=when, changes=changes, written=json_text(written), was=at)  # type: ignore[arg-type]

    def rule(self, types: Types) -> dict[str, Any]:
        """In formulas, unless it was in JSONLogic or has no such form. What was changed here compares strictly."""
        rule: dict[str, Any] = {"name": self.name} if self.name else {}
        if self.kind != "transform":
            rule[self.kind] = self.when.logic(types)
        else:
            rule["transform"] = {change.target: change.logic(types) for change in self.changes}
            if len(rule["transform"]) != len(self.changes) or not self.changes:
                raise OptionError("change at least one field, and each field once")
            rule |= {"when": self.when.logic(types)} if self.when.items else {}
        old = forms.from_json(self.written) if self.written else {}
        old_logic = in_jsonlogic(old)
        rule = {key: rule[key] for key in (*old_logic, *rule) if key in rule}
        is_same_logic = json_text(_logic_alone(rule)) == json_text(_logic_alone(old_logic))
        if is_same_logic:
            return _renamed(old, self.name)
        formulas = None if old.keys() & IN_JSONLOGIC.values() else in_formulas(rule)
        if formulas is None:
            # "Is below 10" must mean the same however the rule is saved.
            return rule | ({"strict": True} if _compares(rule) else {})
        own = {"set": {change.target: change.formula(types) for change in self.changes}} if "set" in formulas else {}
        return formulas | own | {key: self.when.formula(types) for key in formulas.keys() & {"keep", "drop", "if"}}

    @property
    def fields(self) -> list[str]:
        return [*self.when.fields, *(change.field for change in self.changes)]

    @property
    def in_words(self) -> str:
        changes = [change.in_words for change in self.changes if self.kind == "transform"]
        condition = [f"{_KINDS[self.kind]} {self.when.in_words}"] if self.when.items else []
        words = ", ".join(["; ".join(changes), *condition] if changes else condition)
        return f"“{self.name}” ({words})" if self.name else f"“{words}”"


def _logic_alone(rule: Mapping[str, Any]) -> dict[str, Any]:
    return {key: logic for key, logic in rule.items() if key in IN_JSONLOGIC.values()}


def _renamed(rule: Mapping[str, Any], name: str) -> dict[str, Any]:
    if name == as_text(rule.get("name")):
        return dict(rule)
    if name:
        return {**rule, "name": name}
    return {key: written for key, written in rule.items() if key != "name"}


def _compares(rule: Mapping[str, Any]) -> bool:
    """Whether `strict` makes a difference to this rule in JSONLogic."""
    logic = [rule.get("filter"), rule.get("exclude"), rule.get("when"), *rule.get("transform", {}).values()]
    return bool(strictly(logic) != logic)


def _gives(drawn: Condition | Change, logic: Any, types: Types) -> bool:
    with suppress(OptionError):
        return not re.search("[\r\n\0]", drawn.value) and json_text(drawn.logic(types)) == json_text(logic)
    return False


def _texts_in(logic: Any) -> Iterator[str]:
    """What might have been typed to make it."""
    if found := operation(logic):
        yield from ("", *(text for argument in found[1] for text in _texts_in(argument)))
    else:
        yield ", ".join(map(as_text, logic)) if isinstance(logic, list) else as_text(logic)
