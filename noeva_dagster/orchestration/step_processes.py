"""Which of Dagster's executors runs the steps: all in this process, or with `max_parallel` each in its own."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import dagster as dg

from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.lifecycle import PipelineRun

_PRELOADED = ["noeva_dagster.orchestration.launch", "dagster._core.storage.runs", "dagster._core.storage.event_log"]


@contextmanager
def inner_executor(context: dg.InitExecutorContext, runs: Sequence[PipelineRun]) -> Iterator[dg.Executor]:
    steps = (step for run in runs for step in run.steps.values())
    parallel = {run.pipeline.name: run.bound.max_parallel if run.is_bound else 1 for run in runs}
    most = max(parallel.values(), default=1)
    if most == 1 or any(step.one_process for step in steps):
        for run in runs:
            run.hand_over_in_memory()
        yield _created(dg.in_process_executor, context)
        return
    limits = [{"key": names.PIPELINE_TAG, "value": name, "limit": limit} for name, limit in parallel.items()]
    # Forking a server that has the imports takes a sixth of the time of a new interpreter.
    start: dict[str, Any] = (
        {"spawn": {}} if sys.platform == "win32" else {"forkserver": {"preload_modules": _PRELOADED}}
    )
    with _without_main_script():
        try:
            yield _created(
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


def _created(definition: dg.ExecutorDefinition, context: dg.InitExecutorContext, **config: Any) -> dg.Executor:
    assert definition.executor_creation_fn is not None
    return definition.executor_creation_fn(context._replace(executor_config={"retries": {"enabled": {}}, **config}))


@contextmanager
def _without_main_script() -> Iterator[None]:
    """multiprocessing would run the user's script again in each step's process."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@cache
def die_with_parent() -> None:
    """A step must not go on, and perhaps deliver, once its run has lost the lock."""
    if parent := multiprocessing.parent_process():

        def wait() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=wait, daemon=True).start()
