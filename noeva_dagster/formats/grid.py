"""A grid is a run of a file's records as cells, before any of them is given a meaning.

It has a column for each position that is needed (named "0", "1", …), the line on which each record starts, its text,
and its width: 0 if it is blank, the header's if it fits, else its own count of fields.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.header import Header, filled_width
from noeva_dagster.model.records import LINE, TEXT

WIDTH = "width"
TYPED_CELLS = "typed_cells"  # workbooks only: the positions of number and date cells
ERROR_CELLS = "error_cells"  # workbooks only: the positions of cells such as #N/A


@dataclass(frozen=True)
class Table:
    header: Header
    grids: Iterator[pl.DataFrame]  # raises `UnreadableFile` where the file breaks, after the records before that


def width_of(cells: Sequence[str], expected: int) -> int:
    """Empty fields beyond the expected ones never count."""
    filled = filled_width(cells)
    return filled and max(filled, min(len(cells), expected))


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
