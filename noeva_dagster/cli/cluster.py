"""`noeva worker` and `copy-state`."""

import os

import click

from noeva_dagster.cli.services import nearest_workspace
from noeva_dagster.model.errors import NoevaError


@click.command()
@click.option("--slots", type=click.IntRange(1), default=1, show_default=True, help="Steps or shards at once.")
def worker(slots: int) -> None:
    """Run steps for the nearest workspace, as a Celery worker."""
    from noeva_dagster.orchestration.inner_executor import needing_cluster_extra
    from noeva_dagster.state.home import Home

    workspace = nearest_workspace()
    broker = Home.of(workspace).settings.broker
    if not broker:
        raise NoevaError("name the `broker` in resources/noeva.yaml first")
    os.chdir(workspace)
    with needing_cluster_extra():
        from noeva_dagster.orchestration.workers import work
    work(broker, slots)


@click.command("copy-state")
def copy_state() -> None:
    """Move the home's state, and Dagster's, into the PostgreSQL that resources/ names."""
    from noeva_dagster.orchestration.copy_state import copy_state

    rows, runs = copy_state(nearest_workspace())
    click.echo(f"Copied {rows:,} rows and {runs:,} of Dagster's runs. The old database is now operations.db.copied")
