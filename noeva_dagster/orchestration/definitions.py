"""Pipelines as Dagster `Definitions`."""

import logging
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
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
    every = list(pipelines)
    for position, pipeline in enumerate(every):
        if error := clash(pipeline, every[:position]):
            raise error
    return _definitions(every, resources or {}, watcher or Watcher(), [])


def _definitions(
    pipelines: list[Pipeline], resources: Mapping[str, Any], watcher: Watcher, notices: list[dg.AssetSpec]
) -> dg.Definitions:
    bound, keys = _bound(resources)
    supervisor = RunSupervisor(pipelines, {name: bound[key] for name, key in keys.items()}, watcher)
    executor, taken = supervisor.executor(), {name for each in pipelines for name in claimed_names(each)}
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [*notices]
    jobs = []
    for pipeline in pipelines:
        steps = [step_asset(pipeline, step, keys) for step in pipeline.steps]
        assets += [*steps, *([dead_letter_spec(pipeline, pipeline.dead_letters)] if pipeline.dead_letters else [])]
        job = partial(dg.define_asset_job, executor_def=executor)
        jobs.append(job(names.job_name(pipeline), steps, description=pipeline.shown_prose.get("description")))
        if of_records := [asset for asset, step in zip(steps, pipeline.steps, strict=True) if step.gives.is_records]:
            taken.add(name := names.replay_job_name(pipeline, taken))
            jobs.append(job(name, of_records, description=_REPLAY, tags={names.REPLAY_TAG: names.DEFAULT_RUN}))
        bound[names.params_key(pipeline)] = params_resource(pipeline, supervisor)
    schedules = [schedule_of(pipeline) for pipeline in pipelines if pipeline.schedule]
    sensors = [sensor_of(pipeline, supervisor) for pipeline in pipelines if pipeline.trigger]
    # Merged with others, they impose no executor. Alone, our executor also runs "Materialize all".
    alone = dg.Definitions(assets, schedules, sensors, jobs, bound, executor)
    return resolving_as(alone, assets, schedules, [*sensors, status_sensor(pipelines)], jobs, bound)


def _bound(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The resources by key, and the key of each service."""
    bound = {key: each for key, each in (_DEFAULTS | dict(given)).items() if each is not None}
    keys = {name: name if name in bound else names.OWN + name for name in names.SERVICES}
    return {key: _DEFAULTS[name] for name, key in keys.items()} | bound, keys
