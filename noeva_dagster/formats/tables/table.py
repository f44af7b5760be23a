"""Reads a table of any format: its grids pass through what each option asks for, and then become rows."""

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

FindTable = Callable[[BinaryIO, Any], FileTable]


def table_reader(options: type[TableOptions], find: FindTable, has_lines: bool = False) -> FormatReader:
    """Returns the reader of a format whose table `find` finds in a file."""
    return FormatReader(options, TableOptions.check_table, partial(_read, find), has_lines, find_header=find)


def _read(find: FindTable, stream: BinaryIO, options: TableOptions, rows: Rows) -> Rows:
    try:
        table = find(stream, options)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    facts = Facts(options.facts, table) if options.facts else None
    try:
        _add_rows(rows, table, facts, options)
    except RejectedFile as problem:
        return Rows(problem=problem)
    except UnreadableFile as problem:
        rows = rows.broken_by(problem, options)
    if rows.problem and not rows.found:
        return rows
    try:
        _add_sections(rows, facts, table.header, options)
    except UnreadableFile as problem:
        return Rows(problem=rows.problem or problem)
    return rows


def _add_rows(rows: Rows, table: FileTable, facts: Facts | None, options: TableOptions) -> None:
    above_header = RowsAboveHeader(table, options)
    below_header = BelowHeader(table, options)
    filling = Filling(options.fill_down) if options.fill_down else None

    grids = table.grids
    if facts:
        grids = facts.marked(grids)
    if options.last_line:
        grids = _before_last_line(grids, options.last_line, table)
    grids = map(below_header.marked, grids)
    grids = above_header.watched(grids)
    if options.continued:
        grids = continued.joined(grids, table.header, options.continued)

    for grid in grids:
        block = block_of(rows, _without_blank_lines(grid), table.header, options)
        if filling:
            block = filling.filled(block)
        rows.add(block)
    above_header.add_to(rows)


def _without_blank_lines(grid: pl.DataFrame) -> pl.DataFrame:
    if grid[WIDTH].min():  # as is usual, and filtering would copy the grid
        return grid
    return grid.filter(pl.col(WIDTH) > 0)


def _add_sections(rows: Rows, facts: Facts | None, header: Header, options: TableOptions) -> None:
    """Notes the file's statements apart from its rows, so that one with no rows is known too."""
    if not (facts or header.preamble):
        return
    common = {name: line.value for name, line in header.preamble.items()} | options.constants
    sections = facts.sections() if facts else [Section(1, header.line.number, {})]
    rows.sections = [section._replace(values=common | section.values) for section in sections]
    rows.section_fields = list(options.facts)
    longest = max(len(value or "") for section in rows.sections for value in section.values.values())
    rows.limit.check(longest * rows.found)  # each row gets a copy


def _before_last_line(grids: Grids, pattern: str, table: FileTable) -> Grids:
    """Passes on all but the last line that is not blank, and refuses the file unless that matches."""
    cause = "the file is incomplete: its last line does not match `last_line`"
    search = Pattern(pattern, "`last_line`").search
    for grid, is_last in holding_back(grids, pl.col(WIDTH) > 0):
        if not is_last:
            yield grid
        elif not grid[WIDTH].max():
            raise RejectedFile(cause)
        elif not (search(grid[TEXT][0]) or search(table.unquoted(grid[TEXT][0]))):
            raise RejectedFile(cause, grid[LINE][0], repr(cut(grid[TEXT][0], 80)))
