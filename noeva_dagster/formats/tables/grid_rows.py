"""Makes rows of a grid's records: numbered, named, and sorted into those that pass, are skipped or are refused."""

from collections.abc import Iterator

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


def block_of(rows: Rows, grid: pl.DataFrame, header: Header, options: TableOptions) -> Block:
    """Its rows are counted in `rows`."""
    grid = grid.with_row_index(ROW, rows.found + 1)
    rows.found += grid.height
    rows.filtered += grid[WHY].count()

    record = [
        *(pl.col(str(position)).alias(name) for name, position in header.fields.items()),
        *(column(preamble_column(name)).alias(name) for name in header.preamble),
        *options.constant_columns,
        pl.col(ROW, LINE),
    ]
    remaining = pl.col(WHY).is_null()
    if KINDS in grid.columns:
        record.append(_fields_of_kind(TYPED_CELL, header).alias(TYPED))
    skipped = [grid.filter(~remaining).select(*record, WHY)] if grid[WHY].count() else []
    if options.ragged_rows == "reject_file":
        _reject_if_ragged(grid.filter(remaining, pl.col(WIDTH) != pl.col(EXPECTED)))
    refused = []
    for condition, reason in _faults(grid, header, options):
        # Adding nothing copies the text, so that a few refused rows do not keep every line in memory.
        refused.append(grid.filter(remaining & condition).select(*record, pl.col(TEXT) + "", reason))
        remaining &= ~condition
    passed = grid.drop(TEXT, CELLS, strict=False)
    return Block([(passed.filter(remaining) if refused or skipped else passed).select(record)], refused, skipped)


def _fields_of_kind(kind: str, header: Header) -> pl.Expr:
    names = (pl.when(kind_at(at).is_in([kind, kind.upper()])).then(pl.lit(name)) for name, at in header.fields.items())
    return pl.concat_list(names).list.drop_nulls()


def _fields_with_merged_number(header: Header, options: TableOptions) -> pl.Expr:
    """For each row, the fields that only repeat the number above, and are not declared to do so."""
    declared = [*options.fill_down.fields, *options.fill_down.within] if options.fill_down else []
    names = []
    for name, position in header.fields.items():
        text = pl.col(str(position))
        is_merged = kind_at(position).is_in([PLAIN.upper(), TYPED_CELL.upper()])
        is_number = text.str.contains(_AMOUNT) & ~text.str.contains(_DATE_OR_CODE)
        names.append(pl.when(is_merged, is_number, pl.lit(name not in declared)).then(pl.lit(name)))
    return pl.concat_list(names).list.drop_nulls()


def _faults(grid: pl.DataFrame, header: Header, options: TableOptions) -> Iterator[tuple[pl.Expr, pl.Expr]]:
    """Each kind of row to refuse: how to tell it, and its fault."""
    text = quoted(pl.col(TEXT))
    is_ragged = pl.col(WIDTH) != pl.col(EXPECTED) if options.ragged_rows == "dead_letter" else None
    if grid[OTHER_HEADER].count():
        is_under = pl.col(OTHER_HEADER).is_not_null()
        if is_ragged is not None:  # a short line of words need not be a header
            is_under &= ~(is_ragged & pl.lit(grid[OTHER_HEADER] == grid[TEXT]))
        found = pl.format("{} under {}", text, quoted(pl.col(OTHER_HEADER)))
        yield is_under, fault("invalid_record", pl.lit(_OTHER_TABLE), found)
    if is_ragged is not None and (grid[WIDTH] != grid[EXPECTED]).any():
        cause = pl.format(
            "the number of fields is {} instead of {}; see `ragged_rows`, or `skip` if it is not data",
            WIDTH,
            EXPECTED,
        )
        yield is_ragged, fault("ragged_row", cause, text, details=pl.struct(fields=WIDTH, expected=EXPECTED))
    for kind, why in _BROKEN_CELLS.items():
        if KINDS in grid.columns and grid[KINDS].str.contains(f"(?i){kind}").any():
            yield _fault_of_fields(_fields_of_kind(kind, header), why)
    if KINDS in grid.columns and grid[KINDS].str.contains(f"[{PLAIN}{TYPED_CELL}]".upper()).any():
        yield _fault_of_fields(_fields_with_merged_number(header, options), _MERGED_NUMBER)


def _fault_of_fields(fields: pl.Expr, why: str) -> tuple[pl.Expr, pl.Expr]:
    """`fields` lists, for each row, those of which `why` is true."""
    cause = pl.format("{}: {}", fields.list.join(", "), pl.lit(why))
    errors = fields.list.eval(pl.struct(field=pl.element(), message=pl.lit(why)))
    return fields.list.len() > 0, fault("invalid_record", cause, quoted(pl.col(TEXT)), errors=errors)


def _reject_if_ragged(ragged: pl.DataFrame) -> None:
    if not ragged.is_empty():
        cause = f"a row does not have {ragged[EXPECTED][0]} fields, and `ragged_rows` is `reject_file`"
        problem = RejectedFile(cause, ragged[LINE][0], repr(cut(ragged[TEXT][0], 80)))
        problem.row = ragged[ROW][0]
        raise problem
