"""A run from its beginning to its end, and what it does before the steps that it was asked for."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.runs.beginning import begin, begin_pass
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.finishing import close_abandoned_runs, finish, finish_pass
from noeva_dagster.runs.lock import locked
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.runs.stages import form_stages
from noeva_dagster.runs.steps import NotStarted, run_step
from noeva_dagster.state.file_versions import give_up
from noeva_dagster.state.shares import Pass


def execute(run: PipelineRun) -> PipelineRun:
    """All of it, in this process."""
    with locked_for(run):
        return execute_locked(run)


@contextmanager
def locked_for(run: PipelineRun, while_waiting: Callable[[], None] = lambda: None) -> Iterator[list[str]]:
    """Gives the ids of the runs that it found abandoned, and has closed."""
    with locked(run.home, run.pipeline.name, run.request.run_id, while_waiting):
        yield close_abandoned_runs(run.pipeline, run.services)


def execute_locked(run: PipelineRun) -> PipelineRun:
    with finishing(run):
        start(run)
        form_stages(run)
        _run_steps(run, [name for name in run.request.steps if name not in run.catching_up])
    return run


def start(run: PipelineRun) -> None:
    """First come the older arrivals that it covers, and then the steps whose earlier records have become stale."""
    older = begin(run)
    if run.error:
        return
    try:
        for earlier in older:
            _take_again(run, earlier)
            if run.error:
                break
    except NoevaError as error:  # the plan could not say which comes next
        run.error = str(error)
        run.folder.abort(run.error)
    finally:
        if run.passes:
            run.become_last()
            run.save_inputs()
    _run_steps(run, run.catching_up)


@contextmanager
def finishing(run: PipelineRun, end: Callable[[PipelineRun, str | None], object] = finish) -> Iterator[None]:
    error = None
    try:
        yield
    except BaseException as ended:
        error = describe(ended) if isinstance(ended, Exception) else "cancelled"
        raise
    finally:
        end(run, error)


def _take_again(run: PipelineRun, earlier: EarlierRun) -> None:
    """One pass, under a run id of its own. What comes after the last remembering step is left to the run itself, which
    has today's state and makes the one commit."""
    graph = run.pipeline.graph
    steps = [name for name in run.request.steps if graph.steps[name].gives.is_records and not graph.shows_state(name)]
    own = {"run_id": str(uuid.uuid4()), "steps": steps, "replays": earlier.folder.run_id, "resumes": None}
    request = run.request.model_copy(update=own | {"part_of": run.request.run_id, "strict": False})
    one_pass = PipelineRun(run.pipeline, request, run.services)
    run.passes.append(one_pass)
    run.services.log(f"Replaying run {earlier.folder.run_id[:8]} first")
    with finishing(one_pass, finish_pass):
        begin_pass(one_pass, run, earlier)
        form_stages(one_pass)
        _run_steps(one_pass, steps)
    if one_pass.commit:
        run.inputs.passes.append(Pass(one_pass.inputs.arrival, request.run_id))
    elif run.request.replays is None:
        _stop_or_give_up(run, one_pass)


def _stop_or_give_up(run: PipelineRun, failed: PipelineRun) -> None:
    """Going on without an arrival that was partly delivered could deliver it twice, or take its rows out of a book."""
    assert failed.summary
    if run.request.force:
        give_up(run.home.operations, run.pipeline.name, failed.inputs.arrival)
        run.passes.remove(failed)
        return
    run.error = (
        f"run {failed.inputs.named_by[:8]} delivered a part of its files, and finishing it failed: "
        f"{failed.summary.first_error}"
    )
    if not run.error.endswith("--force"):
        run.error += ". To take those files as new ones instead, run once with --force"
    run.folder.abort(run.error)


def _run_steps(run: PipelineRun, names: Iterable[str]) -> None:
    for name in run.pipeline.graph.in_order(names):
        with suppress(NotStarted):
            run_step(run, name)
