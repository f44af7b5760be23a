"""`noeva dead-letters`."""

import json
import sys
from pathlib import Path

import click

from noeva_dagster.model.errors import OptionError, printable

_ANSWERS_WAIT = " `noeva replay` acts on the answers."
_TABLE_LIMIT = 50


@click.group("dead-letters")
def dead_letters() -> None:
    """Work with refused records."""


@dead_letters.command("list")
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--run", "run_id", metavar="RUN_ID", help="That run's, whatever their state. The id's start will do.")
@click.option(
    "--state", type=click.Choice(["open", "fixed", "discarded", "answered"]), help="Default: open, or with --run any."
)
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
    state: str | None,
    step: str | None,
    source: str | None,
    code: str | None,
    form: str | None,
    output: Path | None,
    limit: int | None,
    delimiter: str,
) -> None:
    """List the open dead letters of FILE's pipeline."""
    from noeva_dagster.cli import letter_exports as exports
    from noeva_dagster.cli.letter_listing import LetterQuery
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.fixing import Triage
    from noeva_dagster.triage.sheets import as_sheet

    form = _listing_format(form, output)
    pipeline = load_pipeline(definition)
    triage = Triage(pipeline)
    query = LetterQuery(pipeline, triage.letters, run_id=run_id, state=state, step=step, file=source, code=code)
    if form == "table":
        exports.print_table(query, limit or _TABLE_LIMIT)
        return
    letters = query.letters(limit)
    if limit:
        letters = letters.head(limit)
    chosen = letters.collect()
    chunks = exports.as_jsonl(chosen) if form == "jsonl" else as_sheet(triage, chosen, form, delimiter)
    with click.open_file(output or "-", "wb", atomic=bool(output)) as file:
        file.writelines(chunks)


def _listing_format(form: str | None, output: Path | None) -> str:
    if output:
        form = form or output.suffix.lower().removeprefix(".")
        if form not in ("jsonl", "csv", "xlsx"):
            raise click.UsageError("--output needs --format jsonl, csv or xlsx, or a name that ends in one")
        return form
    if form == "xlsx" and sys.stdout.isatty():
        raise click.UsageError("a workbook cannot be shown here; give --output FILE.xlsx")
    return form or "table"


@dead_letters.command()
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--set", "settings", multiple=True, metavar="FIELD=VALUE", help="As the file should have had it.")
@click.option("--from", "sheet", type=click.Path(path_type=Path, dir_okay=False), help="An export, edited and saved.")
@click.option("--encoding", default="utf-8", help="Of a CSV sheet. Excel's plain CSV is often cp1252.")
def fix(definition: Path, ids: tuple[str, ...], settings: tuple[str, ...], sheet: Path | None, encoding: str) -> int:
    """Record a correction, once it passes the contract. `noeva replay` then delivers it."""
    from noeva_dagster.cli.run import assignments
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.model.options import check_encoding
    from noeva_dagster.triage.fixing import Triage
    from noeva_dagster.triage.sheets import SheetEdits, edits_in

    is_by_sheet = sheet and not ids and not settings
    is_by_id = ids and settings and not sheet
    if not (is_by_sheet or is_by_id):
        raise click.UsageError("give an ID with --set FIELD=VALUE, or --from SHEET")
    try:
        check_encoding(encoding)
    except OptionError as mistake:
        raise click.BadParameter(str(mistake), param_hint="--encoding") from None
    triage = Triage(load_pipeline(definition))
    if sheet:
        returned = edits_in(triage, sheet.read_bytes(), encoding)
    else:
        returned = SheetEdits(edits=dict.fromkeys(ids, assignments(settings)))
    fixed, answered = returned.record(triage)
    if returned.closed:
        click.echo(f"{returned.closed:,} rows of the sheet are no open dead letters, and were passed over.", err=True)
    if answered:
        _report("Answered", answered, {}, _ANSWERS_WAIT)
    return _report("Fixed", fixed, returned.problems, " `noeva replay` delivers them.")


@dead_letters.command()
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.argument("choice")
def answer(definition: Path, ids: tuple[str, ...], choice: str) -> int:
    """Answer questions with one of their choices. `noeva replay` then acts on it."""
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.fixing import Triage

    choices = dict.fromkeys(ids, choice)
    problems = Triage(load_pipeline(definition)).answer(choices)
    return _report("Answered", len(choices) - len(problems), problems, _ANSWERS_WAIT)


@dead_letters.command()
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
def discard(definition: Path, ids: tuple[str, ...]) -> int:
    """Close dead letters. Their records then count as filtered."""
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.fixing import Triage

    problems = Triage(load_pipeline(definition)).discard(set(ids))
    return _report("Discarded", len(set(ids)) - len(problems), problems, "")


@dead_letters.command()
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
def reopen(definition: Path, ids: tuple[str, ...]) -> int:
    """Take back a fix, a discard or an answer, also after it was delivered."""
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.triage.fixing import Triage

    problems = Triage(load_pipeline(definition)).reopen(set(ids))
    return _report(
        "Reopened", len(set(ids)) - len(problems), problems, " `noeva replay` brings the deliveries in line."
    )


@dead_letters.command()
@click.argument("definition", metavar="FILE", type=click.Path(path_type=Path))
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--format", "form", type=click.Choice(["table", "jsonl"]), default="table")
def history(definition: Path, ids: tuple[str, ...], form: str) -> None:
    """Show who fixed, discarded, answered or reopened what, and when."""
    from noeva_dagster.cli.letter_exports import print_history
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.state import corrections

    pipeline = load_pipeline(definition)
    home = pipeline.home
    entries = corrections.history(home.operations, pipeline.name, ids) if home.exists() else []
    if form == "table":
        print_history(entries)
        return
    for entry in entries:
        click.echo(json.dumps(entry | {"at": f"{entry['at']:%Y-%m-%dT%H:%M:%SZ}"}, ensure_ascii=False))


def _report(done: str, count: int, problems: dict[str, str], advice: str) -> int:
    """Prints each problem and what was done, and returns the exit code."""
    for name, problem in problems.items():
        click.echo(printable(f"{name}: {problem}"), err=True)
    click.echo(f"{done} {count:,}.{advice if count else ''}", err=True)
    return 1 if problems else 0
