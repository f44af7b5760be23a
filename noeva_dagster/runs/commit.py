"""What a run that did not fail leaves for later runs: the files taken, each step's state, and closed dead letters."""

from collections.abc import Iterable

import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import RunContext
from noeva_dagster.engine.protocols import Delivery, StartsRecords, Stateful, keeps_state
from noeva_dagster.model.branches import branch_column, on_one_way
from noeva_dagster.model.records import BRANCH, CORRECTED_STREAM, DEAD_STREAM, KEY, ORIGIN
from noeva_dagster.runs.positions import StepPositions
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.state.closing import SourceFile, TakenFiles, close_dead_letters
from noeva_dagster.state.corrections import FIXED
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.step_keys import note_state
from noeva_dagster.state.tables import executions


class Commit:
    def __init__(self, bound: Pipeline, request: RunRequest, context: RunContext, positions: StepPositions) -> None:
        self._positions, self._context, self._graph = positions, context, bound.graph
        enabled = [step.name for step in bound.enabled_steps() if step.gives.is_records]
        # A part of a replay leaves these to the replay itself.
        self._postponed = {name for name in enabled if request.part_of and self._graph.shows_state(name)}
        self._enabled = {*enabled} - self._postponed
        self._ok = [name for name in self._graph.steps if name in self._enabled and context.folder.is_ok(name)]
        self.is_whole = all(name in request.steps or context.folder.report(name) for name in self._enabled)
        self._delivered = [name for name in self._ok if self._went_all_the_way(name)]

    def _went_all_the_way(self, name: str) -> bool:
        reached = [name, *self._graph.downstream(name)]
        deliveries = {other for other in reached if isinstance(self._graph.steps[other], Delivery)}
        is_delivered = not deliveries or bool(deliveries & (self._enabled | self._postponed))
        return is_delivered and all(other in self._ok for other in reached if other in self._enabled)

    def write(self, operations: Operations, parts: Iterable["Commit"]) -> None:
        context, steps = self._context, self._graph.steps
        committed = {"committed": [context.key_of(name) for name in self._delivered]}
        operations.update(executions, committed, id=context.folder.run_id, pipeline=context.pipeline)
        for part in parts:
            if part._postponed and self.completes(part):
                part._close_dead_letters(operations)
        if not self._postponed:
            self._close_dead_letters(operations)
        for name in self._ok:
            if isinstance(step := steps[name], Stateful):
                step.commit(context, operations, name in self._delivered)
        note_state(
            operations, context.pipeline, [context.key_of(name) for name in self._ok if keeps_state(steps[name])]
        )

    def completes(self, part: "Commit") -> bool:
        return part._postponed <= {*self._ok}

    @property
    def is_complete(self) -> bool:
        return not self._postponed

    def _close_dead_letters(self, operations: Operations) -> None:
        context, graph, positions = self._context, self._graph, self._positions
        files: dict[str, SourceFile] = {}
        variants = {}
        for name in self._delivered:
            if isinstance(step := graph.steps[name], StartsRecords) and (own := step.source_files(context)):
                parsers = (other for other in graph.downstream(name) if graph.steps[other].makes_rows)
                files.update(own)
                variants[context.key_of(name)] = {*map(positions.variant, parsers)} or {""}
        left_out = {each for name in graph.steps.keys() - {*self._ok} for each in (name, *positions.former_names(name))}
        taken = TakenFiles(context.folder.run_id, context.arrival, files, variants, left_out)
        close_dead_letters(operations, context.pipeline, taken)

    def fixes(self) -> set[int]:
        """The numbers of those whose records went all the way."""
        found: set[int] = set()
        folder, steps = self._context.folder, self._graph.steps
        reports = [report for name in self._ok if isinstance(steps[name], Delivery) and (report := folder.report(name))]
        if reports and not self._postponed and not any(report.records_out for report in reports):
            return found  # later deliveries stood in the way
        streams = (name + CORRECTED_STREAM for name in self._delivered)
        refused = [folder.dead_letters(name) for name in self._ok if folder.has_records(name + DEAD_STREAM)]
        fixes = {each.first for each in self._context.corrections() if each.state == FIXED}
        for corrected in map(folder.scan, filter(folder.has_records, streams)):
            if refused:
                corrected = _not_refused(corrected, refused)
            found |= fixes.intersection(corrected.collect()["correction"])
        return found


def _not_refused(corrected: pl.LazyFrame, letters: Iterable[pl.LazyFrame]) -> pl.LazyFrame:
    """The corrected records that are no dead letter. One on another branch of the same row does not count."""
    place = [ORIGIN, KEY, "row"]
    refused = pl.concat(each.select(*place, refused_on=branch_column(each.collect_schema())) for each in letters)
    numbered = corrected.with_columns(branch_column(corrected.collect_schema())).with_row_index()
    in_same_place = numbered.join(refused, on=place, nulls_equal=True)
    stopped = in_same_place.filter(on_one_way(pl.col(BRANCH), pl.col("refused_on")))
    return numbered.join(stopped, on="index", how="anti")


def fixes_delivered(own: Commit | None, parts: Iterable[Commit]) -> set[int]:
    complete = [part for part in parts if part.is_complete or (own and own.completes(part))]
    return {number for commit in (own, *complete) if commit for number in commit.fixes()}
