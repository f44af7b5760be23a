"""One step of a run, in whichever process: whether it may start, and what it is given."""

from functools import partial

from noeva_dagster.engine import shards, wrapper
from noeva_dagster.engine.protocols import FileSource, shard_count
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError, StepError
from noeva_dagster.runs.run import LOCK_LOST, PipelineRun, Services
from noeva_dagster.state.summary import StepReport


class NotStarted(NoevaError):
    """The run was aborted before this step."""


def run_step(run: PipelineRun, name: str, services: Services | None = None) -> wrapper.Result | None:
    """Gives None for a step that is disabled, or that needs records which a tolerated failure left unmade."""
    context = _context(run, name, services or run.services)
    if context is None:
        return None
    step = run.steps[name]
    result = wrapper.run_step(step, run.positions.of(name), context, partial(_completed, run, name, context))
    if result.report.status == "error":
        _explain_kept_input(run, result.report)
        if not step.continue_on_error:
            run.folder.abort(f"{name} failed")
        run.hooks(context).after_failure_of(result.report)
    return result


def begin_shards(run: PipelineRun, name: str, services: Services) -> int:
    """Says how many shards to run before the step itself, which counts as running from now on."""
    context = _context(run, name, services)
    count = shard_count(_completed(run, name, context)) if context else 1
    if count == 1:
        return 0
    run.folder.save_report(StepReport(name=name, action=run.steps[name].action, status="running"))
    return count


def run_shard(run: PipelineRun, name: str, number: int, services: Services) -> None:
    if context := _context(run, name, services):
        shards.run_shard(run.positions.of(name), context, partial(_completed, run, name, context), number)


def _context(run: PipelineRun, name: str, services: Services) -> RunContext | None:
    reason = _reason_to_stop(run)
    if reason or run.context is None:
        raise NotStarted(f"not started: {reason or run.error}")
    if name not in run.steps or not all(map(run.folder.is_ok, run.pipeline.graph.needs(name))):
        return None
    capturers = (step for steps in run.pipeline.captured_before(name).values() for step in steps)
    return run.with_outputs(run.with_services(run.context, services), capturers)


def _explain_kept_input(run: PipelineRun, report: StepReport) -> None:
    """Someone who has mended a file and gone on from the failure would otherwise meet the same error."""
    graph, earlier = run.pipeline.graph, run.inputs.records_from
    sources = [name for name in graph.lineage(report.name) if isinstance(graph.steps[name], FileSource)]
    is_kept = any(name not in run.steps or name in run.inputs.kept_input for name in sources)
    if earlier and is_kept and run.request.replays is None and not run.request.is_draft:
        report.error = (
            f"{report.error}. This run goes on from run {earlier[:8]}, with the files as they were read then. To read "
            "them anew, run the whole pipeline"
        )
        run.folder.save_report(report)


def _reason_to_stop(run: PipelineRun) -> str | None:
    if run.has_changed and not run.folder.aborted():
        run.folder.abort("the definition changed during the run")
    if reason := run.folder.aborted():
        return reason
    if run.folder.is_cancelled():
        return "the run was cancelled"
    return LOCK_LOST if run.has_lost_lock() else None


def _completed(run: PipelineRun, name: str, context: RunContext) -> Step:
    """Gives the step with the outputs that earlier steps captured filled in."""
    captured = run.pipeline.captured_before(name)
    used = run.pipeline.graph.steps[name].placeholders() & captured.keys()
    if not used:
        return run.steps[name]
    missing = sorted(used - context.values.keys())
    if missing:
        output = missing[0]
        raise StepError(f"`{output}` was not captured in this run: `{captured[output][-1]}` gave no output")
    return run.pipeline.completed(name, context.values, run.request.params, run.request.caller)
