"""Dead letters as a sheet for a bookkeeper, and the edits in a sheet that comes back."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.formats.csv.csv_reader import first_lines
from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.formats.sheets import xlsx_reader
from noeva_dagster.formats.sheets.xlsx_writer import MAX_CELL, write_xlsx
from noeva_dagster.model.errors import NoevaError, UnreadableFile
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FAULT, KEY, LINE, TEXT, TYPED, Record
from noeva_dagster.triage.fix_checks import Cell
from noeva_dagster.triage.fixing import Triage, version_of
from noeva_dagster.triage.reformatting import is_reformatted, is_same_text, is_written_by_hand

_SHEET = "Dead letters"
# The titles of the columns that are no field of a record.
_BEFORE_FIELDS = ["id", "file", "line", "message"]
_AFTER_FIELDS = ["row", "step", "code", "state", "run_id"]
_AS_WRITTEN = "as written"
_VERSION = "as exported"
_ANSWER = "your answer"
_RESERVED_TITLES = {*_BEFORE_FIELDS, *_AFTER_FIELDS, _AS_WRITTEN, _VERSION, _ANSWER}


def _title(field_name: str) -> str:
    if field_name == TEXT:
        return _AS_WRITTEN
    if field_name in _RESERVED_TITLES:
        return f"record.{field_name}"
    return field_name


def as_sheet(triage: Triage, letters: pl.DataFrame, form: str, delimiter: str = ",") -> Iterator[bytes]:
    """Returns a sheet with a row for each dead letter, and a column for each field of the records."""
    shown = triage.shown(letters.select("id", "record", "state", "code", "row", KEY))
    records = [letter["values"] for letter in shown]
    versions = pl.Series(_VERSION, [letter["version"] for letter in shown], pl.String)
    field_names = dict.fromkeys(name for record in records for name in record)
    fields = [
        pl.Series(_title(name), [as_text(record.get(name)) for record in records], pl.String) for name in field_names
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

    def add_edits(self, letter_id: str, edits: dict[str, str]) -> None:
        first = self.edits.setdefault(letter_id, edits)
        if first != edits:
            self.problems[letter_id] = "is in the sheet twice, with different edits"

    def add_answer(self, letter_id: str, choice: str) -> None:
        first = self.answers.setdefault(letter_id, choice)
        if first != choice:
            self.problems[letter_id] = "is in the sheet twice, with different answers"

    def drop_rows_with_problems(self) -> None:
        for letter_id in self.problems:
            self.edits.pop(letter_id, None)
            self.answers.pop(letter_id, None)

    def record(self, triage: Triage) -> tuple[int, int]:
        """Returns how many fixes and how many answers it recorded. Why any other was not is added to `problems`."""
        not_fixed = triage.fix(self.edits, self.versions)
        not_answered = triage.answer(self.answers, self.versions)
        self.problems |= not_fixed | not_answered
        return len(self.edits) - len(not_fixed), len(self.answers) - len(not_answered)


def edits_in(triage: Triage, content: bytes, encoding: str = "utf-8") -> SheetEdits:
    """Reads an exported sheet that someone has edited and saved, as a workbook or as CSV."""
    sheet = _ReturnedSheet.read(content, encoding)
    ids = sheet.ids()
    letters = triage.find(ids)
    titles = _RESERVED_TITLES | {_title(name) for letter in letters.values() for name in letter["values"]}
    comparer = _RowComparer(triage, titles, sheet.is_our_workbook)
    returned = SheetEdits(problems=sheet.unreadable_lines)
    for letter_id, row in zip(ids, sheet.rows, strict=True):
        letter = letters.get(letter_id)
        if letter is None:
            returned.closed += 1
            continue
        # A sheet without the column is taken to be from before any correction.
        version = _text_under(row, _VERSION) or version_of(letter["record"], 0)
        returned.versions[letter_id] = version
        if letter["choices"]:
            choice = _text_under(row, _ANSWER).lower()
            if choice:
                returned.add_answer(letter_id, choice)
            continue
        changes = comparer.changes(row, letter, version)
        if changes.doubts:
            returned.problems[letter_id] = (
                f"{changes.doubts[0]} may be the spreadsheet's own reading; give it with --set, or use the xlsx export"
            )
        elif changes.edits:
            returned.add_edits(letter_id, changes.edits)
    returned.drop_rows_with_problems()
    return returned


@dataclass(frozen=True)
class _ReturnedSheet:
    rows: list[Record]
    unreadable_lines: dict[str, str]  # why, by a name such as "line 7"
    is_our_workbook: bool

    @classmethod
    def read(cls, content: bytes, encoding: str) -> "_ReturnedSheet":
        is_workbook = content.startswith(b"PK")
        options = ParseOptions(format="xlsx") if is_workbook else _csv_options(content, encoding)
        found = options.read_rows(io.BytesIO(content))
        if found.problem:
            problem = str(found.problem).replace("set `encoding` to", "give --encoding")
            raise NoevaError(f"the sheet cannot be read: {problem}")
        rows = [row for part in found.passed for row in part.iter_rows(named=True)]
        unreadable_lines = {}
        for part in found.refused:
            for line, fault in part.select(LINE, FAULT).iter_rows():
                unreadable_lines[f"line {line}"] = fault["cause"]
        if rows and _heading(rows[0], "id") is None:
            raise NoevaError("the sheet has no column `id`; edit one from `noeva dead-letters list --format xlsx`")
        is_ours = is_workbook and any(_SHEET in sheet.title for sheet in xlsx_reader.sheets(io.BytesIO(content)))
        return cls(rows, unreadable_lines, is_ours)

    def ids(self) -> list[str]:
        return [_text_under(row, "id") for row in self.rows]


def _csv_options(content: bytes, encoding: str) -> ParseOptions:
    """A field's name may hold another delimiter, so the one is taken by which the header has most of our titles."""
    options = ParseOptions(format="csv", encoding=encoding)
    try:
        lines = first_lines(io.BytesIO(content), options.encoding)
    except UnreadableFile:  # reading the rows will say why
        return options
    header = next((line for line in lines if not line.is_blank), None)
    if header is None:
        return options

    def title_count(delimiter: str) -> int:
        return len(_RESERVED_TITLES.intersection(map(_folded, header.readings[delimiter])))

    return options.model_copy(update={"delimiter": max(header.readings, key=title_count)})


@dataclass
class _RowChanges:
    edits: dict[str, str]  # the new value, by field
    doubts: list[str]  # changes that a person or the spreadsheet may have made, in words


@dataclass(frozen=True)
class _RowComparer:
    """Tells what a person changed in a row from what the spreadsheet only wrote in another form."""

    triage: Triage
    titles: Collection[str]
    is_our_workbook: bool

    def changes(self, row: Record, letter: Record, version: str) -> _RowChanges:
        failing = {error["field"] for error in letter["errors"]}
        changes = self._compare(row, letter["values"], failing)
        if version != letter["version"] and (changes.edits or changes.doubts):
            # The letter was corrected after the export, so the row may differ though nobody touched it.
            return self._compare(row, self.triage.values_at(letter, version), failing)
        return changes

    def _compare(self, row: Record, values: Record, failing: set[str]) -> _RowChanges:
        changes = _RowChanges({}, [])
        for name in dict.fromkeys([*values, *failing]):
            heading = _heading(row, _title(name), self.titles)
            if name == TEXT or heading is None or row[heading] is None:
                continue
            old = as_text(values.get(name))
            new = row[heading]
            if is_same_text(old[:MAX_CELL], new) or is_same_text(old, new):
                continue
            is_typed = heading in (row.get(TYPED) or ())
            if not is_reformatted(old, new) or (name in failing and self._is_deliberate(new, is_typed)):
                changes.edits[name] = Cell(new) if is_typed else _without_formula_guard(new)
            elif name in failing:
                changes.doubts.append(f"{name}: {new!r} for {old!r}")
        return changes

    def _is_deliberate(self, new: str, is_typed: bool) -> bool:
        """Tells whether a person must have chosen this other form of the same number or date."""
        if self.is_our_workbook:
            return True  # every cell there is text, and no spreadsheet converts that unasked
        return not is_typed and is_written_by_hand(new)


def _without_formula_guard(text: str) -> str:
    return re.sub(r"^'(?=[=+\-@])", "", text)


def _text_under(row: Record, title: str) -> str:
    """Returns the cell's text without padding, which is empty if the sheet lacks the column."""
    heading = _heading(row, title)
    if heading is None:
        return ""
    text: str = row[heading] or ""
    return text.strip()


def _heading(row: Record, title: str, titles: Collection[str] = ()) -> str | None:
    """Returns the title as the sheet now has it: perhaps padded, or in another case if none of `titles` is alike."""
    if title in row:
        return title
    needs_case = any(other != title and _folded(other) == _folded(title) for other in titles)
    plain = str.strip if needs_case else _folded
    return next((heading for heading in row if plain(heading) == plain(title)), None)


def _folded(title: str) -> str:
    return title.strip().casefold()
