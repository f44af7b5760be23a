"""A run under an executor that is not ours: "Materialize all" beside other code, or `execute_in_process`.

Such an executor holds no lock for us, and tells nobody that the run has ended. So the first step that it starts runs
the pipeline from lock to commit, and each step then reports what was stored. Steps that wait for an `upstream` asset
are left to a further run, which goes on from this one.
"""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import dagster as dg
import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.balance import PREVIEW_ROWS
from noeva_dagster.engine.wrapper import Result
from noeva_dagster.model.records import visible
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.run_status import close_abandoned, fail_in_dagster
from noeva_dagster.orchestration.run_tags import request_of
from noeva_dagster.runs.loop import execute_locked, locked_for
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.runs.steps import NotStarted
from noeva_dagster.state.summary import RunStatus, Summary


def runs_within(pipeline: Pipeline, dagster_id: str) -> Iterator[PipelineRun]:
    """Yields the pipeline's runs in one Dagster run, in order."""
    run_id = dagster_id
    while run := PipelineRun.joined(pipeline, run_id):
        yield run
        run_id = _next_run_id(run_id)


def statuses_within(pipelines: Iterable[Pipeline], dagster_id: str) -> Iterator[RunStatus]:
    for pipeline in pipelines:
        for run in runs_within(pipeline, dagster_id):
            summary = _summary(run)
            if summary:
                yield summary.status


def _summary(run: PipelineRun) -> Summary | None:
    rows = run.home.operations.executions(id=run.request.run_id, pipeline=run.pipeline.name)
    return next((Summary(**row["metrics"]) for row in rows if row["metrics"]), None)


def _next_run_id(run_id: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, run_id))


@dataclass(frozen=True)
class UnderForeignExecutor:
    pipeline: Pipeline
    dagster_run: dg.DagsterRun
    instance: dg.DagsterInstance

    def result_of(self, step: str, services: Services) -> tuple[PipelineRun, Result | None]:
        """Returns the run that covers the step, which it executes if there is none yet, and the step's result."""
        with self.pipeline.home.create().lock(f".steps-{self.pipeline.name}"):  # two steps may start at once
            done = list(runs_within(self.pipeline, self.dagster_run.run_id))
            run = next((earlier for earlier in done if step in earlier.request.steps), None)
            if run is None:
                run = self._execute(self._next_request(step, done), services)
            elif _summary(run) is None:
                close_abandoned(self.pipeline, services, self.instance)
        return run, _stored_result(run, step)

    def _execute(self, request: RunRequest, services: Services) -> PipelineRun:
        run = PipelineRun(self.pipeline, request, services)
        with locked_for(run) as abandoned:
            fail_in_dagster(abandoned, self.instance)
            return execute_locked(run)

    def _next_request(self, step: str, done: list[PipelineRun]) -> RunRequest:
        """Asks for this step, and for every other that no run has covered and that need not wait."""
        request = request_of(self.pipeline, self.dagster_run, self.dagster_run.step_keys_to_execute or [])
        covered = {name for run in done for name in run.request.steps}
        left = [name for name in request.steps if name not in covered]
        ready = self._ready_among(left, step)
        changes: dict[str, object] = {"steps": ready, "in_one_step": True, "is_continued": ready != left}
        if done:
            changes["run_id"] = _next_run_id(done[-1].request.run_id)
            changes["resumes"] = done[-1].request.run_id
        elif request.resumes:
            # The Dagster run that is re-executed may hold several of ours, and this one goes on from the last.
            resumed = list(runs_within(self.pipeline, request.resumes))
            if resumed:
                changes["resumes"] = resumed[-1].request.run_id
        return request.model_copy(update=changes)

    def _ready_among(self, steps: list[str], started: str) -> list[str]:
        """Leaves out the steps that wait, and those after them. What Dagster has `started` waits for nothing."""
        graph = self.pipeline.graph
        waiting = {name for name in steps if self._waits(name)} - {started, *graph.ancestors(started)}
        return [name for name in steps if waiting.isdisjoint({name, *graph.ancestors(name)})]

    def _waits(self, step: str) -> bool:
        """Tells whether the step has an upstream asset that this Dagster run may yet make."""
        keys = names.upstream_keys(self.pipeline.graph.steps[step])
        if not keys:
            return False
        latest = self.instance.get_latest_materialization_events(keys)
        made = {key for key, event in latest.items() if event and event.run_id == self.dagster_run.run_id}
        to_make = self.dagster_run.asset_selection or keys
        return any(key in to_make and key not in made for key in keys)


def _stored_result(run: PipelineRun, step: str) -> Result | None:
    """Returns None for a step that the run left out, and raises for one that a failure kept from starting."""
    summary = _summary(run)
    if summary is None:
        raise NotStarted("not started: the run's worker died")
    reports = {report.name: report for report in summary.steps}
    report = reports.get(step)
    if report is None or report.status == "skipped":
        why = summary.error or run.folder.aborted()
        if why:
            raise NotStarted(f"not started: {why}")
        return None
    if report.status != "ok":
        return Result(report)
    graph = run.pipeline.graph
    if summary.error and step == graph.in_order(reports)[-1]:
        # The run failed after its steps, and only a step can tell Dagster so.
        raise dg.Failure(summary.error, allow_retries=False)
    if not graph.steps[step].gives.is_records or run.context is None:
        return Result(report)
    records = run.folder.scan(step)
    preview = run.context.secrets.masks.frame(visible(records.head(PREVIEW_ROWS).collect()))
    return Result(report, preview, records.select(pl.len()).collect().item())
