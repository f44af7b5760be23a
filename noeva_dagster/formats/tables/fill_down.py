"""Fills a table's empty cells from the rows above."""

import polars as pl

from noeva_dagster.formats.options import FillDown
from noeva_dagster.formats.rows import Block
from noeva_dagster.model.records import ROW, TYPED


class Filling:
    """Fills the blocks of one file, which it must get in their order."""

    def __init__(self, options: FillDown) -> None:
        self._options = options
        self._above: pl.DataFrame | None = None  # the last row, unless a refused one came after it

    def filled(self, block: Block) -> Block:
        (passed,) = block.passed
        rows = passed if self._above is None else pl.concat([self._above, passed])
        if rows.is_empty():
            return block
        refused = pl.concat([passed[ROW].clear(), *(frame[ROW] for frame in block.refused)]).sort()
        # A refused row may have been the start of another product.
        follows_refused = _changes(refused.search_sorted(rows[ROW]))
        rows = self._fill_fields(rows, follows_refused)
        ends_with_refused = (refused > rows[ROW][-1]).any()
        self._above = None if ends_with_refused else rows.tail(1)
        return block._replace(passed=[rows.tail(passed.height)])

    def _fill_fields(self, rows: pl.DataFrame, starts: pl.Series) -> pl.DataFrame:
        """`starts` is true for each row that takes nothing from the row above."""
        fields, within = self._options.fields, self._options.within
        for name in within:
            if name in fields:
                rows = _filled(rows, name, starts)
            starts |= _changes(rows[name].str.strip_chars()) | ~_has_value(rows[name])
        for name in fields:
            if name in within:
                continue
            had_value = _has_value(rows[name])
            rows = _filled(rows, name, starts)
            if not within:
                starts |= had_value
        return rows


def _changes(values: pl.Series) -> pl.Series:
    return values.ne_missing(values.shift())


def _has_value(values: pl.Series) -> pl.Series:
    return (values.str.strip_chars() != "").fill_null(False)


def _filled(rows: pl.DataFrame, name: str, starts: pl.Series) -> pl.DataFrame:
    takes_from_above = ~(starts | _has_value(rows[name]))
    sources = pl.int_range(rows.height, eager=True).set(takes_from_above, None).forward_fill()
    rows = rows.with_columns(rows[name].gather(sources))
    if TYPED not in rows.columns:
        return rows
    was_typed = rows[TYPED].list.contains(name).gather(sources)
    return rows.with_columns(
        pl.when(was_typed).then(pl.col(TYPED).list.set_union([name])).otherwise(TYPED).alias(TYPED)
    )
