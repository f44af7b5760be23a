"""Pipelines as Dagster `Definitions`."""

import logging
import os
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from noeva_dagster.definition.loading import load_each
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import DefinitionError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.assets import step_asset
from noeva_dagster.orchestration.automation import schedule_of, sensor_of
from noeva_dagster.orchestration.clashes import claimed_names, clash
from noeva_dagster.orchestration.dagster_internals import resolving_as
from noeva_dagster.orchestration.dead_letter_asset import dead_letter_spec
from noeva_dagster.orchestration.executor import RunSupervisor, Watcher
from noeva_dagster.orchestration.resources import ProcessLauncher, Store, Vault, params_resource
from noeva_dagster.orchestration.run_status import status_sensor

# The same objects each time, which is what lets two sets of ours be merged.
_DEFAULTS: dict[str, Any] = {names.STORE: Store(), names.LAUNCHER: ProcessLauncher(), names.VAULT: Vault()}
_REPLAY = (
    "Runs again on kept input, with today's definition and the corrections: by default that of every run "
    "with corrections to deliver. For one run, put its id in the tag `noeva/replay`."
)


def load_definitions(folder: str | os.PathLike[str], resources: Mapping[str, Any] | None = None) -> dg.Definitions:
    """Every `pipeline.yaml` at or below this folder, and every other definition directly in it.

    One that does not load stops no other: it is logged, and shown as an asset in the group `not_loaded`. If none loads,
    the error is raised.
    """
    if not Path(folder).is_dir():
        raise DefinitionError(f"{folder}: no such folder")
    pipelines, broken = load_each(Path(folder))
    usable: list[Pipeline] = []
    for pipeline in pipelines:
        if error := clash(pipeline, usable):
            broken[Path(folder) / os.path.relpath(pipeline.file or "", Path(folder).resolve())] = error
        else:
            usable.append(pipeline)
    if broken and not usable:
        raise next(iter(broken.values()))
    for mistake in broken.values():
        logging.getLogger(__name__).warning("Not loaded: %s", mistake)
    notices = [_notice(file.relative_to(folder), error) for file, error in broken.items()]
    return _definitions(usable, resources or {}, Watcher(), notices)


def _notice(file: Path, error: DefinitionError) -> dg.AssetSpec:
    key = ["not_loaded", re.sub(r"\W", "_", file.as_posix(), flags=re.ASCII)]
    return dg.AssetSpec(key, description=textwrap.indent(str(error), "    "), group_name="not_loaded")


def build_definitions(
    pipelines: Iterable[Pipeline], resources: Mapping[str, Any] | None = None, *, watcher: Watcher | None = None
) -> dg.Definitions:
    """For each pipeline: an asset a step, its dead-letter asset, a job and a replay job, its schedule and sensor.

    They bind the resources `launcher` and `vault`. Give None for either in `resources` to leave that key to other code.
    """
    checked: list[Pipeline] = []
    for pipeline in pipelines:
        if error := clash(pipeline, checked):
            raise error
        checked.append(pipeline)
    return _definitions(checked, resources or {}, watcher or Watcher(), [])


def _definitions(
    pipelines: list[Pipeline], resources: Mapping[str, Any], watcher: Watcher, notices: list[dg.AssetSpec]
) -> dg.Definitions:
    bound, service_keys = _bind_resources(resources)
    supervisor = RunSupervisor(pipelines, {name: bound[key] for name, key in service_keys.items()}, watcher)
    executor = supervisor.executor()
    taken_names = {name for pipeline in pipelines for name in claimed_names(pipeline)}
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [*notices]
    jobs = []
    for pipeline in pipelines:
        step_assets = {step.name: step_asset(pipeline, step, service_keys) for step in pipeline.steps}
        assets += step_assets.values()
        if pipeline.dead_letters:
            assets.append(dead_letter_spec(pipeline, pipeline.dead_letters))
        jobs += _jobs(pipeline, step_assets, executor, taken_names)
        taken_names.update(job.name for job in jobs)
        bound[names.params_key(pipeline)] = params_resource(pipeline, supervisor)
    schedules = [schedule_of(pipeline) for pipeline in pipelines if pipeline.schedule]
    sensors = [sensor_of(pipeline, supervisor) for pipeline in pipelines if pipeline.trigger]
    # Merged with others, they impose no executor. Alone, our executor also runs "Materialize all".
    alone = dg.Definitions(assets, schedules, sensors, jobs, bound, executor)
    return resolving_as(alone, assets, schedules, [*sensors, status_sensor(pipelines)], jobs, bound)


def _jobs(
    pipeline: Pipeline,
    step_assets: Mapping[str, dg.AssetsDefinition],
    executor: dg.ExecutorDefinition,
    taken_names: Collection[str],
) -> list[Any]:
    """Returns the pipeline's job, and its replay job unless it has only tasks."""
    description = pipeline.shown_prose.get("description")
    job = dg.define_asset_job(
        names.job_name(pipeline), list(step_assets.values()), description=description, executor_def=executor
    )
    record_assets = [step_assets[step.name] for step in pipeline.steps if step.gives.is_records]
    if not record_assets:
        return [job]
    replay_job = dg.define_asset_job(
        names.replay_job_name(pipeline, taken_names),
        record_assets,
        description=_REPLAY,
        tags={names.REPLAY_TAG: names.DEFAULT_RUN},
        executor_def=executor,
    )
    return [job, replay_job]


def _bind_resources(resources: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the resources by key, and the key of each service."""
    bound = {key: resource for key, resource in (_DEFAULTS | dict(resources)).items() if resource is not None}
    service_keys = {}
    for name in names.SERVICES:
        # A key that was left to other code is not ours to bind, so the service gets one with a prefix.
        key = name if name in bound else names.KEY_PREFIX + name
        service_keys[name] = key
        bound.setdefault(key, _DEFAULTS[name])
    return bound, service_keys
