"""Proposes the options of `parse` that give a file's rows."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import polars as pl

from noeva_dagster.formats.banks import camt, mt940, ofx
from noeva_dagster.formats.banks.statements import START_BYTES
from noeva_dagster.formats.csv import csv_reader
from noeva_dagster.formats.lines import Line
from noeva_dagster.formats.registry import READERS, ParseOptions
from noeva_dagster.formats.rows import Rows
from noeva_dagster.formats.sheets import html_reader, ods_reader, xls_reader, xlsx_reader
from noeva_dagster.formats.sheets.sheets import Sheet, chosen_sheets
from noeva_dagster.formats.signatures import is_html, is_ods
from noeva_dagster.inspection import documents
from noeva_dagster.inspection.table import FoundTable, find_table
from noeva_dagster.inspection.vocabulary import WINDOWS_ENCODINGS
from noeva_dagster.inspection.words import language_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.options import FILLED

_GUESSED = "a guess, as the file is not UTF-8; if accents look wrong above, give --encoding"


@dataclass
class Parsing:
    options: dict[str, Any]
    notes: dict[str, str] = field(default_factory=dict)  # by option, or by the pattern of a rule in `skip`
    table: FoundTable | None = None
    above: list[Line] = field(default_factory=list)  # the lines before the table
    lines: list[Line] = field(default_factory=list)  # the first of the file
    has_quotes: bool = False

    @property
    def headings(self) -> dict[str, str]:
        """By field."""
        if self.table is None:
            return {name: name for name in self.options["columns"]}
        return dict(zip(self.options["columns"], [*self.table.names, *[""] * self.table.width], strict=False))

    @property
    def is_typed(self) -> bool:
        """Whether the format has its own fields."""
        return READERS[self.options["format"]].contract is not None

    def read(self, stream: BinaryIO, **others: Any) -> Rows:
        stream.seek(0)
        options = ParseOptions.model_validate(
            self.options | others | ({} if self.is_typed else {"emit": "partial"}), context=FILLED
        )
        return options.read_rows(stream)

    def with_table(self, lines: list[Line]) -> "Parsing":
        self.table, self.lines = (table := find_table(lines)), lines
        self.above = [line for line in lines if line.number < table.first.number and not line.is_blank]
        if self.options["format"] == "csv":
            self.has_quotes = any('"' in line.text for line in lines)
            self.options["delimiter"] = "tab" if table.delimiter == "\t" else table.delimiter
        if table.names:
            self.notes["columns"] = f"the header is line {table.first.number}"
        else:
            self.options["header"], self.notes["header"] = False, "the first line holds figures, and no names"
        self.options["columns"] = table.columns
        return self


def propose_parsing(stream: BinaryIO, encoding: str | None, sheet: str | None) -> Parsing:
    start = stream.read(START_BYTES)
    stream.seek(0)
    given = {"encoding": encoding} if encoding else {}
    first = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"PK\x03\x04"):
        is_open = is_ods(start)
        return _workbook("ods" if is_open else "xlsx", (ods_reader if is_open else xlsx_reader).sheets(stream), sheet)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return _workbook("xls", xls_reader.sheets(stream), sheet)
    if start.startswith(b"PAR1\x15"):
        return Parsing(documents.parquet_options(stream))
    for format_, is_one in (("camt", camt.is_camt), ("ofx", ofx.is_ofx), ("mt940", mt940.is_mt940)):
        if is_one(start):
            needs_one = format_ == "mt940" and not encoding and not _is_utf8(stream)
            return Parsing(
                {"format": format_} | ({"encoding": "cp1252"} if needs_one else given),
                {"encoding": _GUESSED} if needs_one else {},
            )
    if is_html(start):
        return _page(stream, encoding)
    if re.match(rb"<[?!A-Za-z]", first):
        return Parsing(documents.xml_options(stream) | given)
    if re.match(rb'\[\s*[{\]]|\{\s*["}]', first):
        return Parsing(documents.json_options(stream, encoding) | given)
    return _text(
        stream, encoding or ("utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None)
    )


def _workbook(format_: str, sheets: list[Sheet], sheet: str | None) -> Parsing:
    chosen = int(sheet) if sheet and sheet.isdecimal() else sheet
    heads = {found.title: found.first_lines() for found in chosen_sheets(sheets, chosen)}
    ranks = {
        title: find_table(lines).rank for title, lines in heads.items() if not all(line.is_blank for line in lines)
    }
    best = max(ranks, key=lambda title: (*ranks[title][:2], sum(len(line.text) for line in heads[title])), default="")
    parsing = Parsing({"format": format_} | ({"sheet": best} if sheet or len(ranks) > 1 else {}))
    if others := [repr(title) for title in ranks if title != best]:
        parsing.notes["sheet"] = f"the fullest table; to see {', '.join(others)}, give --sheet"
    return parsing.with_table(heads.get(best, []))


def _page(stream: BinaryIO, encoding: str | None) -> Parsing:
    parsing = Parsing({"format": "html"})
    if encoding is None and b"charset" not in stream.read(4096).lower() and not _is_utf8(stream):
        encoding, parsing.notes["encoding"] = "cp1252", _GUESSED
    parsing.options |= {"encoding": encoding} if encoding else {}
    stream.seek(0)
    return parsing.with_table(html_reader.sheet(stream, encoding).first_lines())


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


def _text(stream: BinaryIO, encoding: str | None) -> Parsing:
    parsing = Parsing({"format": "csv"})
    if encoding is None and not _is_utf8(stream):
        lines = _lines(stream, "latin-1")
        if sum(bool(re.search(r"[\xc0-\xff]{4}", line.text)) for line in lines) > len(lines) / 4:
            raise UnreadableFile("the file is neither UTF-8 nor in Latin letters; give --encoding, such as cp1251")
        encoding = WINDOWS_ENCODINGS.get(language_of(find_table(_lines(stream, "iso8859-2")).names), "cp1252")
        parsing.notes["encoding"] = _GUESSED
    parsing.options |= {"encoding": encoding} if encoding else {}
    lines = _lines(stream, encoding or "utf-8")
    if any(re.search(r'\\"(?![,;\t|]|$)', line.text) for line in lines):
        stream.seek(0)
        parsing.options["quoting"], parsing.notes["quoting"] = "backslash", 'a quote inside a field is written \\"'
        return parsing.with_table(csv_reader.first_lines(stream, encoding or "utf-8", "backslash"))
    parsing.with_table(lines)
    if parsing.has_quotes and _has_no_quoting(parsing, stream):
        parsing.options["quoting"], parsing.notes["quoting"] = "none", "only as text do its quotes leave whole rows"
    return parsing


def _has_no_quoting(parsing: Parsing, stream: BinaryIO) -> bool:
    def flaws(rows: Rows) -> tuple[bool, int]:
        return rows.problem is not None, sum(part.height for part in rows.refused)

    if (usual := flaws(parsing.read(stream))) == (False, 0):
        return False
    if flaws(bare := parsing.read(stream, quoting="none")) >= usual:
        return False
    is_quoted = pl.any_horizontal(pl.col(pl.String).str.contains(r'^\s*"[^"]*"\s*$')).any()
    return not any(part.select(is_quoted).item() for part in bare.passed)
