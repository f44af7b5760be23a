"""Which of Dagster's executors runs the steps: all in this process, each in its own, or Celery's workers."""

import multiprocessing
import multiprocessing.forkserver
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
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
    steps = (step for run in runs for step in run.steps.values())
    parallel = {run.pipeline.name: run.bound.max_parallel if run.context else 1 for run in runs}
    most = max(parallel.values(), default=1)
    is_one_process = any(isinstance(step, Task) and step.one_process for step in steps)
    if runs and uses_workers(runs[0].home) and not is_one_process:
        yield celery_module().OnWorkers(runs)
        return
    if most == 1 or is_one_process:
        for run in runs:
            form_stages(run)
        yield executor_of(dg.in_process_executor, context)
        return
    limits = [{"key": names.PIPELINE_TAG, "value": name, "limit": limit} for name, limit in parallel.items()]
    # Forking a server that has the imports takes a sixth of the time of a new interpreter.
    start: dict[str, Any] = {"spawn": {}} if sys.platform == "win32" else {"forkserver": {"preload_modules": PRELOADED}}
    with _without_main_script():
        try:
            yield executor_of(
                dg.multiprocess_executor,
                context,
                max_concurrent=most,
                tag_concurrency_limits=limits,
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


def celery_module() -> Any:
    try:
        return import_module("noeva_dagster.orchestration.workers")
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
