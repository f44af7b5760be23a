"""A rule's result as the value of a field. A field keeps its type, and a new one takes that of its values."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

import polars as pl

from noeva_dagster.rules.arguments import read_argument
from noeva_dagster.rules.evaluation import operation
from noeva_dagster.rules.terms import NotCompiled, Term, as_day, as_decimal, as_text
from noeva_dagster.rules.values import QUOTIENT_SCALE, RuleError, is_number, number, rounded, text

_MOST_DECIMALS = 18
_KEEPING_QUOTIENTS = ("+", "-", "*", "%", "min", "max", "abs", "if", "?:", "and", "or", "coalesce")


def type_of_field(logic: Any, old: pl.DataType | None, is_for_all: bool) -> pl.DataType | None:
    """None where the values decide. Rows that a rule leaves alone keep their decimals."""
    name, arguments = operation(logic) or ("", [])
    if name == "round" and (old is None or old.is_decimal() or old.is_integer()):
        with suppress(RuleError):
            if (scale := read_argument("decimals", arguments[1]) if arguments[1:] else 0) is not None:
                return _number_type(scale if is_for_all else max(scale, getattr(old, "scale", 0)))
    return old or (pl.Date() if name == "add_days" else None)


def _divides(logic: Any) -> bool:
    name, arguments = operation(logic) or ("", [])
    results = [*arguments[1::2], *arguments[len(arguments) // 2 * 2 :]] if name in ("if", "?:") else arguments
    return name == "/" or (name in _KEEPING_QUOTIENTS and any(map(_divides, results)))


def assigned(term: Term, dtype: pl.DataType | None, logic: Any) -> pl.Expr:
    dtype = dtype or _type_of_term(term, logic)
    if term.kind == "null":
        return pl.lit(None, dtype)
    if dtype == pl.String:
        return as_text(term)
    if term.kind == "number" and (dtype.is_decimal() or (dtype == pl.Int64 and term.bound // term.unit < 2**62)):
        return as_decimal(term, getattr(dtype, "scale", 0)).cast(dtype)
    if dtype == pl.Date:
        return as_day(term)
    if (term.kind, dtype) in (("boolean", pl.Boolean), ("list", pl.List(pl.String))) and not isinstance(
        term.constant, list
    ):
        return term.expr
    raise NotCompiled


def _type_of_term(term: Term, logic: Any) -> pl.DataType:
    if term.kind != "number":
        return {"boolean": pl.Boolean(), "list": pl.List(pl.String)}.get(term.kind, pl.String())
    if term.scale is None and not _divides(logic):
        raise NotCompiled  # the type then depends on the values
    return _number_type(QUOTIENT_SCALE if _divides(logic) else term.scale or 0)


def _number_type(scale: int) -> pl.DataType:
    return pl.Decimal(38, min(scale, _MOST_DECIMALS)) if scale else pl.Int64()


def type_of_values(values: Sequence[Any], logic: Any) -> pl.DataType:
    present = [value for value in values if value is not None]
    if present and all(map(is_number, present)):
        scales = (QUOTIENT_SCALE if isinstance(value, Fraction) else -value.as_tuple().exponent for value in present)
        return _number_type(QUOTIENT_SCALE if _divides(logic) else max(0, *scales))
    kinds = set(map(type, present))
    return pl.List(pl.String) if list in kinds else pl.Boolean() if kinds == {bool} else pl.String()


def converted(value: Any, dtype: pl.DataType) -> Any:
    if value is None or (value == "" and dtype != pl.String):
        return None
    if dtype == pl.String:
        return text(value)
    if dtype == pl.List(pl.String):
        return [text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
    if dtype == pl.Boolean and isinstance(value, bool):
        return value
    if dtype.is_numeric() and not isinstance(value, bool | list) and (found := number(value)) is not None:
        return _fitted(found, dtype)
    try:
        if dtype in (pl.Date, pl.Datetime) and isinstance(value, str):
            return (date if dtype == pl.Date else datetime).fromisoformat(value)
    except ValueError:
        pass
    raise RuleError(f"the result does not fit the field's type, {dtype.base_type().__name__.lower()}", value)


def _fitted(value: Decimal | Fraction, dtype: pl.DataType) -> Decimal | int | float:
    if dtype.is_float():
        return float(value)
    result = rounded(value, scale := getattr(dtype, "scale", 0))
    if result.copy_abs() >= (10 ** (38 - scale) if dtype.is_decimal() else 2**63):
        raise RuleError("the result is too large for the field", value)
    return result if dtype.is_decimal() else int(result)
