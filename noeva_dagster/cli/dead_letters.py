"""`noeva dead-letters`."""

import sys
from pathlib import Path

import click

from noeva_dagster.errors import NoevaError, nearest


@click.group("dead-letters")
def dead_letters() -> None:
    """Work with refused records."""


@dead_letters.command("list")
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--run", "run_id", metavar="RUN_ID", help="That run's, whatever their state. The id's start will do.")
@click.option("--step", help="Only those of this step.")
@click.option("--file", "source", metavar="NAME", help="Only those from this file.")
@click.option("--code", help="Only those with this code, such as ragged_row.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl", "csv", "xlsx"]),
    help="Default: a table, or what the name of --output says.",
)
@click.option("--output", "-o", type=click.Path(path_type=Path, dir_okay=False), help="Write to this file.")
@click.option("--limit", type=click.IntRange(1), help="At most this many. Default: 50 in a table, else all.")
@click.option("--delimiter", type=click.Choice([",", ";"]), default=",", help="For CSV.")
def list_letters(
    definition: Path,
    run_id: str | None,
    step: str | None,
    source: str | None,
    code: str | None,
    form: str | None,
    output: Path | None,
    limit: int | None,
    delimiter: str,
) -> None:
    """List the open dead letters of FILE's pipeline."""
    import polars as pl

    from noeva_dagster.cli import letter_exports as exports
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state.dead_letters import SCHEMA, DeadLetters
    from noeva_dagster.state.home import Home

    form = form or (output.suffix.lower()[1:] if output else "table")
    if form not in (("jsonl", "csv", "xlsx") if output else ("table", "jsonl", "csv", "xlsx")):
        raise click.UsageError("--output needs --format jsonl, csv or xlsx, or a name that ends in one")
    if form == "xlsx" and not output and sys.stdout.isatty():
        raise click.UsageError("a workbook cannot be shown here; give --output FILE.xlsx")
    pipeline = load_pipeline(definition)
    if step and step not in pipeline.graph.steps:
        raise NoevaError(f"unknown step `{step}`; {nearest(step, pipeline.graph.steps)}")
    home = Home.of(pipeline.folder)
    letters = pl.LazyFrame(schema=SCHEMA)
    if run_id:
        letters = DeadLetters(home, pipeline.name).of_run(home.find_run(pipeline.name, run_id))
    elif home.exists():
        letters = DeadLetters(home, pipeline.name).open()
    for name, wanted in (("step", step), ("file", source), ("code", code)):
        letters = letters.filter(pl.col(name) == wanted) if wanted else letters

    if form == "table":
        exports.print_table(letters, limit or 50)
        return
    chosen = (letters.head(limit) if limit else letters).collect()
    chunks = exports.as_jsonl(chosen) if form == "jsonl" else exports.as_sheet(chosen, form, delimiter)
    with click.open_file(output or "-", "wb", atomic=bool(output)) as file:
        file.writelines(chunks)
