"""A file's table as rows: numbered, named, and sorted into those that pass, are skipped or are refused."""

from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import polars as pl

from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.rows import FormatReader, Rows, Section
from noeva_dagster.formats.tables import continued
from noeva_dagster.formats.tables.above_header import RowsAboveHeader
from noeva_dagster.formats.tables.below_header import BelowHeader
from noeva_dagster.formats.tables.facts import Facts
from noeva_dagster.formats.tables.fill_down import Filling
from noeva_dagster.formats.tables.grid import (
    WIDTH,
    FileTable,
    Grids,
    holding_back,
)
from noeva_dagster.formats.tables.grid_rows import RejectedFile, block_of
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import LINE, TEXT

Find = Callable[[BinaryIO, Any], FileTable]


def table_reader(options: type[TableOptions], find: Find, has_lines: bool = False) -> FormatReader:
    return FormatReader(options, TableOptions.check_table, partial(_read, find), has_lines, find)


def _read(find: Find, stream: BinaryIO, options: TableOptions, rows: Rows) -> Rows:
    try:
        table = find(stream, options)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    filling = options.fill_down and Filling(options.fill_down)
    above = RowsAboveHeader(table, options)
    facts = Facts(options.facts, table.header) if options.facts else None
    try:
        grids = facts.marked(table.grids) if facts else table.grids
        grids = _before_last_line(grids, options.last_line) if options.last_line else grids
        grids = above.watched(map(BelowHeader(table, options).marked, grids))
        for grid in continued.joined(grids, table.header, options.continued) if options.continued else grids:
            block = block_of(rows, grid if grid[WIDTH].min() else grid.filter(pl.col(WIDTH) > 0), table.header, options)
            rows.add(filling.filled(block) if filling else block)
        above.add_to(rows)
    except RejectedFile as problem:
        return Rows(problem=problem)
    except UnreadableFile as problem:
        rows = rows.broken_by(problem, options)
    try:
        _add_sections(rows, facts, table.header, options)
    except UnreadableFile as problem:
        return Rows(problem=rows.problem or problem)
    return rows


def _add_sections(rows: Rows, facts: Facts | None, header: Header, options: TableOptions) -> None:
    """So that a statement with no rows is known too."""
    common = {name: line.value for name, line in header.preamble.items()} | options.constants
    if (facts or header.preamble) and (rows.found or not rows.problem):
        sections = facts.sections() if facts else [Section(1, header.line.number, {})]
        rows.sections = [section._replace(values=common | section.values) for section in sections]
        rows.section_fields = list(options.facts)


def _before_last_line(grids: Grids, pattern: str) -> Grids:
    cause = "the file is incomplete: its last line does not match `last_line`"
    for grid, is_last in holding_back(grids, pl.col(WIDTH) > 0):
        if not is_last:
            yield grid
        elif not grid[WIDTH].max():
            raise RejectedFile(cause)
        elif not Pattern(pattern, "`last_line`").search(grid[TEXT][0]):
            raise RejectedFile(cause, grid[LINE][0], repr(cut(grid[TEXT][0], 80)))
