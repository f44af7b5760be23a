"""Parquet, in and out. Its columns have types, and keep them."""

import io
from typing import BinaryIO

import polars as pl

from noeva_dagster.formats.field_checks import check_found_names, check_none_replaced
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.formats.options import ReaderOptions, Source
from noeva_dagster.formats.rows import Block, FormatReader, Rows
from noeva_dagster.formats.signatures import require_format
from noeva_dagster.formats.writer import FormatWriter, each_whole
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, column

_CELLS_IN_BLOCK = 4_000_000


def _read(stream: BinaryIO, options: ReaderOptions, rows: Rows) -> Rows:
    try:
        require_format(stream, "Parquet")
        _add_blocks(pl.scan_parquet(stream), options, rows)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        return Rows(problem=UnreadableFile("the Parquet file is damaged or cut short", found=cut(str(error), 120)))
    return rows


def _add_blocks(table: pl.LazyFrame, options: ReaderOptions, rows: Rows) -> None:
    schema = table.collect_schema()
    columns = _columns_by_field(options.sources, schema.names())
    check_none_replaced(schema.names(), options)
    fields = [_as_field(name, schema[name]).alias(field) for field, name in columns.items()]
    table = table.select(fields).with_columns(*options.constant_columns, pl.lit(None, pl.UInt32).alias(LINE))
    size = _CELLS_IN_BLOCK // max(len(fields), 1)
    while True:
        block = table.slice(rows.found, size).collect()
        rows.add(Block([rows.number(block)]))
        if block.height < size:
            return


def _columns_by_field(sources: dict[str, Source], names: list[str]) -> dict[str, str]:
    if not sources:
        check_found_names(names)
        return {name: name for name in names}
    candidates = {field: _candidates(source, names) for field, source in sources.items()}
    for field, found in candidates.items():
        if len(found) != 1:
            what = "several columns" if found else "no column"
            cause = f"the file has {what} `{sources[field]}`; check `columns`"
            problem = UnreadableFile(cause, found=cut(", ".join(names)))
            problem.share = sum(map(bool, candidates.values())) / len(candidates)
            raise problem
    return {field: found[0] for field, found in candidates.items()}


def _candidates(source: Source, names: list[str]) -> list[str]:
    if isinstance(source, int):
        return names[source - 1 : source]
    if source in names:
        return [source]
    return [name for name in names if plain_name(name) == plain_name(source)]


def _as_field(name: str, dtype: pl.DataType) -> pl.Expr:
    """Returns the column in a type that a record can hold: a plain value, or a list of such."""
    plain = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
    if plain in (pl.Categorical, pl.Enum, pl.Null):
        plain = pl.String()
    if not (plain.is_numeric() or plain in (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Time)):
        raise UnreadableFile(
            f"a record cannot hold the column `{name}`; name the others in `columns`", found=str(dtype)
        )
    return column(name).cast(pl.List(plain) if dtype.is_nested() else plain)


def _write(rows: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    rows.with_columns(pl.col(pl.Categorical).cast(pl.String)).rechunk().write_parquet(buffer)
    return buffer.getvalue()


PARQUET = FormatReader(ReaderOptions, lambda _: None, _read)
PARQUET_OUTPUT = FormatWriter("parquet", each_whole(_write), in_batches=lambda _: False)
