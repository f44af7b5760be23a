"""The records behind each count of a step's balance."""

import polars as pl

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.engine.protocols import Remembering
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
    """What `parse` took in is its files. Rows that came from a snapshot are not among them."""
    step = graph.steps[name]
    if count in ("out", "caught"):
        return folder.scan(name + CATCH_STREAM if count == "caught" else name)
    if not graph.inputs(name) and count == "in":
        return folder.scan(name + LISTING_STREAM).select("name", "size", "modified", "sha256")
    inputs = _inputs(graph, folder, name)
    given = pl.concat(inputs, how="diagonal_relaxed") if inputs else pl.LazyFrame()
    dropped = folder.scan(name + DROPPED_STREAM) if folder.has_records(name + DROPPED_STREAM) else None
    if count == "in" or (not inputs and dropped is None):
        return given
    if count == "merged" and isinstance(step, Remembering):
        return step.merged_rows(given, folder)
    if count == "merged" and folder.has_records(name + HELD_STREAM):
        held = folder.scan(name + HELD_STREAM)
        return given.join(held, on=_identity(given, held), how="semi", nulls_equal=True, maintain_order="left")
    if count == "merged":
        return given.join(folder.scan(name), on=PLACE, how="anti", nulls_equal=True, maintain_order="left")
    if count != "filtered":
        raise NoevaError(f"`{name}` has no count `{count}`")
    if step.takes is Kind.FILES or isinstance(step, Remembering) or not inputs:
        return given.clear() if dropped is None else dropped
    if dropped is not None:
        identity = _identity(given, dropped)
        return given.join(dropped.select(*identity, WHY), on=identity, nulls_equal=True, maintain_order="left")
    passed = folder.scan(name)
    return given.join(passed, on=_identity(given, passed), how="anti", nulls_equal=True, maintain_order="left")


def _inputs(graph: Graph, folder: RunFolder, name: str) -> list[pl.LazyFrame]:
    """The stored streams that the step read, with their records on the branches that they had in it."""
    meeting = branches_at(graph, name).meeting
    inputs = []
    for stream in filter(folder.has_records, graph.inputs(name)):
        records = folder.scan(stream)
        if stream in meeting:
            records = through(records, stream)
        inputs.append(records)
    return inputs


def _identity(given: pl.LazyFrame, named: pl.LazyFrame) -> list[str]:
    """The columns by which the given records are found among those that a step stored."""
    shared = given.collect_schema().keys() & named.collect_schema().keys()
    return [name for name in (ORIGIN, ROW, KEY, BRANCH) if name in shared]
