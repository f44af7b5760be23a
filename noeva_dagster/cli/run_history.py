"""Past runs, as `noeva runs` prints them."""

import json
from collections.abc import Sequence
from datetime import UTC

import sqlalchemy as sa

from noeva_dagster.cli import terminal
from noeva_dagster.cli.balance import steps_table
from noeva_dagster.model.errors import counted
from noeva_dagster.state.summary import Summary


def runs_as_json(runs: Sequence[sa.RowMapping]) -> str:
    summaries = []
    for run in runs:
        without_summary = {"name": run["pipeline"], "run_id": run["id"], "status": run["status"]}
        summaries.append(run["metrics"] or without_summary)
    return json.dumps(summaries)


def print_runs(runs: Sequence[sa.RowMapping]) -> None:
    numbers = ["steps ok", "dead letters", "time"]
    table = terminal.table(["run", "pipeline", "started", "status", *numbers], numbers)
    for run in runs:
        started = run["started_at"].replace(tzinfo=UTC).astimezone()
        summary = run["metrics"]
        figures = []
        if summary:
            steps_ok = f"{summary['steps_ok']}/{summary['steps_total']}"
            figures = [steps_ok, f"{summary['dead_letters']:,}", terminal.duration(run["duration_ms"])]
        status = terminal.status(run["status"])
        table.add_row(run["id"], run["pipeline"], f"{started:%Y-%m-%d %H:%M:%S}", status, *figures)
    terminal.console().print(table)


def print_balance(run: sa.RowMapping) -> None:
    """Prints nothing for a run that has not ended."""
    if not run["metrics"]:
        return
    steps = Summary(**run["metrics"]).steps
    files_in = sum(step.records_in for step in steps if step.action == "read")
    files_out = sum(step.records_in for step in steps if step.action == "write")
    heading = f"\nRun {run['id'][:8]}: {counted(files_in, 'file')} in, {files_out:,} out\n"
    terminal.console().print(heading, steps_table(steps))
