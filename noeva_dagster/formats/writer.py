"""What `serialize` needs of a format."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.model.options import Options


@dataclass
class Files:
    names: list[str]
    counts: list[int]
    groups: pl.DataFrame  # the `group_by` values of each


@dataclass
class FileGroups(Files):
    table: pl.DataFrame  # with each file's rows together
    starts: pl.Series
    documents: list[str]  # fields that hold JSON


class Writing(NamedTuple):
    pipeline: str


class Finding(NamedTuple):
    """Rows that the file's reader would refuse, or warn of."""

    field: str
    rows: pl.Series  # their positions
    cause: str
    found: pl.Series | None = None  # the value of each
    is_warning: bool = False


class FormatWriter(NamedTuple):
    """`make` gives an object whose `files(table, starts)` are the bytes of each file. It may change the table."""

    suffix: str
    make: Callable[[Any, FileGroups, Writing], Any]
    options: type[Options] = Options
    check: Callable[[Any, pl.DataFrame], Iterable[Finding]] | None = None
    in_batches: Callable[[Collection[str]], bool] = lambda fields: True
    unique: str | None = None  # a field of which one file cannot have a value twice


def rows_by_file(rows: pl.DataFrame, starts: pl.Series) -> Iterator[pl.DataFrame]:
    ends = starts.shift(-1, fill_value=rows.height)
    return (rows[start:end] for start, end in zip(starts, ends, strict=True))


class _EachWhole(NamedTuple):
    write: Callable[[pl.DataFrame], bytes]

    def files(self, rows: pl.DataFrame, starts: pl.Series) -> Iterator[list[bytes]]:
        return ([self.write(part)] for part in rows_by_file(rows, starts))


def each_whole(write: Callable[[pl.DataFrame], bytes]) -> Callable[..., _EachWhole]:
    """A `make` for a format whose files are written in one go."""
    return lambda *_: _EachWhole(write)
