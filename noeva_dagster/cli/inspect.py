"""`noeva inspect`."""

from pathlib import Path

import click

from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--encoding", help="Of a CSV file. By default UTF-8, or a guess that is marked as one.")
@click.option("--sheet", help="Of a workbook: a name or a position. By default the fullest.")
@click.option("--rows", type=click.IntRange(0), default=5, show_default=True, help="How many rows to show.")
def inspect(file: Path, encoding: str | None, sheet: str | None, rows: int) -> None:
    """Look at a CSV or xlsx file, and propose `parse` and `validate` steps to paste."""
    from noeva_dagster.inspection.report import inspect_file
    from noeva_dagster.model.options import check_encoding

    try:
        check_encoding(encoding or "utf-8")
        click.echo(inspect_file(file, encoding, sheet, rows))
    except (OptionError, UnreadableFile) as error:
        raise NoevaError(f"{file}: {error}") from None
