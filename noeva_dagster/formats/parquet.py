"""Parquet, in and out. Its columns have types, and keep them."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from noeva_dagster.formats import parquet_decoding
from noeva_dagster.formats.field_checks import check_found_names, check_none_replaced
from noeva_dagster.formats.limits import CELL_SIZE, SizeLimit, size_of
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.formats.options import ReaderOptions, Source
from noeva_dagster.formats.reader_process import ReaderProcess, reader_process
from noeva_dagster.formats.rows import Block, FormatReader, Rows
from noeva_dagster.formats.signatures import require_format
from noeva_dagster.formats.writer import FormatWriter, each_whole
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, ROW, column

_CELLS_IN_BLOCK = 4_000_000


def column_names(stream: BinaryIO) -> list[str]:
    with _copied(stream) as path, reader_process(size_of(stream)) as process:
        return list(process.call(parquet_decoding.schema, path))


def _read(stream: BinaryIO, options: ReaderOptions, rows: Rows) -> Rows:
    # Parquet packs ordinary data far more tightly than the other formats do.
    rows.limit = SizeLimit.of(stream, base=500_000_000, times_the_file=1_000)
    try:
        require_format(stream, "Parquet")
        with _copied(stream, rows.scratch) as path, reader_process(size_of(stream)) as process:
            _add_blocks(process, path, options, rows)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    return rows


@contextmanager
def _copied(stream: BinaryIO, folder: Path | None = None) -> Iterator[str]:
    """Gives a path by which another process can read the stream's content."""
    with tempfile.NamedTemporaryFile(dir=folder) as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name


def _add_blocks(process: ReaderProcess, path: str, options: ReaderOptions, rows: Rows) -> None:
    schema = process.call(parquet_decoding.schema, path)
    columns = _columns_by_field(options.sources, list(schema))
    check_none_replaced(schema, options)
    fields = [_as_field(name, schema[name]).alias(field) for field, name in columns.items()]
    row_count = process.call(parquet_decoding.row_count, path)
    width = len(fields) + len([ROW, LINE])
    rows.limit.check(row_count * width * CELL_SIZE)
    height = _CELLS_IN_BLOCK // max(len(fields), 1)
    for start in range(0, row_count + 1, height):  # a file without rows gives one empty block
        block = process.call(parquet_decoding.block, path, fields, start, height, rows.limit)
        block = block.with_columns(*options.constant_columns, pl.lit(None, pl.UInt32).alias(LINE))
        rows.add(Block([rows.number(block)]))
    if rows.found != row_count:
        raise UnreadableFile(parquet_decoding.DAMAGED, found=f"{rows.found:,} rows of {row_count:,}")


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
