"""The end of a run, however it came: its status, its row in the operations database, and its last hooks."""

from noeva_dagster.actions.context import RunContext
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import NoevaError
from noeva_dagster.orchestration.lifecycle import LOCK_LOST, PipelineRun, Services
from noeva_dagster.orchestration.request import RunRequest
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Link, Operations
from noeva_dagster.state.summary import RunStatus, StepReport, Summary


def finish(run: PipelineRun, error: str | None = None) -> Summary:
    """`error` is what ended the run from outside its steps."""
    try:
        run.flush()
    except NoevaError as unstored:
        error = error or str(unstored)
    if run.context:
        run.context.shared.close()
    reports = _final_reports(run)
    error = run.error or error or (LOCK_LOST if run.has_lost_lock() else _unexplained_skip(run, reports))
    status = "failure" if error else _status(run, reports)
    shown = "failure" if status == "partial" and run.request.strict else status
    summary = run.summary = run.summarized(shown, reports, error)
    with run.home.operations.transaction() as operations:  # before the hooks, so that they can read it
        operations.finish(summary, _links(run, reports))
        if run.context and status != "failure":
            _commit(run, run.context, operations)
    if run.context:
        run.hooks(run.served(run.context, run.services)).after_steps()
    if warnings := [warning for warning in run.folder.warnings() if warning != error]:
        summary.warnings = warnings
        run.home.operations.amend(summary)
    return summary


def close_abandoned_runs(pipeline: Pipeline, services: Services) -> list[str]:
    """With the pipeline's lock held, any run of it that is still open has lost its worker."""
    home = Home.of(pipeline.folder)
    abandoned = [row["id"] for row in home.operations.executions(pipeline=pipeline.name, status="running")]
    for run_id in abandoned:
        joined = PipelineRun.joined(pipeline, run_id, services)
        run = joined or PipelineRun(pipeline, RunRequest(run_id=run_id, steps=[]))
        _clean_up(run)
        finish(run, "the run's worker died")
    return abandoned


def _final_reports(run: PipelineRun) -> list[StepReport]:
    reports = run.reports()
    if died := [report for report in reports if report.status == "running"]:
        run.folder.abort(f"{died[0].name} failed")
        _clean_up(run)
    for report in died:
        report.status, report.error = "error", "the step's worker died"
    return reports


def _clean_up(run: PipelineRun) -> None:
    for temporary in run.folder.path.glob(".*.tmp"):
        temporary.unlink(missing_ok=True)
    if run.context:
        for step in run.steps.values():
            step.clean_up(run.context)


def _unexplained_skip(run: PipelineRun, reports: list[StepReport]) -> str | None:
    """Dagster may drop a step for reasons of its own, and such a run must not pass for a success."""
    first = {report.status: report.name for report in reversed(reports)}
    if "skipped" not in first or "error" in first:
        return None
    reason = run.folder.aborted()
    return f"`{first['skipped']}` never started" + (f": {reason}" if reason else "; Dagster's log of this run says why")


def _status(run: PipelineRun, reports: list[StepReport]) -> RunStatus:
    if run.folder.aborted():
        return "failure"
    sources = {earlier for name in run.steps for earlier in run.pipeline.graph.lineage(name)}
    borrowed = (report for name in sources - run.steps.keys() | {*run.reused} if (report := run.folder.report(name)))
    return "success" if all(report.is_clean for report in (*reports, *borrowed)) else "partial"


def _links(run: PipelineRun, reports: list[StepReport]) -> list[Link]:
    if run.context is None or run.pipeline.is_sealed:
        return []
    return [
        Link(report.name, role, address, report.status)
        for report in reports
        if report.status != "skipped"
        for role, address in run.steps[report.name].places(run.context.working_dir).items()
    ]


def _commit(run: PipelineRun, context: RunContext, operations: Operations) -> None:
    enabled = {step.name: step for step in run.bound.enabled_steps()}
    left_out = (name for name, step in enabled.items() if step.gives.is_records and name not in run.steps)
    if not all(map(run.folder.report, left_out)):
        return  # some of the steps alone
    for name, step in enabled.items():
        if run.folder.is_ok(name):
            reached = [other for other in run.pipeline.graph.downstream(name) if other in enabled]
            step.commit(context, operations, all(map(run.folder.is_ok, reached)))
