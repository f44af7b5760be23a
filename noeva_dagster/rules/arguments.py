"""Reads a function's arguments, each as the name of its parameter asks."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import polars as pl

from noeva_dagster.model.options import group_count
from noeva_dagster.rules.values import Number, RuleError, number, text

# What polars strips. Python would also strip the four separator controls.
WHITESPACE = "".join(each for each in map(chr, range(0x3001)) if each.isspace() and each not in "\x1c\x1d\x1e\x1f")
DATE_PARTS = "YymdbBaAjVGHMS"
_LONGEST = 1_000_000  # characters


def is_missing(value: Any) -> bool:
    return value is None or value == "" or value == []


def _number(value: Any) -> Number | None:
    if isinstance(value, str) and not value.strip():
        return None
    if isinstance(value, list) or (read := number(value)) is None:
        raise RuleError("not a number", value)
    return read


def _count(most: int, value: Any) -> int | None:
    if (read := _number(value)) is not None and not (read == int(read) and 0 <= read <= most):
        raise RuleError(f"not a whole number from 0 to {most:,}", value)
    return None if read is None else int(read)


def _moment(value: Any) -> datetime | None:
    if not (written := text(value).strip()):
        return None
    try:
        if re.match(r"\d{4}-\d\d-\d\d", written):
            return datetime.fromisoformat(written)
    except ValueError:
        pass
    raise RuleError("not a date; give the field `type: date` in `validate`", value)


def _fitting(pattern: str, cause: str, value: Any) -> str:
    if not re.fullmatch(pattern, written := text(value), re.DOTALL):
        raise RuleError(cause, value)
    return written


@lru_cache(100)
def default_group(pattern: str) -> int:
    """1 or 0. Patterns are polars' own, which take linear time."""
    try:
        return int(group_count(pattern) > 0)
    except pl.exceptions.PolarsError:
        raise RuleError("not a regular expression that polars can run", pattern) from None


def _pattern(value: Any) -> str:
    default_group(pattern := text(value))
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
    """None if it is missing. Raises `RuleError`."""
    reader: Callable[[Any], Any] = _READERS.get(parameter, text)
    return None if value is None else reader(value)


def extracted(whole: str, pattern: str, group: int | None = None) -> str | None:
    found: str | None = pl.Series([whole]).str.extract(pattern, default_group(pattern) if group is None else group)[0]
    return found
