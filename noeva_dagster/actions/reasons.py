"""Refusals, put briefly: each cause once, with its count and a few examples."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.actions.step import Outcome
from noeva_dagster.records import FAULT, FILE, LINE, ORIGIN, ROW
from noeva_dagster.state.summary import Reason

_REASONS, _EXAMPLES, _FILES = 10, 3, 20
_PLACE = pl.concat_str(pl.col(FILE).cast(pl.String), LINE, separator=", line ", ignore_nulls=True)


def _faults(refused: Sequence[pl.DataFrame]) -> pl.LazyFrame:
    fault = pl.col(FAULT).struct.field("code", "cause", "found", "message")
    return pl.concat(part.lazy().select(FILE, ROW, LINE, ORIGIN, fault) for part in refused)


def commonest_reasons(refused: Sequence[pl.DataFrame]) -> list[Reason]:
    faults = _faults(refused).collect().with_row_index()
    groups = faults.group_by("code", "cause", maintain_order=True).agg(pl.len(), pl.col("index").head(_EXAMPLES))
    # A whole file matters more than any number of rows.
    ranked = groups.sort(pl.col("code") == "unreadable_file", "len", descending=True, maintain_order=True)
    example = pl.concat_str(_PLACE, "found", separator=": ", ignore_nulls=True)
    return [
        Reason(code=code, cause=cause, count=count, examples=faults[first].select(example).to_series().to_list())
        for code, cause, count, first in ranked.head(_REASONS).iter_rows()
    ]


def files_wholly_refused(outcome: Outcome) -> list[str]:
    rows = _faults(outcome.refused).filter(pl.col(ROW).is_not_null(), pl.col("code") != "unreadable_file")
    files = rows.select(ORIGIN, FILE).unique(maintain_order=True).collect()
    none_passed = files.filter(~pl.col(ORIGIN).is_in(outcome.records[ORIGIN].unique().implode()))
    return none_passed[FILE].head(_FILES).to_list()


def first_refusal(refused: Sequence[pl.DataFrame]) -> str:
    """In one line, for a step that fails on a bad record."""
    first = _faults(refused).head(1).select(_PLACE.alias("place"), ROW, "message").collect()
    place, row, message = first.row(0)
    others = sum(part.height for part in refused) - 1
    return f"{place}{f' (row {row})' if row else ''}: {message}{f'; and {others:,} more refused' if others else ''}"
