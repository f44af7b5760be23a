"""A grid is a run of a file's records as cells, before any of them is given a meaning.

It has a column for each position that is needed (named "0", "1", …), the line on which each record starts, its text,
and its width: 0 if it is blank, the header's if it fits, else its own count of fields.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.lines import filled_width
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, TEXT

WIDTH = "width"
CELLS = "cells"  # sheets only: all of a row's cells, with NUL between them, since a cell may hold a tab
KINDS = "kinds"  # sheets only: one of the letters below for each cell, a capital if it is merged with the one above
PLAIN, TYPED_CELL, ERROR_CELL, UNSAVED_FORMULA, OUTSIDE_TABLE = "t", "n", "e", "f", "o"

Grids = Iterator[pl.DataFrame]


@dataclass(frozen=True)
class FileTable:
    header: Header
    grids: Grids  # raises `UnreadableFile` where the file breaks, after the records before that
    split: Callable[[str], list[str]]  # all the cells of a record, from its CELLS or else its TEXT
    is_padded: bool = False  # empty cells are left out, so a row is never too short


def width_of(cells: Sequence[str], expected: int, is_padded: bool = False) -> int:
    """Empty fields beyond the expected ones never count."""
    filled = filled_width(cells)
    return filled and max(filled, expected if is_padded else min(len(cells), expected))


def grid_of(
    lines: Sequence[int], texts: Sequence[str], rows: Sequence[Sequence[str]], width: int, positions: Sequence[int]
) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(LINE, lines, pl.UInt32),
            pl.Series(TEXT, texts, pl.String),
            pl.Series(WIDTH, [width_of(cells, width) for cells in rows], pl.UInt32),
            *(
                pl.Series(str(at), [cells[at] if at < len(cells) else "" for cells in rows], pl.String)
                for at in positions
            ),
        ]
    )


def kind_at(position: int) -> pl.Expr:
    return pl.col(KINDS).str.slice(position, 1)


def holding_back(grids: Grids, is_start: pl.Expr) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Cut so that what begins at such a record is not parted from what follows. True marks the file's last such run."""
    held = None
    try:
        for grid in grids:
            grid = grid if held is None else pl.concat([held, grid], how="diagonal")
            at = grid.select(is_start.arg_true().last()).item() or 0
            yield grid.head(at), False
            held = grid.slice(at)
    except UnreadableFile:
        if held is not None:
            yield held, False
        raise
    if held is not None:
        yield held, True
