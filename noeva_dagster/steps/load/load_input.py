"""The rows of one load. They are gone through several times, so batches wait on the disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import (
    ORIGIN,
    common_schema,
    digest,
    fields_of,
    file_origin,
    require_fields,
    shape_of,
    variant_of,
)
from noeva_dagster.state.batches import Batches, conformed
from noeva_dagster.state.staging import temporary_path

AT = "at"  # a row's position among all
SOURCE = "source"  # its file
NTH = "nth"  # its position in that file
_MARK = "="  # before each column's name, so that none is taken for one of those, or for a pattern
VALUES = pl.selectors.starts_with(_MARK)


class RowsFingerprint(NamedTuple):
    digest: str
    row_count: int


class LoadInput:
    def __init__(self, batches: Batches, columns: Mapping[str, str], context: StepContext, stack: ExitStack) -> None:
        self._parts: list[pl.DataFrame | pl.LazyFrame] = []
        origins = []
        shapes = []
        for records in batches:
            origins.append(records[ORIGIN].cast(pl.Categorical))
            shapes.append(shape_of(records))
            require_fields(records, columns.values(), "columns")
            if batches.size <= context.run.memory.most_held:
                self._parts.append(records)
            else:
                path = stack.enter_context(temporary_path(context.run.folder.path))
                records.write_parquet(path, compression="lz4")
                self._parts.append(pl.scan_parquet(path, glob=False))
        self._empty = pl.DataFrame(schema=common_schema(shapes))
        self.fields = dict(columns) or {name: name for name in fields_of(self._empty)}  # by column
        self.origins = pl.concat(origins)
        self.height = len(self.origins)
        self._sources: dict[str, str] = {}

    @property
    def batch_count(self) -> int:
        return len(self._parts)

    def assign(self, sources: Mapping[str, str]) -> None:
        """Says what each file is known as, where that is not its origin."""
        self._sources = dict(sources)

    @cached_property
    def files(self) -> dict[str, str]:
        """Maps each origin to the file that arrived, with the mark of any table in it that a param chose."""
        return {origin: file_origin(origin) + variant_of(origin) for origin in self.origins.unique()}

    @cached_property
    def index(self) -> pl.DataFrame:
        """Has `SOURCE`, `AT` and `NTH` for each row."""
        sources = {origin: self._sources.get(file, file) for origin, file in self.files.items()}
        codes = pl.Series(list(sources), dtype=pl.Categorical).to_physical()
        named = pl.Series(list(sources.values()), dtype=pl.Categorical)
        # Without a default, polars ignores the type when there are no codes.
        source = self.origins.to_physical().replace_strict(codes, named, default=None, return_dtype=pl.Categorical)
        position = pl.int_range(pl.len(), dtype=pl.UInt32)
        return pl.DataFrame({SOURCE: source}).with_columns(position.alias(AT), position.over(SOURCE).alias(NTH))

    def records(self) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yields each batch as it came, after the position of its first row."""
        start = 0
        for part in self._parts:
            loaded = part.clone() if isinstance(part, pl.DataFrame) else part.collect()
            records = conformed(loaded, self._empty)
            yield start, records
            start += records.height

    def rows(self, positions: pl.Series | None = None) -> Iterator[pl.DataFrame]:
        """Yields the values of all rows or of these, batch by batch, with their position."""
        if positions is not None and positions.is_empty():
            return
        for start, records in self.records():
            at = pl.int_range(start, start + records.height, dtype=pl.UInt32, eager=True).alias(AT)
            rows = self._values(records).with_columns(at)
            if positions is not None and len(positions) != self.height:
                rows = rows.filter(at.is_in(positions.implode()))
            if rows.height:
                yield rows

    def indexed(self) -> Iterator[pl.DataFrame]:
        """Yields all rows, with their file and their position in it."""
        for rows in self.rows():
            start = rows[AT][0]
            yield rows.hstack(self.index.slice(start, rows.height).drop(AT))

    @property
    def types(self) -> dict[str, pl.DataType]:
        return dict(unmarked(self._values(self._empty)).schema)

    def _values(self, records: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([_plain(records[field]).alias(marked(name)) for name, field in self.fields.items()])

    def fingerprints(self) -> dict[str, RowsFingerprint]:
        """Returns, by source, a digest of its rows in their order. A new release of polars may change it."""
        if not self.height:
            return {}
        shape = repr(self.types)
        sum_of_hashes = pl.struct(VALUES, NTH).hash().sum().alias("total")
        by_batch = pl.concat(rows.group_by(SOURCE).agg(sum_of_hashes, pl.len()) for rows in self.indexed())
        sums = by_batch.group_by(SOURCE).sum()
        return {source: RowsFingerprint(digest(shape, str(total)), count) for source, total, count in sums.rows()}


def _plain(values: pl.Series) -> pl.Series:
    """A list goes as JSON."""
    if values.dtype.is_nested():
        wrapped = values.alias("v").to_frame().to_struct().struct.json_encode()
        return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
    return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum, pl.Null) else values


def marked(name: str) -> str:
    return _MARK + name


def unmarked(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows' values alone, as the table names them."""
    return pl.DataFrame([values.alias(values.name[1:]) for values in rows if values.name.startswith(_MARK)])


def texts(rows: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """Returns these columns as one struct of texts, so that rows compare whatever their types. Absent ones are null."""
    absent = pl.Series([], dtype=pl.String).clear(rows.height)
    columns = (rows.get_column(marked(name), default=absent).cast(pl.String) for name in names)
    return pl.DataFrame({str(n): values for n, values in enumerate(columns)}).to_struct()
