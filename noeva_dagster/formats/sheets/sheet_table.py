"""Finds the table among the sheets of a workbook or on an HTML page, and gives its rows as grids."""

from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from noeva_dagster.formats.limits import CELL_SIZE, MAX_LINES_TO_HEADER, SizeLimit, TooLarge
from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.sheets.sheets import Row, Sheet
from noeva_dagster.formats.tables.grid import CELLS, KINDS, FileTable, Grids, grid_of
from noeva_dagster.formats.tables.header import Header, NoHeader, find_header
from noeva_dagster.model.errors import UnreadableFile, cut

_GRID_SIZE = 6_000_000  # bytes
_ROW_OVERHEAD = 10 * CELL_SIZE


def find_table(sheets: Iterable[Sheet], options: TableOptions, is_padded: bool = True) -> FileTable:
    """Returns the table of the one sheet that has the header."""
    tables = {}
    problems = []
    for sheet in sheets:
        try:
            tables[sheet.title] = _table_in(sheet, options, is_padded)
        except TooLarge:
            raise
        except UnreadableFile as problem:
            problems.append(problem)
    if len(tables) > 1:
        raise UnreadableFile("several sheets could be the table; set `sheet`", found=cut(", ".join(map(repr, tables))))
    if not tables:
        raise max(problems, key=_closeness, default=UnreadableFile("the file is empty"))
    (table,) = tables.values()
    return table


def _table_in(sheet: Sheet, options: TableOptions, is_padded: bool) -> FileTable:
    rows = sheet.rows()
    head = []
    damage = None
    try:
        for row in islice(rows, MAX_LINES_TO_HEADER):
            head.append(row)
    except TooLarge:
        raise
    except UnreadableFile as problem:  # the rows before it may still be wanted
        damage = problem
    try:
        header = find_header((row.line for row in head), options)
    except UnreadableFile as problem:
        raise damage or problem from None
    first_number = header.line.number if options.header is False else header.line.number + 1

    def rows_of_table() -> Iterator[Row]:
        yield from (row for row in head if row.number >= first_number)
        if damage:
            raise damage
        yield from rows

    grids = _grids(rows_of_table(), first_number, header, is_padded, sheet.limit)
    return FileTable(header, grids, lambda cells: cells.split("\0"), is_padded)


def _closeness(problem: UnreadableFile) -> tuple[bool, float]:
    """Ranks the sheets' problems, so that the one of the likeliest sheet is reported."""
    share_of_columns = problem.share if isinstance(problem, NoHeader) else 1
    return problem.line is not None, share_of_columns


def _grids(rows: Iterator[Row], first_number: int, header: Header, is_padded: bool, limit: SizeLimit) -> Grids:
    batch: list[Row] = []
    size = 0
    next_number = first_number
    try:
        for row in rows:
            if row.number > next_number:
                batch.append(Row(next_number))  # one blank row stands for the gap
            next_number = row.number + 1
            padding = CELL_SIZE * (header.width - len(row.cells))
            if is_padded and padding > 0:
                limit.count(padding)
                size += padding
            batch.append(row)
            size += row.size + _ROW_OVERHEAD
            if size >= _GRID_SIZE:
                yield _grid(batch, header, is_padded)
                batch = []
                size = 0
    except UnreadableFile:
        yield _grid(batch, header, is_padded)
        raise
    yield _grid(batch, header, is_padded)


def _grid(rows: list[Row], header: Header, is_padded: bool) -> pl.DataFrame:
    numbers = [row.number for row in rows]
    texts = [row.text for row in rows]
    cells = [row.cells for row in rows]
    grid = grid_of(numbers, texts, cells, header.width, header.positions, is_padded)
    if is_padded:  # only now, as looking through many empty cells is slow
        for row in rows:
            row.pad(header.width)
    return grid.with_columns(
        pl.Series(CELLS, ["\0".join(row.cells) for row in rows], pl.String),
        pl.Series(KINDS, ["".join(row.kinds) for row in rows], pl.String),
    )
