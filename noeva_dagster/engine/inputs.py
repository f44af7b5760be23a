"""Puts the records of a step's input streams on their branches."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from noeva_dagster.model.branches import Branches, through
from noeva_dagster.model.records import BRANCH
from noeva_dagster.state.batches import Batches

Change = Callable[[pl.DataFrame], pl.DataFrame]


def on_branches(streams: Mapping[str, Batches], branches: Branches) -> Mapping[str, Batches]:
    """Where any of the streams has branches, all get the column, so that their batches fit together."""
    if not branches.possible:
        return streams
    marked = {}
    for stream, batches in streams.items():
        if stream in branches.meeting:
            marked[stream] = _changed(batches, partial(through, stream=stream))
        elif BRANCH in batches.empty.columns:
            marked[stream] = batches
        else:
            marked[stream] = _changed(batches, _on_no_branch)
    return marked


def _on_no_branch(records: pl.DataFrame) -> pl.DataFrame:
    return records.with_columns(pl.lit(None, pl.Categorical).alias(BRANCH))


def _changed(batches: Batches, change: Change) -> Batches:
    loaders = [partial(_load_changed, load, change) for load in batches.loaders]
    return replace(batches, loaders=loaders, empty=change(batches.empty))


def _load_changed(load: Callable[[], pl.DataFrame], change: Change) -> pl.DataFrame:
    return change(load())
