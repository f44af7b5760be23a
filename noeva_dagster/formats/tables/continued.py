"""Joins a text that runs on into the next rows to the row that it belongs to."""

import polars as pl

from noeva_dagster.formats.tables.below_header import EXPECTED, OTHER_HEADER, REPEATED_HEADER
from noeva_dagster.formats.tables.grid import KINDS, WIDTH, Grids, holding_back, kind_at
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.records import TEXT, WHY

CONTINUED = "`continued`, as part of the row above"
_RUNS_ON = "runs on"  # whether a record fills only the continued fields
_OWNER = "owner"  # the index of the row that it would belong to


def joined(grids: Grids, header: Header, fields: list[str]) -> Grids:
    positions = {header.fields[name] for name in fields}
    marked = (grid.with_columns(_runs_on(grid, header, positions).alias(_RUNS_ON)) for grid in grids)
    # A page's header may come between a row and its rest. A blank line ends the row.
    is_start = ~pl.col(_RUNS_ON) & pl.col(WHY).ne_missing(REPEATED_HEADER)
    owner = pl.when(is_start).then(pl.int_range(pl.len())).forward_fill().alias(_OWNER)
    is_rest = pl.col(_RUNS_ON) & (pl.col(WIDTH).gather(_OWNER) > 0).fill_null(False)
    for grid, _ in holding_back(marked, is_start):
        grid = grid.with_columns(owner)
        rests = grid.filter(is_rest)
        if not rests.is_empty():
            cells = [_with_rests(grid[str(at)], rests.select(_OWNER, _new_text(grid, at)), " ") for at in positions]
            text = _with_rests(grid[TEXT], rests.select(_OWNER, TEXT), "\n")
            why = pl.when(is_rest).then(pl.lit(CONTINUED)).otherwise(WHY).alias(WHY)
            grid = grid.with_columns(*cells, text, why)
        yield grid.drop(_RUNS_ON, _OWNER)


def _new_text(grid: pl.DataFrame, position: int) -> pl.Expr:
    """Returns a cell's trimmed text, which is empty if it only repeats a merged cell above."""
    text = pl.col(str(position)).str.strip_chars()
    if KINDS not in grid.columns:
        return text
    is_merged = kind_at(position).str.contains("[A-Z]")
    return pl.when(is_merged).then(pl.lit("")).otherwise(text)


def _runs_on(grid: pl.DataFrame, header: Header, positions: set[int]) -> pl.Expr:
    return pl.all_horizontal(
        pl.col(WIDTH).is_between(1, pl.col(EXPECTED)),
        pl.col(WHY).is_null() & pl.col(OTHER_HEADER).is_null(),
        pl.any_horizontal(_new_text(grid, at) != "" for at in positions),
        *(_new_text(grid, at) == "" for at in header.positions if at not in positions),
    )


def _with_rests(texts: pl.Series, rests: pl.DataFrame, between: str) -> pl.Series:
    """Appends each rest to its owner's text. `rests` has two columns: the owner, and the text to append."""
    rest = pl.nth(1)
    owners, endings = rests.filter(rest != "").group_by(_OWNER).agg(rest.str.join(between)).get_columns()
    whole = (texts.gather(owners).str.strip_chars_end(" ") + between + endings).str.strip_prefix(between)
    return texts.clone().scatter(owners, whole)
