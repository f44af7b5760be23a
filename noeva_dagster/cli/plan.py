"""`noeva plan`."""

import json
from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="As one JSON document.")
@click.option("--markdown", is_flag=True, help="As a page, with a Mermaid graph.")
@click.option("--lock", "record", is_flag=True, help="Record the plan for this version. A change then needs a new one.")
def plan(file: Path, as_json: bool, markdown: bool, record: bool) -> None:
    """Show what a pipeline does, and how its versions differ."""
    from noeva_dagster.cli.plan_pages import as_markdown, as_text, overview
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.definition.lock import Lock

    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, not both")
    lock = Lock.of(load_pipeline(file))
    if record and lock.pipeline.is_sealed:
        raise click.UsageError("a lock holds the plan in clear; lock the definition before you seal it")
    if record:
        done = "is now locked" if lock.record() else "was already locked"
        click.echo(f"Version {lock.pipeline.version} of {lock.pipeline.name} {done} in {lock.path}", err=True)
    if as_json:
        click.echo(json.dumps(overview(lock), indent=2))
    elif markdown:
        click.echo("\n".join(as_markdown(overview(lock))))
    elif not record:
        click.echo("\n".join(as_text(overview(lock))))
