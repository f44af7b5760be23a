"""A rule's result as the value of a field. A field keeps its type, and a new one takes that of its values."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

import polars as pl

from noeva_dagster.rules.terms import NotCompiled, Term, as_decimal, as_text
from noeva_dagster.rules.values import QUOTIENT_SCALE, RuleError, is_number, number, rounded, text

_MOST_DECIMALS = 18


def assigned(term: Term, dtype: pl.DataType | None) -> pl.Expr:
    dtype = dtype or _type_of_term(term)
    if term.kind == "null":
        return pl.lit(None, dtype)
    if dtype == pl.String:
        return as_text(term)
    if term.kind == "number" and (dtype.is_decimal() or (dtype == pl.Int64 and term.bound < 2**62)):
        return as_decimal(term, getattr(dtype, "scale", 0)).cast(dtype)
    if term.kind == "boolean" and dtype == pl.Boolean:
        return term.expr
    raise NotCompiled


def _type_of_term(term: Term) -> pl.DataType:
    if term.kind == "list" or (term.kind == "number" and term.scale is None):
        raise NotCompiled  # the type then depends on the values
    return (
        _number_type(term.scale or 0)
        if term.kind == "number"
        else pl.Boolean()
        if term.kind == "boolean"
        else pl.String()
    )


def _number_type(scale: int) -> pl.DataType:
    return pl.Decimal(38, min(scale, _MOST_DECIMALS)) if scale else pl.Int64()


def type_of_values(values: Sequence[Any]) -> pl.DataType:
    present = [value for value in values if value is not None]
    if present and all(map(is_number, present)):
        scales = (QUOTIENT_SCALE if isinstance(value, Fraction) else -value.as_tuple().exponent for value in present)
        return _number_type(max(0, *scales))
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
    if dtype.is_numeric() and not isinstance(value, bool | list) and (read := number(value)) is not None:
        return _fitted(read, dtype)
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
