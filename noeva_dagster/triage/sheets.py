"""Dead letters as a sheet for a bookkeeper, and the edits in a sheet that comes back."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.formats.sheets.xlsx_writer import MAX_CELL, write_xlsx
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FAULT, KEY, LINE, TEXT, TYPED, Record
from noeva_dagster.triage.fix_checks import Cell
from noeva_dagster.triage.fixing import Triage, version_of
from noeva_dagster.triage.reformatting import is_reformatted, is_same_text, is_written_by_hand

_BEFORE_FIELDS, _AFTER_FIELDS = ["id", "file", "line", "message"], ["row", "step", "code", "state", "run_id"]
_AS_WRITTEN, _SHEET, _VERSION = "as written", "Dead letters", "as exported"
_ANSWER = "your answer"
_OWN = {*_BEFORE_FIELDS, *_AFTER_FIELDS, _AS_WRITTEN, _VERSION, _ANSWER}


def _title(name: str) -> str:
    return _AS_WRITTEN if name == TEXT else f"record.{name}" if name in _OWN else name


def as_sheet(triage: Triage, letters: pl.DataFrame, form: str, delimiter: str = ",") -> Iterator[bytes]:
    """A row for each dead letter, and a column for each field of the records."""
    shown = triage.shown(letters.select("id", "record", "state", "code", "row", KEY))
    records, versions = (
        [each["values"] for each in shown],
        pl.Series(_VERSION, [each["version"] for each in shown], pl.String),
    )
    fields = [
        pl.Series(_title(name), [as_text(record.get(name)) for record in records], pl.String)
        for name in dict.fromkeys(name for record in records for name in record)
    ]
    if (letters["choices"].list.len() > 0).any():
        fields.insert(0, pl.Series(_ANSWER, [""] * letters.height))
    sheet = pl.DataFrame([*letters.select(_BEFORE_FIELDS), *fields, *letters.select(_AFTER_FIELDS), versions])
    if form == "csv":
        # Without the mark of utf-8-sig, Excel misreads accents.
        return next(CsvWriter(delimiter, "utf-8-sig").files(sheet, pl.Series([0], dtype=pl.UInt32)))
    return iter([write_xlsx(sheet.with_columns(pl.selectors.string().str.head(MAX_CELL)), _SHEET)])


@dataclass
class SheetEdits:
    edits: dict[str, dict[str, str]] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # as the sheet showed them
    closed: int = 0  # rows whose dead letter is no longer open

    def record(self, triage: Triage) -> tuple[int, int]:
        """How many fixes and how many answers were recorded. Why any other was not is added to `problems`."""
        not_fixed = triage.fix(self.edits, self.versions)
        not_answered = triage.answer(self.answers, self.versions)
        self.problems |= not_fixed | not_answered
        return len(self.edits) - len(not_fixed), len(self.answers) - len(not_answered)


def edits_in(triage: Triage, content: bytes, encoding: str = "utf-8") -> SheetEdits:
    is_workbook = content.startswith(b"PK")
    options = ParseOptions(format="xlsx") if is_workbook else ParseOptions(format="csv", encoding=encoding)
    found = options.read_rows(io.BytesIO(content))
    if found.problem:
        raise NoevaError(f"the sheet cannot be read: {found.problem}".replace("set `encoding` to", "give --encoding"))
    rows = [row for part in found.passed for row in part.iter_rows(named=True)]
    if (key := _heading(rows[0], "id") if rows else "id") is None:
        raise NoevaError("the sheet has no column `id`; edit one from `noeva dead-letters list --format xlsx`")
    returned, letters = SheetEdits(), triage.find([row[key].strip() for row in rows])
    for line, fault in (each for part in found.refused for each in part.select(LINE, FAULT).iter_rows()):
        returned.problems[f"line {line}"] = fault["cause"]
    # In our own workbook every cell is text, and no spreadsheet converts that unasked.
    is_ours = is_workbook and _SHEET.encode() in zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    titles = _OWN | {_title(name) for letter in letters.values() for name in letter["values"]}
    for row in rows:
        if (letter := letters.get(name := row[key].strip())) is None:
            returned.closed += 1
            continue
        # A sheet without the column is taken to be from before any correction.
        version = (row.get(_heading(row, _VERSION) or "") or "").strip() or version_of(letter["record"], 0)
        returned.versions[name] = version
        if letter["choices"]:
            choice = (row.get(_heading(row, _ANSWER) or "") or "").strip().lower()
            if choice and returned.answers.setdefault(name, choice) != choice:
                returned.problems[name] = "is in the sheet twice, with different answers"
            continue
        edits, doubts = _edits(row, letter, titles, is_ours)
        if version != letter["version"] and (edits or doubts):
            edits, doubts = _edits(row, letter | {"values": triage.values_at(letter, version)}, titles, is_ours)
        if doubts:
            returned.problems[name] = (
                f"{doubts[0]} may be the spreadsheet's own reading; give it with --set, or use the xlsx export"
            )
        elif edits and returned.edits.setdefault(name, edits) != edits:
            returned.problems[name] = "is in the sheet twice, with different edits"
    returned.edits = {name: edits for name, edits in returned.edits.items() if name not in returned.problems}
    returned.answers = {name: choice for name, choice in returned.answers.items() if name not in returned.problems}
    return returned


def _heading(row: Record, title: str, titles: Collection[str] = ()) -> str | None:
    """The title as the sheet now has it: perhaps padded, or in another case if no other of `titles` is alike."""
    if title in row:
        return title
    needs_case = any(other != title and _folded(other) == _folded(title) for other in titles)
    plain = str.strip if needs_case else _folded
    return next((heading for heading in row if plain(heading) == plain(title)), None)


def _folded(title: str) -> str:
    return title.strip().casefold()


def _edits(row: Record, letter: Record, titles: Collection[str], is_ours: bool) -> tuple[dict[str, str], list[str]]:
    edits, doubts, failing = {}, [], {error["field"] for error in letter["errors"]}
    for name in dict.fromkeys([*letter["values"], *failing]):
        if name == TEXT or (heading := _heading(row, _title(name), titles)) is None or (new := row[heading]) is None:
            continue
        old, is_cell = as_text(letter["values"].get(name)), heading in (row.get(TYPED) or ())
        if is_same_text(old[:MAX_CELL], new) or is_same_text(old, new):
            continue
        if not is_reformatted(old, new) or (name in failing and (is_ours or (not is_cell and is_written_by_hand(new)))):
            edits[name] = Cell(new) if is_cell else re.sub(r"^'(?=[=+\-@])", "", new)
        elif name in failing:
            doubts.append(f"{name}: {new!r} for {old!r}")
    return edits, doubts
