"""Moves a home's two SQLite databases, its own and Dagster's, into PostgreSQL."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from filelock import Timeout
from sqlalchemy.dialects.postgresql import insert

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.orchestration.dagster_internals import InstanceRef, storage_tables
from noeva_dagster.orchestration.workspace import dagster_home, open_instance
from noeva_dagster.runs import retention
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import executions, metadata

_ROWS_AT_ONCE = 5000


def copy_state(workspace: Path) -> tuple[int, int]:
    """Returns how many rows it copied, and how many of Dagster's runs. If it is interrupted, it can be run again."""
    home = Home.of(workspace)
    if not home.settings.database:
        raise NoevaError("name the `database` in resources/noeva.yaml first")
    if not home.own_database.exists():
        raise NoevaError(f"there is no {home.own_database} to copy")
    with ExitStack() as stack:
        try:
            for name in (".serve", *retention.pipelines_in(home)):
                stack.enter_context(home.lock(name).acquire(timeout=0))
        except Timeout:
            raise NoevaError("stop `noeva serve`, and let every run end, before copying") from None
        with (
            Operations.open(home.own_database, home.store).connected() as old,
            Operations.open(home.settings.database, home.store).connected() as new,
        ):
            if new.scalar(sa.select(sa.func.count()).select_from(executions)):
                raise NoevaError(f"the database has runs already. If they are this home's, remove {home.own_database}")
            runs = _copy_dagster(home)
            rows = _copy(old, new, metadata.sorted_tables)
        home.own_database.rename(home.own_database.with_suffix(".db.copied"))
    return rows, runs


def _copy_dagster(home: Home) -> int:
    folder = str(dagster_home(home))
    local = InstanceRef.from_dir(folder, overrides={"storage": {"sqlite": {"base_dir": folder}}})
    with open_instance(home) as new, dg.DagsterInstance.from_ref(local) as old:
        if "postgres" not in type(new.run_storage).__module__:
            raise NoevaError(f"Dagster's own settings keep its storage out of PostgreSQL; see {folder}/dagster.yaml")
        runs = old.get_runs(ascending=True)
        for connect, tables in storage_tables():
            with connect(old) as source, connect(new) as target:
                has_tags = new.get_run_tag_keys()
                _copy(source, target, [table for table in tables if table.name != "run_tags" or not has_tags])
        for run in runs:
            new.event_log_storage.delete_events(run.run_id)
            for event in old.all_logs(run.run_id):
                new.event_log_storage.store_event(event)
    return len(runs)


def _copy(source: sa.Connection, target: sa.Connection, tables: Sequence[sa.Table]) -> int:
    """Numbered rows keep their order, and get their numbers from the target."""
    copied = 0
    for table in tables:
        columns = [column for column in table.c if column is not table.autoincrement_column]
        rows = iter(source.execute(sa.select(*columns).order_by(*table.primary_key)).mappings())
        while batch := [dict(row) for row in islice(rows, _ROWS_AT_ONCE)]:
            target.execute(insert(table).on_conflict_do_nothing(), batch)
            copied += len(batch)
    return copied
