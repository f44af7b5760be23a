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
from noeva_dagster.rules.values import QUOTIENT_SCALE, RuleError, as_items, is_number, number, rounded, text

_MOST_DECIMALS = 18
_KEEPING_QUOTIENTS = ("+", "-", "*", "%", "min", "max", "abs", "and", "or", "coalesce")


def type_of_field(logic: Any, old: pl.DataType | None, is_for_all: bool) -> pl.DataType | None:
    """Returns the type of a field that is set to this logic, or None if the values decide it."""
    name, arguments = operation(logic) or ("", [])
    may_be_rounded = old is None or old.is_decimal() or old.is_integer()
    if name == "round" and may_be_rounded:
        scale = _written_decimals(arguments)
        if scale is not None:
            # Rows that the rule leaves alone keep their decimals.
            return _number_type(scale if is_for_all else max(scale, getattr(old, "scale", 0)))
    if old is None and name == "add_days":
        return pl.Date()
    return old


def _written_decimals(arguments_of_round: list[Any]) -> int | None:
    """Gives None if the number of decimals is not a constant."""
    if len(arguments_of_round) < 2:
        return 0
    try:
        decimals: int | None = read_argument("decimals", arguments_of_round[1])
    except RuleError:
        return None
    return decimals


def _divides(logic: Any) -> bool:
    """Says whether the logic's result may be a quotient."""
    name, arguments = operation(logic) or ("", [])
    if name == "/":
        return True
    if name in ("if", "?:"):
        otherwise = arguments[-1:] if len(arguments) % 2 else []
        return any(map(_divides, arguments[1::2] + otherwise))
    return name in _KEEPING_QUOTIENTS and any(map(_divides, arguments))


def assigned(term: Term, dtype: pl.DataType | None, logic: Any) -> pl.Expr:
    """Converts a compiled result to the field's type. `converted` does the same for an exact one."""
    dtype = dtype or _type_of_term(term, logic)
    if term.kind == "null":
        return pl.lit(None, dtype)
    if dtype == pl.String:
        return as_text(term)
    if dtype == pl.Date:
        return as_day(term)
    if term.kind == "number" and _has_room(dtype, term):
        return as_decimal(term, getattr(dtype, "scale", 0)).cast(dtype)
    if term.kind == "boolean" and dtype == pl.Boolean:
        return term.expr
    if term.kind == "list" and dtype == pl.List(pl.String) and not term.is_constant:
        return term.expr
    raise NotCompiled


def _has_room(dtype: pl.DataType, number_term: Term) -> bool:
    if dtype == pl.Int64:
        return number_term.bound // number_term.unit < 2**62
    return dtype.is_decimal()


def _type_of_term(term: Term, logic: Any) -> pl.DataType:
    if term.kind != "number":
        return {"boolean": pl.Boolean(), "list": pl.List(pl.String)}.get(term.kind, pl.String())
    if _divides(logic):
        return _number_type(QUOTIENT_SCALE)
    if term.scale is None:
        raise NotCompiled  # the type then depends on the values
    return _number_type(term.scale)


def _number_type(scale: int) -> pl.DataType:
    return pl.Decimal(38, min(scale, _MOST_DECIMALS)) if scale else pl.Int64()


def type_of_values(values: Sequence[Any], logic: Any) -> pl.DataType:
    present = [value for value in values if value is not None]
    if present and all(map(is_number, present)):
        scale = QUOTIENT_SCALE if _divides(logic) else max(map(_decimals_of, present))
        return _number_type(scale)
    kinds = set(map(type, present))
    if list in kinds:
        return pl.List(pl.String)
    return pl.Boolean() if kinds == {bool} else pl.String()


def _decimals_of(value: Decimal | Fraction) -> int:
    if isinstance(value, Fraction):
        return QUOTIENT_SCALE
    return max(0, -int(value.as_tuple().exponent))


def converted(value: Any, dtype: pl.DataType) -> Any:
    """Converts an exact result to the field's type. Raises `RuleError` if it does not fit."""
    if value is None:
        return None
    if dtype == pl.String:
        return text(value)
    if value == "":
        return None
    if dtype == pl.List(pl.String):
        return [text(item) for item in as_items(value) if item is not None]
    if dtype == pl.Boolean and isinstance(value, bool):
        return value
    result = _as_number(value, dtype) if dtype.is_numeric() else _as_moment(value, dtype)
    if result is None:
        raise RuleError(f"the result does not fit the field's type, {dtype.base_type().__name__.lower()}", value)
    return result


def _as_moment(value: Any, dtype: pl.DataType) -> date | None:
    if not isinstance(value, str):
        return None
    with suppress(ValueError):
        if dtype == pl.Date:
            return date.fromisoformat(value)
        if dtype == pl.Datetime:
            return datetime.fromisoformat(value)
    return None


def _as_number(value: Any, dtype: pl.DataType) -> Decimal | int | float | None:
    found = None if isinstance(value, bool | list) else number(value)
    if found is None:
        return None
    if dtype.is_float():
        return float(found)
    scale = getattr(dtype, "scale", 0)
    result = rounded(found, scale)
    limit = 10 ** (38 - scale) if dtype.is_decimal() else 2**63
    if result.copy_abs() >= limit:
        raise RuleError("the result is too large for the field", found)
    return result if dtype.is_decimal() else int(result)
