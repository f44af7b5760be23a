"""The tests and changes that the rule builder offers, each as JSONLogic from a field and what was typed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl

from noeva_dagster.console.editing.forms import typed_json
from noeva_dagster.model.documents import Numeral
from noeva_dagster.model.errors import OptionError
from noeva_dagster.rules.formulas import logic_of

FieldTypes = Mapping[str, pl.DataType]
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
NEW_FIELD = " new"  # in place of a field's name
FORMULA = "work out by a formula"
JSONLOGIC = "work out by JSONLogic"

# Each makes its JSONLogic from that of the field and from the value.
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


@dataclass(frozen=True)
class ChangeInput:
    field: dict[str, str]  # the JSONLogic that reads it
    dtype: pl.DataType
    value: str
    other: str


@dataclass(frozen=True)
class ChangeChoice:
    logic: Callable[[ChangeInput], Any]
    asks: str | None = None  # what to type as its value, if it needs one


def _with_number(operator: str, asks: str = "a number") -> ChangeChoice:
    return ChangeChoice(lambda typed: {operator: [typed.field, typed_number(typed.value)]}, asks)


def _without_value(function: str) -> ChangeChoice:
    return ChangeChoice(lambda typed: {function: [typed.field]})


def _by_percent(sign: int, limit: int) -> ChangeChoice:
    def logic(typed: ChangeInput) -> Any:
        percent = Decimal(typed_number(typed.value.rstrip(" %")))
        if not 0 < percent < limit:
            raise OptionError(f"write a percentage such as 15, not {typed.value!r}")
        factor = (100 + sign * percent).scaleb(-2)
        return {"*": [typed.field, Numeral(f"{factor:f}")]}

    return ChangeChoice(logic, "a percentage, such as 15")


def _text_with_fields(typed: ChangeInput) -> Any:
    arguments: list[Any] = []
    for position, part in enumerate(re.split(r"\{([^{}]+)\}", typed.value)):
        is_field = position % 2 == 1  # `split` gives text and names in turn
        if is_field:
            arguments.append({"var": part})
        elif part:
            arguments.append(part)
    return {"cat": arguments}


CHANGES = {
    "set to": ChangeChoice(lambda typed: typed_literal(typed.value, typed.dtype), "a value"),
    "set to the text": ChangeChoice(_text_with_fields, "text with a {field} in it"),
    "copy from": ChangeChoice(lambda typed: {"var": typed.value}, "a field"),
    "if empty, set to": ChangeChoice(
        lambda typed: {"coalesce": [typed.field, typed_literal(typed.value, typed.dtype)]}, "a value"
    ),
    "raise by %": _by_percent(sign=1, limit=10**6),
    "lower by %": _by_percent(sign=-1, limit=100),
    "multiply by": _with_number("*"),
    "divide by": _with_number("/"),
    "add": _with_number("+"),
    "subtract": _with_number("-"),
    "round to decimals": _with_number("round", "how many, such as 2"),
    "write in capitals": _without_value("upper"),
    "write in small letters": _without_value("lower"),
    "start each word with a capital": _without_value("title"),
    "remove spaces at its ends": _without_value("trim"),
    "remove HTML": _without_value("strip_html"),
    "cut to a length": _with_number("truncate", "how many characters"),
    "fill with zeros to a length": _with_number("pad", "how many characters"),
    "replace": ChangeChoice(lambda typed: {"replace": [typed.field, typed.value, typed.other]}, "this text"),
    FORMULA: ChangeChoice(lambda typed: logic_of(typed.value), "such as round(price * 1.22, 2)"),
    JSONLOGIC: ChangeChoice(lambda typed: typed_json(typed.value), "JSONLogic"),
}


def typed_literal(text: str, dtype: pl.DataType) -> Any:
    if dtype == pl.Boolean:
        if text not in ("true", "false"):
            raise OptionError(f"write true or false, not {text!r}")
        return text == "true"
    return typed_number(text) if dtype.is_numeric() else text


def typed_number(text: str) -> int | Numeral:
    text = text.strip()
    if not NUMBER.fullmatch(text):
        raise OptionError(f"write a number such as 12 or 9.90, not {text!r}")
    return Numeral(text) if "." in text else int(Decimal(text))
