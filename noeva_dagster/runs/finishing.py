"""The end of a run, however it came: its status, its row in the operations database, and its last hooks."""

from contextlib import nullcontext, suppress

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Addressed, Delivery
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.runs.commit import Commit
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.runs.summarizing import run_error, status_of, summary_with_passes
from noeva_dagster.runs.waiting import what_waits_after
from noeva_dagster.state.file_versions import mark_stranded
from noeva_dagster.state.operations import Link
from noeva_dagster.state.summary import EXIT_CODES, RunStatus, StepReport, Summary

_DIED = "the step's worker died"


def finish(run: PipelineRun, error: str | None = None) -> Summary:
    """`error` is what ended the run from outside its steps."""
    reports, status, error = _end_steps(run, error)
    summary = run.summary = summary_with_passes(run, status, reports, error)
    try:
        _record(run, summary, reports, _commit_of(run, status))  # before the hooks, so that they can read it
    except (NoevaError, OSError) as unsaved:
        if status == "failure":
            raise
        run.late_error = f"the run could not be recorded, so the next one takes its input again: {describe(unsaved)}"
        summary = run.summary = summary_with_passes(run, "failure", reports, run.late_error)
        with suppress(NoevaError):  # the next run then closes it
            _record(run, summary, reports, None)
    if run.commit:
        run.after_commit()
        _add_what_waits(run, summary)
    if run.context and (summary.status == "failure" or not run.request.is_continued):
        run.hooks(run.with_services(run.context, run.services)).after_steps()
    warnings = [warning for warning in run.folder.warnings() if warning != error]
    if warnings:
        summary.warnings = [*(summary.warnings or ()), *warnings]
        with suppress(NoevaError) if run.late_error else nullcontext():
            run.home.operations.amend(summary)
    return summary


def finish_pass(run: PipelineRun, error: str | None = None) -> None:
    """It commits nothing. Its run does that, for all its passes at once."""
    reports, status, error = _end_steps(run, error)
    run.summary = run.summarized(status, reports, error)
    run.home.operations.finish(run.summary, _links(run, reports), _has_delivered(run, reports))
    commit = _commit_of(run, status)
    if commit:
        commit.stage_shares()
    run.commit = commit


def _end_steps(run: PipelineRun, error: str | None) -> tuple[list[StepReport], RunStatus, str | None]:
    if run.context:
        run.context.streams.close()
        run.context.tasks.shared.close()
    reports = _final_reports(run)
    error = run_error(run, reports, error)
    status = "failure" if error else status_of(run, reports)
    return reports, status, error


def _commit_of(run: PipelineRun, status: RunStatus) -> Commit | None:
    """Gives None for a run that failed, and for one of only some steps."""
    if status == "failure" or run.context is None:
        return None
    commit = Commit(run.bound, run.request, run.context, run.positions)
    return commit if commit.is_whole else None


def _record(run: PipelineRun, summary: Summary, reports: list[StepReport], commit: Commit | None) -> None:
    passes = [each.commit for each in run.passes if each.commit]
    if commit and run.due:
        summary.fixes_delivered = len(run.due & commit.fixes_delivered(passes))
    with run.home.operations.transaction() as operations:
        operations.finish(summary, _links(run, reports), _has_delivered(run, reports))
        if commit:
            commit.write(operations, passes)
        if not _files_are_at_fault(run, reports):
            mark_stranded(operations, run.pipeline.name, run.inputs.arrival)
    run.commit = commit


def _has_delivered(run: PipelineRun, reports: list[StepReport]) -> bool:
    return any(report.status == "ok" and isinstance(run.steps[report.name], Delivery) for report in reports)


def _files_are_at_fault(run: PipelineRun, reports: list[StepReport]) -> bool:
    """If they are, a mended file may take the place of one of them. Otherwise none may be lost for the failure."""
    failed = [report for report in reports if report.status == "error"]
    if not failed:
        return run.summary is not None and run.summary.status != "failure"
    for report in failed:
        step, error = run.steps[report.name], report.error or ""
        is_about_content = bool(report.reasons) or error.endswith("--allow-shrink")
        was_stopped = error in ("cancelled", _DIED)
        if is_about_content or (step.gives.is_records and not (isinstance(step, Delivery) or was_stopped)):
            return True
    return False


def _add_what_waits(run: PipelineRun, summary: Summary) -> None:
    """A run is a success only if the destinations are then as they should be."""
    summary.waiting = what_waits_after(run) or None
    if summary.waiting:
        if summary.status == "success":
            summary.status = "failure" if run.request.strict else "partial"
            summary.exit_code = EXIT_CODES[summary.status]
        run.home.operations.amend(summary)


def close_abandoned_runs(pipeline: Pipeline, services: Services) -> list[str]:
    """With the pipeline's lock held, any run of it that is still open has lost its worker."""
    home = pipeline.home
    abandoned = [row["id"] for row in home.operations.executions(pipeline=pipeline.name, status="running")]
    for run_id in abandoned:
        joined = PipelineRun.joined(pipeline, run_id, services)
        run = joined or PipelineRun(pipeline, RunRequest(run_id=run_id, steps=[]))
        _clean_up(run)
        finish(run, "the run's worker died")
    return abandoned


def _final_reports(run: PipelineRun) -> list[StepReport]:
    reports = run.reports()
    died = [report for report in reports if report.status == "running"]
    if died:
        run.folder.abort(f"{died[0].name} failed")
        _clean_up(run)
    for report in died:
        report.status, report.error = "error", _DIED
    return reports


def _clean_up(run: PipelineRun) -> None:
    for temporary in run.folder.path.glob(".*.tmp"):
        temporary.unlink(missing_ok=True)
    for step in run.steps.values():
        if run.context and isinstance(step, Delivery):
            step.clean_up(run.context)


def _links(run: PipelineRun, reports: list[StepReport]) -> list[Link]:
    if run.context is None or run.pipeline.is_sealed:
        return []
    links = []
    for report in reports:
        step = run.steps[report.name]
        if report.status != "skipped" and isinstance(step, Addressed):
            places = step.places(run.context.paths.working)
            links += [Link(report.name, role, address, report.status) for role, address in places.items()]
    return links
