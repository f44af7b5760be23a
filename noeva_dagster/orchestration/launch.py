"""Runs a pipeline from Python or the command line: as a Dagster run like any other, so it shows in the UI."""

import os
import signal
import sqlite3
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import dagster as dg
import polars as pl
import sqlalchemy as sa

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.params import Param
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.errors import NoevaError, describe, nearest
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import visible
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.connections import connections_reused
from noeva_dagster.orchestration.definitions import build_definitions
from noeva_dagster.orchestration.executor import Watcher, services_among
from noeva_dagster.orchestration.run_tags import tags_of
from noeva_dagster.orchestration.step_processes import uses_workers
from noeva_dagster.orchestration.workspace import open_instance, workspace_resources
from noeva_dagster.runs.dry_run import dry_run as on_copy_of_state
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.lock import refuse_to_wait_for_caller
from noeva_dagster.runs.replay_plan import NOTHING_TO_REPLAY
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.dead_letters import SCHEMA, DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.summary import Summary

_JOBS: dict[str, dg.JobDefinition] = {}


class RunResult(Summary):
    """A run's summary, and its records."""

    _run: PipelineRun

    @classmethod
    def of_run(cls, finished: PipelineRun) -> "RunResult":
        result = cls(**dict(finished.summary or {}))
        result._run = finished
        return result

    @property
    def summary(self) -> dict[str, Any]:
        """The document that `noeva run` prints."""
        return self.as_json()

    @property
    def diff(self) -> str:
        """Of a dry run with `diff=True`: for each file or table, the lines that would go and come."""
        return "".join(each.folder.diff() for each in (*self._run.reported_passes, self._run))

    def records(self, step: str) -> pl.DataFrame:
        """What a step gave, with `<step>.catch` what it caught, and with `<step>.files` what its program made."""
        steps = self._run.pipeline.graph.steps
        if step.partition(".")[0] not in steps:
            raise NoevaError(f"unknown step `{step}`; {nearest(step, steps)}")
        return visible(self._run.folder.records(step))

    def refused(self) -> pl.DataFrame:
        """This run's dead letters. `record` and `details` are JSON."""
        letters = DeadLetters(self._run.home, self._run.pipeline.name)
        return (
            pl.concat(letters.of_run(each.request.run_id) for each in (*self._run.reported_passes, self._run))
            .select(SCHEMA.names())
            .collect()
        )


@dataclass
class _RunCatcher(Watcher):
    inner: Watcher
    run: PipelineRun | None = None

    def waiting(self, pipeline: str) -> None:
        self.inner.waiting(pipeline)

    def begun(self, run: PipelineRun) -> None:
        self.run = run
        self.inner.begun(run)


Definition = Pipeline | str | os.PathLike[str]


def run(
    pipeline_or_path: Definition,
    params: Mapping[str, Any] | None = None,
    *,
    resume: str | None = None,
    strict: bool = False,
    allow_shrink: bool = False,
    force: bool = False,
    no_cache: bool = False,
    dry_run: bool = False,
    diff: bool = False,
    profile: str | None = None,
    home: str | os.PathLike[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    watcher: Watcher | None = None,
) -> RunResult:
    """Waits while another run of the pipeline is going. A failed run is returned; a wrong definition is raised.

    With `resume`, a run's id or its start, it goes on from that run's failed step. `home` is the folder for its state.
    """
    pipeline = _loaded(pipeline_or_path, home, profile)
    given = {name: _like(value, pipeline.params.get(name)) for name, value in (params or {}).items()}
    asked: dict[str, Any] = {"steps": list(pipeline.graph.steps), "caller": Path.cwd() if given else None}
    if resume:
        earlier = EarlierRun.named(pipeline, resume)
        given, was = earlier.request.params | given, earlier.request
        earlier.require_same(pipeline, was.model_copy(update={"params": given}))
        if not (steps := earlier.unfinished(pipeline)):
            raise NoevaError(f"every step of run {earlier.folder.run_id[:8]} ended well, so there is nothing to resume")
        asked = {
            "steps": steps if was.replays is None else [name for name in steps if name in was.steps],
            "caller": was.caller,
            "resumes": earlier.folder.run_id,
            "replays": None if was.replays is None else earlier.stored["records_from"],
        }
    asked |= {"params": given, "strict": strict, "allow_shrink": allow_shrink, "force": force, "no_cache": no_cache}
    return _start(pipeline, RunRequest(run_id="", is_dry=dry_run, wants_diff=diff, **asked), resources, watcher)


def replay(
    pipeline_or_path: Definition,
    run_id: str | None = None,
    *,
    with_tasks: bool = False,
    strict: bool = False,
    allow_shrink: bool = False,
    force: bool = False,
    no_cache: bool = False,
    dry_run: bool = False,
    diff: bool = False,
    profile: str | None = None,
    home: str | os.PathLike[str] | None = None,
    resources: Mapping[str, Any] | None = None,
    watcher: Watcher | None = None,
) -> RunResult:
    """Runs again on kept input, params and `run_date`, with today's definition and the corrections.

    Without `run_id` it covers every run that has corrections to deliver.
    """
    pipeline = _loaded(pipeline_or_path, home, profile)
    earlier = EarlierRun.named(pipeline, run_id) if run_id else EarlierRun.last(pipeline, NOTHING_TO_REPLAY)
    if not (steps := [step.name for step in pipeline.steps if with_tasks or step.gives.is_records]):
        raise NoevaError(f"`{pipeline.name}` has only tasks, which a replay leaves out unless given --with-tasks")
    request = RunRequest(
        run_id="",
        steps=steps,
        params=earlier.params_for(pipeline) if run_id else {},  # the run settles what it covers once it has the lock
        replays=earlier.folder.run_id if run_id else "",
        strict=strict,
        allow_shrink=allow_shrink,
        force=force,
        no_cache=no_cache,
        is_dry=dry_run,
        wants_diff=diff,
    )
    return _start(pipeline, request, resources, watcher)


def _loaded(definition: Definition, home: str | os.PathLike[str] | None, profile: str | None) -> Pipeline:
    pipeline = definition if isinstance(definition, Pipeline) else load_pipeline(definition)
    path = None if home is None else Path(home).expanduser().absolute()
    return pipeline.in_home(partial(Home.of, path=path, profile=profile)) if path or profile else pipeline


def _start(
    pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any] | None, watcher: Watcher | None
) -> RunResult:
    if request.wants_diff and not request.is_dry:
        raise NoevaError("a diff is that of a dry run; give --dry-run too")
    pipeline.bind(request.params)
    Lock.of(pipeline).check()
    refuse_to_wait_for_caller(pipeline.home, pipeline.name)
    return (_execute_dry if request.is_dry else _execute)(pipeline, request, resources or {}, watcher or Watcher())


def _execute_dry(pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any], watcher: Watcher) -> RunResult:
    """Without Dagster, which would keep a record of it."""
    services = services_among({**workspace_resources(pipeline.folder), **resources})
    request = request.model_copy(update={"run_id": str(uuid.uuid4())})
    with ExitStack() as stack:
        waiting = cache(partial(watcher.waiting, pipeline.name))
        result = RunResult.of_run(
            stack.enter_context(on_copy_of_state(pipeline, request, services, waiting, watcher.begun))
        )
        weakref.finalize(result, stack.pop_all().close)  # its records last as long as the result
    return result


def _execute(pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any], watcher: Watcher) -> RunResult:
    home = pipeline.home
    parallel = pipeline.max_parallel != 1 or uses_workers(home)
    home.operations  # noqa: B018  (a database that is down is named at once, whereas Dagster would wait for it)
    watching = _RunCatcher(watcher)
    config = {
        "resources": {names.params_key(pipeline): {"config": request.params}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    is_some = 0 < len(request.steps) < len(pipeline.steps)
    chosen = [names.asset_key(pipeline, name) for name in request.steps] if is_some else None
    try:
        with (
            _findable(pipeline, resources, watching, parallel) as job,
            open_instance(home) as instance,
            nullcontext() if parallel else connections_reused(instance),
            _sigterm_restored(),
        ):
            result = dg.execute_job(job, instance, run_config=config, tags=tags_of(request), asset_selection=chosen)
    except (sa.exc.DatabaseError, sqlite3.Error) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        place = "its database down," if home.settings.database else f"the disk of {home.path}"
        raise NoevaError(f"Dagster cannot use its storage; is {place} full or read-only? ({cause})") from error
    if watching.run is None or watching.run.summary is None:
        raise NoevaError(_why_unfinished(result))
    return RunResult.of_run(watching.run)


@contextmanager
def _sigterm_restored() -> Iterator[None]:
    """Dagster gives it the handler of SIGINT and leaves it so. In a background job, that one is to ignore it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None:  # else it was not set from Python
            with suppress(ValueError):  # outside the main thread, where Dagster cannot change it either
                signal.signal(signal.SIGTERM, handler)


@contextmanager
def _findable(pipeline: Pipeline, resources: Mapping[str, Any], watcher: Watcher, parallel: bool) -> Iterator[Any]:
    """Dagster runs only a job that it can ask for by name, and with `parallel` it asks from other processes."""
    with ExitStack() as stack:
        token = uuid.uuid4().hex
        if parallel:
            token = str(stack.enter_context(Launcher().folder(pipeline.home.create().path / "jobs")) / "job.pickle")
            source = pipeline.file or pipeline
            try:
                Path(token).write_bytes(cloudpickle.dumps((source, pipeline.home_finder, resources)))
            except Exception as error:
                raise NoevaError(f"the steps cannot be sent to other processes: {describe(error)}") from error
        _JOBS[token] = _job(pipeline, resources, watcher)
        stack.callback(_JOBS.pop, token)
        yield dg.build_reconstructable_job(__name__, job_for.__name__, (token,))


def job_for(token: str) -> dg.JobDefinition:
    if token not in _JOBS:
        source, find_home, resources = cloudpickle.loads(Path(token).read_bytes())
        pipeline = source if isinstance(source, Pipeline) else load_pipeline(source)
        _JOBS[token] = _job(pipeline.in_home(find_home), resources, Watcher())
    return _JOBS[token]


def _job(pipeline: Pipeline, resources: Mapping[str, Any], watcher: Watcher) -> dg.JobDefinition:
    bound = {**workspace_resources(pipeline.folder), **resources}
    return build_definitions([pipeline], bound, watcher=watcher).resolve_job_def(names.job_name(pipeline))


def _like(value: Any, default: Param | None) -> Param:
    """A param as its default's type where that loses nothing, so that equal params compare equal."""
    text = as_text(value)
    if isinstance(default, bool) and text in ("true", "false"):
        return text == "true"
    return int(text) if type(default) is int and text.removeprefix("-").isdecimal() and str(int(text)) == text else text


def _why_unfinished(result: dg.JobExecutionResult) -> str:
    for event in reversed(result.all_events):
        if error := getattr(event.event_specific_data, "error", None):
            cancelled = error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt")
            return "cancelled" if cancelled else error.message.strip().partition(": ")[2].partition("\n")[0]
    return "the run ended before it began"
