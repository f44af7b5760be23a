"""`noeva status`."""

import json
from pathlib import Path

import click

from noeva_dagster.model.errors import printable


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="As one JSON document.")
def status(file: Path, as_json: bool) -> int:
    """Say what is open and what is due. Exits 0 if the destinations are as they should be, else 2."""
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.status import Status

    pipeline = load_pipeline(file)
    found = Status.of(pipeline)
    findings = found.findings()
    if as_json:
        counts = {"refused": found.refused, "questions": found.questions, "due": len(found.due)}
        click.echo(json.dumps({"name": pipeline.name, "is_right": not findings, **counts, "findings": findings}))
    elif findings:
        click.echo("\n".join([f"{pipeline.name}:", *(f"  {printable(line)}" for line in findings)]))
    else:
        click.echo(f"{pipeline.name}: nothing is open or due, and the destinations are as they should be")
    return 2 if findings else 0
