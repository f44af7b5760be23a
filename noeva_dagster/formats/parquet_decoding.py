"""The calls by which polars decodes a Parquet file. They run in a `ReaderProcess`, as polars trusts its lengths."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from noeva_dagster.formats.limits import SizeLimit
from noeva_dagster.model.errors import UnreadableFile, cut

DAMAGED = "the Parquet file is damaged or cut short"


def schema(path: str) -> dict[str, pl.DataType]:
    with _damage_refused():
        return dict(pl.scan_parquet(path, glob=False).collect_schema())


def row_count(path: str) -> int:
    with _damage_refused():
        return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())


def block(path: str, fields: list[pl.Expr], start: int, height: int, limit: SizeLimit) -> pl.DataFrame:
    with _damage_refused():
        rows = pl.scan_parquet(path, glob=False).select(fields).slice(start, height).collect()
        limit.check(rows.estimated_size())
        return rows


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise UnreadableFile(DAMAGED, found=cut(str(error), 120)) from None
