"""Joins a text that runs on into the next rows to the row that it belongs to."""

import polars as pl

from noeva_dagster.formats.tables.below_header import EXPECTED, OTHER_HEADER, REPEATED_HEADER
from noeva_dagster.formats.tables.grid import KINDS, WIDTH, Grids, holding_back, kind_at
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.records import TEXT, WHY

CONTINUED = "`continued`, as part of the row above"
_RUNS_ON, _OWNER = "runs on", "owner"


def joined(grids: Grids, header: Header, fields: list[str]) -> Grids:
    running = [header.fields[name] for name in fields]
    marked = (grid.with_columns(_runs_on(grid, header, running).alias(_RUNS_ON)) for grid in grids)
    # A page's header may come between a row and its rest. A blank line ends the row.
    is_start = ~pl.col(_RUNS_ON) & pl.col(WHY).ne_missing(REPEATED_HEADER)
    for grid, _ in holding_back(marked, is_start):
        grid = grid.with_columns(pl.when(is_start).then(pl.int_range(pl.len())).forward_fill().alias(_OWNER))
        is_rest = pl.col(_RUNS_ON) & (pl.col(WIDTH).gather(_OWNER) > 0).fill_null(False)
        if not (rests := grid.filter(is_rest)).is_empty():
            grid = grid.with_columns(
                *(_with_rests(grid[str(at)], rests.select(_OWNER, _own(grid, at)), " ") for at in set(running)),
                _with_rests(grid[TEXT], rests.select(_OWNER, TEXT), "\n"),
                pl.when(is_rest).then(pl.lit(CONTINUED)).otherwise(WHY).alias(WHY),
            )
        yield grid.drop(_RUNS_ON, _OWNER)


def _own(grid: pl.DataFrame, position: int) -> pl.Expr:
    """Trimmed, and empty if it only repeats a merged cell above."""
    text = pl.col(str(position)).str.strip_chars()
    return pl.when(kind_at(position).str.contains("[A-Z]")).then(pl.lit("")).otherwise(text) if KINDS in grid else text


def _runs_on(grid: pl.DataFrame, header: Header, running: list[int]) -> pl.Expr:
    return pl.all_horizontal(
        pl.col(WIDTH).is_between(1, pl.col(EXPECTED)),
        pl.col(WHY).is_null() & pl.col(OTHER_HEADER).is_null(),
        pl.any_horizontal(_own(grid, at) != "" for at in running),
        *(_own(grid, at) == "" for at in header.positions if at not in running),
    )


def _with_rests(texts: pl.Series, rests: pl.DataFrame, between: str) -> pl.Series:
    rest = pl.nth(1)
    owners, ends = rests.filter(rest != "").group_by(_OWNER).agg(rest.str.join(between))
    whole = (texts.gather(owners).str.strip_chars_end(" ") + between + ends).str.strip_prefix(between)
    return texts.clone().scatter(owners, whole)
