"""strptime formats as regular expressions, because strptime itself takes `1/2/26` for the year 26."""

import re
from functools import cache
from typing import NamedTuple

import polars as pl

from noeva_dagster.contracts.months import name_pattern
from noeva_dagster.model.errors import OptionError

_TWO_DIGITS = {"%m": "month", "%d": "day", "%H": "hour", "%I": "hour12", "%M": "minute", "%S": "second"}
_NUMBERS = {"%Y", "%y", "%f", *_TWO_DIGITS}
_DATE_PARTS = (("%Y", "%y"), ("%m", "%b", "%B"), ("%d",))
_TIME_PARTS = ("%H", "%I", "%M", "%S", "%f", "%p", "%z", "%Z")
_OTHERS = {
    "%Y": "(?P<year>[0-9]{4})",
    "%y": "(?P<short_year>[0-9]{2})",
    "%f": "(?P<fraction>[0-9]{1,6})",
    "%b": r"(?P<month_name>NAMES)\.?",
    "%B": r"(?P<month_name>NAMES)\.?",
    "%a": r"[^\W\d_]+\.?",
    "%A": r"[^\W\d_]+\.?",
    "%p": "(?P<half>[AP]M)",
    "%z": "(?P<offset>Z|[-+][0-9]{2}:?[0-5][0-9])",
    "%Z": "(?P<zone>[A-Z]{1,6}|[-+][0-9]{2,4})",
    "%%": "%",
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%e": "%d", "%-d": "%d", "%-m": "%m", "%:z": "%z"}
_PADDED = {
    "%Y": "[1-9][0-9]{3}",
    "%m": "[0-9]{2}",
    "%d": "[0-9]{2}",
    "%H": "[0-9]{2}",
    "%M": "[0-9]{2}",
    "%S": "[0-5][0-9]",
}


class DateFormat(NamedTuple):
    pattern: re.Pattern[str]
    written: str
    padded: str | None  # the shape in which polars' own parser is safe, if the format has one


@cache
def compile_format(written: str, locale: str = "en") -> DateFormat:
    tokens = _tokens(written)
    parts = []
    for position, token in enumerate(tokens):
        neighbours = tokens[max(position - 1, 0) : position] + tokens[position + 1 : position + 2]
        parts.append(_pattern(token, neighbours, locale))
    _check_parts(tokens)
    return DateFormat(re.compile("".join(parts), re.IGNORECASE), "".join(tokens), _padded_pattern(tokens))


def _tokens(written: str) -> list[str]:
    """Splits a format into directives, such as %d, and single characters. Shorthands are spelt out."""
    tokens = re.findall(r"%[-:]?.?|[^%]", written)
    spelt_out = "".join(_SHORTHANDS.get(token, token) for token in tokens)
    return re.findall(r"%.?|[^%]", spelt_out)


def _pattern(token: str, neighbours: list[str], locale: str) -> str:
    if token == " ":
        return r"\s+"
    if not token.startswith("%"):
        return re.escape(token)
    if token in _TWO_DIGITS:
        # Right beside another number, as in %Y%m%d, only its length shows where it ends.
        length = "{2}" if _NUMBERS.intersection(neighbours) else "{1,2}"
        return f"(?P<{_TWO_DIGITS[token]}>[0-9]{length})"
    if token in _OTHERS:
        return _OTHERS[token].replace("NAMES", name_pattern(locale))
    raise OptionError(f"`{token}` is not one of {' '.join(_TWO_DIGITS | _OTHERS)}", "format")


def _check_parts(tokens: list[str]) -> None:
    for directives in _DATE_PARTS:
        if sum(token in directives for token in tokens) != 1:
            raise OptionError("needs one year, one month and one day, as in %d/%m/%Y", "format")
    repeats_a_part = any(tokens.count(directive) > 1 for directive in _TIME_PARTS)
    if repeats_a_part or ("%I" in tokens) != ("%p" in tokens):
        raise OptionError("each part of the time may appear once, and %I goes with %p", "format")


def _padded_pattern(tokens: list[str]) -> str | None:
    is_plain = all(token in _PADDED or token in "-/.: T" for token in tokens)
    if not is_plain or ("%H" in tokens) != ("%M" in tokens):
        return None
    return "".join(_PADDED.get(token) or pl.escape_regex(token) for token in tokens)
