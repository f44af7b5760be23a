"""What someone's asset gets when it takes one of ours as an input: the records of a materialization, or an error."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path

import dagster as dg
import polars as pl

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import visible
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.dagster_internals import note_input_version, run_handing_on
from noeva_dagster.state.dead_letters import SCHEMA, DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder

_PAGE = 50  # materializations
_DEAD_LETTER_PARTITION = re.compile(r"[0-9-]{10}T[0-9:]{8}Z_(?P<run>[0-9a-f]{8})")


@dataclass(frozen=True)
class StepSource:
    """Where an asset's records are. It travels in the asset's metadata."""

    pipeline: str
    folder: str  # of the definition
    step: str | None = None  # none for the dead letters
    gives_records: bool = True

    def as_metadata(self) -> dict[str, object]:
        return {names.SOURCE_METADATA: asdict(self)}

    @classmethod
    def of(cls, asset: dg.OutputContext) -> "StepSource":
        fields = asset.definition_metadata[names.SOURCE_METADATA]
        if isinstance(fields, dg.MetadataValue):
            fields = fields.value
        return cls(**fields)


def load_input(context: dg.InputContext) -> pl.DataFrame:
    assert context.upstream_output is not None
    source = StepSource.of(context.upstream_output)
    home = Home.of(Path(source.folder))
    if source.step is None:
        partition = context.partition_key if context.has_partition_key else ""
        return _dead_letters(home, source.pipeline, partition)
    if not source.gives_records:
        raise NoevaError(f"`{source.step}` is a task, and gives no records. To come after it, name it in `deps`")

    materialization = _materialization(context)
    folder = _run_folder(home, source.pipeline, _storing_run(materialization))
    return visible(folder.records(source.step))


def _materialization(context: dg.InputContext) -> dg.EventLogRecord:
    """Returns the one that this Dagster run made or took over from the run that it re-executes, else the latest."""
    key = context.asset_key
    dagster_run_id = run_handing_on(context)
    if dagster_run_id is not None:
        made = _made_by(context.instance, key, dagster_run_id)
        note_input_version(context, made)
        return made
    return _latest(context.instance, key)


def _latest(instance: dg.DagsterInstance, key: dg.AssetKey) -> dg.EventLogRecord:
    """Asks the asset's record. In the event log an older one comes first, once the latest one's run is deleted."""
    assets = instance.get_asset_records([key])
    latest = assets[0].asset_entry.last_materialization_record if assets else None
    if latest is None:
        raise NoevaError(
            f"this Dagster instance shows no materialization of `{key.to_user_string()}` to take. Materialize it "
            "first. A run outside Dagster shows here only if DAGSTER_HOME names this instance"
        )
    return latest


def _made_by(instance: dg.DagsterInstance, key: dg.AssetKey, dagster_run_id: str) -> dg.EventLogRecord:
    cursor = None
    while True:
        page = instance.fetch_materializations(key, limit=_PAGE, cursor=cursor)
        for materialization in page.records:
            if materialization.run_id == dagster_run_id:
                return materialization
        if not page.has_more:
            raise NoevaError(
                f"Dagster no longer shows what run {dagster_run_id[:8]} made of `{key.to_user_string()}`. "
                "Materialize it again"
            )
        cursor = page.cursor


def _storing_run(materialization: dg.EventLogRecord) -> str:
    """Returns the id of the pipeline's run. Under another executor, one Dagster run may hold several of those."""
    assert materialization.asset_materialization is not None
    noted = materialization.asset_materialization.metadata.get(names.RUN_METADATA)
    if noted is not None:
        return str(noted.value)
    if not materialization.run_id:
        raise NoevaError("the latest materialization was only reported, and has no records. Materialize the step")
    return materialization.run_id  # a materialization that release 0.2 stored names no run


def _run_folder(home: Home, pipeline: str, start: str) -> RunFolder:
    """Returns the folder of the run whose id starts like this."""
    run_ids = home.operations.run_ids(pipeline) if home.exists() else []
    if not any(run_id.startswith(start) for run_id in run_ids):
        raise NoevaError(
            f"Dagster shows run {start[:8]} of `{pipeline}`, which is not in the home {home.path}. It was run with "
            "another profile or home. Run the pipeline in this one"
        )
    folder = home.run_folder(pipeline, home.find_run(pipeline, start))
    if not folder.path.exists():
        raise NoevaError(f"Dagster shows run {start[:8]} of `{pipeline}`, whose records are no longer kept")
    return folder


def _dead_letters(home: Home, pipeline: str, partition: str) -> pl.DataFrame:
    """Returns the dead letters of the partition's run, or the open ones to an asset without such partitions."""
    ours = _DEAD_LETTER_PARTITION.fullmatch(partition)
    if ours:
        folder = _run_folder(home, pipeline, ours["run"])
        letters = DeadLetters(home, pipeline).of_run(folder.run_id)
    else:
        letters = DeadLetters(home, pipeline).open()
    return letters.select(SCHEMA.names()).collect()
