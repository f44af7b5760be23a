"""The compiled form of each JSONLogic operator, which makes one term from those of its operands."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import pairwise, starmap

import polars as pl

from noeva_dagster.rules.evaluation import ORDERINGS, evaluate
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.strict import STRICT
from noeva_dagster.rules.terms import (
    Divisor,
    NotCompiled,
    Term,
    as_day,
    as_number,
    as_text,
    chosen,
    constant,
    counted,
    emptiness,
    in_one_unit,
    product_of,
    truth,
    wide_enough,
)
from noeva_dagster.rules.values import is_empty, is_number, number


def _first_deciding(name: str, terms: list[Term]) -> Term:
    return chosen([(truth(term) ^ (name == "and"), term) for term in terms[:-1]], terms[-1])


def _equality(name: str, terms: list[Term]) -> Term:
    def holds(left: Term, right: Term) -> pl.Expr:
        if len(name) == 2 and {left.kind, right.kind} == {"number", "text"}:
            left, right = as_number(left), as_number(right)
        if left.kind == right.kind == "number":
            left, right = in_one_unit([left, right])
        if "list" in (left.kind, right.kind) or len({left.kind, right.kind} - {"null"}) > 1:
            raise NotCompiled
        return left.expr.ne_missing(right.expr) if name.startswith("!") else left.expr.eq_missing(right.expr)

    return Term("boolean", pl.all_horizontal(starmap(holds, pairwise(terms))))


def _ordering(name: str, terms: list[Term]) -> Term:
    def holds(left: Term, right: Term) -> pl.Expr:
        if left.kind == right.kind == "text":
            if left.is_constant and right.is_constant:
                raise NotCompiled
            if not (left.is_constant or right.is_constant):
                return _of_two_dates(name, left, right)
            if_missing = evaluate({name: [term.constant if term.is_constant else None for term in (left, right)]}, None)
            return pl.Expr.fill_null(ORDERINGS[name](left.expr, right.expr), if_missing)
        left, right = in_one_unit([as_number(left), as_number(right)])
        return pl.Expr.fill_null(ORDERINGS[name](left.expr.fill_null(0), right.expr.fill_null(0)), False)

    return Term("boolean", pl.all_horizontal(starmap(holds, pairwise(terms))))


def _strict_equality(name: str, terms: list[Term]) -> Term:
    # Against a value that is not empty, blank and missing are unequal alike, and need not be told apart.
    has_filled_constant = len(terms) == 2 and any(term.is_constant and not is_empty(term.constant) for term in terms)
    if not has_filled_constant:
        terms = [_blank_as_missing(term) for term in terms]
    return _equality(name.removeprefix(STRICT), terms)


def _blank_as_missing(term: Term) -> Term:
    is_blank = emptiness(term)
    if is_blank is None:
        return term
    if term.is_constant:
        return constant(None)
    return Term("text", pl.when(~is_blank).then(term.expr)) if term.kind == "text" else term


def _strict_ordering(name: str, terms: list[Term]) -> Term:
    """The rows that may have to be refused are left to the exact form."""
    doubts = [emptiness(term) for term in terms]
    doubts += [_may_be_misordered(left, right) for left, right in pairwise(terms)]
    possible = [doubt for doubt in doubts if doubt is not None]
    ordering = _ordering(name.removeprefix(STRICT), terms)
    return replace(ordering, doubt=pl.any_horizontal(possible) if possible else None)


def _may_be_misordered(left: Term, right: Term) -> pl.Expr | None:
    """The rows in which a text and a written numeral, such as '9' and '10', may have another order as numbers."""
    written, other = (left, right) if left.is_constant else (right, left)
    is_numeral = written.is_constant and written.kind == "text" and number(written.constant) is not None
    if not is_numeral or other.kind != "text" or other.day is not None:
        return None
    may_be_numeral = other.expr.str.contains(r"^[\s\x1c-\x1f]*[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?[\s\x1c-\x1f]*$")
    if not (written.constant.isascii() and written.constant.isdecimal()):
        return may_be_numeral
    has_as_many_digits = other.expr.str.contains(f"^[0-9]{{{len(written.constant)}}}$")
    return may_be_numeral & ~has_as_many_digits


def _of_two_dates(name: str, left: Term, right: Term) -> pl.Expr:
    """A date is no number, so it is neither before nor after a missing one."""
    first, second = as_day(left), as_day(right)
    return pl.Expr.fill_null(ORDERINGS[name](first, second), first.is_null() & second.is_null() & ("=" in name))


def _scale(terms: list[Term], combine: Callable[[list[int]], int]) -> int | None:
    scales = [term.scale for term in terms if term.scale is not None]
    return combine(scales) if len(scales) == len(terms) else None


def _sum(name: str, terms: list[Term]) -> Term:
    terms = in_one_unit([as_number(term) for term in terms])
    bound = sum(term.bound for term in terms)
    counts = [wide_enough(term.expr, bound) for term in terms]
    total = (
        reduce(operator.add, counts) if name == "+" else reduce(operator.sub, counts) if counts[1:] else 0 - counts[0]
    )
    return counted(total, terms[0].unit, bound, _scale(terms, max), terms[0].divisor)


def _product(_: str, terms: list[Term]) -> Term:
    terms = [as_number(term) for term in terms]
    count, divisor = product_of(terms), product_of([term.divisor for term in terms])
    assert count
    return counted(count.expr, math.prod(term.unit for term in terms), count.bound, _scale(terms, sum), divisor)


def _quotient(_: str, terms: list[Term]) -> Term:
    dividend, *divisors = map(as_number, terms if terms[1:] else [constant(Decimal(1)), *terms])
    quotient = _product("*", [dividend, *map(_inverse, divisors)])
    zeros = [divisor.expr == 0 for divisor in divisors if not divisor.is_constant]
    return replace(quotient, doubt=pl.any_horizontal(zeros) if zeros else None)


def _inverse(term: Term) -> Term:
    if term.is_constant:
        if not term.constant:
            raise NotCompiled
        return constant(1 / Fraction(term.constant))
    sign = pl.when(term.expr > 0).then(1).when(term.expr < 0).then(-1)
    count = product_of([Divisor(sign, 1), term.divisor, constant(Decimal(term.unit))])
    assert count
    size = pl.when(term.expr != 0).then(term.expr.abs()).otherwise(1)
    return counted(count.expr, 1, count.bound, None, Divisor(size, max(term.bound, 1)))


def _extreme(name: str, terms: list[Term]) -> Term:
    terms = in_one_unit([as_number(term) for term in terms])
    counts = [term.expr for term in terms]
    extreme = (pl.min_horizontal if name == "min" else pl.max_horizontal)(counts)
    scale = terms[0].scale if len({term.scale for term in terms}) == 1 else None
    present = pl.all_horizontal(count.is_not_null() for count in counts)
    return counted(
        pl.when(present).then(extreme), terms[0].unit, max(term.bound for term in terms), scale, terms[0].divisor
    )


def _membership(_: str, terms: list[Term]) -> Term:
    needle, haystack = terms
    if not haystack.is_constant:
        return FUNCTIONS["contains"].compile([haystack, needle])
    if haystack.kind != "list" or needle.kind not in ("text", "number") or needle.divisor:
        raise NotCompiled
    if needle.kind == "text":
        found = needle.expr.is_in(
            pl.Series([item for item in haystack.constant if isinstance(item, str)], dtype=pl.String).implode()
        )
    else:
        counts = (Fraction(item) * needle.unit for item in haystack.constant if is_number(item))
        possible = [int(count) for count in counts if count.denominator == 1 and abs(count) <= needle.bound]
        found = needle.expr.cast(pl.Int128).is_in(pl.Series(possible, dtype=pl.Int128).implode())
    return Term("boolean", found.fill_null(any(item is None for item in haystack.constant)))


def _at_an_end(name: str, terms: list[Term]) -> Term:
    text = as_text(terms[0]).str
    return Term(
        "boolean", (text.starts_with if name == "startsWith" else text.ends_with)(as_text(terms[1])).fill_null(False)
    )


def _substring(_: str, terms: list[Term]) -> Term:
    places = [term.constant for term in terms[1:3]]
    if not all(is_number(place) and 0 <= place < 2**31 for place in places):
        raise NotCompiled
    return Term("text", as_text(terms[0]).fill_null("").str.slice(*map(int, places)))


OPERATIONS: dict[str, Callable[[str, list[Term]], Term]] = {
    **dict.fromkeys(("and", "or"), _first_deciding),
    **dict.fromkeys(("==", "!=", "===", "!=="), _equality),
    **dict.fromkeys(ORDERINGS, _ordering),
    **dict.fromkeys((STRICT + "==", STRICT + "!="), _strict_equality),
    **dict.fromkeys((STRICT + name for name in ORDERINGS), _strict_ordering),
    **dict.fromkeys(("+", "-"), _sum),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("startsWith", "endsWith"), _at_an_end),
    "*": _product,
    "/": _quotient,
    "in": _membership,
    "substr": _substring,
    "cat": lambda _, terms: Term("text", pl.concat_str([as_text(term) for term in terms], ignore_nulls=True)),
    **dict.fromkeys(FUNCTIONS, lambda name, terms: FUNCTIONS[name].compile(terms)),
}
