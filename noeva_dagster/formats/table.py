"""A file's table as rows: numbered, named, and sorted into those that pass, are skipped or are refused."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import polars as pl

from noeva_dagster.formats.grid import ERROR_CELLS, TYPED_CELLS, WIDTH, Table
from noeva_dagster.formats.header import Header
from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.rows import Block, Rows
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import LINE, ROW, TEXT, TYPED, WHY
from noeva_dagster.model.refusals import fault, quoted

_SKIPPED = "skipped"


class _Rejected(UnreadableFile):
    """Refuses the whole file, whatever `emit` says."""


def read_table(find: Callable[[BinaryIO, Any], Table], stream: BinaryIO, options: TableOptions, rows: Rows) -> Rows:
    try:
        table = find(stream, options)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    rows.warnings = table.header.warnings
    try:
        grids = (grid if grid[WIDTH].min() else grid.filter(pl.col(WIDTH) > 0) for grid in table.grids)
        for grid in _before_last_line(grids, options.last_line) if options.last_line else grids:
            _add(rows, grid, table.header, options)
    except _Rejected as problem:
        return Rows(problem=problem)
    except UnreadableFile as problem:
        return rows.broken_by(problem, options)
    return rows


def _before_last_line(grids: Iterator[pl.DataFrame], pattern: str) -> Iterator[pl.DataFrame]:
    last = None
    try:
        for grid in grids:
            if grid.is_empty():
                yield grid
                continue
            if last is not None:
                yield last
            yield grid.head(-1)
            last = grid.tail(1)
    except UnreadableFile:
        if last is not None:
            yield last
        raise
    cause = "the file is incomplete: its last line does not match `last_line`"
    if last is None:
        raise _Rejected(cause)
    if not Pattern(pattern, "`last_line`").search(last[TEXT][0]):
        raise _Rejected(cause, last[LINE][0], repr(cut(last[TEXT][0], 80)))


def _add(rows: Rows, grid: pl.DataFrame, header: Header, options: TableOptions) -> None:
    grid = grid.with_row_index(ROW, rows.found + 1).with_columns(_skipped(header, options).alias(_SKIPPED))
    rows.found += grid.height
    rows.filtered += int(grid[_SKIPPED].sum())

    record = [
        *(pl.col(str(position)).alias(name) for name, position in header.fields.items()),
        *(pl.lit(value).alias(name) for name, value in (header.from_preamble | options.constants).items()),
        pl.col(ROW, LINE),
    ]
    if TYPED_CELLS in grid.columns:
        record.append(_fields_at(TYPED_CELLS, header).alias(TYPED))
    refused, skipped = [], []
    if grid[_SKIPPED].any():
        why = pl.lit("`skip`, or as a repeated header").alias(WHY)
        skipped.append(grid.filter(_SKIPPED).select(*record, why))
    remaining = ~pl.col(_SKIPPED)
    for condition, reason in _faults(grid, header, options):
        # Adding nothing copies the text, so that a few refused rows do not keep every line in memory.
        refused.append(grid.filter(remaining & condition).select(*record, pl.col(TEXT) + "", reason))
        remaining &= ~condition
    if options.ragged_rows == "reject_file":
        _reject_if_ragged(grid.filter(~pl.col(_SKIPPED), pl.col(WIDTH) != header.width), header)
    rows.add(Block([grid.drop(TEXT).filter(remaining).select(record)], refused, skipped))


def _skipped(header: Header, options: TableOptions) -> pl.Expr:
    text = pl.col(TEXT)
    skipped = pl.lit(False)
    if options.header is not False:
        skipped = (text == header.line.text) | (text == f"\ufeff{header.line.text}")
    for rule in options.skip:
        if rule.column is not None and rule.matches is not None:
            skipped |= pl.col(str(header.skip_columns[rule.column])).str.strip_chars().str.contains(rule.matches)
        elif rule.line is not None:
            skipped |= text.str.contains(rule.line)
    return skipped


def _fields_at(positions: str, header: Header) -> pl.Expr:
    names = [pl.when(pl.col(positions).list.contains(at)).then(pl.lit(name)) for name, at in header.fields.items()]
    return pl.concat_list(names).list.drop_nulls()


def _faults(grid: pl.DataFrame, header: Header, options: TableOptions) -> Iterator[tuple[pl.Expr, pl.Expr]]:
    """Each kind of row to refuse: how to tell it, and its fault."""
    text = quoted(pl.col(TEXT))
    if options.ragged_rows == "dead_letter":
        cause = pl.format(
            "the row has {} fields where {} are expected; see `ragged_rows`, or `skip` if it is not data",
            WIDTH,
            pl.lit(header.width),
        )
        details = pl.struct(fields=WIDTH, expected=header.width)
        yield pl.col(WIDTH) != header.width, fault("ragged_row", cause, text, details=details)
    if ERROR_CELLS in grid.columns:
        broken = _fields_at(ERROR_CELLS, header)
        cause = pl.format("{}: the cell holds a spreadsheet error", broken.list.join(", "))
        errors = broken.list.eval(pl.struct(field=pl.element(), message=pl.lit("the cell holds a spreadsheet error")))
        yield broken.list.len() > 0, fault("invalid_record", cause, text, errors=errors)


def _reject_if_ragged(ragged: pl.DataFrame, header: Header) -> None:
    if not ragged.is_empty():
        cause = f"a row does not have {header.width} fields, and `ragged_rows` is `reject_file`"
        problem = _Rejected(cause, ragged[LINE][0], repr(cut(ragged[TEXT][0], 80)))
        problem.row = ragged[ROW][0]
        raise problem
