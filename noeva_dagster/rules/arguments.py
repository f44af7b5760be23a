"""Reads a function's arguments, each as the name of its parameter asks."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import polars as pl

from noeva_dagster.model.options import group_count
from noeva_dagster.rules.values import Number, RuleError, number, text

# What polars strips. Python would also strip the four separator controls.
WHITESPACE = "".join(char for char in map(chr, range(0x3001)) if char.isspace() and char not in "\x1c\x1d\x1e\x1f")
DATE_PARTS = "YymdbBaAjVGHMS"
_LONGEST = 1_000_000  # characters


def is_missing(value: Any) -> bool:
    return value is None or value == "" or value == []


def _number(value: Any) -> Number | None:
    if isinstance(value, str) and not value.strip():
        return None
    found = number(value)
    if found is None or isinstance(value, list):
        raise RuleError("not a number", value)
    return found


def _count(most: int, value: Any) -> int | None:
    count = _number(value)
    if count is None:
        return None
    if count != int(count) or not 0 <= count <= most:
        raise RuleError(f"not a whole number from 0 to {most:,}", value)
    return int(count)


def _moment(value: Any) -> datetime | None:
    written = text(value).strip()
    if not written:
        return None
    if re.match(r"\d{4}-\d\d-\d\d", written):
        with suppress(ValueError):
            return datetime.fromisoformat(written)
    raise RuleError("not a date; give the field `type: date` in `validate`", value)


def _fitting(pattern: str, cause: str, value: Any) -> str:
    written = text(value)
    if not re.fullmatch(pattern, written, re.DOTALL):
        raise RuleError(cause, value)
    return written


@lru_cache(100)
def default_group(pattern: str) -> int:
    """Returns 1 if the pattern has a group, and else 0 for the whole match. Patterns are polars', for linear time."""
    try:
        return int(group_count(pattern) > 0)
    except pl.exceptions.PolarsError:
        raise RuleError("not a regular expression that polars can run", pattern) from None


def _pattern(value: Any) -> str:
    pattern = text(value)
    default_group(pattern)  # refuses a pattern that polars cannot run
    return pattern


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("number", "days"), _number),
    **dict.fromkeys(("date", "later"), _moment),
    **dict.fromkeys(("length", "group"), partial(_count, _LONGEST)),
    **dict.fromkeys(("old", "separator"), partial(_fitting, ".+", "an empty text cannot be looked for")),
    "decimals": partial(_count, 18),
    "character": partial(_fitting, ".", "not one character"),
    "format": partial(_fitting, rf"(?:[^%\0]|%[%{DATE_PARTS}])+", f"a format has only %{', %'.join(DATE_PARTS)}"),
    "pattern": _pattern,
    "value": lambda value: value,
}


def read_argument(parameter: str, value: Any) -> Any:
    """Returns the value as the parameter takes it, or None if it is missing. Raises `RuleError` if it does not fit."""
    reader: Callable[[Any], Any] = _READERS.get(parameter, text)
    return None if value is None else reader(value)


def extracted(whole: str, pattern: str, group: int | None = None) -> str | None:
    if group is None:
        group = default_group(pattern)
    found: str | None = pl.Series([whole]).str.extract(pattern, group)[0]
    return found
