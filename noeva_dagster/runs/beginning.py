"""The beginning of a run: what it goes on from, its row in the operations database, and the checks before its steps."""

from noeva_dagster.definition.loading import require_no_seal
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.plan import fingerprint
from noeva_dagster.engine.context import RunContext
from noeva_dagster.engine.protocols import Preflight
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.replay_plan import ReplayPlan
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.corrections import last_entry
from noeva_dagster.state.step_keys import StepKeys
from noeva_dagster.state.tables import executions


def begin(run: PipelineRun) -> None:
    run.start_now()
    operations, name, earlier = run.home.operations, run.pipeline.name, None
    keys, number = run.pipeline.step_keys(run.home), operations.last_number(executions) + 1
    run.basis.arrival, run.basis.keys = number, keys.by_name
    run.basis.corrections_seen, run.basis.reuses = last_entry(operations, name), _to_reuse(run)
    try:
        if earlier := EarlierRun.of(run.pipeline, run.request) or _to_replay(run):
            _go_on_from(run, earlier)
    except NoevaError as error:
        run.error = str(error)
    plan = run.save_inputs()["plan"]
    values = {**run.pipeline.defaults, **run.request.params, **run.built_in()}
    used = {key: value for key, value in values.items() if key in run.pipeline.record_placeholders - {"pipeline_dir"}}
    row = {"id": run.request.run_id, "pipeline": name, "status": "running", "started_at": run.started_at}
    row |= run.basis.model_dump(include={"arrival", "corrections_seen"})
    operations.add(executions, [{**row, "number": number, "plan": plan, "placeholders": fingerprint(used)}])
    try:
        run.error = run.error or _prepare(run, earlier, keys)
    except (NoevaError, OSError) as error:
        run.error = describe(error)
    if run.error:
        run.folder.abort(run.error)


def _to_reuse(run: PipelineRun) -> str | None:
    """Not after a failure, whose cause may lie in what was stored."""
    runs = [] if run.request.no_cache else run.home.operations.executions(2, pipeline=run.pipeline.name)
    last = next((row for row in runs if row["status"] != "running"), None)
    return last["id"] if last and last["status"] != "failure" else None


def _to_replay(run: PipelineRun) -> EarlierRun | None:
    if (start := run.request.replays) is None:
        return None
    if run.request.part_of:
        return EarlierRun.named(run.pipeline, start)
    plan = ReplayPlan(run.pipeline, start, run.corrections(run.basis.corrections_seen))
    run.older, run.due = plan.parts(), {each.first for due in plan.due.values() for each in due}
    return plan.runs[-1]


def _go_on_from(run: PipelineRun, earlier: EarlierRun) -> None:
    basis, request = run.basis, run.request
    basis.records_from, basis.run_date = earlier.folder.run_id, earlier.basis.run_date
    others = (step for step in run.pipeline.steps if step.name not in run.steps)
    if request.replays is not None:
        own = {"params": earlier.params_for(run.pipeline), "caller": earlier.request.caller}
        _refuse_other_params(run, earlier)
        kept = [name for name in run.steps if not run.pipeline.graph.is_only_consulted(name)]
        run.request, basis.kept_input = request.model_copy(update=own), kept
        basis.leaves_later = (
            earlier.basis.leaves_later if request.resumes else request.leaves_later or not request.replays
        )
    elif not any(step.gives.is_records and earlier.folder.is_ok(step.name) for step in others):
        return  # all its records are read anew
    basis.arrival, basis.named_by = earlier.basis.arrival, earlier.basis.named_by


def _refuse_other_params(run: PipelineRun, earlier: EarlierRun) -> None:
    """Dagster's launchpad offers them to a replay too, filled in with their defaults."""
    defaults = run.pipeline.defaults
    for name, value in run.request.params.items() if not run.request.part_of else ():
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
    for name, step in run.steps.items():
        if isinstance(step, Preflight):
            givers = [run.steps[each] for each in run.bound.graph.inputs(name) if each in run.steps]
            step.preflight(givers, run.positions.of(name), context)
    return run.hooks(context).before_steps()


def _take_over(run: PipelineRun, earlier: EarlierRun, context: RunContext) -> RunContext:
    if run.request.replays is None and not run.request.is_draft:
        earlier.require_usable(run.pipeline, run.request)
    if not run.request.is_draft and (stale := earlier.stale(run.bound, run.request, context)):
        run.catching_up, run.basis.kept_input = stale, [*stale, *run.basis.kept_input]
        run.request = run.request.model_copy(update={"steps": [*stale, *run.request.steps]})
        run.save_inputs()
        context = run.bind()
    reused = earlier.reuse_steps(run.pipeline, run.request.steps, context)
    run.reused = reused if run.request.resumes else []
    return context
