"""`noeva runs`, `trace` and `gc`."""

import json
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
    from noeva_dagster.cli.run_history import print_balance, print_runs, runs_as_json
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state.home import Home

    if file:
        pipeline = load_pipeline(file)
        home = pipeline.home
        filters = {"pipeline": pipeline.name}
    else:
        home = Home.of(Path.cwd())
        filters = {}
    most = None if run_id else limit
    found = home.operations.executions(most, **filters) if home.exists() else []
    if run_id:
        found = [run for run in found if run["id"].startswith(run_id)]
        if not found:
            raise NoevaError(f"no run's id starts with `{run_id}`")

    if as_json:
        click.echo(runs_as_json(found))
    elif found:
        print_runs(found)
        print_balance(found[0])
    else:
        click.echo(f"No runs in {home.path}", err=True)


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
        click.echo(json.dumps([found.as_json() for found in traces]))
        return
    if not traces:
        click.echo("No kept run has such a record.", err=True)
    shown_run = None
    for found in traces:
        if found.run_id != shown_run:
            if shown_run:
                click.echo()
            click.echo(f"In run {found.run_id}:")
            shown_run = found.run_id
        place = f"{found.file}"
        if found.line:
            place += f", line {found.line}"
        if found.row:
            place += f", row {found.row}"
        values = ", ".join(f"{name}={cut(value, 40)}" for name, value in found.values.items())
        click.echo()
        click.echo(printable(f"{place}: {cut(values, 300)}"))
        for stop in found.stops:
            click.echo(printable(f"  {stop.step}: {stop.what}"))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, exists=True), required=False)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("--keep-days", type=click.FloatRange(0), help="Default: 30, or what resources/noeva.yaml says.")
@click.option("--keep-runs", type=click.IntRange(1), help="Of each pipeline, however old. Default: 5, likewise.")
def gc(file: Path | None, dry_run: bool, keep_days: float | None, keep_runs: int | None) -> None:
    """Remove old runs' records and the files that only they kept, from the nearest home or from FILE's."""
    from noeva_dagster.orchestration.upkeep import collect_garbage

    folder = file or Path.cwd()
    if folder.is_file():
        folder = folder.parent
    collected = collect_garbage(folder.resolve(), dry_run, keep_days, keep_runs)
    did = "Would remove" if dry_run else "Removed"
    what = f"{counted(len(collected.runs), 'run')} and {counted(collected.files, 'kept file')}"
    click.echo(f"{did} {what}: {collected.size / 1e6:,.1f} MB")
    for name in collected.busy:
        click.echo(f"`{name}` is running, so its runs were left for next time", err=True)
