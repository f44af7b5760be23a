"""Runs a pipeline from Python or the command line: as a Dagster run like any other, so it shows in the UI."""

import os
import uuid
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.params import Param
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.orchestration.executor import Watcher, services_among
from noeva_dagster.orchestration.job_run import execute_as_job
from noeva_dagster.orchestration.run_result import RunResult
from noeva_dagster.orchestration.workspace import workspace_resources
from noeva_dagster.runs.dry_run import dry_run as on_copy_of_state
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.lock import refuse_to_wait_for_caller
from noeva_dagster.runs.replay_plan import NOTHING_TO_REPLAY
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.state.home import Home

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
    typed_params = {name: _as_param(value, pipeline.params.get(name)) for name, value in (params or {}).items()}
    request = RunRequest(
        run_id="",
        steps=list(pipeline.graph.steps),
        params=typed_params,
        caller=Path.cwd() if typed_params else None,
        strict=strict,
        allow_shrink=allow_shrink,
        force=force,
        no_cache=no_cache,
        is_dry=dry_run,
        wants_diff=diff,
    )
    if resume:
        request = _resuming(EarlierRun.named(pipeline, resume), pipeline, request)
    return _start(pipeline, request, resources, watcher)


def _resuming(earlier: EarlierRun, pipeline: Pipeline, request: RunRequest) -> RunRequest:
    """Narrows the request to the steps that the earlier run left unfinished, with that run's params and input."""
    params = earlier.request.params | request.params
    earlier.require_same(pipeline, earlier.request.model_copy(update={"params": params}))
    steps = earlier.unfinished(pipeline)
    if not steps:
        raise NoevaError(f"every step of run {earlier.folder.run_id[:8]} ended well, so there is nothing to resume")
    replays = None
    if earlier.request.replays is not None:
        steps = [name for name in steps if name in earlier.request.steps]
        replays = earlier.stored["records_from"]
    return request.model_copy(
        update={
            "steps": steps,
            "params": params,
            "caller": earlier.request.caller,
            "resumes": earlier.folder.run_id,
            "replays": replays,
        }
    )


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
    steps = [step.name for step in pipeline.steps if with_tasks or step.gives.is_records]
    if not steps:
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
    if home is None and not profile:
        return pipeline
    path = None if home is None else Path(home).expanduser().absolute()
    return pipeline.in_home(partial(Home.of, path=path, profile=profile))


def _start(
    pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any] | None, watcher: Watcher | None
) -> RunResult:
    if request.wants_diff and not request.is_dry:
        raise NoevaError("a diff is that of a dry run; give --dry-run too")
    pipeline.bind(request.params)  # only to refuse wrong params before there is a run
    Lock.of(pipeline).check()
    refuse_to_wait_for_caller(pipeline.home, pipeline.name)
    execute = _execute_dry if request.is_dry else execute_as_job
    return execute(pipeline, request, resources or {}, watcher or Watcher())


def _execute_dry(pipeline: Pipeline, request: RunRequest, resources: Mapping[str, Any], watcher: Watcher) -> RunResult:
    """Runs without Dagster, which would keep a record of the run."""
    services = services_among({**workspace_resources(pipeline.folder), **resources})
    request = request.model_copy(update={"run_id": str(uuid.uuid4())})
    with ExitStack() as stack:
        say_waiting_once = cache(partial(watcher.waiting, pipeline.name))
        finished = stack.enter_context(on_copy_of_state(pipeline, request, services, say_waiting_once, watcher.begun))
        result = RunResult.of_run(finished)
        weakref.finalize(result, stack.pop_all().close)  # its records last as long as the result
    return result


def _as_param(value: Any, default: Param | None) -> Param:
    """Gives the value its default's type where that loses nothing, so that equal params compare equal."""
    text = as_text(value)
    if isinstance(default, bool) and text in ("true", "false"):
        return text == "true"
    if type(default) is int and text.removeprefix("-").isdecimal():
        number = int(text)
        if str(number) == text:  # 007 stays a text
            return number
    return text
