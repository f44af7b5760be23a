"""The beginning of a run: what it builds on, its row in the operations database, and the checks before its steps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from noeva_dagster.definition.loading import require_no_seal
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.plan import fingerprint
from noeva_dagster.engine.protocols import Preflight
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.runs.dues import once_only_sources
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.replay_plan import ReplayPlan, newest_of_each_arrival
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.corrections import last_entry
from noeva_dagster.state.due import Dues
from noeva_dagster.state.file_versions import give_up, unfinished_arrivals
from noeva_dagster.state.step_keys import StepKeys
from noeva_dagster.state.tables import executions


def begin(run: PipelineRun) -> Iterable[EarlierRun]:
    """Returns the older runs whose arrivals it must take again before its own steps."""
    operations = run.home.operations
    keys = run.pipeline.step_keys(run.home)
    run.start_now()
    run.inputs.arrival = operations.last_number(executions) + 1
    run.inputs.keys = keys.by_name
    run.inputs.corrections_seen = last_entry(operations, run.pipeline.name)
    run.inputs.reuses = _to_reuse(run)
    earlier: EarlierRun | None = None
    passes: Iterable[EarlierRun] = ()
    try:
        earlier, passes = _earlier_runs(run)
        if earlier:
            _build_on(run, earlier)
    except NoevaError as error:
        run.error = str(error)
    _enter(run)
    with _aborting_on_error(run):
        run.error = run.error or _prepare(run, earlier, keys)
    return passes


def begin_pass(one_pass: PipelineRun, whole: PipelineRun, earlier: EarlierRun) -> None:
    """The run that it belongs to has made all the checks, and runs the hooks."""
    one_pass.inputs = whole.inputs.model_copy(
        update={"passes": list(whole.inputs.passes), "reuses": _to_reuse(one_pass)}
    )
    one_pass.inputs.leaves_later = whole.inputs.leaves_later or whole.request.replays is None
    one_pass.corrections = whole.corrections
    _take_input_of(one_pass, earlier)
    _enter(one_pass)
    with _aborting_on_error(one_pass):
        _preflight(one_pass, one_pass.bind())


def _enter(run: PipelineRun) -> None:
    """Stores what it starts from, and gives it its row in the operations database."""
    pipeline, operations = run.pipeline, run.home.operations
    inputs = run.save_inputs()
    values = {**pipeline.defaults, **run.request.params, **run.built_in()}
    used = {key: value for key, value in values.items() if key in pipeline.record_placeholders - {"pipeline_dir"}}
    row = {
        "id": run.request.run_id,
        "pipeline": pipeline.name,
        "status": "running",
        "started_at": run.started_at,
        "number": operations.last_number(executions) + 1,
        "arrival": run.inputs.arrival,
        "corrections_seen": run.inputs.corrections_seen,
        "plan": inputs["plan"],
        "placeholders": fingerprint(used),
    }
    operations.add(executions, [row])


@contextmanager
def _aborting_on_error(run: PipelineRun) -> Iterator[None]:
    try:
        yield
    except (NoevaError, OSError) as error:
        run.error = describe(error)
    if run.error:
        run.folder.abort(run.error)


def _to_reuse(run: PipelineRun) -> str | None:
    """Names the last run, unless it failed: the cause may lie in what it stored."""
    runs = [] if run.request.no_cache else run.home.operations.executions(2, pipeline=run.pipeline.name)
    last = next((row for row in runs if row["status"] != "running"), None)
    return last["id"] if last and last["status"] != "failure" else None


def _earlier_runs(run: PipelineRun) -> tuple[EarlierRun | None, Iterable[EarlierRun]]:
    """Finds the run whose records or input it takes, and the runs to take before that."""
    pipeline, request = run.pipeline, run.request
    earlier = EarlierRun.of(pipeline, request)
    if earlier:
        # Its passes were never committed.
        passes = earlier.inputs.passes if request.resumes else ()
        return earlier, [EarlierRun.to_replay(pipeline, each.run_id) for each in passes]
    if request.replays is None:
        return None, _unfinished(run)
    plan = ReplayPlan(pipeline, request.replays, run.corrections(run.inputs.corrections_seen))
    run.due = {each.first for due in plan.due for each in due.corrections}
    run.inputs.restores = plan.restores
    return plan.runs[-1], plan.passes(run.inputs.passes)


def _unfinished(run: PipelineRun) -> list[EarlierRun]:
    """A run that failed after a delivery keeps its files, which would otherwise be delivered again as new ones."""
    pipeline, operations = run.pipeline, run.home.operations
    runs_all = all(step.name in run.steps for step in pipeline.steps if step.gives.is_records)
    steps = [run.inputs.keys[name] for name in once_only_sources(pipeline.graph)]
    if not (runs_all and steps) or run.request.is_draft:
        return []
    dues = Dues(run.home, pipeline.name, ())
    run_ids = []
    for arrival in unfinished_arrivals(operations, pipeline.name, steps):
        run_id = dues.run_with_input(arrival)
        if run_id:
            run_ids.append(run_id)
        else:
            give_up(operations, pipeline.name, arrival)
    return newest_of_each_arrival(pipeline, run_ids)


def _build_on(run: PipelineRun, earlier: EarlierRun) -> None:
    inputs, request = run.inputs, run.request
    if request.replays is not None:
        _refuse_other_params(run, earlier)
        inputs.leaves_later = earlier.inputs.leaves_later if request.resumes else not request.replays
        _take_input_of(run, earlier)
        return
    inputs.records_from = earlier.folder.run_id
    inputs.run_date = earlier.inputs.run_date
    others = (step for step in run.pipeline.steps if step.name not in run.steps)
    if any(step.gives.is_records and earlier.folder.is_ok(step.name) for step in others):
        inputs.arrival = earlier.inputs.arrival
        inputs.named_by = earlier.inputs.named_by


def _take_input_of(run: PipelineRun, earlier: EarlierRun) -> None:
    inputs = run.inputs
    inputs.records_from = earlier.folder.run_id
    inputs.run_date = earlier.inputs.run_date
    inputs.arrival = earlier.inputs.arrival
    inputs.named_by = earlier.inputs.named_by
    inputs.kept_input = [name for name in run.steps if not run.pipeline.graph.is_only_consulted(name)]
    as_then = {"params": earlier.params_for(run.pipeline), "caller": earlier.request.caller}
    run.request = run.request.model_copy(update=as_then)


def _refuse_other_params(run: PipelineRun, earlier: EarlierRun) -> None:
    """Dagster's launchpad offers them to a replay too, filled in with their defaults."""
    defaults = run.pipeline.defaults
    for name, value in run.request.params.items():
        if value not in (defaults.get(name), earlier.request.params.get(name)):
            raise NoevaError(
                f"a replay keeps the params of the run that it replays, so `{name}` cannot be set. To use another "
                "value, start a new run"
            )


def _prepare(run: PipelineRun, earlier: EarlierRun | None, keys: StepKeys) -> str | None:
    if not run.pipeline.is_sealed:
        require_no_seal(run.pipeline.folder, f"`{run.pipeline.name}` is not sealed")
    if not run.request.is_draft:
        Lock.of(run.pipeline).check()
    context = run.bind()
    keys.save(run.request.force)
    run.after_commit()  # the last run's, if its worker died before it
    if earlier:
        context = _take_over(run, earlier, context)
    _preflight(run, context)
    return run.hooks(context).before_steps()


def _preflight(run: PipelineRun, context: RunContext) -> None:
    for name, step in run.steps.items():
        if isinstance(step, Preflight):
            step.preflight(run.positions.of(name), context)


def _take_over(run: PipelineRun, earlier: EarlierRun, context: RunContext) -> RunContext:
    if run.request.replays is None and not run.request.is_draft:
        earlier.require_usable(run.pipeline, run.request)
    stale = [] if run.request.is_draft else earlier.stale(run.bound, run.request, context)
    if stale:
        run.catching_up = stale
        run.inputs.kept_input = [*stale, *run.inputs.kept_input]
        run.request = run.request.model_copy(update={"steps": [*stale, *run.request.steps]})
        run.save_inputs()
        context = run.bind()
    reused = earlier.reuse_steps(run.pipeline, run.request.steps, context)
    run.reused = reused if run.request.resumes else []
    return context
