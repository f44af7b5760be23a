"""Dead letters as a table on the terminal, and as JSON lines."""

import json
from collections.abc import Iterator, Sequence

import click
import polars as pl

from noeva_dagster.cli import terminal
from noeva_dagster.cli.letter_listing import LetterQuery
from noeva_dagster.model.errors import cut
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import Record
from noeva_dagster.state.dead_letters import SCHEMA


def print_table(query: LetterQuery, limit: int) -> None:
    """Prints the first letters, and says how many more there are."""
    letters = query.letters(limit)
    if query.is_filtered or not query.pipeline.home.exists():
        _print_letters(letters, limit, total=letters.select(pl.len()).collect().item())
        return
    counts = query.dead_letters.counts()
    _print_letters(letters, limit, total=counts["open"])
    for state in ("fixed", "answered"):
        if counts.get(state):
            click.echo(f"{counts[state]:,} more are {state}, and wait for `noeva replay`.", err=True)


def _print_letters(letters: pl.LazyFrame, limit: int, total: int) -> None:
    shown = letters.head(limit).collect()
    if not total:
        terminal.console(stderr=True).print("No dead letters.")
        return
    columns = ["id", "state", "file", "line"]
    if not (shown["state"] != "open").any():
        columns.remove("state")
    table = terminal.table([*columns, "message", "record"], ["line"])
    table.columns[0].no_wrap = True
    for letter in shown.iter_rows(named=True):
        values = ", ".join(f"{name}={cut(as_text(value), 60)}" for name, value in json.loads(letter["record"]).items())
        cells = [letter[name] for name in columns]
        cells += [cut(letter["message"], 600), cut(values, 300)]
        table.add_row(*map(terminal.plain, cells))
    terminal.console().print(table)
    if total > limit:
        terminal.console(stderr=True).print(f"{limit:,} of {total:,} shown. For all, give --limit or --format.")


def print_history(entries: Sequence[Record]) -> None:
    if not entries:
        terminal.console(stderr=True).print("No corrections.")
        return
    table = terminal.table(["when", "who", "what", "id", "file", "line", "change"], ["line"])
    table.columns[3].no_wrap = True
    for entry in entries:
        changes = (
            f"{name}: {cut(as_text(change['old']), 60)} → {cut(change['new'], 60)}"
            for name, change in entry["changes"].items()
        )
        when = f"{entry['at'].astimezone():%Y-%m-%d %H:%M}"
        cells = [when, entry["who"], entry["state"], entry["id"], entry["file"], entry["line"], ", ".join(changes)]
        table.add_row(*map(terminal.plain, cells))
    terminal.console().print(table)


def as_jsonl(letters: pl.DataFrame) -> Iterator[bytes]:
    # `record` and `details` are JSON already, and go in as they are.
    others = pl.struct(pl.exclude("record", "details")).struct.json_encode().str.strip_suffix("}")
    line = pl.concat_str(others, pl.lit(',"record":'), "record", pl.lit(',"details":'), "details", pl.lit("}\n"))
    exported = letters.select(SCHEMA.names()).with_columns(pl.col("at").dt.to_string("%Y-%m-%dT%H:%M:%SZ"))
    for part in exported.iter_slices(50_000):
        yield part.select(line.str.join()).item().encode()
