"""Proposes the options of `parse` that give a file's rows."""

import codecs
import re
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.formats.csv import csv_reader
from noeva_dagster.formats.lines import Line
from noeva_dagster.formats.registry import READERS, ParseOptions
from noeva_dagster.formats.rows import Rows
from noeva_dagster.formats.sheets import html_reader, ods_reader, xls_reader, xlsx_reader
from noeva_dagster.formats.sheets.sheets import Sheet, chosen_sheets
from noeva_dagster.formats.signatures import STATEMENT_BYTES, format_of, marked_encoding
from noeva_dagster.inspection import documents
from noeva_dagster.inspection.table import FoundTable, TableRank, find_table
from noeva_dagster.inspection.vocabulary import WINDOWS_ENCODINGS
from noeva_dagster.inspection.words import is_calendar_word, language_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.options import FILLED

_WORKBOOKS = {"ods": ods_reader.sheets, "xlsx": xlsx_reader.sheets, "xls": xls_reader.sheets}
_GUESSED = "a guess, as the file is not UTF-8; if accents look wrong above, give --encoding"


@dataclass
class Parsing:
    """Holds the options proposed for `parse`, and what was seen of the file on the way."""

    options: dict[str, Any]
    notes: dict[str, str] = field(default_factory=dict)  # by option, or by the pattern of a rule in `skip`
    table: FoundTable | None = None
    above: list[Line] = field(default_factory=list)  # the lines before the table
    lines: list[Line] = field(default_factory=list)  # the first of the file
    has_quotes: bool = False

    @property
    def headings(self) -> dict[str, str]:
        """Gives each field's heading, which is empty for a column that has none."""
        if self.table is None:
            return {name: name for name in self.options["columns"]}
        return dict(zip(self.options["columns"], chain(self.table.names, repeat("")), strict=False))

    @property
    def is_typed(self) -> bool:
        """Says whether the format has its own fields, as a bank's has."""
        return READERS[self.options["format"]].contract is not None

    def add(self, option: str, value: Any, note: str) -> None:
        self.options[option] = value
        self.notes[option] = note

    def skip(self, rule: dict[str, str], why: str) -> None:
        rules = self.options.setdefault("skip", [])
        if rule not in rules:
            rules.append(rule)
            self.notes[pattern_of(rule)] = why

    def read(self, stream: BinaryIO, **others: Any) -> Rows:
        options = self.options | others
        if not self.is_typed:
            options["emit"] = "partial"
        stream.seek(0)
        return ParseOptions.model_validate(options, context=FILLED).read_rows(stream)

    def with_table(self, lines: list[Line]) -> "Parsing":
        table = find_table(lines)
        self.table = table
        self.lines = lines
        self.above = [line for line in lines if line.number < table.first.number and not line.is_blank]
        if self.options["format"] == "csv":
            self.has_quotes = any('"' in line.text for line in lines)
            self.options["delimiter"] = "tab" if table.delimiter == "\t" else table.delimiter
        if table.names:
            self.notes["columns"] = f"the header is line {table.first.number}"
        else:
            self.add("header", False, "the first line holds figures, and no names")
        self.options["columns"] = table.columns
        if self.options["format"] == "csv" and table.is_unlike_its_header:
            self.add("ragged_rows", "allow", "most rows have another width than the header, and fit its headings")
        return self


def pattern_of(skip_rule: dict[str, str]) -> str:
    return skip_rule["line"] if "line" in skip_rule else skip_rule["matches"]


def propose_parsing(stream: BinaryIO, encoding: str | None, sheet: str | None) -> Parsing:
    start = stream.read(STATEMENT_BYTES)
    stream.seek(0)
    format_ = format_of(start)
    if format_ in _WORKBOOKS:
        return _workbook(format_, _WORKBOOKS[format_](stream), sheet)
    if format_ == "parquet":
        return Parsing(documents.parquet_options(stream))
    if format_ == "html":
        return _page(stream, encoding)
    if format_ == "csv":
        return _csv(stream, encoding)

    if format_ == "xml":
        parsing = Parsing(documents.xml_options(stream))
    elif format_ == "json":
        parsing = Parsing(documents.json_options(stream, encoding))
    else:
        parsing = Parsing({"format": format_})
    if encoding:
        parsing.options["encoding"] = encoding
    elif format_ == "mt940" and not _is_utf8(stream):
        parsing.add("encoding", "cp1252", _GUESSED)
    return parsing


def _workbook(format_: str, sheets: list[Sheet], sheet: str | None) -> Parsing:
    chosen = int(sheet) if sheet and sheet.isdecimal() else sheet
    first_lines = {found.title: found.first_lines() for found in chosen_sheets(sheets, chosen)}
    filled = [title for title, lines in first_lines.items() if not all(line.is_blank for line in lines)]
    best = max(filled, key=lambda title: _sheet_rank(first_lines[title]), default="")
    parsing = Parsing({"format": format_})
    if len(filled) > 1:
        others = ", ".join(repr(title) for title in filled if title != best)
        parsing.add("sheet", _sheet_option(best, sheets), f"the fullest table; to see {others}, give --sheet")
    elif sheet:
        parsing.options["sheet"] = _sheet_option(best, sheets)
    return parsing.with_table(first_lines.get(best, []))


def _sheet_option(title: str, sheets: list[Sheet]) -> str | int:
    """Names a sheet by its position if its title has a month or a year, which the next file's will not have."""
    has_period = any(map(is_calendar_word, re.findall(r"[^\W\d_]+", title))) or re.search(r"20\d\d", title)
    return [sheet.title for sheet in sheets].index(title) + 1 if has_period else title


def _sheet_rank(lines: list[Line]) -> TableRank:
    """Weighs a sheet by its length, as the weights of tables compare only within one sheet."""
    return find_table(lines).rank._replace(weight=sum(len(line.text) for line in lines))


def _page(stream: BinaryIO, encoding: str | None) -> Parsing:
    parsing = Parsing({"format": "html"})
    if encoding:
        parsing.options["encoding"] = encoding
    elif b"charset" not in stream.read(4096).lower() and not _is_utf8(stream):
        parsing.add("encoding", "cp1252", _GUESSED)
    stream.seek(0)
    sheet = html_reader.sheet(stream, parsing.options.get("encoding"))
    return parsing.with_table(sheet.first_lines())


def _is_utf8(stream: BinaryIO) -> bool:
    stream.seek(0)
    try:
        for _ in codecs.iterdecode(stream, "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _lines(stream: BinaryIO, encoding: str) -> list[Line]:
    stream.seek(0)
    return csv_reader.first_lines(stream, encoding)


def _csv(stream: BinaryIO, encoding: str | None) -> Parsing:
    parsing = Parsing({"format": "csv"})
    if encoding:
        parsing.options["encoding"] = encoding
    elif marked_encoding(stream.read(2)) == "utf-16":
        parsing.options["encoding"] = "utf-16"
    elif not _is_utf8(stream):
        parsing.add("encoding", _windows_encoding(stream), _GUESSED)
    encoding = str(parsing.options.get("encoding", "utf-8"))
    lines = _lines(stream, encoding)
    if any(re.search(r'\\"(?![,;\t|]|$)', line.text) for line in lines):
        parsing.add("quoting", "backslash", 'a quote inside a field is written \\"')
        stream.seek(0)
        return parsing.with_table(csv_reader.first_lines(stream, encoding, "backslash"))
    parsing.with_table(lines)
    if parsing.has_quotes and _has_no_quoting(parsing, stream):
        parsing.add("quoting", "none", "only as text do its quotes leave whole rows")
    return parsing


def _windows_encoding(stream: BinaryIO) -> str:
    """Guesses the encoding from the language of the header. Whole words beyond ASCII show another alphabet."""
    lines = _lines(stream, "latin-1")
    in_another_alphabet = sum(bool(re.search(r"[\xc0-\xff]{4}", line.text)) for line in lines)
    if in_another_alphabet > len(lines) / 4:
        raise UnreadableFile("the file is neither UTF-8 nor in Latin letters; give --encoding, such as cp1251")
    headings = find_table(_lines(stream, "iso8859-2")).names
    return WINDOWS_ENCODINGS.get(language_of(headings), "cp1252")


class _Flaws(NamedTuple):
    """Ranks a way of reading a file. The lower is the better."""

    breaks: bool
    refused: int

    @classmethod
    def of(cls, rows: Rows) -> "_Flaws":
        return cls(rows.problem is not None, sum(part.height for part in rows.refused))


def _has_no_quoting(parsing: Parsing, stream: BinaryIO) -> bool:
    """Says whether the file reads better with its quotes as text, and no cell is then left in quotes."""
    flaws = _Flaws.of(parsing.read(stream))
    if not flaws.breaks and not flaws.refused:
        return False
    unquoted = parsing.read(stream, quoting="none")
    if _Flaws.of(unquoted) >= flaws:
        return False
    is_quoted = pl.any_horizontal(pl.col(pl.String).str.contains(r'^\s*"[^"]*"\s*$')).any()
    return not any(part.select(is_quoted).item() for part in unquoted.passed)
