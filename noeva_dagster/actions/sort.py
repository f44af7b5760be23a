from typing import Literal

import polars as pl

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.errors import Mistake, StepError
from noeva_dagster.options import Names, Positive
from noeva_dagster.records import Kind, require_fields
from noeva_dagster.state.run_folder import Selection

_FEW_DISTINCT = 200_000


class Sort(Step):
    """Orders rows. Equal rows keep their order, missing values come last, and text goes by code point."""

    action: Literal["sort"] = "sort"
    by: Names
    """Fields; `-name` for descending."""
    max_records: Positive
    """A sort holds all its rows at once. With more than this the step fails."""

    takes, gives = Kind.ROWS, Kind.ROWS
    example = "{name: newest_first, action: sort, by: [account, -day], max_records: 1000000}"

    def check(self) -> None:
        if not self.by:
            raise Mistake("name at least one field", "by")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        if records.height > self.max_records:
            raise StepError(f"{records.height:,} records are more than the `max_records` of {self.max_records:,}")
        names = [name.removeprefix("-") for name in self.by]
        keyed = require_fields(records, names, "by")
        keys = pl.DataFrame([_sortable(keyed[name]).alias(str(n)) for n, name in enumerate(names)])
        descending = [name.startswith("-") for name in self.by]
        order = keys.select(pl.arg_sort_by(keys.columns, descending=descending, nulls_last=True, maintain_order=True))
        return Outcome(records[order.to_series()], selection=Selection(order.to_series()))


def _sortable(values: pl.Series) -> pl.Series:
    """Text that repeats sorts several times faster as its rank. An empty text is missing."""
    if values.dtype not in (pl.String, pl.Categorical):
        return values
    text = values.cast(pl.String).to_frame("key").lazy()
    distinct = text.unique().drop_nulls().filter(pl.col("key") != "").collect().to_series()
    if len(distinct) > _FEW_DISTINCT:
        return text.select(pl.col("key").replace("", None)).collect().to_series()
    return text.select(pl.col("key").cast(pl.Enum(distinct.sort()), strict=False).to_physical()).collect().to_series()
