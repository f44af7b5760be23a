"""Works out the stable order of rows by their keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_SAMPLE = 10_000  # rows
_MOST_DISTINCT = 0.6  # of the sample, for a text that counts as repeating
_LARGEST = 2**63  # that an Int64 cannot hold


@dataclass(frozen=True)
class SortKey:
    values: pl.Series
    is_descending: bool


def stable_order(keys: Sequence[SortKey]) -> pl.Series:
    """Gives the positions of the rows in order. Missing values come last."""
    table = pl.DataFrame([_sortable(key.values).alias(str(number)) for number, key in enumerate(keys)])
    descending = [key.is_descending for key in keys]
    order = _order_by_packing(table, descending)
    if order is not None:
        return order
    by = pl.arg_sort_by(table.columns, descending=descending, nulls_last=True, maintain_order=True)
    return table.select(by).to_series()


def _order_by_packing(keys: pl.DataFrame, descending: list[bool]) -> pl.Series | None:
    """Where the keys and the position fit one integer, sorting that is three times faster."""
    packed = pl.lit(0, pl.Int64)
    combinations = keys.height
    for values, is_descending in zip(keys, descending, strict=True):
        if not (values.dtype == pl.Date or values.dtype.is_integer()):
            return None
        low, high = values.to_physical().min(), values.to_physical().max()
        if not isinstance(low, int) or not isinstance(high, int):
            return None
        missing = high - low + 1  # the rank after that of any value
        combinations *= missing + 1
        if max(combinations, -low, high) >= _LARGEST:
            return None
        number = pl.col(values.name).cast(pl.Int64)
        rank = high - number if is_descending else number - low
        packed = packed * (missing + 1) + rank.fill_null(missing)
    with_position = packed * keys.height + pl.col("index")
    numbers = keys.lazy().with_row_index().select(with_position).collect().to_series()
    return (numbers.sort() % keys.height).cast(pl.UInt32)


def _sortable(values: pl.Series) -> pl.Series:
    """Text that repeats sorts several times faster as its rank. An empty text is missing."""
    if values.dtype not in (pl.String, pl.Categorical):
        return values
    key = pl.col("key")
    values = values.alias("key").cast(pl.String)
    texts = values.to_frame().lazy()
    if _is_mostly_distinct(values):
        sortable = key.replace("", None)
    else:
        distinct = texts.unique().drop_nulls().filter(key != "").collect().to_series()
        sortable = key.cast(pl.Enum(distinct.sort()), strict=False).to_physical()
    return texts.select(sortable).collect().to_series()


def _is_mostly_distinct(values: pl.Series) -> bool:
    """Judges by a sample from all over the rows, which may be in order already."""
    sample = values.gather_every(len(values) // _SAMPLE + 1)
    return sample.n_unique() > _MOST_DISTINCT * len(sample)
