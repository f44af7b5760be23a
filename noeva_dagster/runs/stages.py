"""Finds the stages of a run: chains of steps that work on the same batch one after another, while it is in memory."""

from functools import partial
from itertools import pairwise

import polars as pl

from noeva_dagster.engine.head_start import HeadStart
from noeva_dagster.engine.protocols import is_pure
from noeva_dagster.model.records import Kind
from noeva_dagster.runs.run import PipelineRun


def form_stages(run: PipelineRun) -> None:
    """Call it where every step runs in this process. Steps in other processes read their input from the store."""
    if run.context is None:
        return
    graph = run.pipeline.graph
    names = graph.in_order(name for name in run.steps if name not in run.catching_up)
    reads = [stream for name in names for stream in graph.inputs(name)]
    followers = {}
    for before, name in pairwise(names):
        if _may_follow(run, name, before):
            followers[before] = partial(_start, run, name)
    run.context.streams.expect(reads, followers)


def _may_follow(run: PipelineRun, name: str, before: str) -> bool:
    """Work before a step's turn must have no effect, and need nothing that the step before it may yet change."""
    graph = run.pipeline.graph
    uses_captures = graph.steps[name].placeholders() & set(run.pipeline.captures.values())
    step = run.steps[name]
    takes_its_rows = graph.inputs(name) == [before] and step.takes is Kind.ROWS
    return takes_its_rows and is_pure(step) and not uses_captures


def _start(run: PipelineRun, name: str, empty: pl.DataFrame) -> HeadStart | None:
    assert run.context
    position = run.positions.of(name)
    has_tables = all(map(run.folder.is_ok, position.consulted))
    if not has_tables:
        return None
    return HeadStart.begin(run.steps[name], position, run.with_services(run.context, run.services), empty)
