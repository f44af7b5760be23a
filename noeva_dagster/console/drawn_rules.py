"""Rules as the builder draws them. Logic that no drawing gives back exactly stays JSON."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import product
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

from noeva_dagster.model.documents import Numeral, json_text, read_json
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.rules.evaluation import operation, paths_in
from noeva_dagster.rules.formula_text import in_formulas
from noeva_dagster.rules.rule import IN_JSONLOGIC, in_jsonlogic

Types = Mapping[str, pl.DataType]
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")

# From the field and the value.
TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "is": lambda field, value: {"==": [field, value]},
    "is not": lambda field, value: {"!=": [field, value]},
    "is above": lambda field, value: {">": [field, value]},
    "is at least": lambda field, value: {">=": [field, value]},
    "is below": lambda field, value: {"<": [field, value]},
    "is at most": lambda field, value: {"<=": [field, value]},
    "contains": lambda field, value: {"in": [value, field]},
    "does not contain": lambda field, value: {"!": [{"in": [value, field]}]},
    "starts with": lambda field, value: {"startsWith": [field, value]},
    "ends with": lambda field, value: {"endsWith": [field, value]},
    "is one of": lambda field, value: {"in": [field, value]},
    "is none of": lambda field, value: {"!": [{"in": [field, value]}]},
    "is empty": lambda field, _: {"missing": [field["var"]]},
    "is not empty": lambda field, _: {"!": [{"missing": [field["var"]]}]},
    "is neither empty nor 0": lambda field, _: {"!!": [field]},
}
WITHOUT_VALUE = [test for test in TESTS if "empty" in test]
_ARITHMETIC = {"multiply by": "*", "divide by": "/", "add": "+", "subtract": "-"}
CHANGES = ["set to", "set to the text", "copy from", *_ARITHMETIC, "work out by JSONLogic"]


class Condition(BaseModel):
    kind: Literal["test", "and", "or", "json"] = "test"
    field: str = ""
    test: str = "is"
    value: str = ""  # for `json`, the logic
    items: list["Condition"] = []

    @classmethod
    def of(cls, logic: Any, types: Types) -> "Condition":
        name, arguments = operation(logic) or ("", [])
        if name in ("and", "or") and len(arguments) > 1:
            return cls(kind=name, items=[cls.of(item, types) for item in arguments])  # type: ignore[arg-type]
        guesses = product([path for path in paths_in(logic) if path in types][:1], TESTS, _texts_in(logic))
        drawn = (cls(field=field, test=test, value=value) for field, test, value in guesses)
        return next((each for each in drawn if _gives(each, logic, types)), cls(kind="json", value=json_text(logic)))

    def logic(self, types: Types) -> Any:
        if self.kind == "json":
            return _json(self.value)
        if self.kind != "test":
            if not self.items:
                raise OptionError("add a condition")
            parts = [item.logic(types) for item in self.items]
            return parts[0] if len(parts) == 1 else {self.kind: parts}
        if not self.field or self.test not in TESTS:
            raise OptionError("choose a field for each condition")
        return TESTS[self.test]({"var": self.field}, self._value(types.get(self.field, pl.String())))

    def _value(self, dtype: pl.DataType) -> Any:
        if self.test.endswith(" of"):
            return [_literal(item.strip(), dtype) for item in self.value.split(",")]
        if self.test in ("is above", "is at least", "is below", "is at most") and _NUMBER.fullmatch(self.value):
            return _number(self.value)
        is_compared = self.test.startswith("is") and self.test not in WITHOUT_VALUE
        return _literal(self.value, dtype) if is_compared else self.value


class Change(BaseModel):
    field: str = ""
    how: str = "set to"
    value: str = ""

    @classmethod
    def of(cls, field: str, logic: Any, types: Types) -> "Change":
        name, parts = operation(logic) or ("", [])
        text = "".join(f"{{{part.get('var')}}}" if isinstance(part, dict) else as_text(part) for part in parts)
        guesses = product(CHANGES[:-1], [text] if name == "cat" else _texts_in(logic))
        drawn = (cls(field=field, how=how, value=value) for how, value in guesses)
        raw = cls(field=field, how=CHANGES[-1], value=json_text(logic))
        return next((each for each in drawn if _gives(each, logic, types)), raw)

    def logic(self, types: Types) -> Any:
        if not self.field:
            raise OptionError("name the field to change")
        if self.how in _ARITHMETIC:
            return {_ARITHMETIC[self.how]: [{"var": self.field}, _number(self.value)]}
        if self.how == "set to the text":
            parts = enumerate(re.split(r"\{([^{}]+)\}", self.value))
            return {"cat": [{"var": part} if at % 2 else part for at, part in parts if part]}
        if self.how == "copy from":
            return {"var": self.value}
        return _literal(self.value, types.get(self.field, pl.String())) if self.how == "set to" else _json(self.value)


class DrawnRule(BaseModel):
    name: str = ""
    kind: Literal["filter", "exclude", "transform"] = "exclude"
    when: Condition = Condition(kind="and")
    changes: list[Change] = []
    written: str = ""  # the rule as it was, whose order of keys is kept

    @classmethod
    def of(cls, rule: Mapping[str, Any], types: Types) -> "DrawnRule":
        written, rule = json_text(rule), in_jsonlogic(rule)
        kind = next(key for key in ("filter", "exclude", "transform") if key in rule)
        items = [Condition.of(rule[key], types) for key in ("filter", "exclude", "when") if key in rule]
        return cls(
            name=as_text(rule.get("name")),
            kind=kind,
            when=items[0] if items and items[0].items else Condition(kind="and", items=items),
            changes=[Change.of(field, logic, types) for field, logic in rule.get("transform", {}).items()],
            written=written,
        )

    def rule(self, types: Types) -> dict[str, Any]:
        rule: dict[str, Any] = {"name": self.name} if self.name else {}
        if self.kind != "transform":
            rule[self.kind] = self.when.logic(types)
        else:
            rule["transform"] = {change.field: change.logic(types) for change in self.changes}
            if len(rule["transform"]) != len(self.changes) or not self.changes:
                raise OptionError("change at least one field, and each field once")
            rule |= {"when": self.when.logic(types)} if self.when.items else {}
        old = _json(self.written) if self.written else {}
        rule = {key: rule[key] for key in (*in_jsonlogic(old), *rule) if key in rule}
        if not old.keys() & IN_JSONLOGIC.keys():
            return rule
        return old if json_text(rule) == json_text(in_jsonlogic(old)) else in_formulas(rule) or rule

    def formula(self, types: Types) -> str:
        """Empty if the rule is unfinished, or has no such form."""
        try:
            rule = in_formulas(in_jsonlogic(self.rule(types))) or {}
        except OptionError:
            return ""
        changes = [f"set {name} to {formula}" for name, formula in rule.get("set", {}).items()]
        return "; ".join([*(f"{key} {rule[key]}" for key in ("keep", "drop", "if") if key in rule), *changes])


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


def _literal(text: str, dtype: pl.DataType) -> Any:
    if dtype == pl.Boolean:
        if text not in ("true", "false"):
            raise OptionError(f"write true or false, not {text!r}")
        return text == "true"
    return _number(text) if dtype.is_numeric() else text


def _number(text: str) -> int | Numeral:
    if not _NUMBER.fullmatch(text := text.strip()):
        raise OptionError(f"write a number such as 12 or 9.90, not {text!r}")
    return Numeral(text) if "." in text else int(Decimal(text))


def _json(text: str) -> Any:
    try:
        return read_json(text, unique_keys=True)
    except ValueError as error:
        raise OptionError(f"not JSON: {error}") from None
