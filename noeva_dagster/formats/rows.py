"""What any reader makes of one file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from noeva_dagster.errors import Unreadable
from noeva_dagster.formats.limits import LONG_FIELD, MANY_COLUMNS, MAX_COLUMNS, MAX_FIELD
from noeva_dagster.records import HIDDEN

if TYPE_CHECKING:
    from noeva_dagster.formats.table_options import TableOptions

Cell = str | list[str] | None


@dataclass
class Rows:
    found: int = 0  # by the scan of the lines, whatever became of them
    filtered: int = 0
    passed: list[pl.DataFrame] = field(default_factory=list)
    refused: list[pl.DataFrame] = field(default_factory=list)
    skipped: list[pl.DataFrame] = field(default_factory=list)
    problem: Unreadable | None = None  # the whole file, or with `emit: partial` the rest of it
    warnings: list[str] = field(default_factory=list)

    def broken_by(self, problem: Unreadable, options: "TableOptions") -> "Rows":
        problem.row = self.found + 1 if problem.line else None
        rows = self if options.emit == "partial" else Rows()
        rows.problem = problem
        return rows


def cells(name: str, values: Sequence[Cell]) -> pl.Series:
    """Text, or lists of text if any value is a list."""
    try:
        if list in set(map(type, values)):
            return pl.Series(
                name, [[value] if isinstance(value, str) else value for value in values], pl.List(pl.String)
            )
        texts = pl.Series(name, values, pl.String)
    except (UnicodeEncodeError, TypeError):
        raise Unreadable("a text holds half of a surrogate pair, which is no character") from None
    if (texts.str.len_bytes() > MAX_FIELD).any() and (texts.str.len_chars() > MAX_FIELD).any():
        raise Unreadable(LONG_FIELD)
    return texts


def check_found_names(names: Iterable[str]) -> None:
    """Of fields that the file itself names."""
    if len(found := set(names)) > MAX_COLUMNS:
        raise Unreadable(MANY_COLUMNS)
    if reserved := found.intersection(HIDDEN):
        raise Unreadable(f"the field name `{reserved.pop()}` is reserved; give it another in `columns`")


def check_none_absent(absent: Iterable[str], options: "TableOptions") -> None:
    """A supplier who renames a field must not blank it for every product."""
    for name in absent:
        if name not in options.optional:
            raise Unreadable(
                f"no record has `{options.sources[name]}`; correct `columns`, or list `{name}` in `optional`"
            )
