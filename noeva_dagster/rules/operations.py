"""The compiled form of each JSONLogic operator, which makes one term from those of its operands."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import pairwise, starmap
from typing import Any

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
    common_divisor,
    constant,
    counted,
    emptiness,
    in_one_unit,
    product_of,
    shared_scale,
    truth,
    wide_enough,
)
from noeva_dagster.rules.values import is_empty, is_number, number


def _first_deciding(name: str, terms: list[Term]) -> Term:
    """`and` gives its first operand that is false, and `or` its first that is true."""
    branches = []
    for term in terms[:-1]:
        decides = ~truth(term) if name == "and" else truth(term)
        branches.append((decides, term))
    return chosen(branches, terms[-1])


def _equality(name: str, terms: list[Term]) -> Term:
    def holds(left: Term, right: Term) -> pl.Expr:
        if name in ("==", "!=") and {left.kind, right.kind} == {"number", "text"}:
            left, right = as_number(left), as_number(right)
        if left.kind == right.kind == "number":
            left, right = in_one_unit([left, right])
        kinds = {left.kind, right.kind} - {"null"}
        if "list" in kinds or len(kinds) > 1:
            raise NotCompiled
        return left.expr.ne_missing(right.expr) if name.startswith("!") else left.expr.eq_missing(right.expr)

    return Term("boolean", pl.all_horizontal(starmap(holds, pairwise(terms))))


def _ordering(name: str, terms: list[Term]) -> Term:
    def holds(left: Term, right: Term) -> pl.Expr:
        if left.kind == right.kind == "text":
            return _order_of_texts(name, left, right)
        left, right = in_one_unit([as_number(left), as_number(right)])
        return _compared(name, left.expr.fill_null(0), right.expr.fill_null(0)).fill_null(False)

    return Term("boolean", pl.all_horizontal(starmap(holds, pairwise(terms))))


def _compared(name: str, left: pl.Expr, right: pl.Expr) -> pl.Expr:
    holds: pl.Expr = ORDERINGS[name](left, right)
    return holds


def _order_of_texts(name: str, left: Term, right: Term) -> pl.Expr:
    if left.is_constant and right.is_constant:
        raise NotCompiled
    if not left.is_constant and not right.is_constant:
        return _order_of_dates(name, left, right)
    # The exact form says what holds between the constant and a missing value.
    operands = [left.constant, None] if left.is_constant else [None, right.constant]
    if_missing = evaluate({name: operands}, None)
    return _compared(name, left.expr, right.expr).fill_null(if_missing)


def _order_of_dates(name: str, left: Term, right: Term) -> pl.Expr:
    """A date is no number, so it is neither before nor after a missing one. Two missing ones are equal."""
    first, second = as_day(left), as_day(right)
    if_missing = first.is_null() & second.is_null() & (name in ("<=", ">="))
    return _compared(name, first, second).fill_null(if_missing)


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
    """Returns true where a text and a written numeral, such as '9' and '10', may have another order as numbers."""
    written, other = (left, right) if left.is_constant else (right, left)
    is_numeral = written.is_constant and written.kind == "text" and number(written.constant) is not None
    if not is_numeral or other.kind != "text" or other.day is not None:
        return None
    may_be_numeral = other.expr.str.contains(r"^[\s\x1c-\x1f]*[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?[\s\x1c-\x1f]*$")
    if not (written.constant.isascii() and written.constant.isdecimal()):
        return may_be_numeral
    has_as_many_digits = other.expr.str.contains(f"^[0-9]{{{len(written.constant)}}}$")
    return may_be_numeral & ~has_as_many_digits


def _scale(terms: list[Term], combine: Callable[[list[int]], int]) -> int | None:
    scales = [term.scale for term in terms if term.scale is not None]
    return combine(scales) if len(scales) == len(terms) else None


def _sum(name: str, terms: list[Term]) -> Term:
    terms = in_one_unit([as_number(term) for term in terms])
    bound = sum(term.bound for term in terms)
    counts = [wide_enough(term.expr, bound) for term in terms]
    if name == "+":
        total = reduce(operator.add, counts)
    elif len(counts) == 1:
        total = 0 - counts[0]
    else:
        total = reduce(operator.sub, counts)
    return counted(total, terms[0].unit, bound, _scale(terms, max), terms[0].divisor)


def _product(_: str, terms: list[Term]) -> Term:
    terms = [as_number(term) for term in terms]
    count = product_of(terms)
    unit = math.prod(term.unit for term in terms)
    return counted(count.expr, unit, count.bound, _scale(terms, sum), common_divisor(terms))


def _quotient(_: str, terms: list[Term]) -> Term:
    if len(terms) == 1:
        terms = [constant(Decimal(1)), *terms]
    dividend, *divisors = map(as_number, terms)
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
    size = pl.when(term.expr != 0).then(term.expr.abs()).otherwise(1)  # `_quotient` puts the zeros in doubt
    return counted(count.expr, 1, count.bound, None, Divisor(size, max(term.bound, 1)))


def _extreme(name: str, terms: list[Term]) -> Term:
    terms = in_one_unit([as_number(term) for term in terms])
    counts = [term.expr for term in terms]
    extreme = pl.min_horizontal(counts) if name == "min" else pl.max_horizontal(counts)
    has_all = pl.all_horizontal(count.is_not_null() for count in counts)
    bound = max(term.bound for term in terms)
    return counted(pl.when(has_all).then(extreme), terms[0].unit, bound, shared_scale(terms), terms[0].divisor)


def _membership(_: str, terms: list[Term]) -> Term:
    needle, haystack = terms
    if not haystack.is_constant:
        return FUNCTIONS["contains"].compile([haystack, needle])
    if haystack.kind != "list":
        raise NotCompiled
    items = haystack.constant
    if needle.kind == "text":
        texts = [item for item in items if isinstance(item, str)]
        found = needle.expr.is_in(pl.Series(texts, dtype=pl.String).implode())
    elif needle.kind == "number" and needle.divisor is None:
        found = needle.expr.cast(pl.Int128).is_in(_possible_counts(needle, items).implode())
    else:
        raise NotCompiled
    return Term("boolean", found.fill_null(None in items))


def _possible_counts(needle: Term, items: list[Any]) -> pl.Series:
    """Returns the numbers among the items as counts in the needle's unit, without those that it can never equal."""
    counts = (Fraction(item) * needle.unit for item in items if is_number(item))
    possible = [int(count) for count in counts if count.denominator == 1 and abs(count) <= needle.bound]
    return pl.Series(possible, dtype=pl.Int128)


def _at_an_end(name: str, terms: list[Term]) -> Term:
    whole, part = map(as_text, terms)
    holds = whole.str.starts_with(part) if name == "startsWith" else whole.str.ends_with(part)
    return Term("boolean", holds.fill_null(False))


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
