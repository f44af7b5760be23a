"""The book of rows that have no date: of those that are the same, as many as the most that one file had."""

import polars as pl

from noeva_dagster.model.records import KEY, ORIGIN, WHY
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS


def with_entries_by_key(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(pl.int_range(pl.len()).over(ORIGIN, KEY).alias(ENTRY))
    rows = rows.with_columns(pl.col(AT).first().over(KEY, ENTRY).alias(ENTRY))
    return rows.with_columns((pl.col(AT) == pl.col(ENTRY)).alias(STANDS), pl.lit(None, pl.String).alias(WHY))
