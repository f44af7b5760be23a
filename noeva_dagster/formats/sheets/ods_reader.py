"""An OpenDocument workbook, streamed. calamine would give an error cell, or a formula with no value, as empty."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, partial
from typing import BinaryIO, NamedTuple

from pydantic import TypeAdapter

from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.limits import LONG_FIELD, MAX_LINE, MAX_UNPACKED_WORKBOOK, SizeLimit
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import (
    CellValue,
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

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_WHITESPACE = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}
_LIBREOFFICE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
# As OpenFormula and OpenOffice write an error. A text such as #1001 is none.
_ERROR = re.compile(r"#[A-Z0-9]+(?:[!?]|/[A-Z]|/[0-9][!?])|Err:\d+")
_TRANSLATED_ERROR = re.compile(r"#[^\W\d]\S*")  # such as #NV, where the result is no text
_CONTENT = "content.xml"


class _Cell(NamedTuple):
    position: int
    repeats: int  # in how many neighbouring columns it stands
    rows_spanned: int
    text: str
    kind: str


def sheets(stream: BinaryIO) -> list[Sheet]:
    require_format(stream, "ods")
    with damage_refused():
        archive = unzipped(stream)
        if _CONTENT not in archive.namelist():
            raise UnreadableFile("the file is not ods but another zip archive; for Excel's, set `format: xlsx`")
        limit = SizeLimit.of(stream)
        hidden_styles = set()
        found: list[Sheet] = []
        # Rows are asked for only so that they are dropped from the tree.
        for element in elements(archive, _CONTENT, f"{_STYLE}style", f"{_TABLE}table", f"{_TABLE}table-row"):
            if element.tag == f"{_TABLE}table":
                is_visible = element.get(f"{_TABLE}style-name") not in hidden_styles
                rows = partial(_rows, archive, len(found))
                found.append(Sheet(element.get(f"{_TABLE}name", ""), rows, limit, is_visible))
            elif element.find(f"{_STYLE}table-properties[@{_TABLE}display='false']") is not None:
                hidden_styles.add(element.get(f"{_STYLE}name"))
        return found


def _rows(archive: zipfile.ZipFile, sheet_index: int) -> Iterator[Row]:
    merged = MergedCells()
    next_number = 1
    size = 0
    with damage_refused():
        for element in _row_elements(archive, sheet_index):
            _check_runs_of_spaces(element, next_number)
            cells = list(_cells(element))
            repeats = _count(element, f"{_TABLE}number-rows-repeated")
            # A few bytes can ask for a billion cells, so they count as what an xlsx file would need for them.
            size += repeats * sum(cell.repeats * (len(cell.text) + 20) for cell in cells)
            if size > MAX_UNPACKED_WORKBOOK:
                raise UnreadableFile(f"the sheet's repeated cells exceed the limit of {MAX_UNPACKED_WORKBOOK:,} bytes")
            if cells:
                for number in range(next_number, next_number + repeats):
                    yield _row(number, cells, merged)
            next_number += repeats


def _count(element: Element, attribute: str) -> int:
    """Returns how often a row or a cell stands. Less than once would move or drop those that follow."""
    count = int(element.get(attribute, 1))
    if count < 1:
        raise ValueError(f"a row or a cell is repeated {count} times")
    return count


def _check_runs_of_spaces(row: Element, number: int) -> None:
    if sum(map(_space_count, row.iter(f"{_TEXT}s"))) > MAX_LINE:
        raise UnreadableFile(LONG_FIELD, number)


def _space_count(run: Element) -> int:
    return max(int(run.get(f"{_TEXT}c", 1)), 0)


def _row_elements(archive: zipfile.ZipFile, sheet_index: int) -> Iterator[Element]:
    """Yields the rows of one sheet. All sheets are in one file, in which a table's element ends after its rows."""
    sheets_ended = 0
    for element in elements(archive, _CONTENT, f"{_TABLE}table", f"{_TABLE}table-row"):
        if element.tag == f"{_TABLE}table":
            sheets_ended += 1
        elif sheets_ended == sheet_index:
            yield element
        if sheets_ended > sheet_index:
            return


def _row(number: int, cells: list[_Cell], merged: MergedCells) -> Row:
    row = Row(number)
    for cell in cells:
        merged.add(number, number + cell.rows_spanned - 1, cell.position)
        for position in range(cell.position, cell.position + cell.repeats):
            row.put(position, cell.text, cell.kind)
    return merged.fill(row)


def _cells(row: Element) -> Iterator[_Cell]:
    """Yields the cells that hold something."""
    position = 0
    for cell in row:
        repeats = _count(cell, f"{_TABLE}number-columns-repeated")
        if cell.tag == f"{_TABLE}table-cell":  # and not one that a merged cell covers
            text, kind = _value(cell)
            if text:
                yield _Cell(position, repeats, int(cell.get(f"{_TABLE}number-rows-spanned", 1)), text, kind)
        position += repeats


def _value(cell: Element) -> CellValue:
    formula = cell.get(f"{_TABLE}formula")
    paragraphs = list(map(_text, cell.iterchildren(f"{_TEXT}p")))
    shown = "\n".join(paragraphs)
    if cell.get(_LIBREOFFICE_TYPE) == "error" or (formula and _is_error(cell, shown)):
        return shown or "#ERROR", ERROR_CELL
    if typed := _typed_value(cell, shown):
        return typed
    saved_text = cell.get(f"{_OFFICE}string-value")
    if formula and not paragraphs and saved_text is None:
        return formula.removeprefix("of:"), UNSAVED_FORMULA
    return saved_text or shown, PLAIN


def _is_error(cell: Element, shown: str) -> bool:
    """Judges a formula's result. The standard has no type for an error, so some programs save it as the number 0."""
    if _ERROR.fullmatch(shown):
        return True
    is_text = cell.get(f"{_OFFICE}value-type") == "string" and cell.get(f"{_OFFICE}string-value") != ""
    return not is_text and _TRANSLATED_ERROR.fullmatch(shown) is not None


def _typed_value(cell: Element, shown: str) -> CellValue | None:
    """Gives None unless the cell holds a number, a date, a time or a boolean."""
    value_type = cell.get(f"{_OFFICE}value-type")
    if value_type == "date":
        return moment_text(datetime.fromisoformat(cell.get(f"{_OFFICE}date-value"))), TYPED_CELL
    if value_type == "time" and cell.get(f"{_OFFICE}time-value"):
        return _time_text(cell.get(f"{_OFFICE}time-value")), TYPED_CELL
    if value_type == "boolean":
        return cell.get(f"{_OFFICE}boolean-value"), TYPED_CELL
    if value_type not in ("float", "percentage", "currency") or not cell.get(f"{_OFFICE}value"):
        return None
    text = number_text(cell.get(f"{_OFFICE}value"))
    if text.isdecimal() and shown.lstrip("0") == text:  # an identifier that is shown with its leading zeros
        return shown, TYPED_CELL
    return text, TYPED_CELL


def _time_text(written: str) -> str:
    """Reads a duration such as PT14H30M00S, which within one day is a time of day."""
    duration = _durations().validate_python(written)
    if duration.days:
        return moment_text(duration)
    return moment_text((datetime.min + duration).time())


@cache
def _durations() -> TypeAdapter[timedelta]:
    return TypeAdapter(timedelta)


def _text(element: Element) -> str:
    if element.tag == f"{_TEXT}s":  # a run of spaces
        return " " * _space_count(element)
    start = _WHITESPACE.get(element.tag, element.text or "")
    return start + "".join(_text(child) + (child.tail or "") for child in element)


ODS = workbook_reader(sheets)
