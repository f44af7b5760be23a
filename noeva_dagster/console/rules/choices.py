"""The tests and changes that the rule builder offers, each as JSONLogic from a field and what was typed."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.model.documents import Numeral, read_json
from noeva_dagster.model.errors import OptionError
from noeva_dagster.rules.formulas import logic_of

Types = Mapping[str, pl.DataType]
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
NEW_FIELD = " new"
FORMULA, JSONLOGIC = "work out by a formula", "work out by JSONLogic"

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


class Typed(NamedTuple):
    field: dict[str, str]
    dtype: pl.DataType
    value: str
    other: str


class ChangeForm(NamedTuple):
    logic: Callable[[Typed], Any]
    asks: str | None = None  # what its value is


def _with_number(operator: str, asks: str = "a number") -> ChangeForm:
    return ChangeForm(lambda typed: {operator: [typed.field, number(typed.value)]}, asks)


def _alone(function: str) -> ChangeForm:
    return ChangeForm(lambda typed: {function: [typed.field]})


def _by_percent(sign: int) -> ChangeForm:
    def logic(typed: Typed) -> Any:
        if not 0 < (percent := Decimal(number(typed.value.rstrip(" %")))) < (100 if sign < 0 else 10**6):
            raise OptionError(f"write a percentage such as 15, not {typed.value!r}")
        return {"*": [typed.field, Numeral(f"{(100 + sign * percent).scaleb(-2):f}")]}

    return ChangeForm(logic, "a percentage, such as 15")


def _text_with_fields(typed: Typed) -> Any:
    parts = enumerate(re.split(r"\{([^{}]+)\}", typed.value))
    return {"cat": [{"var": part} if at % 2 else part for at, part in parts if part]}


CHANGES = {
    "set to": ChangeForm(lambda typed: literal(typed.value, typed.dtype), "a value"),
    "set to the text": ChangeForm(_text_with_fields, "text with a {field} in it"),
    "copy from": ChangeForm(lambda typed: {"var": typed.value}, "a field"),
    "if empty, set to": ChangeForm(
        lambda typed: {"coalesce": [typed.field, literal(typed.value, typed.dtype)]}, "a value"
    ),
    "raise by %": _by_percent(1),
    "lower by %": _by_percent(-1),
    "multiply by": _with_number("*"),
    "divide by": _with_number("/"),
    "add": _with_number("+"),
    "subtract": _with_number("-"),
    "round to decimals": _with_number("round", "how many, such as 2"),
    "write in capitals": _alone("upper"),
    "write in small letters": _alone("lower"),
    "start each word with a capital": _alone("title"),
    "remove spaces at its ends": _alone("trim"),
    "remove HTML": _alone("strip_html"),
    "cut to a length": _with_number("truncate", "how many characters"),
    "fill with zeros to a length": _with_number("pad", "how many characters"),
    "replace": ChangeForm(lambda typed: {"replace": [typed.field, typed.value, typed.other]}, "this text"),
    FORMULA: ChangeForm(lambda typed: logic_of(typed.value), "such as round(price * 1.22, 2)"),
    JSONLOGIC: ChangeForm(lambda typed: from_json(typed.value), "JSONLogic"),
}


def literal(text: str, dtype: pl.DataType) -> Any:
    if dtype == pl.Boolean:
        if text not in ("true", "false"):
            raise OptionError(f"write true or false, not {text!r}")
        return text == "true"
    return number(text) if dtype.is_numeric() else text


def number(text: str) -> int | Numeral:
    if not NUMBER.fullmatch(text := text.strip()):
        raise OptionError(f"write a number such as 12 or 9.90, not {text!r}")
    return Numeral(text) if "." in text else int(Decimal(text))


def from_json(text: str) -> Any:
    try:
        return read_json(text, unique_keys=True)
    except ValueError as error:
        raise OptionError(f"not JSON: {error}") from None
