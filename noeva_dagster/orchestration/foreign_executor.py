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
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.runs.steps import NotStarted
from noeva_dagster.state.summary import RunStatus, Summary


def runs_within(pipeline: Pipeline, dagster_id: str) -> Iterator[PipelineRun]:
    """The pipeline's runs in one Dagster run, in order."""
    run_id = dagster_id
    while run := PipelineRun.joined(pipeline, run_id):
        yield run
        run_id = _after(run_id)


def statuses_within(pipelines: Iterable[Pipeline], dagster_id: str) -> Iterator[RunStatus]:
    summaries = (_summary(run) for pipeline in pipelines for run in runs_within(pipeline, dagster_id))
    return (summary.status for summary in summaries if summary)


def _summary(run: PipelineRun) -> Summary | None:
    rows = run.home.operations.executions(id=run.request.run_id, pipeline=run.pipeline.name)
    return next((Summary(**row["metrics"]) for row in rows if row["metrics"]), None)


def _after(run_id: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, run_id))


@dataclass(frozen=True)
class UnderForeignExecutor:
    pipeline: Pipeline
    dagster_run: dg.DagsterRun
    instance: dg.DagsterInstance

    def result_of(self, step: str, services: Services) -> tuple[PipelineRun, Result | None]:
        with self.pipeline.home.create().lock(f".steps-{self.pipeline.name}"):  # two steps may start at once
            done = list(runs_within(self.pipeline, self.dagster_run.run_id))
            if (run := next((each for each in done if step in each.request.steps), None)) is None:
                run = self._execute(step, done, services)
            elif _summary(run) is None:
                close_abandoned(self.pipeline, services, self.instance)
        return run, self._stored(run, step)

    def _execute(self, step: str, done: list[PipelineRun], services: Services) -> PipelineRun:
        pipeline, graph = self.pipeline, self.pipeline.graph
        request = request_of(pipeline, self.dagster_run, self.dagster_run.step_keys_to_execute or [])
        left = [name for name in request.steps if not any(name in run.request.steps for run in done)]
        waiting = {name for name in left if self._waits(name)} - {step, *graph.ancestors(step)}
        ready = [name for name in left if waiting.isdisjoint({name, *graph.ancestors(name)})]
        earlier = done or list(runs_within(pipeline, request.resumes) if request.resumes else ())
        own = {
            "run_id": _after(done[-1].request.run_id) if done else request.run_id,
            "resumes": earlier[-1].request.run_id if earlier else request.resumes,
        }
        request = request.model_copy(update=own | {"steps": ready, "in_one_step": True, "is_continued": ready != left})
        run = PipelineRun(pipeline, request, services)
        with locked_for(run) as abandoned:
            fail_in_dagster(abandoned, self.instance)
            return execute_locked(run)

    def _waits(self, step: str) -> bool:
        """For an asset that this Dagster run may yet make."""
        chosen, keys = self.dagster_run.asset_selection, names.upstream_keys(self.pipeline.graph.steps[step])
        latest = self.instance.get_latest_materialization_events(keys) if keys else {}
        made = {key for key, event in latest.items() if event and event.run_id == self.dagster_run.run_id}
        return any(key not in made and (not chosen or key in chosen) for key in keys)

    def _stored(self, run: PipelineRun, step: str) -> Result | None:
        summary, folder = _summary(run), run.folder
        reports = {report.name: report for report in summary.steps} if summary else {}
        why = (summary.error if summary else "the run's worker died") or folder.aborted()
        if (report := reports.get(step)) is None or report.status == "skipped":
            if why:
                raise NotStarted(f"not started: {why}")
            return None
        if summary and summary.error and report.status == "ok" and step == run.pipeline.graph.in_order(reports)[-1]:
            raise dg.Failure(summary.error, allow_retries=False)
        if report.status != "ok" or not run.pipeline.graph.steps[step].gives.is_records or run.context is None:
            return Result(report)
        records = folder.scan(step)
        first = run.context.secrets.masks.frame(visible(records.head(PREVIEW_ROWS).collect()))
        return Result(report, first, records.select(pl.len()).collect().item())
