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
from noeva_dagster.rules.values import is_empty, number, text

_NOT_CONSTANT = object()
_TOO_LARGE = 10**37  # for a count, which must fit a decimal of 38 digits
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what Python strips


class NotCompiled(Exception):
    """Says that some logic has no sure compiled form, and must go row by row."""


class Divisor(NamedTuple):
    """Holds a whole number for each row, and a bound of their size. One that divides a term is at least 1."""

    expr: pl.Expr
    bound: int


@dataclass(frozen=True)
class Term:
    kind: Literal["null", "boolean", "number", "text", "list"]
    expr: pl.Expr
    unit: int = 1  # a number's `expr` counts in steps of 1 / unit, so cents have the unit 100
    bound: int = 0  # no count is larger, whatever its sign
    scale: int | None = None  # the decimals that every value has, if that is one number
    constant: Any = _NOT_CONSTANT
    divisor: Divisor | None = None  # what the count is still to be divided by
    day: pl.Expr | None = None  # of a text that is a date
    doubt: pl.Expr | None = None  # true for the rows that only the exact form can answer for
    may_be_missing: bool = True

    @property
    def is_constant(self) -> bool:
        return self.constant is not _NOT_CONSTANT


def counted(expr: pl.Expr, unit: int, bound: int, scale: int | None, divisor: Divisor | None = None) -> Term:
    """Makes the term of a number from its count."""
    return Term("number", expr, unit, bound, scale, divisor=divisor)


def _require_room(bound: int) -> None:
    if bound >= _TOO_LARGE:
        raise NotCompiled


def wide_enough(expr: pl.Expr, bound: int) -> pl.Expr:
    """Casts a count to the smaller integer type that holds `bound`."""
    _require_room(bound)
    return expr.cast(pl.Int64 if bound < 2**62 else pl.Int128)


def whole(value: int) -> pl.Expr:
    _require_room(abs(value))
    return wide_enough(pl.lit(value, pl.Int128), abs(value))


def times(term: Term, factor: int) -> pl.Expr:
    if factor == 1:
        return term.expr
    bound = max(term.bound, 1) * abs(factor)
    return wide_enough(term.expr, bound) * whole(factor)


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
    expr = column(values.name)
    dtype = values.dtype
    if dtype.is_integer() or dtype.is_decimal():
        scale = getattr(dtype, "scale", 0)
        counts = values.to_physical()
        bound = max(abs(int(end or 0)) for end in (counts.min(), counts.max()))  # type: ignore[arg-type]
        term = counted(wide_enough(expr.to_physical(), bound), 10**scale, bound, scale)
        return replace(term, may_be_missing=values.has_nulls())
    if dtype == pl.Date:
        return Term("text", expr.cast(pl.String), day=expr)
    if dtype in (pl.String, pl.Categorical):
        return Term("text", expr.cast(pl.String))
    if dtype == pl.Boolean:
        return Term("boolean", expr)
    if dtype == pl.List(pl.String):
        return Term("list", expr)
    raise NotCompiled


def as_number(term: Term) -> Term:
    """A constant text, such as a param, may be a number too."""
    if term.kind == "number":
        return term
    if term.kind == "text" and term.is_constant and term.constant.strip():
        value = number(term.constant)
        if value is not None:
            return constant(value)
    raise NotCompiled


def as_day(term: Term) -> pl.Expr:
    if term.is_constant and term.kind == "text":
        with suppress(ValueError):
            day = date.fromisoformat(term.constant)
            if day.isoformat() == term.constant:
                return pl.lit(day)
    if term.day is None:
        raise NotCompiled
    return term.day


def product_of(factors: Sequence[Divisor | Term | None]) -> Divisor:
    """Multiplies the counts. None stands for 1, and at least one factor must be another."""
    counts = [factor for factor in factors if factor is not None]
    bound = math.prod(max(count.bound, 1) for count in counts)
    return Divisor(reduce(operator.mul, (wide_enough(count.expr, bound) for count in counts)), bound)


def common_divisor(terms: Sequence[Term]) -> Divisor | None:
    """Multiplies the terms' divisors. Gives None if they have none."""
    divisors = [term.divisor for term in terms if term.divisor]
    return product_of(divisors) if divisors else None


def in_one_unit(terms: Sequence[Term]) -> list[Term]:
    """Gives the numbers one unit and one divisor, so that their counts can be added and compared."""
    unit = math.lcm(*(term.unit for term in terms))
    scaled = []
    for term in terms:
        factor = unit // term.unit
        scaled.append(replace(term, expr=times(term, factor), unit=unit, bound=term.bound * factor))
    divisor = common_divisor(terms)
    if divisor is None:
        return scaled
    # As with fractions, each count is multiplied by the divisors of all the others.
    expanded = []
    for position, term in enumerate(scaled):
        others = scaled[:position] + scaled[position + 1 :]
        count = product_of([term, *(other.divisor for other in others)])
        expanded.append(replace(term, expr=count.expr, bound=count.bound, divisor=divisor))
    return expanded


def rounded_count(term: Term, scale: int) -> pl.Expr:
    """Returns the number as a whole count of `10 ** -scale`, rounded half up."""
    factor = Fraction(10**scale, term.unit)
    count = times(term, factor.numerator)
    if factor.denominator == 1 and term.divisor is None:
        return count
    divisor_bound = term.divisor.bound if term.divisor else 1
    bound = 2 * (term.bound * factor.numerator + factor.denominator * divisor_bound)
    count = wide_enough(count, bound)
    if term.divisor:
        divisor = wide_enough(term.divisor.expr, bound) * whole(factor.denominator)
    else:
        divisor = wide_enough(whole(factor.denominator), bound)
    size = (count.abs() * 2 + divisor) // (divisor * 2)
    return pl.when(count < 0).then(0 - size).otherwise(size)


def rounded_bound(term: Term, scale: int) -> int:
    """Returns the bound of what `rounded_count` gives."""
    unit: int = 10**scale
    return term.bound * unit // term.unit + 1


def as_decimal(term: Term, scale: int) -> pl.Expr:
    count = rounded_count(term, scale)
    _require_room(rounded_bound(term, scale) * 10**scale)
    return count.cast(pl.Decimal(38, 0)) * pl.lit(Decimal(1).scaleb(-scale), pl.Decimal(38, scale))


def as_text(term: Term) -> pl.Expr:
    """A missing value stays missing."""
    if term.is_constant:
        return pl.lit(None if term.constant is None else text(term.constant), pl.String)
    if term.kind == "list":
        raise NotCompiled
    if term.kind != "number":
        return term.expr.cast(pl.String)
    if term.scale is None or term.scale > 30:
        raise NotCompiled
    return as_decimal(term, term.scale).cast(pl.String)


def truth(term: Term) -> pl.Expr:
    if term.is_constant:
        return pl.lit(bool(term.constant))
    if term.kind == "list":
        return (term.expr.list.len() != 0).fill_null(False)
    falsy: object = {"number": 0, "text": "", "boolean": False, "null": False}[term.kind]
    return (term.expr != falsy).fill_null(False)


def emptiness(term: Term) -> pl.Expr | None:
    """Returns true where the term is missing or blank. Gives None if it is known that it never is."""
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
    """Takes, in each row, the term of the first branch whose condition holds. All must be of one kind."""
    conditions = [condition for condition, _ in branches]
    terms = [*(term for _, term in branches), otherwise]
    kinds = {term.kind for term in terms} - {"null"}
    has_constant_list = any(term.kind == "list" and term.is_constant for term in terms)
    if len(kinds) != 1 or has_constant_list:
        raise NotCompiled
    kind = kinds.pop()
    if kind == "number":
        terms = in_one_unit(terms)
    expr = _first_that_holds(conditions, [term.expr for term in terms])
    days = [term.day for term in terms if term.day is not None]
    day = _first_that_holds(conditions, days) if len(days) == len(terms) else None
    bound = max(term.bound for term in terms)
    last = terms[-1]
    return Term(kind, expr, last.unit, bound, shared_scale(terms), divisor=last.divisor, day=day)


def _first_that_holds(conditions: Sequence[pl.Expr], results: Sequence[pl.Expr]) -> pl.Expr:
    """There is one result for each condition, and a last one for the rows where none holds."""
    *of_conditions, expr = results
    for condition, result in zip(reversed(conditions), reversed(of_conditions), strict=True):
        expr = pl.when(condition).then(result).otherwise(expr)
    return expr


def shared_scale(terms: Sequence[Term]) -> int | None:
    """Returns the scale that all the terms have, or None if they differ. A null has any."""
    scales = {term.scale for term in terms if term.kind != "null"}
    return scales.pop() if len(scales) == 1 else None
