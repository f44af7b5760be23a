"""Refuses the rows that stand above their header, as after a sheet was sorted with its header among them.

Titles stand there too. The rows below the header show what a row looks like.
"""

import re
from collections.abc import Sequence

import polars as pl

from noeva_dagster.formats.lines import Line, filled_count, filled_width, looks_like_data
from noeva_dagster.formats.options import Skip, TableOptions
from noeva_dagster.formats.rows import Block, Rows, cells
from noeva_dagster.formats.tables.grid import WIDTH, FileTable, Grids, unsplit_records
from noeva_dagster.model.records import LINE, TEXT, WHY
from noeva_dagster.model.refusals import fault, quoted

_SAMPLES = 10  # rows
_CAUSE = "the line looks like a row, but is above the header; if it is none, name it in `skip`, or set `header`"

Cells = Sequence[str]


class RowsAboveHeader:
    def __init__(self, table: FileTable, options: TableOptions) -> None:
        self._table = table
        self._header = table.header
        self._options = options
        self._samples: list[Cells] = []

    def watched(self, grids: Grids) -> Grids:
        """Passes the table's grids on, and keeps its first rows as samples."""
        for grid in grids:
            wanted = _SAMPLES - len(self._samples)
            if wanted and self._header.above:
                is_row = (grid[WIDTH] > 0) & grid[WHY].is_null()
                first_rows = unsplit_records(grid).gather(is_row.arg_true().head(wanted))
                self._samples += map(self._table.split, first_rows)
            yield grid

    def add_to(self, rows: Rows) -> None:
        """Adds these lines as refused rows. They come last, so that the numbers of the others do not depend on them."""
        if self._options.header is not True:  # whoever names the header's line has seen what is above it
            return
        lines = [line for line in self._unexplained() if self._is_like_a_row(self._cells(line))]
        if not lines:
            return
        fields = [
            cells(name, [_cell_at(self._cells(line), position) for line in lines])
            for name, position in self._header.fields.items()
        ]
        numbers = pl.Series(LINE, [line.number for line in lines], pl.UInt32)
        frame = pl.DataFrame([*fields, numbers, cells(TEXT, [line.text for line in lines])])
        frame = rows.number(frame).with_columns(
            *(pl.lit(line.value).alias(name) for name, line in self._header.preamble.items()),
            *self._options.constant_columns,
            fault("invalid_record", pl.lit(_CAUSE), quoted(pl.col(TEXT))),
        )
        rows.add(Block(refused=[frame]))

    def _cells(self, line: Line) -> Cells:
        return line.readings.get(self._header.delimiter, [])

    def _unexplained(self) -> list[Line]:
        """Returns the lines above the header that hold a date or an amount, and that no option speaks of."""
        lines = []
        for line in self._header.above:
            if any(rule.table and _contains(line.text, rule.table) for rule in self._options.skip):
                break
            if any(map(looks_like_data, self._cells(line))) and not self._is_named_by_an_option(line):
                lines.append(line)
        return lines

    def _is_named_by_an_option(self, line: Line) -> bool:
        options = self._options
        unpadded = line.text.rstrip(self._header.delimiter + " ")
        unquoted = self._table.unquoted(line.text)
        return (
            any(self._is_skipped(line, rule) for rule in options.skip)
            or any(_contains(unpadded, pattern) or _contains(unquoted, pattern) for pattern in options.facts.values())
            or any(preamble.is_in(line) for preamble in self._header.preamble.values())
        )

    def _is_skipped(self, line: Line, rule: Skip) -> bool:
        if rule.column is not None and rule.matches is not None:
            cell = _cell_at(self._cells(line), self._header.skip_columns[rule.column])
            return _contains(cell.strip(), rule.matches)
        return rule.line is not None and _contains(line.text, rule.line)

    def _is_like_a_row(self, above: Cells) -> bool:
        if filled_width(above) > self._header.width or filled_count(above) < 2:
            return False
        if not self._samples:
            return filled_count(above) > self._header.width / 2
        return any(_is_like(above, sample) for sample in self._samples)


def _is_like(above: Cells, row: Cells) -> bool:
    """Says whether a line is about as full as the row, and has a date or an amount where the row has its first."""
    if filled_count(above) <= filled_count(row) / 2:
        return False
    for position, cell in enumerate(row):
        if looks_like_data(cell):
            return looks_like_data(_cell_at(above, position))
        if _is_number(cell) and looks_like_data(_cell_at(above, position)):
            return True
    return False


def _is_number(cell: str) -> bool:
    # A whole amount, such as 900, does not look like data by itself.
    return re.fullmatch(r"\s*\d+\s*", cell) is not None


def _cell_at(row: Cells, position: int) -> str:
    return row[position] if position < len(row) else ""


def _contains(text: str, pattern: str) -> bool:
    """Searches as the rows are searched: with polars, whose patterns differ from Python's."""
    return bool(pl.Series([text]).str.contains(pattern)[0])
