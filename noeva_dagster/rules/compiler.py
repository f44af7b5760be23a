"""JSONLogic as polars expressions. Whatever it is not sure of, or that could fail for a record, it declines."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import Any

import polars as pl

from noeva_dagster.rules.evaluation import ORDERINGS, evaluate, operation, paths_in
from noeva_dagster.rules.terms import (
    NotCompiled,
    Term,
    as_number,
    as_text,
    chosen,
    constant,
    counted,
    field,
    in_one_unit,
    times,
    truth,
    wide_enough,
)
from noeva_dagster.rules.values import RuleError, is_number


class Compiler:
    def __init__(self, records: pl.DataFrame) -> None:
        self._records = records

    def condition(self, logic: Any) -> pl.Expr:
        """Never null. Where only truth matters, operands may be of any kinds."""
        name, arguments = operation(logic) or ("", [])
        if name in ("and", "or") and arguments:
            return reduce(operator.and_ if name == "and" else operator.or_, map(self.condition, arguments))
        if name == "missing" and (paths := arguments[0] if arguments and isinstance(arguments[0], list) else arguments):
            terms = map(self._field, paths)
            return pl.any_horizontal(~truth(term) if term.kind == "text" else term.expr.is_null() for term in terms)
        return truth(self.value(logic))

    def value(self, logic: Any) -> Term:
        if not any(True for _ in paths_in(logic)):
            try:
                return constant(evaluate(logic, None))
            except RuleError:
                raise NotCompiled from None
        name, arguments = operation(logic) or ("", [])
        if name == "var" and arguments:
            found = self._field(arguments[0])
            return chosen([(found.expr.is_not_null(), found)], self.value(arguments[1])) if arguments[1:] else found
        if name in ("if", "?:"):
            pairs = zip(arguments[::2], arguments[1::2], strict=False)
            branches = [(self.condition(condition), self.value(result)) for condition, result in pairs]
            return chosen(branches, self.value(arguments[-1] if len(arguments) % 2 else None))
        if name in ("!", "!!"):
            return Term("boolean", self.condition(arguments[0]) ^ (name == "!"))
        if name not in _OPERATIONS:
            raise NotCompiled
        return _OPERATIONS[name](name, [self.value(argument) for argument in arguments])

    def _field(self, path: Any) -> Term:
        if not isinstance(path, str) or path not in self._records.columns:
            raise NotCompiled
        return field(self._records[path])


def _first_deciding(name: str, terms: list[Term]) -> Term:
    return chosen([(truth(term) ^ (name == "and"), term) for term in terms[:-1]], terms[-1])


def _equality(name: str, terms: list[Term]) -> Term:
    left, right = terms[:2]
    if len(name) == 2 and {left.kind, right.kind} == {"number", "text"}:
        left, right = as_number(left), as_number(right)
    if left.kind == right.kind == "number":
        left, right = in_one_unit([left, right])
    if "list" in (left.kind, right.kind) or len({left.kind, right.kind} - {"null"}) > 1:
        raise NotCompiled
    return Term("boolean", left.expr.eq_missing(right.expr) ^ name.startswith("!"))


def _ordering(name: str, terms: list[Term]) -> Term:
    def holds(left: Term, right: Term) -> pl.Expr:
        if left.kind == right.kind == "text":
            if left.is_constant == right.is_constant:
                raise NotCompiled
            if_missing = evaluate({name: [term.constant if term.is_constant else None for term in (left, right)]}, None)
            return pl.Expr.fill_null(ORDERINGS[name](left.expr, right.expr), if_missing)
        left, right = in_one_unit([as_number(left), as_number(right)])
        return pl.Expr.fill_null(ORDERINGS[name](left.expr.fill_null(0), right.expr.fill_null(0)), False)

    return Term("boolean", pl.all_horizontal(holds(*pair) for pair in pairwise(terms[: 3 if "<" in name else 2])))


def _scale(terms: list[Term], combine: Callable[[list[int]], int]) -> int | None:
    scales = [term.scale for term in terms if term.scale is not None]
    return combine(scales) if len(scales) == len(terms) else None


def _sum(name: str, terms: list[Term]) -> Term:
    if name == "-" and len(terms) > 2:
        raise NotCompiled
    terms = in_one_unit([as_number(term) for term in terms])
    bound = sum(term.bound for term in terms)
    counts = [wide_enough(term.expr, bound) for term in terms]
    total = reduce(operator.add, counts) if name == "+" else counts[0] - counts[1] if counts[1:] else 0 - counts[0]
    return counted(total, terms[0].unit, bound, _scale(terms, max))


def _product(_: str, terms: list[Term]) -> Term:
    terms = [as_number(term) for term in terms]
    bound = math.prod(max(term.bound, 1) for term in terms)
    total = reduce(operator.mul, (wide_enough(term.expr, bound) for term in terms))
    return counted(total, math.prod(term.unit for term in terms), bound, _scale(terms, sum))


def _quotient(_: str, terms: list[Term]) -> Term:
    dividend, divisor = as_number(terms[0]), as_number(terms[1])
    if len(terms) > 2 or not divisor.is_constant or not divisor.constant:
        raise NotCompiled
    factor = 1 / Fraction(divisor.constant)
    bound = dividend.bound * abs(factor.numerator)
    return counted(times(dividend, factor.numerator), dividend.unit * factor.denominator, bound, None)


def _extreme(name: str, terms: list[Term]) -> Term:
    terms = in_one_unit([as_number(term) for term in terms])
    counts = [term.expr for term in terms]
    extreme = (pl.min_horizontal if name == "min" else pl.max_horizontal)(counts)
    scale = terms[0].scale if len({term.scale for term in terms}) == 1 else None
    present = pl.all_horizontal(count.is_not_null() for count in counts)
    return counted(pl.when(present).then(extreme), terms[0].unit, max(term.bound for term in terms), scale)


def _membership(_: str, terms: list[Term]) -> Term:
    needle, haystack = terms[:2]
    if haystack.kind == "text" and not haystack.is_constant:
        return Term("boolean", haystack.expr.str.contains(as_text(needle), literal=True).fill_null(False))
    if haystack.kind == "list" and not haystack.is_constant and needle.kind == "text" and needle.is_constant:
        return Term("boolean", haystack.expr.list.contains(needle.constant).fill_null(False))
    if haystack.kind != "list" or not haystack.is_constant or needle.kind not in ("text", "number"):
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


_OPERATIONS: dict[str, Callable[[str, list[Term]], Term]] = {
    **dict.fromkeys(("and", "or"), _first_deciding),
    **dict.fromkeys(("==", "!=", "===", "!=="), _equality),
    **dict.fromkeys(ORDERINGS, _ordering),
    **dict.fromkeys(("+", "-"), _sum),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("startsWith", "endsWith"), _at_an_end),
    "*": _product,
    "/": _quotient,
    "in": _membership,
    "substr": _substring,
    "cat": lambda _, terms: Term("text", pl.concat_str([as_text(term) for term in terms], ignore_nulls=True)),
}
