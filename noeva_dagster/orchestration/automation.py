"""`schedule` as a Dagster schedule, and `trigger` as a Dagster sensor."""

import time
from datetime import datetime

import dagster as dg

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.service import Schedule
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.dagster_internals import cron_string_iterator
from noeva_dagster.orchestration.executor import RunSupervisor
from noeva_dagster.orchestration.run_status import close_abandoned
from noeva_dagster.service.checks import Cursor, Service, clock

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
_STARTING = 30  # seconds that a launched run may take to get to its lock
_AFTER_FAILURE = 30  # seconds until a check that failed is tried again


def schedule_of(pipeline: Pipeline) -> dg.ScheduleDefinition:
    assert pipeline.schedule

    def unless_one_waits(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if _is_about_to_run(pipeline, context.instance, waiting_counts=True):
            return dg.SkipReason("an earlier run has not begun yet")
        return dg.RunRequest()

    return dg.ScheduleDefinition(
        f"{names.job_name(pipeline)}_schedule",
        job_name=names.job_name(pipeline),
        cron_schedule=pipeline.schedule.cron,
        execution_timezone=pipeline.schedule.timezone,
        execution_fn=unless_one_waits,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def next_scheduled(schedule: Schedule) -> datetime:
    return next(cron_string_iterator(time.time(), schedule.cron, schedule.timezone))


def sensor_of(loaded: Pipeline, supervisor: RunSupervisor) -> dg.SensorDefinition:
    """Returns a sensor that ticks as often as Dagster allows. Most ticks only find that no check is due."""
    trigger = _TriggerSensor(loaded, supervisor)

    def evaluate(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return trigger.tick(context)

    return dg.SensorDefinition(
        f"{names.job_name(loaded)}_trigger",
        job_name=names.job_name(loaded),
        evaluation_fn=evaluate,
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


class _TriggerSensor:
    def __init__(self, pipeline: Pipeline, supervisor: RunSupervisor) -> None:
        self._pipeline = pipeline
        self._supervisor = supervisor
        self._modified = pipeline.file.stat().st_mtime_ns if pipeline.file else None
        self._failed_at = 0.0  # held here, since Dagster keeps no cursor from a tick that raised

    def tick(self, context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        self._reload_if_changed()
        if self._pipeline.trigger is None:
            return dg.SkipReason("the definition has no `trigger` any more")
        if self._is_busy(context.instance):
            return dg.SkipReason("a run is going; what was asked meanwhile is checked after it")
        cursor = Cursor.read(context.cursor)
        service = Service(self._pipeline, self._supervisor.services(), cursor)
        if self._failed_at > cursor.checked_at:
            cursor.checked_at = self._failed_at
            cursor.recheck_at = self._failed_at + _AFTER_FAILURE
            cursor.reason = "the last check failed"
        if service.is_due():
            try:
                wants_a_run = service.wants_a_run()
            except NoevaError:
                self._failed_at = time.time()
                raise
            context.update_cursor(str(cursor))
            if wants_a_run:
                return dg.RunRequest()
        next_check = clock(service.next_check)
        return dg.SkipReason(f"{cursor.reason}. The next check is at {next_check}, or when one is asked for")

    def _reload_if_changed(self) -> None:
        """A check must go by the definition as it is on disk now, which is what a run would load."""
        file = self._pipeline.file
        if not file:
            return
        modified = file.stat().st_mtime_ns
        if modified != self._modified:
            self._pipeline = load_pipeline(file)
            self._modified = modified

    def _is_busy(self, instance: dg.DagsterInstance) -> bool:
        if _is_about_to_run(self._pipeline, instance):
            return True
        is_free = close_abandoned(self._pipeline, self._supervisor.services(), instance)
        return not is_free


def _is_about_to_run(pipeline: Pipeline, instance: dg.DagsterInstance, waiting_counts: bool = False) -> bool:
    """Tells whether a run is launched and has no lock yet. One that died on its way must not block for ever."""
    operations = pipeline.home.operations
    for record in instance.get_run_records(dg.RunsFilter(job_name=names.job_name(pipeline), statuses=_UNFINISHED)):
        run = record.dagster_run
        if operations.executions(pipeline=pipeline.name, id=run.run_id):
            continue
        is_waiting = waiting_counts and operations.executions(pipeline=pipeline.name, status="running")
        is_starting = time.time() - record.update_timestamp.timestamp() < _STARTING
        if is_waiting or is_starting or run.status is dg.DagsterRunStatus.QUEUED:
            return True
    return False
