"""A dry run: the record steps of a real run, on a copy of the pipeline's state, with nothing delivered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.protocols import Delivery
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.runs.lock import locked
from noeva_dagster.runs.loop import execute
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.state.home_copy import HomeCopy


@contextmanager
def dry_run(
    pipeline: Pipeline,
    request: RunRequest,
    services: Services,
    while_waiting: Callable[[], None],
    on_start: Callable[[PipelineRun], None],
) -> Iterator[PipelineRun]:
    """Gives the finished run, whose records can be read until the block ends."""
    home, steps = pipeline.home, _rehearsed(pipeline, request.steps)
    if not steps:
        raise NoevaError(f"a dry run leaves out tasks, and `{pipeline.name}` has no other step to run")
    has_state = home.exists()
    # Inside the home, since a run takes over an earlier one's files as hard links.
    with services.launcher.folder(home.path / "jobs" if has_state else None) as folder:
        copy = pipeline.in_home(lambda _: HomeCopy(folder, home))
        with locked(home, pipeline.name, request.run_id, while_waiting) if has_state else nullcontext():
            HomeCopy(folder, home).fill(pipeline.name)
            run = PipelineRun(copy, request.model_copy(update={"steps": steps, "is_dry": True}), services)
            _borrow_outputs(run)
            on_start(run)
            execute(run)
        assert run.summary
        run.summary.dry_run = True
        run.summary.notes = [*(run.summary.notes or ()), *_notes(run, request.steps)] or None
        yield run


def _rehearsed(pipeline: Pipeline, names: Sequence[str]) -> list[str]:
    graph = pipeline.graph
    left_out = {
        name
        for name, step in graph.steps.items()
        if not step.gives.is_records or (isinstance(step, Delivery) and not step.rehearses)
    }
    return [name for name in names if left_out.isdisjoint({name, *graph.uses(name)})]


def _borrow_outputs(run: PipelineRun) -> None:
    """What a task would capture is taken from the last run in which it did."""
    if run.request.replays is not None or run.request.resumes:  # these have a run to take it from
        return
    for task in run.pipeline.captures:
        if earlier := next((each for each in run.home.run_folders(run.pipeline.name) if each.is_ok(task)), None):
            run.folder.path.mkdir(parents=True, exist_ok=True)
            run.folder.link_step(task, earlier)


def _notes(run: PipelineRun, asked: Sequence[str]) -> Iterator[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"`{name}`" for name in names)

    if programs := [name for name, step in run.steps.items() if isinstance(step, ProgramStep)]:
        yield f"Programs do run in a dry run, and what they change stays changed: {listed(programs)}"
    if left_out := [name for name in asked if name not in run.request.steps]:
        yield f"Left out: {listed(left_out)}"
    used = run.pipeline.record_placeholders
    for task, output in run.pipeline.captures.items():
        if output in used:
            source = "is that of an earlier run" if run.folder.is_ok(task) else "is unknown until a real run"
            yield f"`{output}`, which `{task}` captures, {source}"
