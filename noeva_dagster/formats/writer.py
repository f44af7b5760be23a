"""What `serialize` needs of a format."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.model.options import Options


@dataclass
class Files:
    """The files that a step is about to make. Each list has an item for each file."""

    names: list[str]
    counts: list[int]  # of rows
    groups: pl.DataFrame  # the `group_by` values of each


@dataclass
class FileGroups(Files):
    """Those files, with their rows."""

    table: pl.DataFrame  # with each file's rows together
    starts: pl.Series  # the position of each file's first row
    documents: list[str]  # fields that hold JSON


class Writing(NamedTuple):
    """What a writer may know of the run."""

    pipeline: str


class Finding(NamedTuple):
    """Rows that the file's reader would refuse, or warn of."""

    field: str
    rows: pl.Series  # their positions
    cause: str
    found: pl.Series | None = None  # the value of each
    is_warning: bool = False


class FormatWriter(NamedTuple):
    """One format that `serialize` writes.

    `make` returns an object whose `files(table, starts)` are the bytes of each file. It may change the table.
    """

    suffix: str
    make: Callable[[Any, FileGroups, Writing], Any]
    options: type[Options] = Options
    check: Callable[[Any, pl.DataFrame], Iterable[Finding]] | None = None
    in_batches: Callable[[Collection[str]], bool] = lambda fields: True  # whether it can write a batch at a time
    unique: str | None = None  # a field of which one file cannot have a value twice


def rows_by_file(rows: pl.DataFrame, starts: pl.Series) -> Iterator[pl.DataFrame]:
    ends = starts.shift(-1, fill_value=rows.height)
    return (rows[start:end] for start, end in zip(starts, ends, strict=True))


class _EachWhole(NamedTuple):
    write: Callable[[pl.DataFrame], bytes]

    def files(self, rows: pl.DataFrame, starts: pl.Series) -> Iterator[list[bytes]]:
        return ([self.write(part)] for part in rows_by_file(rows, starts))


def each_whole(write: Callable[[pl.DataFrame], bytes]) -> Callable[..., _EachWhole]:
    """Returns the `make` of a format whose files are written in one go."""
    return lambda *_: _EachWhole(write)
