"""Wraps Dagster's executor, so that a run takes its lock and is finished however it was launched or ended."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import dagster as dg

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import describe
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.lifecycle import PipelineRun, Request
from noeva_dagster.state.summary import EXIT_CODES

ACTIVE: dict[tuple[str, str], PipelineRun] = {}  # in this process, by run id and pipeline


class Watcher:
    """Told what a run does, by the process that executes it."""

    def waiting(self, pipeline: str) -> None:
        """Another run of the pipeline holds its lock."""

    def begun(self, run: PipelineRun) -> None:
        """The run holds the lock, and its first step is next."""


def noeva_executor(pipelines: Sequence[Pipeline], watcher: Watcher) -> dg.ExecutorDefinition:
    @dg.executor(name="noeva")
    def executor(context: dg.InitExecutorContext) -> dg.Executor:
        create = dg.in_process_executor.executor_creation_fn
        assert create is not None
        return _Conducting(create(context._replace(executor_config={"retries": {"enabled": {}}})), pipelines, watcher)

    return executor


class _Conducting(dg.Executor):
    def __init__(self, inner: dg.Executor, pipelines: Sequence[Pipeline], watcher: Watcher) -> None:
        self._inner, self._pipelines, self._watcher = inner, pipelines, watcher

    @property
    def retries(self) -> Any:
        return self._inner.retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        keys = execution_plan.step_keys_to_execute
        with conducted(self._pipelines, plan_context.dagster_run, keys, plan_context.instance, self._watcher):
            yield from self._inner.execute(plan_context, execution_plan)


@contextmanager
def conducted(
    pipelines: Sequence[Pipeline],
    dagster_run: dg.DagsterRun,
    step_keys: Sequence[str],
    instance: dg.DagsterInstance,
    watcher: Watcher,
) -> Iterator[None]:
    """ "Materialize all" may span several pipelines. Their locks are taken in name order, so none can deadlock."""
    requests = ((pipeline, _request(pipeline, dagster_run, step_keys)) for pipeline in pipelines)
    runs = [PipelineRun(pipeline, request) for pipeline, request in requests if request.steps]
    with ExitStack() as stack:
        stack.callback(_tag, runs, dagster_run, instance)
        for run in sorted(runs, key=lambda run: run.pipeline.name):
            with dg.raise_execution_interrupts():
                stack.enter_context(run.locked(cache(partial(_say_waiting, run, dagster_run, instance, watcher))))
        for run in runs:
            _fail_in_dagster(run.close_abandoned_runs(), instance)
            stack.enter_context(_active(run))
            watcher.begun(run)
        yield


@contextmanager
def _active(run: PipelineRun) -> Iterator[None]:
    key, error = (run.request.run_id, run.pipeline.name), None
    run.begin()
    ACTIVE[key] = run
    try:
        yield
    except BaseException as ended:
        error = describe(ended) if isinstance(ended, Exception) else "cancelled"
        raise
    finally:
        del ACTIVE[key]
        run.finish(error)


def _request(pipeline: Pipeline, run: dg.DagsterRun, step_keys: Sequence[str]) -> Request:
    ops = {key.partition(".")[0] for key in step_keys}
    config: Any = run.run_config
    caller = run.tags.get(names.CALLER_TAG)
    return Request(
        run_id=run.run_id,
        steps=[step.name for step in pipeline.steps if names.op_name(pipeline, step.name) in ops],
        params=((config.get("resources") or {}).get(names.params_key(pipeline)) or {}).get("config") or {},
        caller=Path(caller) if caller else None,
        strict=names.STRICT_TAG in run.tags,
    )


def _say_waiting(run: PipelineRun, dagster_run: dg.DagsterRun, instance: dg.DagsterInstance, watcher: Watcher) -> None:
    instance.report_engine_event(f"Waiting for another run of {run.pipeline.name} to end", dagster_run)
    watcher.waiting(run.pipeline.name)


def _fail_in_dagster(run_ids: Sequence[str], instance: dg.DagsterInstance) -> None:
    for run_id in run_ids:
        if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
            instance.report_run_failed(run, "The run's worker died.")
            instance.add_run_tags(run_id, {names.STATUS_TAG: "failure"})


def _tag(runs: Sequence[PipelineRun], dagster_run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    if runs:
        statuses = {run.summary.status if run.summary else "failure" for run in runs}
        worst = [status for status in EXIT_CODES if status in statuses][-1]
        instance.add_run_tags(dagster_run.run_id, {names.STATUS_TAG: worst})
