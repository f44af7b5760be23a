from typing import ClassVar, Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Pure
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Names, Positive
from noeva_dagster.model.records import Kind, require_fields
from noeva_dagster.steps.sort.batch_sort import BatchSort
from noeva_dagster.steps.sort.order import SortKey, stable_order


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
        keys = [SortKey(keyed[name], written.startswith("-")) for name, written in zip(names, self.by, strict=True)]
        return stable_order(keys)
