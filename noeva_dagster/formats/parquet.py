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
from noeva_dagster.model.records import LINE, ROW, column

_CELLS_IN_BLOCK = 4_000_000


def _read(stream: BinaryIO, options: ReaderOptions, rows: Rows) -> Rows:
    try:
        require_format(stream, "Parquet", b"PAR1")
        table = pl.scan_parquet(stream)
        schema = table.collect_schema()
        sources = _columns(options.sources, schema.names())
        if not sources:
            check_found_names(sources := {name: name for name in schema})
        check_none_replaced(schema.names(), options)
        fields = [_kept(source, schema[source]).alias(name) for name, source in sources.items()]
        table = table.select(fields).with_columns(*options.constant_columns, pl.lit(None, pl.UInt32).alias(LINE))
        size = _CELLS_IN_BLOCK // max(len(fields), 1)
        while True:
            block = table.slice(rows.found, size).collect()
            rows.add(Block([block.with_row_index(ROW, rows.found + 1)]))
            rows.found += block.height
            if block.height < size:
                return rows
    except UnreadableFile as problem:
        return Rows(problem=problem)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        return Rows(problem=UnreadableFile("the Parquet file is damaged or cut short", found=cut(str(error), 120)))


def _columns(sources: dict[str, Source], names: list[str]) -> dict[str, str]:
    found = {field: _candidates(source, names) for field, source in sources.items()}
    for field in (field for field in found if len(found[field]) != 1):
        cause = f"the file has {'several columns' if found[field] else 'no column'} `{sources[field]}`; check `columns`"
        problem = UnreadableFile(cause, found=cut(", ".join(names)))
        problem.share = sum(map(bool, found.values())) / len(found)
        raise problem
    return {field: name for field, (name,) in found.items()}


def _candidates(source: Source, names: list[str]) -> list[str]:
    if isinstance(source, int):
        return names[source - 1 : source]
    return [source] if source in names else [name for name in names if plain_name(name) == plain_name(source)]


def _kept(name: str, dtype: pl.DataType) -> pl.Expr:
    inner = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
    inner = pl.String() if inner in (pl.Categorical, pl.Enum, pl.Null) else inner
    if not (inner.is_numeric() or inner in (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Time)):
        raise UnreadableFile(
            f"a record cannot hold the column `{name}`; name the others in `columns`", found=str(dtype)
        )
    return column(name).cast(pl.List(inner) if dtype.is_nested() else inner)


def _written(rows: pl.DataFrame) -> bytes:
    rows.with_columns(pl.col(pl.Categorical).cast(pl.String)).rechunk().write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


PARQUET = FormatReader(ReaderOptions, lambda _: None, _read)
PARQUET_OUTPUT = FormatWriter("parquet", each_whole(_written), in_batches=lambda _: False)
