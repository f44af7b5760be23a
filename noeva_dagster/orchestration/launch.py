"""Runs a pipeline from Python or the command line: as a Dagster run like any other, so it shows in the UI."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import dagster as dg
import polars as pl

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Param, Pipeline
from noeva_dagster.errors import NoevaError, describe, nearest
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.definitions import build_definitions
from noeva_dagster.orchestration.executor import Watcher
from noeva_dagster.orchestration.lifecycle import PipelineRun
from noeva_dagster.orchestration.run_lock import refuse_to_wait_for_caller
from noeva_dagster.orchestration.workspace import open_instance, workspace_resources
from noeva_dagster.placeholders import as_text
from noeva_dagster.records import visible
from noeva_dagster.state.dead_letters import DeadLetters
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

    def records(self, step: str) -> pl.DataFrame:
        """What a step gave, with `<step>.catch` what it caught, and with `<step>.files` what its program made."""
        steps = self._run.pipeline.graph.steps
        if step.partition(".")[0] not in steps:
            raise NoevaError(f"unknown step `{step}`; {nearest(step, steps)}")
        return visible(self._run.folder.records(step))

    def refused(self) -> pl.DataFrame:
        """This run's dead letters. `record` and `details` are JSON."""
        return DeadLetters(self._run.home, self._run.pipeline.name).of_run(self._run.request.run_id).collect()


@dataclass
class _Remembering(Watcher):
    inner: Watcher
    run: PipelineRun | None = None

    def waiting(self, pipeline: str) -> None:
        self.inner.waiting(pipeline)

    def begun(self, run: PipelineRun) -> None:
        self.run = run
        self.inner.begun(run)


def run(
    pipeline_or_path: Pipeline | str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
    allow_shrink: bool = False,
    resources: Mapping[str, Any] | None = None,
    watcher: Watcher | None = None,
) -> RunResult:
    """Waits while another run of the pipeline is going. A failed run is returned; a wrong definition is raised."""
    pipeline = pipeline_or_path if isinstance(pipeline_or_path, Pipeline) else load_pipeline(pipeline_or_path)
    given = {name: _like(value, pipeline.params.get(name)) for name, value in (params or {}).items()}
    parallel = pipeline.bind(given).max_parallel > 1
    Lock.of(pipeline).check()
    refuse_to_wait_for_caller(Home.of(pipeline.folder), pipeline.name)
    watching = _Remembering(watcher or Watcher())
    config = {
        "resources": {names.params_key(pipeline): {"config": given}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    flags = {names.CALLER_TAG: given and Path.cwd(), names.STRICT_TAG: strict, names.SHRINK_TAG: allow_shrink}
    tags = {tag: as_text(value) for tag, value in flags.items() if value}
    with _findable(pipeline, resources or {}, watching, parallel) as job, open_instance(pipeline.folder) as instance:
        result = dg.execute_job(job, instance, run_config=config, tags=tags)
    if watching.run is None or watching.run.summary is None:
        raise NoevaError(_why_unfinished(result))
    return RunResult.of_run(watching.run)


@contextmanager
def _findable(pipeline: Pipeline, resources: Mapping[str, Any], watcher: Watcher, parallel: bool) -> Iterator[Any]:
    """Dagster runs only a job that it can ask for by name, and with `parallel` it asks from other processes."""
    with ExitStack() as stack:
        token = uuid.uuid4().hex
        if parallel:
            token = str(stack.enter_context(Launcher().folder()) / "job.pickle")
            source = pipeline.file or pipeline
            try:
                Path(token).write_bytes(cloudpickle.dumps((source, resources)))
            except Exception as error:
                raise NoevaError(f"with `max_parallel`, steps go to other processes: {describe(error)}") from error
        _JOBS[token] = _job(pipeline, resources, watcher)
        stack.callback(_JOBS.pop, token)
        yield dg.build_reconstructable_job(__name__, job_for.__name__, (token,))


def job_for(token: str) -> dg.JobDefinition:
    if token not in _JOBS:
        source, resources = cloudpickle.loads(Path(token).read_bytes())
        _JOBS[token] = _job(source if isinstance(source, Pipeline) else load_pipeline(source), resources, Watcher())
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
