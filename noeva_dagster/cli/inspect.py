"""`noeva inspect`."""

import sys
from pathlib import Path

import click

from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile, printable


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--encoding", help="Of a text file. By default UTF-8, or a guess that is marked as one.")
@click.option("--sheet", help="Of a workbook: a name or a position. By default the one with the fullest table.")
@click.option("--rows", type=click.IntRange(0), default=5, show_default=True, help="How many rows to show.")
@click.option("--layout", type=click.Path(path_type=Path), help="Write a layout to this new file, in place of steps.")
@click.option("--no-library", is_flag=True, help="Propose from the file alone, even if a built-in layout reads it.")
def inspect(
    file: Path, encoding: str | None, sheet: str | None, rows: int, layout: Path | None, no_library: bool
) -> None:
    """Look at a data file, and propose `parse` and `validate` steps to paste, or a layout.

    It tries the built-in layouts first. Where the file leaves two readings, it asks on a terminal, and otherwise
    shows both.
    """
    from noeva_dagster.inspection.known_files import known_file
    from noeva_dagster.inspection.layout_file import conflicts, write_copy

    known = None if no_library or encoding or sheet else known_file(file)
    if known is None:
        _propose(file, encoding, sheet, rows, layout)
    elif layout is None:
        click.echo(known.as_steps(rows))
    else:
        write_copy(known.text, layout)
        lines = [*known.comments(rows), f"Wrote {layout}, a copy of that layout.", *conflicts(file, layout)]
        click.echo("\n".join(map(printable, lines)))


def _propose(file: Path, encoding: str | None, sheet: str | None, rows: int, layout: Path | None) -> None:
    from noeva_dagster.inspection.findings import inspect_file
    from noeva_dagster.inspection.layout_file import remarks, write_layout
    from noeva_dagster.inspection.report import as_steps, comments
    from noeva_dagster.model.options import check_encoding

    try:
        check_encoding(encoding or "utf-8")
        findings = inspect_file(file, encoding, sheet)
    except (OptionError, UnreadableFile) as error:
        raise NoevaError(f"{file}: {error}") from None
    if sys.stdin.isatty() and sys.stderr.isatty():
        findings.settle(_ask)
    if layout is None:
        click.echo(as_steps(findings, rows))
        return
    write_layout(findings, layout)
    lines = [*comments(findings, rows), f"Wrote {layout}.", *remarks(findings, file, layout)]
    click.echo("\n".join(map(printable, lines)))


def _ask(field: str, meanings: list[str]) -> int | None:
    lines = [f"How is {field} to be read?", *(f"  {n}. {meaning}" for n, meaning in enumerate(meanings, 1))]
    click.echo("\n".join(map(printable, lines)), err=True)
    chosen = click.prompt("Its number, or 0 to decide later", 0, type=click.IntRange(0, len(meanings)), err=True)
    return chosen - 1 if chosen else None
