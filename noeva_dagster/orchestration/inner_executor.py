"""Which of Dagster's executors runs the steps: all in this process, each in its own, or Celery's workers."""

import multiprocessing
import multiprocessing.forkserver
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import dagster as dg

from noeva_dagster.model.errors import MissingExtra
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.dagster_internals import executor_of
from noeva_dagster.orchestration.step_processes import PRELOADED
from noeva_dagster.runs.lock import is_nested
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.runs.stages import form_stages
from noeva_dagster.state.home import Home
from noeva_dagster.tasks.task import Task


@contextmanager
def inner_executor(context: dg.InitExecutorContext, runs: Sequence[PipelineRun]) -> Iterator[dg.Executor]:
    limits = {run.pipeline.name: _max_parallel(run) for run in runs}
    is_parallel = any(limit != 1 for limit in limits.values())
    may_spread = bool(runs) and not any(_needs_one_process(run) for run in runs)
    if may_spread and uses_workers(runs[0].home):
        with needing_cluster_extra():
            from noeva_dagster.orchestration.workers import OnWorkers
        yield OnWorkers(runs)
    elif may_spread and is_parallel:
        with _multiprocess_executor(context, limits) as executor:
            yield executor
    else:
        for run in runs:
            form_stages(run)
        yield executor_of(dg.in_process_executor, context)


def _max_parallel(run: PipelineRun) -> int:
    if run.context is None:  # it failed as it began, so its steps only say that
        return 1
    return run.bound.max_parallel


def _needs_one_process(run: PipelineRun) -> bool:
    return any(isinstance(step, Task) and step.one_process for step in run.steps.values())


@contextmanager
def _multiprocess_executor(context: dg.InitExecutorContext, limits: Mapping[str, int]) -> Iterator[dg.Executor]:
    """Runs each step in a process of its own. `limits` says how many at once, by pipeline."""
    tag_limits = [{"key": names.PIPELINE_TAG, "value": name, "limit": limit} for name, limit in limits.items()]
    # Forking a server that has the imports takes a sixth of the time of a new interpreter.
    start: dict[str, Any] = {"spawn": {}} if sys.platform == "win32" else {"forkserver": {"preload_modules": PRELOADED}}
    with _without_main_script():
        try:
            yield executor_of(
                dg.multiprocess_executor,
                context,
                max_concurrent=max(limits.values()),
                tag_concurrency_limits=tag_limits,
                start_method=start,
            )
        finally:
            for child in multiprocessing.active_children():
                child.join(30)
            # It keeps the environment that it began with, which the next run's may not be.
            multiprocessing.forkserver._forkserver._stop()  # type: ignore[attr-defined]


def uses_workers(home: Home) -> bool:
    """A nested run stays where it is, or it could wait for the worker that its caller holds."""
    return home.settings.broker is not None and not is_nested()


@contextmanager
def needing_cluster_extra() -> Iterator[None]:
    """Surrounds an import of `workers`, whose libraries are optional."""
    try:
        yield
    except ImportError:
        raise MissingExtra("`broker`", "cluster") from None


@contextmanager
def _without_main_script() -> Iterator[None]:
    """multiprocessing would run the user's script again in each step's process."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
