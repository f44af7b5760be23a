"""Wraps Dagster's executor, so that a run takes its lock and is finished however it was launched or ended."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import dagster as dg

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.connections import connections_open
from noeva_dagster.orchestration.dagster_internals import RetryMode
from noeva_dagster.orchestration.inner_executor import inner_executor
from noeva_dagster.orchestration.run_status import fail_in_dagster, tag_status
from noeva_dagster.orchestration.run_tags import request_of
from noeva_dagster.runs.loop import finishing, locked_for, start
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.security.vault import VaultAccess
from noeva_dagster.state.summary import RunStatus

ACTIVE: dict[tuple[str, str], PipelineRun] = {}  # in this process, by run id and pipeline


class Watcher:
    """Told what a run does, by the process that executes it."""

    def waiting(self, pipeline: str) -> None:
        """Another run of the pipeline holds its lock."""

    def begun(self, run: PipelineRun) -> None:
        """The run holds the lock, and its first step is next."""


def services_among(resources: Mapping[str, Any], **more: Any) -> Services:
    usable: dict[str, Any] = {}
    for key in names.SERVICES:
        resource = resources.get(key)
        if isinstance(resource, Launcher | VaultAccess):
            usable[key] = resource
    return Services(**usable, **more)


@dataclass(frozen=True)
class RunSupervisor:
    """What is done around the steps of a run."""

    pipelines: Sequence[Pipeline]
    resources: Mapping[str, Any]
    watcher: Watcher

    def executor(self) -> dg.ExecutorDefinition:
        return dg.executor(name="noeva")(lambda context: _SupervisingExecutor(context, self))

    def services(self, **more: Any) -> Services:
        """Returns the services for hooks and checks, which run outside any step and get no resources from Dagster."""
        return services_among(self.resources, **more)

    @contextmanager
    def supervised(
        self, dagster_run: dg.DagsterRun, step_keys: Sequence[str], instance: dg.DagsterInstance
    ) -> Iterator[list[PipelineRun]]:
        """A run may span several pipelines. Their locks are taken in name order, so none can deadlock."""
        services = self.services(log=partial(instance.report_engine_event, dagster_run=dagster_run))
        runs = []
        for pipeline in self.pipelines:
            request = request_of(pipeline, dagster_run, step_keys)
            if request.steps:
                runs.append(PipelineRun(pipeline, request, services))
        with ExitStack() as stack:
            stack.callback(_tag_final_status, runs, dagster_run.run_id, instance)
            for run in sorted(runs, key=lambda run: run.pipeline.name):
                say_waiting_once = cache(partial(self._say_waiting, run))
                with dg.raise_execution_interrupts():
                    abandoned = stack.enter_context(locked_for(run, say_waiting_once))
                fail_in_dagster(abandoned, instance)
            for run in runs:
                self.watcher.begun(run)
                stack.enter_context(_active(run))
            yield runs

    def _say_waiting(self, run: PipelineRun) -> None:
        run.services.log(f"Waiting for another run of {run.pipeline.name} to end")
        self.watcher.waiting(run.pipeline.name)


class _SupervisingExecutor(dg.Executor):
    def __init__(self, context: dg.InitExecutorContext, supervisor: RunSupervisor) -> None:
        self._context = context
        self._supervisor = supervisor

    @property
    def retries(self) -> Any:
        return RetryMode.ENABLED

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        keys = execution_plan.step_keys_to_execute
        instance = plan_context.instance
        with (
            connections_open(instance, False),  # for the lock and the hooks
            self._supervisor.supervised(plan_context.dagster_run, keys, instance) as runs,
            inner_executor(self._context, runs) as inner,
            connections_open(instance, True),
        ):
            yield from inner.execute(plan_context, execution_plan)


def _tag_final_status(runs: Sequence[PipelineRun], run_id: str, instance: dg.DagsterInstance) -> None:
    statuses: list[RunStatus] = []
    for run in runs:
        statuses.append(run.summary.status if run.summary else "failure")
    tag_status(statuses, run_id, instance)


@contextmanager
def _active(run: PipelineRun) -> Iterator[None]:
    key = run.request.run_id, run.pipeline.name
    with finishing(run):
        ACTIVE[key] = run
        try:
            with dg.raise_execution_interrupts():  # an `init` handler may be slow
                start(run)
            yield
        finally:
            del ACTIVE[key]
    if run.late_error:  # so that Dagster's run fails too
        raise NoevaError(run.late_error)
    has_failed = run.summary is not None and run.summary.status == "failure"
    if run.request.strict and has_failed and not run.folder.aborted():
        raise NoevaError("the run is partial, which `strict` makes a failure")
