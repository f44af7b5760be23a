"""`noeva runs`."""

import json
from datetime import UTC
from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many runs to show.")
@click.option("--json", "as_json", is_flag=True, help="Print the runs' summaries as a JSON list.")
def runs(file: Path | None, limit: int, as_json: bool) -> None:
    """List past runs, newest first: of FILE's pipeline, or of all."""
    from noeva_dagster.cli import terminal
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state.home import Home

    pipeline = load_pipeline(file) if file else None
    home = Home.of(pipeline.folder if pipeline else Path.cwd())
    rows = (
        home.operations.executions(limit, **({"pipeline": pipeline.name} if pipeline else {})) if home.exists() else []
    )
    if as_json:
        running = [{"name": row["pipeline"], "run_id": row["id"], "status": row["status"]} for row in rows]
        click.echo(json.dumps([row["metrics"] or brief for row, brief in zip(rows, running, strict=True)]))
        return
    if not rows:
        click.echo(f"No runs in {home.path}", err=True)
        return
    numbers = ["steps ok", "dead letters", "time"]
    table = terminal.table(["run", "pipeline", "started", "status", *numbers], numbers)
    for row in rows:
        started = row["started_at"].replace(tzinfo=UTC).astimezone()
        figures = []
        if summary := row["metrics"]:
            steps = f"{summary['steps_ok']}/{summary['steps_total']}"
            figures = [steps, f"{summary['dead_letters']:,}", terminal.duration(row["duration_ms"])]
        table.add_row(
            row["id"], row["pipeline"], f"{started:%Y-%m-%d %H:%M:%S}", terminal.status(row["status"]), *figures
        )
    terminal.console().print(table)
