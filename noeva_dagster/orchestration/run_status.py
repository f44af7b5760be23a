"""Keeps the tag `noeva/status`, and Dagster's own status of a run, in agreement."""

from collections.abc import Iterable, Sequence

import dagster as dg

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.records import digest
from noeva_dagster.orchestration.names import STATUS_TAG
from noeva_dagster.runs.finishing import close_abandoned_runs
from noeva_dagster.runs.lock import locked_if_free
from noeva_dagster.runs.run import Services
from noeva_dagster.state.summary import RunStatus, worst


def tag_status(statuses: Iterable[RunStatus], run_id: str, instance: dg.DagsterInstance) -> None:
    """Tags the run with the worst of its pipelines' statuses, or as a failure if any step failed, ours or not."""
    known = list(statuses)
    if not known:
        return
    failed_steps = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_FAILURE, limit=1).records
    instance.add_run_tags(run_id, {STATUS_TAG: "failure" if failed_steps else worst(known)})


def status_sensor(pipelines: Iterable[Pipeline]) -> dg.SensorDefinition:
    """Under another executor, a run can fail after the last of our code has ended."""

    @dg.run_failure_sensor(
        name=f"noeva_status_{digest(*sorted(pipeline.name for pipeline in pipelines))[:6]}",
        description=f"Sets `{STATUS_TAG}` to `failure` where a run failed after its pipelines had ended.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=5,
    )
    def correct(context: dg.RunFailureSensorContext) -> None:
        if context.dagster_run.tags.get(STATUS_TAG, "failure") != "failure":
            context.instance.add_run_tags(context.dagster_run.run_id, {STATUS_TAG: "failure"})

    return correct


def close_abandoned(pipeline: Pipeline, services: Services, instance: dg.DagsterInstance) -> bool:
    """Finishes runs whose worker died. Returns False, and does nothing, while a run is really going."""
    with locked_if_free(pipeline.home, pipeline.name) as is_free:
        if is_free:
            fail_in_dagster(close_abandoned_runs(pipeline, services), instance)
        return is_free


def fail_in_dagster(run_ids: Sequence[str], instance: dg.DagsterInstance) -> None:
    for run_id in run_ids:
        if run := instance.get_run_by_id(run_id):
            if not run.is_finished:
                instance.report_run_failed(run, "The run's worker died.")
            instance.add_run_tags(run_id, {STATUS_TAG: "failure"})
