"""Dagster resources: the store, the launcher, the vault, and each pipeline's params."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.orchestration import inputs
from noeva_dagster.orchestration.executor import ACTIVE, RunSupervisor
from noeva_dagster.orchestration.foreign_executor import UnderForeignExecutor, statuses_within
from noeva_dagster.orchestration.run_status import tag_status
from noeva_dagster.orchestration.step_processes import die_with_parent, interrupted_with
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.security.vault import VaultAccess
from noeva_dagster.state.home import Home


class Store(dg.ConfigurableIOManager):
    """The records of each step, kept by run in NOEVA_HOME.

    Any other asset can take a step as its input, and gets a polars frame: the records of the materialization that
    Dagster shows. The dead-letter asset gives the open dead letters, or to an asset with its partitions, that run's.
    """

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The step stores its records itself."""

    def load_input(self, context: dg.InputContext) -> pl.DataFrame:
        return inputs.load_input(context)


class ProcessLauncher(dg.ConfigurableResource[Any], Launcher):
    """Starts programs: no shell, a process group each, a timeout, and only the variables allowed.

    Any asset or op can use `run` and `folder`. Nothing that they start or make outlives the call.
    """

    base_dir: str | None = None

    def default_base(self) -> str:
        return self.base_dir or super().default_base()


class Vault(dg.ConfigurableResource[Any], VaultAccess):
    """The secrets of `noeva vault`. Any asset or op can use `get` and `masked`."""

    def get(self, name: str) -> str:
        return self.of(Home.of(Path.cwd())).get(name)

    def masked(self, text: str) -> str:
        return self.of(Home.of(Path.cwd())).masks.text(text)


def params_resource(pipeline: Pipeline, supervisor: RunSupervisor) -> dg.ResourceDefinition:
    """Returns a resource whose config is the params, and whose value is the run that the steps belong to."""
    schema = {name: _launchpad_field(pipeline, default) for name, default in pipeline.defaults.items()}

    @dg.resource(config_schema=schema, description=f"The params of {pipeline.name}.")
    def params(context: dg.InitResourceContext) -> Iterator[PipelineRun | UnderForeignExecutor]:
        run, instance = context.run, context.instance
        assert run is not None and instance is not None
        if active := ACTIVE.get((run.run_id, pipeline.name)):
            yield active
            return
        joined = PipelineRun.joined(pipeline, run.run_id)
        if joined and not joined.request.in_one_step:
            die_with_parent()  # this is the process of one step
            with interrupted_with(joined):
                yield joined
            return
        try:
            yield UnderForeignExecutor(pipeline, run, instance)
        finally:
            tag_status(statuses_within(supervisor.pipelines, run.run_id), run.run_id, instance)

    return params


def _launchpad_field(pipeline: Pipeline, default: Any) -> dg.Field:
    # A text stays one: the launchpad's YAML would otherwise read 0042 as a number.
    is_text = isinstance(default, str)
    kind = str if is_text else dg.Any
    if pipeline.is_sealed:
        return dg.Field(kind, is_required=False)
    return dg.Field(kind, default_value=str(default) if is_text else default)
