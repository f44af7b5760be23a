"""Makes rows of a grid's records: numbered, named, and sorted into those that pass, are skipped or are refused."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.rows import Block, Rows
from noeva_dagster.formats.tables.below_header import EXPECTED, OTHER_HEADER, preamble_column
from noeva_dagster.formats.tables.grid import (
    CELLS,
    ERROR_CELL,
    KINDS,
    PLAIN,
    TYPED_CELL,
    UNSAVED_FORMULA,
    WIDTH,
    kind_at,
)
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, ROW, TEXT, TYPED, WHY, column
from noeva_dagster.model.refusals import fault, quoted

_BROKEN_CELLS = {
    ERROR_CELL: "the cell holds a spreadsheet error",
    UNSAVED_FORMULA: "the cell holds a formula with no saved value; open the workbook, calculate and save it",
}
_OTHER_TABLE = (
    "the row belongs to another table, whose header lacks the `columns`; to leave that table out, set `table` in `skip`"
)
_MERGED_NUMBER = (
    "the cell is merged with the one above, so its number would count twice; if the rows are one record, set "
    "`continued`, and if the number holds for each, list the field in `fill_down`"
)
_AMOUNT = r"^\W*(?:[A-Z]{3}\s\W*)?\d[\d.,'\s]*\W*(?:[A-Z]{2,3})?$"
_DATE_OR_CODE = r"^\s*(?:\d{1,4}\.\d{1,2}\.\d{1,4}|0\d+)\s*$"  # which have the characters of an amount


class RejectedFile(UnreadableFile):
    """Refuses the whole file, whatever `emit` says."""


class _Check(NamedTuple):
    """One kind of row to refuse."""

    applies: pl.Expr
    fault: pl.Expr


def block_of(rows: Rows, grid: pl.DataFrame, header: Header, options: TableOptions) -> Block:
    """Returns what becomes of the grid's records, and counts them in `rows`."""
    grid = rows.number(grid)
    skipped_count = grid[WHY].count()
    rows.filtered += skipped_count

    record = _record_columns(grid, header, options)
    remains = pl.col(WHY).is_null()
    skipped = [grid.filter(~remains).select(*record, WHY)] if skipped_count else []
    if options.ragged_rows == "reject_file":
        _reject_if_ragged(grid.filter(remains, pl.col(WIDTH) != pl.col(EXPECTED)))
    refused = []
    for check in _checks(grid, header, options):
        # Adding nothing copies the text, so that a few refused rows do not keep every line in memory.
        refused.append(grid.filter(remains & check.applies).select(*record, pl.col(TEXT) + "", check.fault))
        remains &= ~check.applies
    passed = grid.drop(TEXT, CELLS, strict=False)
    if refused or skipped:
        passed = passed.filter(remains)
    return Block([passed.select(record)], refused, skipped)


def _record_columns(grid: pl.DataFrame, header: Header, options: TableOptions) -> list[pl.Expr]:
    columns = [
        *(pl.col(str(position)).alias(name) for name, position in header.fields.items()),
        *(column(preamble_column(name)).alias(name) for name in header.preamble),
        *options.constant_columns,
        pl.col(ROW, LINE),
    ]
    if KINDS in grid.columns:
        columns.append(_fields_of_kind(TYPED_CELL, header).alias(TYPED))
    return columns


def _fields_of_kind(kind: str, header: Header) -> pl.Expr:
    """Lists, for each row, the fields whose cell is of this kind."""
    names = (pl.when(kind_at(at).is_in([kind, kind.upper()])).then(pl.lit(name)) for name, at in header.fields.items())
    return pl.concat_list(names).list.drop_nulls()


def _fields_with_merged_number(header: Header, options: TableOptions) -> pl.Expr:
    """Lists, for each row, the fields that only repeat the number above, and are not declared to do so."""
    declared = options.fill_down_fields
    names = []
    for name, position in header.fields.items():
        text = pl.col(str(position))
        is_merged = kind_at(position).is_in([PLAIN.upper(), TYPED_CELL.upper()])
        is_number = text.str.contains(_AMOUNT) & ~text.str.contains(_DATE_OR_CODE)
        names.append(pl.when(is_merged, is_number, pl.lit(name not in declared)).then(pl.lit(name)))
    return pl.concat_list(names).list.drop_nulls()


def _checks(grid: pl.DataFrame, header: Header, options: TableOptions) -> Iterator[_Check]:
    """Yields the checks that some record of the grid may fail. The first that a record fails gives its fault."""
    refuses_ragged = options.ragged_rows == "dead_letter"
    is_ragged = pl.col(WIDTH) != pl.col(EXPECTED)
    text = quoted(pl.col(TEXT))
    if grid[OTHER_HEADER].count():
        is_in_other_table = pl.col(OTHER_HEADER).is_not_null()
        if refuses_ragged:  # a short line of words need not be a header
            is_that_header = pl.lit(grid[OTHER_HEADER] == grid[TEXT])
            is_in_other_table &= ~(is_ragged & is_that_header)
        found = pl.format("{} under {}", text, quoted(pl.col(OTHER_HEADER)))
        yield _Check(is_in_other_table, fault("invalid_record", pl.lit(_OTHER_TABLE), found))
    if refuses_ragged and (grid[WIDTH] != grid[EXPECTED]).any():
        cause = pl.format(
            "the number of fields is {} instead of {}; see `ragged_rows`, or `skip` if it is not data",
            WIDTH,
            EXPECTED,
        )
        yield _Check(is_ragged, fault("ragged_row", cause, text, details=pl.struct(fields=WIDTH, expected=EXPECTED)))
    if KINDS in grid.columns:
        yield from _cell_checks(grid[KINDS], header, options)


def _cell_checks(kinds: pl.Series, header: Header, options: TableOptions) -> Iterator[_Check]:
    for kind, why in _BROKEN_CELLS.items():
        if kinds.str.contains(f"(?i){kind}").any():
            yield _check_of_fields(_fields_of_kind(kind, header), why)
    has_merged_values = kinds.str.contains(f"[{PLAIN}{TYPED_CELL}]".upper()).any()
    if has_merged_values:
        yield _check_of_fields(_fields_with_merged_number(header, options), _MERGED_NUMBER)


def _check_of_fields(fields: pl.Expr, why: str) -> _Check:
    """`fields` lists, for each row, those of which `why` is true."""
    cause = pl.format("{}: {}", fields.list.join(", "), pl.lit(why))
    errors = fields.list.eval(pl.struct(field=pl.element(), message=pl.lit(why)))
    return _Check(fields.list.len() > 0, fault("invalid_record", cause, quoted(pl.col(TEXT)), errors=errors))


def _reject_if_ragged(ragged: pl.DataFrame) -> None:
    if not ragged.is_empty():
        cause = f"a row does not have {ragged[EXPECTED][0]} fields, and `ragged_rows` is `reject_file`"
        problem = RejectedFile(cause, ragged[LINE][0], repr(cut(ragged[TEXT][0], 80)))
        problem.row = ragged[ROW][0]
        raise problem
