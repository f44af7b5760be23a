"""Dead letters as a table on the terminal, as JSON lines, and as a sheet for a bookkeeper."""

import json
from collections.abc import Iterator

import polars as pl

from noeva_dagster.cli import terminal
from noeva_dagster.errors import cut
from noeva_dagster.formats.csv_writer import CsvWriter
from noeva_dagster.placeholders import as_text

_BEFORE_FIELDS, _AFTER_FIELDS = ["id", "file", "line", "message"], ["row", "step", "code", "state", "run_id"]


def print_table(letters: pl.LazyFrame, limit: int) -> None:
    shown, total = letters.head(limit).collect(), letters.select(pl.len()).collect().item()
    if not total:
        terminal.console(stderr=True).print("No dead letters.")
        return
    states = ["state"] if (shown["state"] != "open").any() else []
    table = terminal.table(["id", *states, "file", "line", "message", "record"], ["line"])
    table.columns[0].no_wrap = True
    for letter in shown.iter_rows(named=True):
        values = ", ".join(f"{name}={cut(as_text(value), 60)}" for name, value in json.loads(letter["record"]).items())
        cells = [letter[name] for name in ("id", *states, "file", "line")] + [
            cut(letter["message"], 400),
            cut(values, 300),
        ]
        table.add_row(*map(terminal.plain, cells))
    terminal.console().print(table)
    if total > limit:
        terminal.console(stderr=True).print(f"{limit:,} of {total:,} shown. For all, give --limit or --format.")


def as_jsonl(letters: pl.DataFrame) -> Iterator[bytes]:
    # `record` and `details` are JSON already, and go in as they are.
    others = pl.struct(pl.exclude("record", "details")).struct.json_encode().str.strip_suffix("}")
    line = pl.concat_str(others, pl.lit(',"record":'), "record", pl.lit(',"details":'), "details", pl.lit("}\n"))
    for part in letters.with_columns(pl.col("at").dt.to_string("%Y-%m-%dT%H:%M:%SZ")).iter_slices(50_000):
        yield part.select(line.str.join()).item().encode()


def as_sheet(letters: pl.DataFrame, form: str, delimiter: str) -> Iterator[bytes]:
    """A row for each dead letter, and a column for each field of the records."""
    records = [json.loads(record) for record in letters["record"]]
    own = {*_BEFORE_FIELDS, *_AFTER_FIELDS}
    fields = [
        pl.Series(f"record.{name}" if name in own else name, [_cell(record.get(name)) for record in records], pl.String)
        for name in dict.fromkeys(name for record in records for name in record)
    ]
    sheet = pl.DataFrame([*letters.select(_BEFORE_FIELDS), *fields, *letters.select(_AFTER_FIELDS)])
    if form == "csv":
        # Without the mark of utf-8-sig, Excel misreads accents.
        return next(CsvWriter(delimiter, "utf-8-sig").files(sheet, pl.Series([0], dtype=pl.UInt32)))
    from noeva_dagster.formats.xlsx_writer import MAX_CELL, write_xlsx

    return iter([write_xlsx(sheet.with_columns(pl.selectors.string().str.head(MAX_CELL)), "Dead letters")])


def _cell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else as_text(value)
