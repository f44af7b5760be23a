from typing import ClassVar, Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Pure
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Names, Positive
from noeva_dagster.model.records import Kind, require_fields
from noeva_dagster.steps.sort.batch_sort import BatchSort

_FEW_DISTINCT = 200_000


class Sort(Pure):
    """Orders rows. Equal rows keep their order, missing values come last, and text goes by code point."""

    action: Literal["sort"] = "sort"
    by: Names
    """Fields; `-name` for descending."""
    max_records: Positive
    """With more rows than this the step fails."""

    takes, gives = Kind.ROWS, Kind.ROWS
    example = "{name: newest_first, action: sort, by: [account, -day], max_records: 1000000}"
    field_references: ClassVar = {"by": Reference.SORT_KEYS}

    def check(self) -> None:
        if not self.by:
            raise OptionError("name at least one field", "by")

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> BatchSort:
        return BatchSort(self._order, self._require_at_most, context)

    def _require_at_most(self, count: int) -> None:
        if count > self.max_records:
            raise StepError(f"{count:,} records are more than the `max_records` of {self.max_records:,}")

    def _order(self, records: pl.DataFrame) -> pl.Series:
        names = [name.removeprefix("-") for name in self.by]
        keyed = require_fields(records, names, "by")
        keys = [_sortable(keyed[name].alias("key")).alias(str(n)) for n, name in enumerate(names)]
        return _order(keys, [name.startswith("-") for name in self.by])


def _order(keys: list[pl.Series], descending: list[bool]) -> pl.Series:
    if (order := _order_by_packing(keys, descending)) is not None:
        return order
    by = pl.arg_sort_by([key.name for key in keys], descending=descending, nulls_last=True, maintain_order=True)
    return pl.DataFrame(keys).select(by).to_series()


def _order_by_packing(keys: list[pl.Series], descending: list[bool]) -> pl.Series | None:
    """Where the keys and the position fit one integer, sorting that is three times faster."""
    packed, height = pl.lit(0, pl.Int64), len(keys[0])
    size = height
    for key, reverse in zip(keys, descending, strict=True):
        low, high = key.to_physical().min(), key.to_physical().max()
        if (
            not (key.dtype == pl.Date or key.dtype.is_integer())
            or not isinstance(low, int)
            or not isinstance(high, int)
        ):
            return None
        if (size := size * (high - low + 2)) >= 2**63 or max(-low, high) >= 2**63:
            return None
        value = pl.col(key.name).cast(pl.Int64)
        packed = packed * (high - low + 2) + (high - value if reverse else value - low).fill_null(high - low + 1)
    numbers = pl.DataFrame(keys).lazy().with_row_index().select(packed * height + pl.col("index")).collect()
    return (numbers.to_series().sort() % height).cast(pl.UInt32)


def _sortable(values: pl.Series) -> pl.Series:
    """Text that repeats sorts several times faster as its rank. An empty text is missing."""
    if values.dtype not in (pl.String, pl.Categorical):
        return values
    text = values.cast(pl.String).to_frame("key").lazy()
    distinct = text.unique().drop_nulls().filter(pl.col("key") != "").collect().to_series()
    if len(distinct) > _FEW_DISTINCT:
        return text.select(pl.col("key").replace("", None)).collect().to_series()
    return text.select(pl.col("key").cast(pl.Enum(distinct.sort()), strict=False).to_physical()).collect().to_series()
