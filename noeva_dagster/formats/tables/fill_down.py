"""Fills a table's empty cells from the rows above."""

import polars as pl

from noeva_dagster.formats.options import FillDown
from noeva_dagster.formats.rows import Block
from noeva_dagster.model.records import ROW, TYPED


class Filling:
    """It is given a file's blocks in their order."""

    def __init__(self, options: FillDown) -> None:
        self._options = options
        self._above: pl.DataFrame | None = None  # the last row, unless a refused one came after it

    def filled(self, block: Block) -> Block:
        (own,) = block.passed
        rows = own if self._above is None else pl.concat([self._above, own])
        refused = pl.concat([own[ROW].clear(), *(part[ROW] for part in block.refused)]).sort()
        if rows.is_empty():
            return block
        # A refused row may have been the start of another product.
        starts, within = _changes(refused.search_sorted(rows[ROW])), self._options.within
        for name in within:
            rows = _filled(rows, name, starts) if name in self._options.fields else rows
            starts |= _changes(rows[name].str.strip_chars()) | ~_has_value(rows[name])
        for name in (name for name in self._options.fields if name not in within):
            rows, had_value = _filled(rows, name, starts), _has_value(rows[name])
            starts = starts if within else starts | had_value
        self._above = None if (refused > rows[ROW][-1]).any() else rows.tail(1)
        return block._replace(passed=[rows.tail(own.height)])


def _changes(values: pl.Series) -> pl.Series:
    return values.ne_missing(values.shift())


def _has_value(values: pl.Series) -> pl.Series:
    return (values.str.strip_chars() != "").fill_null(False)


def _filled(rows: pl.DataFrame, name: str, starts: pl.Series) -> pl.DataFrame:
    sources = pl.int_range(rows.height, eager=True).set(~(starts | _has_value(rows[name])), None).forward_fill()
    rows = rows.with_columns(rows[name].gather(sources))
    if TYPED not in rows.columns:
        return rows
    was_typed = rows[TYPED].list.contains(name).gather(sources)
    return rows.with_columns(
        pl.when(was_typed).then(pl.col(TYPED).list.set_union([name])).otherwise(TYPED).alias(TYPED)
    )
