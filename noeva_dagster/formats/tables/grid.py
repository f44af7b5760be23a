"""A grid is a run of a file's records as cells, before any of them is given a meaning.

It has a column for each position that is needed (named "0", "1", …), the line on which each record starts, its text,
and its width: 0 if it is blank, the header's if it fits, else its own count of fields.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.lines import filled_width, plainly_quoted
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, TEXT

WIDTH = "width"
CELLS = "cells"  # sheets only: all of a row's cells, with NUL between them, since a cell may hold a tab
KINDS = "kinds"  # sheets only: one of the letters below for each cell, a capital if it is merged with the one above
PLAIN = "t"
TYPED_CELL = "n"  # a number, a date or a boolean
ERROR_CELL = "e"
UNSAVED_FORMULA = "f"
OUTSIDE_TABLE = "o"  # text around the tables of an HTML page

Grids = Iterator[pl.DataFrame]


@dataclass(frozen=True)
class FileTable:
    header: Header
    grids: Grids  # raises `UnreadableFile` where the file breaks, after the records before that
    split: Callable[[str], list[str]]  # all the cells of a record, from its CELLS or else its TEXT
    is_padded: bool = False  # empty cells are left out, so a row is never too short

    def unquoted(self, text: str) -> str:
        """Returns a line without its needless quotes, for the patterns that miss it as it is written."""
        try:
            return plainly_quoted(self.split(text), self.header.delimiter)
        except UnreadableFile:  # a title need not be valid CSV
            return text


def width_of(cells: Sequence[str], expected: int, is_padded: bool = False) -> int:
    """Returns a record's WIDTH. Empty fields beyond the expected ones never count."""
    filled = filled_width(cells)
    if not filled:
        return 0
    present = expected if is_padded else min(len(cells), expected)
    return max(filled, present)


def grid_of(
    lines: Sequence[int],
    texts: Sequence[str],
    rows: Sequence[Sequence[str]],
    width: int,
    positions: Sequence[int],
    is_padded: bool = False,
) -> pl.DataFrame:
    columns = [
        pl.Series(LINE, lines, pl.UInt32),
        pl.Series(TEXT, texts, pl.String),
        pl.Series(WIDTH, [width_of(cells, width, is_padded) for cells in rows], pl.UInt32),
    ]
    for position in positions:
        values = [cells[position] if position < len(cells) else "" for cells in rows]
        columns.append(pl.Series(str(position), values, pl.String))
    return pl.DataFrame(columns)


def unsplit_records(grid: pl.DataFrame) -> pl.Series:
    """Returns each record in the form that `FileTable.split` takes."""
    return grid[CELLS if CELLS in grid.columns else TEXT]


def kind_at(position: int) -> pl.Expr:
    return pl.col(KINDS).str.slice(position, 1)


def holding_back(grids: Grids, is_start: pl.Expr) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Cuts the grids anew, so that no record that `is_start` is parted from those that follow it.

    Each grid comes with whether it is the file's last, which holds the last such record and the rest.
    """
    held = None
    try:
        for grid in grids:
            if held is not None:
                grid = pl.concat([held, grid], how="diagonal")
            last_start = grid.select(is_start.arg_true().last()).item() or 0
            yield grid.head(last_start), False
            held = grid.slice(last_start)
    except UnreadableFile:
        if held is not None:
            yield held, False
        raise
    if held is not None:
        yield held, True
