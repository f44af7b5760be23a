"""Finds the table among the sheets of a workbook or on an HTML page, and gives its rows as grids."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import polars as pl

from noeva_dagster.formats.limits import MAX_LINES_TO_HEADER
from noeva_dagster.formats.lines import filled_width
from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.sheets.sheets import Row, Sheet
from noeva_dagster.formats.tables.grid import CELLS, KINDS, FileTable, Grids, grid_of
from noeva_dagster.formats.tables.header import Header, NoHeader, find_header
from noeva_dagster.model.errors import UnreadableFile, cut

_CELLS_IN_GRID = 400_000


def find_table(sheets: Iterable[Sheet], options: TableOptions, is_padded: bool = True) -> FileTable:
    """In the one sheet that has the header."""
    tables, problems = {}, []
    for sheet in sheets:
        head, problem, rows = _head(sheet)
        try:
            header = find_header((row.line for row in head), options)
        except UnreadableFile as error:
            problems.append(problem or error)
            continue
        first = header.line.number + (options.header is not False)
        below = [row for row in head if row.number >= first]
        grids = _grids(chain(below, _raising(problem) if problem else rows), first, header, is_padded)
        tables[sheet.title] = FileTable(header, grids, lambda cells: cells.split("\0"), is_padded)
    if len(tables) > 1:
        raise UnreadableFile("several sheets could be the table; set `sheet`", found=cut(", ".join(map(repr, tables))))
    if not tables:
        raise max(problems, key=_closeness, default=UnreadableFile("the file is empty"))
    return tables.popitem()[1]


def _head(sheet: Sheet) -> tuple[list[Row], UnreadableFile | None, Iterator[Row]]:
    head: list[Row] = []
    try:
        head.extend(islice(rows := sheet.rows(), MAX_LINES_TO_HEADER))
    except UnreadableFile as problem:
        return head, problem, iter(())
    return head, None, rows


def _raising(problem: UnreadableFile) -> Iterator[Row]:
    yield from ()
    raise problem


def _closeness(problem: UnreadableFile) -> tuple[bool, float]:
    return problem.line is not None, problem.share if isinstance(problem, NoHeader) else 1


def _grids(rows: Iterator[Row], number: int, header: Header, is_padded: bool) -> Grids:
    batch, size = [], 0
    try:
        for row in rows:
            if row.number > number:
                batch.append(Row(number))  # one blank row stands for the gap
            number = row.number + 1
            if is_padded:
                row.pad(header.width)
            batch.append(row)
            if (size := size + len(row.cells) + 10) >= _CELLS_IN_GRID:
                yield _grid(batch, header)
                batch, size = [], 0
    except UnreadableFile:
        yield _grid(batch, header)
        raise
    yield _grid(batch, header)


def _grid(rows: list[Row], header: Header) -> pl.DataFrame:
    cells = [row.cells for row in rows]
    texts = ["\t".join(each[: filled_width(each)]) for each in cells]
    return grid_of([row.number for row in rows], texts, cells, header.width, header.positions).with_columns(
        pl.Series(CELLS, list(map("\0".join, cells)), pl.String),
        pl.Series(KINDS, ["".join(row.kinds) for row in rows], pl.String),
    )
