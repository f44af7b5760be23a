"""`noeva runs`, `trace` and `gc`."""

import json
from datetime import UTC
from pathlib import Path

import click

from noeva_dagster.model.errors import NoevaError, counted, cut, printable


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many runs to show.")
@click.option("--json", "as_json", is_flag=True, help="Print the runs' summaries as a JSON list.")
@click.option("--run", "run_id", metavar="RUN_ID", help="Only this run. The id's start will do.")
def runs(file: Path | None, limit: int, as_json: bool, run_id: str | None) -> None:
    """List past runs, newest first, of FILE's pipeline or of all; then the balance of the first."""
    from noeva_dagster.cli import terminal
    from noeva_dagster.cli.balance import steps_table
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state.home import Home
    from noeva_dagster.state.summary import Summary

    pipeline = load_pipeline(file) if file else None
    home = pipeline.home if pipeline else Home.of(Path.cwd())
    own = {"pipeline": pipeline.name} if pipeline else {}
    rows = home.operations.executions(None if run_id else limit, **own) if home.exists() else []
    if run_id and not (rows := [row for row in rows if row["id"].startswith(run_id)]):
        raise NoevaError(f"no run's id starts with `{run_id}`")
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
            ok = f"{summary['steps_ok']}/{summary['steps_total']}"
            figures = [ok, f"{summary['dead_letters']:,}", terminal.duration(row["duration_ms"])]
        table.add_row(
            row["id"], row["pipeline"], f"{started:%Y-%m-%d %H:%M:%S}", terminal.status(row["status"]), *figures
        )
    terminal.console().print(table)
    if summary := rows[0]["metrics"]:
        steps = Summary(**summary).steps
        files = [sum(step.records_in for step in steps if step.action == action) for action in ("read", "write")]
        terminal.console().print(
            f"\nRun {rows[0]['id'][:8]}: {counted(files[0], 'file')} in, {files[1]:,} out\n", steps_table(steps)
        )


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--where", multiple=True, required=True, metavar="FIELD=VALUE", help="May be repeated.")
@click.option("--run", "run_id", metavar="RUN_ID", help="Default: the run that put such a record where it is.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many records to follow.")
@click.option("--json", "as_json", is_flag=True, help="As a JSON list.")
def trace(file: Path, where: tuple[str, ...], run_id: str | None, limit: int, as_json: bool) -> None:
    """Show where each matching record came from, and where it ended."""
    from noeva_dagster.cli.run import assignments
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.trace import trace as follow

    traces = follow(load_pipeline(file).bind(), assignments(where), run_id, limit)
    if as_json:
        click.echo(json.dumps([each.as_json() for each in traces]))
        return
    if not traces:
        click.echo("No kept run has such a record.", err=True)
    shown_run = None
    for each in traces:
        if each.run_id != shown_run:
            click.echo(("\n" if shown_run else "") + f"In run {each.run_id}:")
            shown_run = each.run_id
        place = "".join(f", {name} {number}" for name, number in (("line", each.line), ("row", each.row)) if number)
        values = ", ".join(f"{name}={cut(value, 40)}" for name, value in each.values.items())
        lines = [f"{each.file}{place}: {cut(values, 300)}", *(f"  {stop.step}: {stop.what}" for stop in each.stops)]
        click.echo("\n" + "\n".join(map(printable, lines)))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, exists=True), required=False)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("--keep-days", type=click.FloatRange(0), help="Default: 30, or what resources/noeva.yaml says.")
@click.option("--keep-runs", type=click.IntRange(1), help="Of each pipeline, however old. Default: 5, likewise.")
def gc(file: Path | None, dry_run: bool, keep_days: float | None, keep_runs: int | None) -> None:
    """Remove old runs' records and the files that only they kept, from the nearest home or from FILE's."""
    from noeva_dagster.orchestration.upkeep import collect_garbage

    folder = (file.parent if file and file.is_file() else file or Path.cwd()).resolve()
    collected = collect_garbage(folder, dry_run, keep_days, keep_runs)
    did = "Would remove" if dry_run else "Removed"
    what = f"{counted(len(collected.runs), 'run')} and {counted(collected.files, 'kept file')}"
    click.echo(f"{did} {what}: {collected.size / 1e6:,.1f} MB")
    for name in collected.busy:
        click.echo(f"`{name}` is running, so its runs were left for next time", err=True)
