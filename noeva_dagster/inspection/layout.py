"""Proposes the options of `parse`."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from noeva_dagster.formats import csv_reader
from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plain_name
from noeva_dagster.formats.options import Source
from noeva_dagster.formats.sheets import chosen_sheets
from noeva_dagster.model.errors import UnreadableFile


@dataclass
class Layout:
    options: dict[str, Any]
    notes: dict[str, str] = field(default_factory=dict)  # by option
    above: list[Line] = field(default_factory=list)  # the lines before the table


def propose_layout(stream: BinaryIO, encoding: str | None, sheet: str | None) -> Layout:
    start = stream.read(4)
    stream.seek(0)
    if start.startswith(b"PK"):
        layout, lines = _workbook(stream, sheet)
    else:
        marked = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
        layout, lines = _text(stream, encoding or marked)
    lines = [line for line in lines if not line.is_blank]
    if not lines:
        raise UnreadableFile("the file is empty")

    delimiter, width = _commonest_shape(lines)
    rows = [(line, line.readings[delimiter]) for line in lines]
    header, first_row = _header_and_first_row(rows, width, padded=layout.options["format"] == "csv")
    if layout.options["format"] == "csv":
        layout.options["delimiter"] = "tab" if delimiter == "\t" else delimiter
    if header is None:
        layout.options["header"] = False
    names = header.readings[delimiter] if header else []
    used = max(filled_width(cells) for line, cells in rows if len(cells) <= width or line is (header or first_row))
    layout.options["columns"] = _columns([*names, *[""] * used][:used])
    layout.above = lines[: lines.index(header or first_row)]
    return layout


def _workbook(stream: BinaryIO, sheet: str | None) -> tuple[Layout, list[Line]]:
    from noeva_dagster.formats import xlsx_reader

    chosen = int(sheet) if sheet and sheet.isdecimal() else sheet
    heads = {found.title: found.first_lines() for found in chosen_sheets(xlsx_reader.sheets(stream), chosen)}
    fullest = max(heads, key=lambda title: sum(len(line.text) for line in heads[title]), default="")
    layout = Layout({"format": "xlsx"} | ({"sheet": fullest} if sheet or len(heads) > 1 else {}))
    if others := [repr(title) for title in heads if title != fullest]:
        layout.notes["sheet"] = f"the fullest; to see {', '.join(others)}, give --sheet"
    return layout, heads.get(fullest, [])


def _text(stream: BinaryIO, encoding: str | None) -> tuple[Layout, list[Line]]:
    layout = Layout({"format": "csv"})
    if encoding is None:
        try:
            for _ in codecs.iterdecode(stream, "utf-8"):
                pass
        except UnicodeDecodeError:
            encoding = "cp1252"
            layout.notes["encoding"] = "a guess, as the file is not UTF-8; if accents look wrong above, give --encoding"
        stream.seek(0)
    if encoding:
        layout.options["encoding"] = encoding
    return layout, csv_reader.first_lines(stream, encoding or "utf-8")


def _commonest_shape(lines: Sequence[Line]) -> tuple[str, int]:
    """The delimiter and the width that account for the most cells."""
    shapes = Counter((by, len(cells)) for line in lines for by, cells in line.readings.items())
    return max(shapes, key=lambda shape: shapes[shape] * (shape[1] - 1))


def _header_and_first_row(rows: Sequence[tuple[Line, list[str]]], width: int, padded: bool) -> tuple[Line | None, Line]:
    def is_data(cells: list[str]) -> bool:
        return any(map(looks_like_data, cells))

    full = [(line, cells) for line, cells in rows if 2 * filled_width(cells) > width] or list(rows)
    data = [line for line, cells in full if is_data(cells) and (len(cells) == width or not padded)]
    if not data:
        return full[0][0], full[0][0]
    # Lines above a header may hold dates and amounts too, so the header is the fullest line of names.
    names = [(line, cells) for line, cells in full if not is_data(cells) and line.number < data[-1].number]
    header = max(names, key=lambda row: sum(bool(cell.strip()) for cell in row[1]), default=(None, []))[0]
    if header and sum(line.number < header.number for line in data) > len(data) / 2:
        header = None
    return header, data[0]


def _columns(names: Sequence[str]) -> dict[str, Source]:
    columns: dict[str, Source] = {}
    repeats = Counter(map(plain_name, names))
    for position, name in enumerate(names, 1):
        letters = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
        key = re.sub(r"\W+", "_", letters).strip("_") or f"column_{position}"
        key = f"{key}_{position}" if key in columns or key.isdecimal() else key
        columns[key] = " ".join(name.split()) if name.strip() and repeats[plain_name(name)] == 1 else position
    return columns
