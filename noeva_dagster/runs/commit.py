"""What a run that did not fail leaves for later runs: the files taken, each step's state, and closed dead letters."""

from collections.abc import Collection, Sequence
from functools import cached_property

import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Delivery, FileSource, Remembering, StartsRecords, Stateful, keeps_state
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.branches import branch_column, on_one_way
from noeva_dagster.model.records import BRANCH, CORRECTED_STREAM, DEAD_STREAM, KEY, ORIGIN, file_origin
from noeva_dagster.runs.positions import StepPositions
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.withdrawals import note_withdrawn_files
from noeva_dagster.state.closing import SourceFile, TakenFiles, close_dead_letters
from noeva_dagster.state.corrections import FIXED
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.step_keys import note_state
from noeva_dagster.state.tables import dead_letter_batches, executions


class Commit:
    """The commit of one arrival."""

    def __init__(self, bound: Pipeline, request: RunRequest, context: RunContext, positions: StepPositions) -> None:
        self._positions = positions
        self._context = context
        self._graph = bound.graph
        self.arrival = context.arrival
        record_steps = {step.name for step in bound.enabled_steps() if step.gives.is_records}
        # A pass leaves to its run the steps that work on what is remembered.
        self._postponed = set(filter(self._graph.shows_state, record_steps)) if request.part_of else set()
        self._enabled = record_steps - self._postponed
        self._ok = [name for name in self._graph.steps if name in self._enabled and context.folder.is_ok(name)]
        self._delivered = list(filter(self._went_all_the_way, self._ok))
        self.is_whole = all(name in request.steps or context.folder.report(name) for name in self._enabled)

    def _went_all_the_way(self, name: str) -> bool:
        reached = [name, *self._graph.downstream(name)]
        deliveries = {other for other in reached if isinstance(self._graph.steps[other], Delivery)}
        is_delivered = not deliveries or bool(deliveries & (self._enabled | self._postponed))
        return is_delivered and all(other in self._ok for other in reached if other in self._enabled)

    def stage_shares(self) -> None:
        """Lets later passes add to the shares of this one, before anything is committed."""
        for name in self._ok:
            step = self._graph.steps[name]
            if isinstance(step, Remembering) and step.keeps_share(name in self._delivered):
                self._context.shares_of(name).stage(self._context.folder, name)

    def write(self, operations: Operations, passes: Sequence["Commit"]) -> None:
        """Commits it with the passes that came before it. Of an arrival that was taken twice, the last time counts."""
        every = [*passes, self]
        last = {each.arrival: each for each in every}
        commits = [each for each in every if last[each.arrival] is each]
        taken = [each._taken_files() for each in commits if self._completes(each)]
        for each in commits:
            each._write_state(operations)
        standings = note_withdrawn_files(self._context, self._graph, operations)
        for files in taken:
            close_dead_letters(operations, self._context.pipeline, files, standings)

    def _completes(self, other: "Commit") -> bool:
        """Says whether this run has done well all that a pass left to it."""
        return other._postponed <= {*self._ok}

    def _write_state(self, operations: Operations) -> None:
        context, steps = self._context, self._graph.steps
        committed = {"committed": [context.key_of(name) for name in self._delivered]}
        operations.update(executions, committed, id=context.folder.run_id, pipeline=context.pipeline)
        for name in self._ok:
            step = steps[name]
            if isinstance(step, Stateful):
                step.commit(context, operations, name in self._delivered)
        keeping_state = [context.key_of(name) for name in self._ok if keeps_state(steps[name])]
        note_state(operations, context.pipeline, keeping_state)

    def _taken_files(self) -> TakenFiles:
        context, graph, positions = self._context, self._graph, self._positions
        files: dict[str, SourceFile] = {}
        variants = {}
        for name in self._delivered:
            step = graph.steps[name]
            started = step.source_files(context) if isinstance(step, StartsRecords) else {}
            if started:
                parsers = (other for other in graph.downstream(name) if graph.steps[other].makes_rows)
                files.update(started)
                variants[context.key_of(name)] = {*map(positions.variant, parsers)} or {""}
        left_out = self._with_former_names(graph.steps.keys() - {*self._ok})
        sources = self._with_former_names([name for name in graph.steps if isinstance(graph.steps[name], FileSource)])
        return TakenFiles(context.folder.run_id, context.arrival, files, variants, left_out, sources, self._undelivered)

    def _with_former_names(self, steps: Collection[str]) -> set[str]:
        return {each for name in steps for each in (name, *self._positions.former_names(name))}

    @cached_property
    def _undelivered(self) -> dict[int, str]:
        """Finds the open batches with a fix whose file a delivery held back, each with that file."""
        context = self._context
        fixes = [each for each in context.decisions.corrections() if each.state == FIXED]
        if not fixes:
            return {}
        steps = [self._graph.steps[name] for name in self._ok]
        deliveries = [step for step in steps if isinstance(step, Delivery)]
        last_fix = {file_origin(each.origin): each.last for each in fixes}
        found = {}
        for batch in context.home.operations.find(dead_letter_batches, pipeline=context.pipeline, state="open"):
            file = file_origin(batch["origin"])
            if batch["letters"] and last_fix.get(file, 0) > batch["corrections_seen"]:
                since = context.home.run_folder(context.pipeline, batch["run_id"])
                if any(file in step.passed_over(context.folder, since) for step in deliveries):
                    found[batch["id"]] = file
        return found

    def fixes_delivered(self, passes: Sequence["Commit"]) -> set[int]:
        """Gives the numbers of the fixes whose records went all the way, here or in the passes."""
        return {number for each in (*passes, self) if self._completes(each) for number in each._fixes()}

    def _fixes(self) -> set[int]:
        context, folder = self._context, self._context.folder
        refusing = (name for name in self._ok if folder.has_records(name + DEAD_STREAM))
        refused = [folder.dead_letters(name) for name in refusing]
        held_back = set(self._undelivered.values())
        fixes = (each for each in context.decisions.corrections() if each.state == FIXED)
        wanted = {each.first for each in fixes if file_origin(each.origin) not in held_back}
        found: set[int] = set()
        for stream in filter(folder.has_records, (name + CORRECTED_STREAM for name in self._delivered)):
            corrected = folder.scan(stream)
            if refused:
                corrected = _not_refused(corrected, refused)
            found |= wanted.intersection(corrected.collect()["correction"])
        return found


def _not_refused(corrected: pl.LazyFrame, letters: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Keeps the corrected records that are no dead letter. One on another branch of the same row does not count."""
    place = [ORIGIN, KEY, "row"]
    refused = pl.concat(each.select(*place, refused_on=branch_column(each.collect_schema())) for each in letters)
    numbered = corrected.with_columns(branch_column(corrected.collect_schema())).with_row_index()
    in_same_place = numbered.join(refused, on=place, nulls_equal=True)
    stopped = in_same_place.filter(on_one_way(pl.col(BRANCH), pl.col("refused_on")))
    return numbered.join(stopped, on="index", how="anti")
