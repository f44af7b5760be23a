"""Works out the status and the summary of a run from the reports of its steps."""

from collections.abc import Sequence

from noeva_dagster.runs.run import LOCK_LOST, PipelineRun
from noeva_dagster.state.summary import RunStatus, StepReport, Summary, worst

_MOST_LINES = 20  # of notes, and of warnings, from the passes


def run_error(run: PipelineRun, reports: Sequence[StepReport], outside_error: str | None) -> str | None:
    """Says why the run failed, where no step's report does."""
    if run.error or outside_error:
        return run.error or outside_error
    if run.has_lost_lock():
        return LOCK_LOST
    return _unexplained_skip(run, reports)


def _unexplained_skip(run: PipelineRun, reports: Sequence[StepReport]) -> str | None:
    """Dagster may drop a step for reasons of its own, and such a run must not pass for a success."""
    skipped = [report.name for report in reports if report.status == "skipped"]
    if not skipped or any(report.status == "error" for report in reports):
        return None
    reason = run.folder.aborted()
    if reason:
        return f"`{skipped[0]}` never started: {reason}"
    return f"`{skipped[0]}` never started; Dagster's log of this run says why"


def status_of(run: PipelineRun, reports: Sequence[StepReport]) -> RunStatus:
    """The steps whose records it has from an earlier run count too."""
    if run.folder.aborted():
        return "failure"
    upstream = {earlier for name in run.steps for earlier in run.pipeline.graph.lineage(name)}
    borrowed = (upstream - run.steps.keys()) | set(run.reused)
    every = [*reports, *filter(None, map(run.folder.report, borrowed))]
    return "success" if all(report.is_clean for report in every) else "partial"


def summary_with_passes(run: PipelineRun, status: RunStatus, reports: list[StepReport], error: str | None) -> Summary:
    """A run answers for its passes too."""
    passes = [each.summary for each in run.reported_passes if each.summary]
    failed = [summary for summary in passes if summary.status == "failure"]
    if failed and not run.error:
        run.late_error = f"the replay of run {_replayed_run(failed[0])} failed: {failed[0].first_error}"
        error = error or run.late_error
    status = worst([status, *(summary.status for summary in passes)])
    if status == "partial" and run.request.strict:
        status = "failure"
    summary = run.summarized(status, reports, error)
    _add_passes(summary, passes)
    if run.request.replays is not None and not run.request.part_of and summary.records_from:
        summary.replayed = [*(summary.replayed or ()), summary.records_from]
        summary.fixes_delivered = 0
    return summary


def _add_passes(summary: Summary, passes: Sequence[Summary]) -> None:
    notes = []
    warnings = []
    for one_pass in passes:
        summary.dead_letters += one_pass.dead_letters
        run = _replayed_run(one_pass)
        for step in one_pass.steps:
            delivery = step.delivery()
            if delivery:
                notes.append(f"For run {run}: {delivery}")
            warnings += [f"run {run}: {warning}" for warning in step.warnings or ()]
    summary.replayed = [each.records_from for each in passes if each.records_from] or None
    summary.notes = notes[:_MOST_LINES] or None
    summary.warnings = warnings[:_MOST_LINES] or None


def _replayed_run(summary: Summary) -> str:
    return (summary.records_from or "")[:8]
