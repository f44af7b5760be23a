"""The functions of rules. Each entry gives its line in the reference, its exact form, and its compiled form.

A parameter's name says what it takes. A missing argument gives a missing result, unless the entry says otherwise.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any
from urllib.parse import quote

import polars as pl

from noeva_dagster.rules.arguments import DATE_PARTS, WHITESPACE, default_group, extracted, is_missing, read_argument
from noeva_dagster.rules.html_text import without_tags
from noeva_dagster.rules.terms import (
    NotCompiled,
    Term,
    as_day,
    as_number,
    as_text,
    chosen,
    counted,
    rounded_bound,
    rounded_count,
    truth,
)
from noeva_dagster.rules.values import EXACT, RuleError, as_items, contains, rounded, text

_DAYS = 3_652_059  # from the year 1 to 9999


@dataclass(frozen=True)
class RuleFunction:
    signature: str
    meaning: str
    exact: Callable[..., Any]
    compiled: Callable[..., Term | pl.Expr] | None = None  # a bare expression is text
    takes_missing: bool = False

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @cached_property
    def parameters(self) -> list[str]:
        return re.findall(r"\w+", self.signature)[1:]

    @property
    def counts(self) -> tuple[int, int | None]:
        """Gives the fewest and the most arguments."""
        before_optional = self.signature.partition("[")[0]
        least = len(re.findall(r"\w+", before_optional)) - 1
        most = None if "…" in self.signature else len(self.parameters)
        return least, most

    def parameter(self, position: int) -> str:
        return self.parameters[min(position, len(self.parameters) - 1)]

    def __call__(self, *values: Any) -> Any:
        operands = [read_argument(self.parameter(at), value) for at, value in enumerate(values)]
        if None in operands and not self.takes_missing:
            return None
        return self.exact(*operands)

    def compile(self, terms: list[Term]) -> Term:
        operands = [_compiled_argument(self.parameter(at), term) for at, term in enumerate(terms)]
        if self.compiled is None:
            texts, *constants = operands
            return Term("text", _once_for_each_value(texts, lambda value: self.exact(value, *constants)))
        result = self.compiled(*operands)
        return result if isinstance(result, Term) else Term("text", result)


def _compiled_argument(parameter: str, term: Term) -> Any:
    """Some parameters take an expression. The others, such as a pattern, compile only as constants."""
    if parameter in _AS_EXPRESSION:
        return _AS_EXPRESSION[parameter](term)
    if not term.is_constant:
        raise NotCompiled
    try:
        value = read_argument(parameter, term.constant)
    except RuleError:
        raise NotCompiled from None
    if value is None:
        raise NotCompiled
    return value


_AS_EXPRESSION: dict[str, Callable[[Term], Any]] = {
    **dict.fromkeys(("text", "part"), as_text),
    **dict.fromkeys(("date", "later"), as_day),
    **dict.fromkeys(("number", "days"), as_number),
    "value": lambda term: term,
}


def _once_for_each_value(texts: pl.Expr, work: Callable[[str], str]) -> pl.Expr:
    """Calls Python for what polars cannot do itself, once for each distinct text."""

    def mapped(values: pl.Series) -> pl.Series:
        distinct = values.drop_nulls().unique()
        results = pl.Series(list(map(work, distinct.to_list())), dtype=pl.String)
        return values.replace_strict(distinct, results, default=None, return_dtype=pl.String)

    return texts.map_batches(mapped, pl.String)


def _whole(expr: pl.Expr, bound: int) -> Term:
    return counted(expr.cast(pl.Int64), 1, bound, 0)


def _list(term: Term) -> pl.Expr:
    if term.kind != "list" or term.is_constant:
        raise NotCompiled
    return term.expr


def _length(term: Term) -> Term:
    size = _list(term).list.len() if term.kind == "list" else as_text(term).str.len_chars()
    return _whole(size.fill_null(0), 2**32)


def _contains(whole: Term, part: Term) -> Term:
    if whole.kind == "text" and not whole.is_constant:
        return Term("boolean", whole.expr.str.contains(as_text(part), literal=True).fill_null(False))
    if part.kind != "text" or not part.is_constant:
        raise NotCompiled
    return Term("boolean", _list(whole).list.contains(part.constant).fill_null(False))


def _coalesce(*terms: Term) -> Term:
    return chosen([(_is_filled(term), term) for term in terms[:-1]], terms[-1])


def _is_filled(term: Term) -> pl.Expr:
    return truth(term) if term.kind in ("text", "list") else term.expr.is_not_null()


def _extract(text: pl.Expr, pattern: str, group: int | None = None) -> pl.Expr:
    return text.str.extract(pattern, default_group(pattern) if group is None else group)


def _joined(items: Any, between: str) -> str:
    return between.join(text(item) for item in as_items(items) if item is not None)


def _round(term: Term, scale: int = 0) -> Term:
    return counted(rounded_count(term, scale), 10**scale, rounded_bound(term, scale), scale)


def _plus_days(moment: datetime, days: Decimal | Fraction) -> str:
    if days != int(days):
        raise RuleError("not a whole number of days", days)
    try:
        return (moment + timedelta(int(days))).date().isoformat()
    except OverflowError:
        raise RuleError("no such day", days) from None


def _add_days(day: pl.Expr, days: Term) -> Term:
    if days.unit != 1 or days.divisor is not None or days.bound > _DAYS:
        raise NotCompiled
    later = (day.cast(pl.Int64) + days.expr.cast(pl.Int64)).cast(pl.Int32).cast(pl.Date)
    is_real = later.dt.year().is_between(1000, 9999)
    later = pl.when(is_real).then(later)
    return Term("text", later.cast(pl.String), day=later, doubt=~is_real)


_ALL = (
    RuleFunction(
        "concat(text, …)",
        "The texts one after another. A missing one adds nothing.",
        lambda *texts: "".join(filter(None, texts)),
        lambda *texts: pl.concat_str(texts, ignore_nulls=True),
        takes_missing=True,
    ),
    RuleFunction("upper(text)", "In capitals.", str.upper, lambda text: text.str.to_uppercase()),
    RuleFunction("lower(text)", "In small letters.", str.lower, lambda text: text.str.to_lowercase()),
    RuleFunction(
        "title(text)",
        "Each word with one capital, as in `Men's T-Shirt`.",
        lambda text: re.sub(r"\w[\w'’]*", lambda word: word[0].capitalize(), text),
    ),
    RuleFunction(
        "trim(text)",
        "Without white space at its ends.",
        lambda text: text.strip(WHITESPACE),
        lambda text: text.str.strip_chars(),
    ),
    RuleFunction(
        "replace(text, old, new)",
        "With each `old` replaced. It is plain text, not a pattern.",
        str.replace,
        lambda text, old, new: text.str.replace_many([old], [new]),
    ),
    RuleFunction(
        "extract(text, pattern[, group])",
        "What a regular expression's first group matches, or with no group the whole. Missing if nothing does.",
        extracted,
        _extract,
    ),
    RuleFunction(
        "split(text, separator)",
        "The list of its parts.",
        str.split,
        lambda text, separator: Term("list", text.str.split(separator)),
    ),
    RuleFunction(
        "join(value, between)",
        "A list's items as one text.",
        _joined,
        lambda term, between: _list(term).list.join(between) if term.kind == "list" else as_text(term),
    ),
    RuleFunction(
        "truncate(text, length)",
        "Its first characters.",
        lambda text, length: text[:length],
        lambda text, length: text.str.head(length),
    ),
    RuleFunction(
        "pad(text, length[, character])",
        "Filled on the left up to that length, by default with `0`.",
        lambda text, length, character="0": text.rjust(length, character),
        lambda text, length, character="0": text.str.pad_start(length, character),
    ),
    RuleFunction(
        "length(value)",
        "The characters of a text, or the items of a list. 0 if it is missing.",
        lambda value: Decimal(len(value if isinstance(value, list) else text(value))),
        _length,
        takes_missing=True,
    ),
    RuleFunction(
        "contains(value, value)",
        "Whether the first, a text or a list, holds the second. Case matters. False if one is missing.",
        contains,
        _contains,
        takes_missing=True,
    ),
    RuleFunction("strip_html(text)", "As a browser shows it, on one line.", without_tags),
    RuleFunction("url_encode(text)", "Safe as one part of a URL.", lambda text: quote(text, safe="")),
    RuleFunction(
        "coalesce(value, …)",
        "The first that is neither missing nor empty, or else the last.",
        lambda *values: next((value for value in values if not is_missing(value)), values[-1]),
        _coalesce,
        takes_missing=True,
    ),
    RuleFunction(
        "round(number[, decimals])",
        "Half up, by default to a whole number. A field that is set to it gets that many decimals.",
        lambda number, decimals=0: rounded(number, decimals),
        _round,
    ),
    RuleFunction(
        "abs(number)",
        "Without its sign.",
        lambda number: EXACT.abs(number) if isinstance(number, Decimal) else abs(number),
        lambda term: counted(term.expr.abs(), term.unit, term.bound, term.scale, term.divisor),
    ),
    RuleFunction(
        "format_date(date, format)",
        f"As text, with {', '.join(f'`%{letter}`' for letter in DATE_PARTS)}. Names are English.",
        datetime.strftime,
        lambda day, written: day.cast(pl.Datetime).dt.strftime(written),
    ),
    RuleFunction(
        "year(date)", "As a number.", lambda date: Decimal(date.year), lambda day: _whole(day.dt.year(), 10**6)
    ),
    RuleFunction(
        "month(date)", "From 1 to 12.", lambda date: Decimal(date.month), lambda day: _whole(day.dt.month(), 12)
    ),
    RuleFunction("add_days(date, days)", "The date that many days later.", _plus_days, _add_days),
    RuleFunction(
        "days_between(date, later)",
        "From the first date to the second. Negative if that is earlier.",
        lambda first, later: Decimal((later.date() - first.date()).days),
        lambda first, later: _whole(later.cast(pl.Int64) - first.cast(pl.Int64), 2**33),
    ),
)
FUNCTIONS = {function.name: function for function in _ALL}
