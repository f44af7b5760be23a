"""Pipelines as Dagster `Definitions`."""

import logging
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.loading import load_each
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import DefinitionError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.assets import step_asset
from noeva_dagster.orchestration.automation import schedule_of, sensor_of
from noeva_dagster.orchestration.dead_letter_asset import dead_letter_spec
from noeva_dagster.orchestration.executor import RunSupervisor, Watcher
from noeva_dagster.orchestration.resources import ProcessLauncher, Store, Vault, params_resource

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
    if broken and not pipelines:
        raise next(iter(broken.values()))
    for error in broken.values():
        logging.getLogger(__name__).warning("Not loaded: %s", error)
    notices = [_notice(file.relative_to(folder), error) for file, error in broken.items()]
    definitions = build_definitions(pipelines, resources)
    return dg.Definitions.merge(definitions, dg.Definitions(assets=notices)) if notices else definitions


def _notice(file: Path, error: DefinitionError) -> dg.AssetSpec:
    key = ["not_loaded", re.sub(r"\W", "_", file.as_posix(), flags=re.ASCII)]
    return dg.AssetSpec(key, description=textwrap.indent(str(error), "    "), group_name="not_loaded")


def build_definitions(
    pipelines: Iterable[Pipeline], resources: Mapping[str, Any] | None = None, *, watcher: Watcher | None = None
) -> dg.Definitions:
    """For each pipeline: an asset a step, its dead-letter asset, a job and a replay job, its schedule and sensor."""
    by_name: dict[str, Pipeline] = {}
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = []
    jobs = []
    bound = {names.STORE: Store(), names.LAUNCHER: ProcessLauncher(), names.VAULT: Vault(), **(resources or {})}
    for pipeline in pipelines:
        if (twin := by_name.setdefault(dagster_name(pipeline.name), pipeline)) is not pipeline:
            raise DefinitionError(f"two pipelines are named `{pipeline.name}`: in {twin.folder} and {pipeline.folder}")
        steps = [step_asset(pipeline, step) for step in pipeline.steps]
        assets += [*steps, *([dead_letter_spec(pipeline, pipeline.dead_letters)] if pipeline.dead_letters else [])]
        jobs.append(
            dg.define_asset_job(names.job_name(pipeline), steps, description=pipeline.shown_prose.get("description"))
        )
        if of_records := [asset for asset, step in zip(steps, pipeline.steps, strict=True) if step.gives.is_records]:
            jobs.append(
                dg.define_asset_job(
                    f"{names.job_name(pipeline)}_replay",
                    of_records,
                    description=_REPLAY,
                    tags={names.REPLAY_TAG: names.DEFAULT_RUN},
                )
            )
    supervisor = RunSupervisor(list(by_name.values()), bound, watcher or Watcher())
    params = {names.params_key(pipeline): params_resource(pipeline, supervisor) for pipeline in supervisor.pipelines}
    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        schedules=[schedule_of(pipeline) for pipeline in supervisor.pipelines if pipeline.schedule],
        sensors=[sensor_of(pipeline, supervisor) for pipeline in supervisor.pipelines if pipeline.trigger],
        resources=bound | params,
        executor=supervisor.executor(),
    )
