"""Reads a file through its format's reader alone, which takes a fraction of the time of a run."""

import io
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import FAULT, LINE, ROW, alike, fields_of


@dataclass
class Refusal:
    row: int
    line: int | None
    code: str
    message: str
    fields: list[str]  # those that it blames
    record: dict


@dataclass
class Parsed:
    table: pl.DataFrame  # the rows that passed, with `_row` and `_line`
    refused: list[Refusal]
    problem: UnreadableFile | None  # why the file, or the rest of it, was refused
    found: int
    filtered: int
    warnings: list[str]

    @property
    def is_clean(self):
        return self.problem is None and not self.refused

    def rows(self, *names):
        """Returns these columns of the rows that passed, or all their fields."""
        if self.table.is_empty():
            return []
        return self.table.select(names or fields_of(self.table)).rows()

    def column(self, name):
        return [value for (value,) in self.rows(name)]


def parse(content, **options):
    """Reads text or bytes with these options of `parse`. The format is CSV unless they name another."""
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    rows = ParseOptions(**{"format": "csv"} | options).read_rows(stream)
    passed = rows.passed
    table = pl.concat(alike(passed), how="diagonal") if passed else pl.DataFrame()
    refused = [_refusal(record) for frame in rows.refused for record in frame.to_dicts()]
    refused.sort(key=lambda refusal: refusal.row)
    assert rows.found == table.height + len(refused) + rows.filtered
    return Parsed(table, refused, rows.problem, rows.found, rows.filtered, rows.warnings)


def why_unreadable(content, **options):
    """Returns the message of a file that is refused as a whole."""
    parsed = parse(content, **options)
    assert parsed.problem is not None
    assert parsed.found == 0
    return str(parsed.problem)


def _refusal(record):
    fault = record.pop(FAULT)
    fields = [error["field"] for error in fault["errors"]]
    return Refusal(record.pop(ROW), record.pop(LINE), fault["code"], fault["message"], fields, record)
