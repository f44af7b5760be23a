"""An OpenDocument workbook, streamed. calamine would give an error cell, or a formula with no value, as empty."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import BinaryIO

from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.limits import MAX_FIELD, MAX_UNPACKED_WORKBOOK
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import (
    damage_refused,
    elements,
    moment_text,
    number_text,
    unzipped,
    workbook_reader,
)
from noeva_dagster.formats.signatures import require_format
from noeva_dagster.formats.tables.grid import ERROR_CELL, PLAIN, TYPED_CELL, UNSAVED_FORMULA
from noeva_dagster.model.errors import UnreadableFile

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_LIBREOFFICE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_ERROR = re.compile(r"#[A-Z0-9/]+[!?]?|Err:\d+")
_CONTENT = "content.xml"


def sheets(stream: BinaryIO) -> list[Sheet]:
    require_format(stream, "ods", b"PK")
    with damage_refused():
        archive = unzipped(stream)
        if _CONTENT not in archive.namelist():
            raise UnreadableFile("the file is not ods but another zip archive; for Excel's, set `format: xlsx`")
        hidden, found = set(), list[Sheet]()
        for element in elements(archive, _CONTENT, f"{_STYLE}style", f"{_TABLE}table", f"{_TABLE}table-row"):
            if element.tag == f"{_TABLE}table":
                is_visible = element.get(f"{_TABLE}style-name") not in hidden
                found.append(Sheet(element.get(f"{_TABLE}name", ""), partial(_rows, archive, len(found)), is_visible))
            elif element.find(f"{_STYLE}table-properties[@{_TABLE}display='false']") is not None:
                hidden.add(element.get(f"{_STYLE}name"))
        return found


def _rows(archive: zipfile.ZipFile, sheet: int) -> Iterator[Row]:
    merged, number, size = MergedCells(), 1, 0
    with damage_refused():
        for element in elements(archive, _CONTENT, f"{_TABLE}table", f"{_TABLE}table-row"):
            if element.tag == f"{_TABLE}table":
                if (sheet := sheet - 1) < 0:
                    return
            elif sheet == 0:
                cells, times = list(_cells(element)), int(element.get(f"{_TABLE}number-rows-repeated", 1))
                # A few bytes can ask for a billion cells, so they count as what an xlsx file would need for them.
                size += times * sum(repeats * (len(text) + 20) for _, repeats, _, text, _ in cells)
                if size > MAX_UNPACKED_WORKBOOK:
                    raise UnreadableFile(
                        f"the sheet's repeated cells exceed the limit of {MAX_UNPACKED_WORKBOOK:,} bytes"
                    )
                for repeated in range(number, number + times) if cells else ():
                    row = Row(repeated)
                    for position, repeats, spanned, text, kind in cells:
                        merged.add(repeated, repeated + spanned - 1, position)
                        for at in range(position, position + repeats):
                            row.put(at, text, kind)
                    yield merged.fill(row)
                number += times


def _cells(row: Element) -> Iterator[tuple[int, int, int, str, str]]:
    """Each that holds something: its position, how often it repeats, how many rows it spans, its text and kind."""
    position = 0
    for cell in row:
        repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if cell.tag == f"{_TABLE}table-cell" and (value := _value(cell))[0]:
            yield position, repeats, int(cell.get(f"{_TABLE}number-rows-spanned", 1)), *value
        position += repeats


def _value(cell: Element) -> tuple[str, str]:
    kind, formula = cell.get(f"{_OFFICE}value-type"), cell.get(f"{_TABLE}formula")
    paragraphs = list(map(_text, cell.iterchildren(f"{_TEXT}p")))
    shown = "\n".join(paragraphs)
    if cell.get(_LIBREOFFICE_TYPE) == "error" or (formula and _ERROR.fullmatch(shown)):
        return shown or "#ERROR", ERROR_CELL
    if kind in ("float", "percentage", "currency") and (number := cell.get(f"{_OFFICE}value")):
        text = number_text(number)
        return shown if text.isdecimal() and shown.lstrip("0") == text else text, TYPED_CELL
    if kind == "date":
        return moment_text(datetime.fromisoformat(cell.get(f"{_OFFICE}date-value"))), TYPED_CELL
    if kind == "boolean":
        return cell.get(f"{_OFFICE}boolean-value"), TYPED_CELL
    if formula and not paragraphs and cell.get(f"{_OFFICE}string-value") is None:
        return formula.removeprefix("of:"), UNSAVED_FORMULA
    return cell.get(f"{_OFFICE}string-value") or shown, PLAIN


def _text(element: Element) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", 1)), MAX_FIELD // 1000)
    own = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag, element.text or "")
    return own + "".join(_text(child) + (child.tail or "") for child in element)


ODS = workbook_reader(sheets)
