"""All that is used of Dagster beyond its public API. `tests/test_internals.py` fails when any of it moves."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.data_version import extract_data_version_from_entry
from dagster._core.errors import DagsterUnknownStepStateError as DagsterUnknownStepStateError
from dagster._core.execution.context.data_version_cache import InputAssetVersionInfo
from dagster._core.execution.context.output import RUN_ID_PLACEHOLDER
from dagster._core.execution.retries import RetryMode as RetryMode
from dagster._core.instance.ref import InstanceRef as InstanceRef
from dagster._utils.schedules import cron_string_iterator as cron_string_iterator

STORAGE_MODULES = ["dagster._core.storage.runs", "dagster._core.storage.event_log"]  # slow to import
NO_COMPUTE_LOGS = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def executor_of(definition: dg.ExecutorDefinition, context: dg.InitExecutorContext, **config: Any) -> dg.Executor:
    assert definition.executor_creation_fn is not None
    return definition.executor_creation_fn(context._replace(executor_config={"retries": {"enabled": {}}, **config}))


def with_executor(plan_context: Any, executor: Any) -> Any:
    return type(plan_context)(plan_context.plan_data, plan_context.log, executor, plan_context.output_capture)


def run_handing_on(context: dg.InputContext) -> str | None:
    """Returns the Dagster run whose output this input is, or None if the asset was not among those chosen."""
    assert context.upstream_output is not None
    run_id = context.upstream_output.run_id
    return None if run_id == RUN_ID_PLACEHOLDER else run_id


def note_input_version(context: dg.InputContext, taken: dg.EventLogRecord) -> None:
    """Dagster assumes that an input is its asset's latest materialization, though another run may have made that."""
    versions: Any = context.step_context.input_asset_records
    versions[context.asset_key] = InputAssetVersionInfo(
        storage_id=taken.storage_id,
        event_type=dg.DagsterEventType.ASSET_MATERIALIZATION,
        data_version=extract_data_version_from_entry(taken.event_log_entry),
        run_id=taken.run_id,
        timestamp=taken.timestamp,
    )


def resolving_as(alone: dg.Definitions, *parts: Any) -> dg.Definitions:
    """Returns what is `Definitions(*parts)` to code that merges it, and `alone` to Dagster if loaded as it is."""

    class Definitions(dg.Definitions):
        def get_repository_def(self) -> dg.RepositoryDefinition:
            return alone.get_repository_def()

    return Definitions(*parts)


def dev_command() -> Any:
    from dagster._cli.dev import dev_command

    return dev_command


def storage_tables() -> list[tuple[Callable[[Any], Any], list[Any]]]:
    """Returns, for each storage of an instance, how to connect to it and its tables apart from the events."""
    from dagster._core.storage.event_log.schema import DynamicPartitionsTable
    from dagster._core.storage.runs.schema import BulkActionsTable, RunsTable, RunTagsTable, SnapshotsTable
    from dagster._core.storage.schedules.schema import InstigatorsTable, JobTable, JobTickTable

    return [
        (lambda instance: instance.run_storage.connect(), [SnapshotsTable, RunsTable, RunTagsTable, BulkActionsTable]),
        (lambda instance: instance.schedule_storage.connect(), [JobTable, InstigatorsTable, JobTickTable]),
        (lambda instance: instance.event_log_storage.index_connection(), [DynamicPartitionsTable]),
    ]


def event_files(instance: dg.DagsterInstance) -> dict[str, Path]:
    """Returns the SQLite file of each run's events, by run id. Other storages have no such files."""
    from dagster._core.storage.event_log import SqliteEventLogStorage

    events = instance.event_log_storage
    if not isinstance(events, SqliteEventLogStorage):
        return {}
    return {run_id: Path(events.path_for_shard(run_id)) for run_id in events.get_all_run_ids()}


def connect_to_sqlite_with(
    instance: dg.DagsterInstance, engine_for: Callable[[str], AbstractContextManager[sa.Engine]]
) -> None:
    """Makes the instance's SQLite storages get their engines from `engine_for`, which takes a URL."""
    from dagster._core.storage.event_log import SqlEventLogStorageMetadata, SqliteEventLogStorage
    from dagster._core.storage.runs import SqliteRunStorage

    runs: Any = instance.run_storage
    events: Any = instance.event_log_storage

    @contextmanager
    def connect_to_runs() -> Iterator[sa.Connection]:
        with engine_for(runs._conn_string) as engine, engine.begin() as connection:
            yield connection

    @contextmanager
    def connect_to_events(shard: str) -> Iterator[sa.Connection]:
        with events._db_lock, engine_for(events.conn_string_for_shard(shard)) as engine:
            if shard not in events._initialized_dbs:
                prepare(shard, engine)
            with engine.begin() as connection:
                yield connection

    def prepare(shard: str, engine: sa.Engine) -> None:
        if not Path(events.path_for_shard(shard)).exists():
            # In one transaction, where Dagster would flush the new file for each table and index.
            with engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                SqlEventLogStorageMetadata.create_all(connection)
        events._initdb(engine)
        events._initialized_dbs.add(shard)

    if type(runs) is SqliteRunStorage:
        vars(runs)["connect"] = connect_to_runs
    if type(events) is SqliteEventLogStorage:
        vars(events)["_connect"] = connect_to_events
