"""A run from its beginning to its end, and what it does before the steps that it was asked for."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from noeva_dagster.model.errors import describe
from noeva_dagster.runs.beginning import begin
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.finishing import close_abandoned_runs, finish
from noeva_dagster.runs.lock import locked
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.runs.steps import NotStarted, run_step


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
        run.cache_streams()
        _run_steps(run, [name for name in run.request.steps if name not in run.catching_up])
    return run


def start(run: PipelineRun) -> None:
    """A replay first takes the older runs that it covers. A resume first makes again what has become stale."""
    begin(run)
    if run.error:
        return
    _replay_older(run)
    _run_steps(run, run.catching_up)
    run.flush()


@contextmanager
def finishing(run: PipelineRun) -> Iterator[None]:
    error = None
    try:
        yield
    except BaseException as ended:
        error = describe(ended) if isinstance(ended, Exception) else "cancelled"
        raise
    finally:
        finish(run, error)


def _replay_older(run: PipelineRun) -> None:
    try:
        for earlier in run.older:
            run.parts.append(part := PipelineRun(run.pipeline, _part_of(run, earlier), run.services))
            run.services.log(f"Replaying run {earlier.folder.run_id[:8]} first")
            execute_locked(part)
    finally:
        if run.parts:
            run.become_last()
    # An arrival that is taken twice is reported once, unless it failed.
    last = {each.basis.arrival: each for each in (*run.parts, run)}
    run.parts = [part for part in run.parts if last[part.basis.arrival] is part or not part.commit]


def _run_steps(run: PipelineRun, names: Iterable[str]) -> None:
    for name in run.pipeline.graph.in_order(names):
        with suppress(NotStarted):
            run_step(run, name)


def _part_of(run: PipelineRun, earlier: EarlierRun) -> RunRequest:
    """What comes after the last remembering step is left to the run itself, which has today's state."""
    graph = run.pipeline.graph
    steps = [name for name in run.request.steps if graph.steps[name].gives.is_records and not graph.shows_state(name)]
    own = {"run_id": str(uuid.uuid4()), "steps": steps, "replays": earlier.folder.run_id, "part_of": run.request.run_id}
    return run.request.model_copy(update=own | {"leaves_later": run.basis.leaves_later, "strict": False})
