"""The records behind each count of a step's balance."""

import polars as pl

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.engine.protocols import Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.branches import through
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import (
    BRANCH,
    CATCH_STREAM,
    DROPPED_STREAM,
    HELD_STREAM,
    KEY,
    LISTING_STREAM,
    ORIGIN,
    PLACE,
    ROW,
    WHY,
    Kind,
)
from noeva_dagster.state.run_folder import RunFolder


def records_behind(graph: Graph, folder: RunFolder, name: str, count: str) -> pl.LazyFrame:
    """Returns the records that make up one count of a step, such as `in` or `filtered`.

    The input of `parse` is its files. Rows that a step remembers from earlier runs are not part of its input.
    """
    step = graph.steps[name]
    if count == "out":
        return folder.scan(name)
    if count == "caught":
        return folder.scan(name + CATCH_STREAM)
    if count == "in" and not graph.inputs(name):
        return folder.scan(name + LISTING_STREAM).select("name", "size", "modified", "sha256")

    inputs = _inputs(graph, folder, name)
    if not inputs and not folder.has_records(name + DROPPED_STREAM):
        return pl.LazyFrame()
    taken = pl.concat(inputs, how="diagonal_relaxed") if inputs else pl.LazyFrame()
    if count == "in":
        return taken
    if count == "merged":
        return _merged(step, folder, taken)
    if count != "filtered":
        raise NoevaError(f"`{name}` has no count `{count}`")
    if not inputs:
        return folder.scan(name + DROPPED_STREAM)
    return _filtered(step, folder, taken)


def _merged(step: Step, folder: RunFolder, taken: pl.LazyFrame) -> pl.LazyFrame:
    if isinstance(step, Remembering):
        return step.merged_rows(taken, folder)
    if folder.has_records(step.name + HELD_STREAM):
        held = folder.scan(step.name + HELD_STREAM)
        return taken.join(held, on=_identity(taken, held), how="semi", nulls_equal=True, maintain_order="left")
    return taken.join(folder.scan(step.name), on=PLACE, how="anti", nulls_equal=True, maintain_order="left")


def _filtered(step: Step, folder: RunFolder, taken: pl.LazyFrame) -> pl.LazyFrame:
    # Such a step gives other records than it takes, so what it dropped cannot be looked up in its input.
    makes_records = step.takes is Kind.FILES or isinstance(step, Remembering)
    if folder.has_records(step.name + DROPPED_STREAM):
        dropped = folder.scan(step.name + DROPPED_STREAM)
        if makes_records:
            return dropped
        identity = _identity(taken, dropped)
        return taken.join(dropped.select(*identity, WHY), on=identity, nulls_equal=True, maintain_order="left")
    if makes_records:
        return taken.clear()
    passed = folder.scan(step.name)
    return taken.join(passed, on=_identity(taken, passed), how="anti", nulls_equal=True, maintain_order="left")


def _inputs(graph: Graph, folder: RunFolder, name: str) -> list[pl.LazyFrame]:
    """Returns the stored streams that the step read, with their records on the branches that they had in it."""
    meeting = branches_at(graph, name).meeting
    inputs = []
    for stream in filter(folder.has_records, graph.inputs(name)):
        records = folder.scan(stream)
        if stream in meeting:
            records = through(records, stream)
        inputs.append(records)
    return inputs


def _identity(taken: pl.LazyFrame, stored: pl.LazyFrame) -> list[str]:
    """Returns the columns by which a step's input records are found among those that it stored."""
    shared = taken.collect_schema().keys() & stored.collect_schema().keys()
    return [name for name in (ORIGIN, ROW, KEY, BRANCH) if name in shared]
