"""Pipelines as Dagster `Definitions`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.loading import definition_files, load_pipeline
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import DefinitionError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.assets import step_asset
from noeva_dagster.orchestration.dead_letter_asset import dead_letter_spec
from noeva_dagster.orchestration.executor import Conductor, Watcher
from noeva_dagster.orchestration.resources import ProcessLauncher, Store, params_resource


def load_definitions(folder: str | os.PathLike[str], resources: Mapping[str, Any] | None = None) -> dg.Definitions:
    """Every `pipeline.yaml` at or below this folder, and every other definition directly in it."""
    if not Path(folder).is_dir():
        raise DefinitionError(f"{folder}: no such folder")
    return build_definitions(map(load_pipeline, definition_files(Path(folder))), resources)


def build_definitions(
    pipelines: Iterable[Pipeline], resources: Mapping[str, Any] | None = None, *, watcher: Watcher | None = None
) -> dg.Definitions:
    """For each pipeline: an asset a step, its dead-letter asset, and a job."""
    by_name: dict[str, Pipeline] = {}
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = []
    jobs = []
    bound = {names.STORE: Store(), names.LAUNCHER: ProcessLauncher(), **(resources or {})}
    for pipeline in pipelines:
        if (twin := by_name.setdefault(dagster_name(pipeline.name), pipeline)) is not pipeline:
            raise DefinitionError(f"two pipelines are named `{pipeline.name}`: in {twin.folder} and {pipeline.folder}")
        steps = [step_asset(pipeline, step) for step in pipeline.steps]
        assets += [*steps, *([dead_letter_spec(pipeline, pipeline.dead_letters)] if pipeline.dead_letters else [])]
        jobs.append(dg.define_asset_job(names.job_name(pipeline), steps, description=pipeline.description))
    conductor = Conductor(list(by_name.values()), bound, watcher or Watcher())
    params = {names.params_key(pipeline): params_resource(pipeline, conductor) for pipeline in conductor.pipelines}
    return dg.Definitions(assets=assets, jobs=jobs, resources=bound | params, executor=conductor.executor())
