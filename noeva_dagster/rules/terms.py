"""What the compiler works with: a polars expression, and all that is known of its values.

A number is a whole count of `1 / unit`, after a division by a field also over that, so its arithmetic is exact.
Its bound is known, so none can overflow.
"""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any, Literal, NamedTuple

import polars as pl

from noeva_dagster.model.records import column
from noeva_dagster.rules.values import is_empty, is_number, number, text

_NOT_CONSTANT = object()
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what Python strips


class NotCompiled(Exception):
    """This logic goes row by row."""


class Divisor(NamedTuple):
    expr: pl.Expr  # at least 1
    bound: int


@dataclass(frozen=True)
class Term:
    kind: Literal["null", "boolean", "number", "text", "list"]
    expr: pl.Expr
    unit: int = 1
    bound: int = 0  # of the count
    scale: int | None = None  # the decimals that every value has, if that is one number
    constant: Any = _NOT_CONSTANT
    divisor: Divisor | None = None
    day: pl.Expr | None = None  # of a text that is a date
    doubt: pl.Expr | None = None  # true for the rows that only the exact form can answer for
    may_be_missing: bool = True

    @property
    def is_constant(self) -> bool:
        return self.constant is not _NOT_CONSTANT


def counted(expr: pl.Expr, unit: int, bound: int, scale: int | None, divisor: Divisor | None = None) -> Term:
    return Term("number", expr, unit, bound, scale, divisor=divisor)


def wide_enough(expr: pl.Expr, bound: int) -> pl.Expr:
    if bound >= 10**37:
        raise NotCompiled
    return expr.cast(pl.Int64 if bound < 2**62 else pl.Int128)


def whole(value: int) -> pl.Expr:
    return wide_enough(pl.lit(value, pl.Int128) if abs(value) < 10**37 else pl.lit(0), abs(value))


def times(term: Term, factor: int) -> pl.Expr:
    return term.expr if factor == 1 else wide_enough(term.expr, max(term.bound, 1) * abs(factor)) * whole(factor)


def constant(value: Any) -> Term:
    if isinstance(value, Decimal):
        scale = max(0, -int(value.as_tuple().exponent))
        count = int(Fraction(value) * 10**scale)
        return Term("number", whole(count), 10**scale, abs(count), scale, value)
    if isinstance(value, Fraction):
        return Term("number", whole(value.numerator), value.denominator, abs(value.numerator), None, value)
    if isinstance(value, list):
        return Term("list", pl.lit(None), constant=value)
    kind: Any = {bool: "boolean", str: "text", type(None): "null"}[type(value)]
    return Term(kind, pl.lit(value), constant=value)


def field(values: pl.Series) -> Term:
    expr, dtype = column(values.name), values.dtype
    if dtype.is_integer() or dtype.is_decimal():
        scale, counts = getattr(dtype, "scale", 0), values.to_physical()
        bound = max(abs(int(end or 0)) for end in (counts.min(), counts.max()))  # type: ignore[arg-type]
        term = counted(wide_enough(expr.to_physical(), bound), 10**scale, bound, scale)
        return replace(term, may_be_missing=values.has_nulls())
    if dtype in (pl.String, pl.Categorical, pl.Date):
        return Term("text", expr.cast(pl.String), day=expr if dtype == pl.Date else None)
    if dtype == pl.Boolean or dtype == pl.List(pl.String):
        return Term("boolean" if dtype == pl.Boolean else "list", expr)
    raise NotCompiled


def as_number(term: Term) -> Term:
    """A constant text, such as a param, may be a number too."""
    if term.kind == "text" and term.is_constant and term.constant.strip() and is_number(read := number(term.constant)):
        return constant(read)
    if term.kind != "number":
        raise NotCompiled
    return term


def as_day(term: Term) -> pl.Expr:
    if term.is_constant and term.kind == "text":
        with suppress(ValueError):
            if (day := date.fromisoformat(term.constant)).isoformat() == term.constant:
                return pl.lit(day)
    if term.day is None:
        raise NotCompiled
    return term.day


def product_of(factors: Sequence[Divisor | Term | None]) -> Divisor | None:
    """Of their counts."""
    if not (given := [each for each in factors if each is not None]):
        return None
    bound = math.prod(max(each.bound, 1) for each in given)
    return Divisor(reduce(operator.mul, (wide_enough(each.expr, bound) for each in given)), bound)


def in_one_unit(terms: Sequence[Term]) -> list[Term]:
    unit, divisors = math.lcm(*(term.unit for term in terms)), [term.divisor for term in terms]
    terms = [
        replace(term, expr=times(term, unit // term.unit), unit=unit, bound=term.bound * (unit // term.unit))
        for term in terms
    ]
    if (divisor := product_of(divisors)) is None:
        return terms
    counts = (product_of([term, *divisors[:at], *divisors[at + 1 :]]) for at, term in enumerate(terms))
    return [
        replace(term, **count._asdict(), divisor=divisor) for term, count in zip(terms, counts, strict=True) if count
    ]


def rounded_count(term: Term, scale: int) -> pl.Expr:
    """Of `10 ** -scale`, rounded half up."""
    factor = Fraction(10**scale, term.unit)
    count = times(term, factor.numerator)
    if factor.denominator == 1 and term.divisor is None:
        return count
    bound = 2 * (term.bound * factor.numerator + factor.denominator * (term.divisor.bound if term.divisor else 1))
    count, denominator = wide_enough(count, bound), whole(factor.denominator)
    divisor = wide_enough(term.divisor.expr, bound) * denominator if term.divisor else wide_enough(denominator, bound)
    size = (count.abs() * 2 + divisor) // (divisor * 2)
    return pl.when(count < 0).then(0 - size).otherwise(size)


def as_decimal(term: Term, scale: int) -> pl.Expr:
    count = rounded_count(term, scale)
    wide_enough(count, (term.bound * 10**scale // term.unit + 1) * 10**scale)
    return count.cast(pl.Decimal(38, 0)) * pl.lit(Decimal(1).scaleb(-scale), pl.Decimal(38, scale))


def as_text(term: Term) -> pl.Expr:
    """A missing value stays missing."""
    if term.is_constant:
        return pl.lit(None if term.constant is None else text(term.constant), pl.String)
    if term.kind == "list" or (term.kind == "number" and (term.scale is None or term.scale > 30)):
        raise NotCompiled
    return (as_decimal(term, term.scale or 0) if term.kind == "number" else term.expr).cast(pl.String)


def truth(term: Term) -> pl.Expr:
    if term.is_constant:
        return pl.lit(bool(term.constant))
    falsy: object = {"number": 0, "text": "", "list": 0, "boolean": False, "null": False}[term.kind]
    return ((term.expr.list.len() if term.kind == "list" else term.expr) != falsy).fill_null(False)


def emptiness(term: Term) -> pl.Expr | None:
    """The rows in which it is missing or blank. None if it is known that there are none."""
    if term.is_constant:
        return pl.lit(True) if is_empty(term.constant) else None
    if term.kind == "list":
        raise NotCompiled
    if term.day is not None:
        return term.day.is_null()
    if term.kind == "text":
        return (term.expr.str.strip_chars(_BLANKS) == "").fill_null(True)
    return term.expr.is_null() if term.may_be_missing else None


def chosen(branches: Sequence[tuple[pl.Expr, Term]], otherwise: Term) -> Term:
    """The first branch whose condition holds. All must be of one kind."""
    terms = [*(term for _, term in branches), otherwise]
    kinds = {term.kind for term in terms} - {"null"}
    if len(kinds) != 1 or any(term.kind == "list" and term.is_constant for term in terms):
        raise NotCompiled
    *results, last = terms = in_one_unit(terms) if kinds == {"number"} else terms
    expr = last.expr
    for (condition, _), result in reversed(list(zip(branches, results, strict=True))):
        expr = pl.when(condition).then(result.expr).otherwise(expr)
    scales = {term.scale for term in terms if term.kind != "null"}
    scale = scales.pop() if len(scales) == 1 else None
    return Term(kinds.pop(), expr, last.unit, max(term.bound for term in terms), scale, divisor=last.divisor)
