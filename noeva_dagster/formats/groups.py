"""Which rows go into which file."""

import polars as pl

from noeva_dagster.model.records import take


def group_starts(keys: pl.DataFrame) -> pl.Series:
    """Returns the position of each row whose keys differ from those of the row above."""
    is_first = pl.int_range(pl.len()) == 0
    differs = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
    return keys.select(differs | is_first).to_series().arg_true()


def grouped(rows: pl.DataFrame, group_by: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    """Returns the rows with each group together, and where each group starts."""
    if not group_by:
        return rows, pl.Series([0], dtype=pl.UInt32)
    keys = pl.DataFrame([rows[name].alias(str(n)) for n, name in enumerate(group_by)])
    starts = group_starts(keys)
    if keys[starts].n_unique() == len(starts):  # as after a sort
        return rows, starts
    groups = keys.with_row_index().group_by(keys.columns, maintain_order=True).agg("index")["index"]
    sizes = groups.list.len()
    return take(rows, groups.explode()), sizes.cum_sum() - sizes
