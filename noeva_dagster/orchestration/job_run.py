"""Executes one pipeline's job as a Dagster run, and waits for its end."""

import signal
import sqlite3
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import dagster as dg
import sqlalchemy as sa

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.connections import connections_reused
from noeva_dagster.orchestration.definitions import build_definitions
from noeva_dagster.orchestration.executor import Watcher
from noeva_dagster.orchestration.inner_executor import uses_workers
from noeva_dagster.orchestration.run_result import RunResult
from noeva_dagster.orchestration.run_tags import tags_of
from noeva_dagster.orchestration.workspace import open_instance, workspace_resources
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun

_JOBS: dict[str, dg.JobDefinition] = {}


@dataclass
class _RunCatcher(Watcher):
    """Holds on to the run that the executor makes, and passes all that it hears on to the caller's watcher."""

    inner: Watcher
    run: PipelineRun | None = None

    def waiting(self, pipeline: str) -> None:
        self.inner.waiting(pipeline)

    def begun(self, run: PipelineRun) -> None:
        self.run = run
        self.inner.begun(run)


def execute_as_job(
    pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any], watcher: Watcher
) -> RunResult:
    home = pipeline.home
    parallel = pipeline.max_parallel != 1 or uses_workers(home)
    home.operations  # noqa: B018  (a database that is down is named at once, whereas Dagster would wait for it)
    catcher = _RunCatcher(watcher)
    config = {
        "resources": {names.params_key(pipeline): {"config": request.params}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    is_subset = 0 < len(request.steps) < len(pipeline.steps)
    selection = [names.asset_key(pipeline, name) for name in request.steps] if is_subset else None
    try:
        with (
            _reconstructable_job(pipeline, resources, catcher, parallel) as job,
            open_instance(home) as instance,
            nullcontext() if parallel else connections_reused(instance),
            _sigterm_restored(),
        ):
            result = dg.execute_job(job, instance, run_config=config, tags=tags_of(request), asset_selection=selection)
    except (sa.exc.DatabaseError, sqlite3.Error) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        place = "its database down," if home.settings.database else f"the disk of {home.path}"
        raise NoevaError(f"Dagster cannot use its storage; is {place} full or read-only? ({cause})") from error
    if catcher.run is None or catcher.run.summary is None:
        raise NoevaError(_why_unfinished(result))
    return RunResult.of_run(catcher.run)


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
def _reconstructable_job(
    pipeline: Pipeline, resources: Mapping[str, Any], watcher: Watcher, parallel: bool
) -> Iterator[Any]:
    """Dagster runs only a job that it can ask for by name, and with `parallel` it asks from other processes."""
    with ExitStack() as stack:
        token = uuid.uuid4().hex
        if parallel:
            folder = stack.enter_context(Launcher().folder(pipeline.home.create().path / "jobs"))
            token = str(folder / "job.pickle")
            source = pipeline.file or pipeline
            try:
                Path(token).write_bytes(cloudpickle.dumps((source, pipeline.home_finder, resources)))
            except Exception as error:
                raise NoevaError(f"the steps cannot be sent to other processes: {describe(error)}") from error
        _JOBS[token] = _job(pipeline, resources, watcher)
        stack.callback(_JOBS.pop, token)
        yield dg.build_reconstructable_job(__name__, job_for.__name__, (token,))


def job_for(token: str) -> dg.JobDefinition:
    """Gives Dagster the job. In another process than the caller's, the token is the path of the pickled pipeline."""
    if token not in _JOBS:
        source, find_home, resources = cloudpickle.loads(Path(token).read_bytes())
        pipeline = source if isinstance(source, Pipeline) else load_pipeline(source)
        _JOBS[token] = _job(pipeline.in_home(find_home), resources, Watcher())
    return _JOBS[token]


def _job(pipeline: Pipeline, resources: Mapping[str, Any], watcher: Watcher) -> dg.JobDefinition:
    bound = {**workspace_resources(pipeline.folder), **resources}
    return build_definitions([pipeline], bound, watcher=watcher).resolve_job_def(names.job_name(pipeline))


def _why_unfinished(result: dg.JobExecutionResult) -> str:
    for event in reversed(result.all_events):
        if error := getattr(event.event_specific_data, "error", None):
            cancelled = error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt")
            if cancelled:
                return "cancelled"
            _class_name, _, message = str(error.message).strip().partition(": ")
            return message.partition("\n")[0]
    return "the run ended before it began"
