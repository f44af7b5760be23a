"""An xlsx workbook, transitional or strict (ECMA-376), streamed.

Libraries hide what a reader must refuse or keep: a formula with no saved value, a 16th digit, merged cells.
"""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import cache, cached_property, partial
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from lxml import etree

from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.limits import SizeLimit
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import (
    LOCAL_DATE_FORMATS,
    CellValue,
    damage_refused,
    elements,
    moment_text,
    number_cells,
    unzipped,
    whole_part,
    workbook_reader,
)
from noeva_dagster.formats.signatures import require_format
from noeva_dagster.formats.tables.grid import ERROR_CELL, PLAIN, TYPED_CELL, UNSAVED_FORMULA

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGED = re.compile(rb"""mergeCell\s+ref\s*=\s*["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)["']""")
_TRUE = ("1", "true")


def sheets(stream: BinaryIO) -> list[Sheet]:
    require_format(stream, "xlsx")
    with damage_refused():
        return _Workbook(unzipped(stream)).sheets(SizeLimit.of(stream))


class _Part(NamedTuple):
    """One file within the workbook's archive."""

    kind: str  # such as `worksheet` or `styles`
    path: str


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._member_names = {_plain_path(name): name for name in archive.namelist()}
        main = _paths_by_kind(self._related(""))["officeDocument"]
        self._root = self._parsed(main)
        self._parts = self._related(main)
        self._is_1904 = self._flag("workbookPr", "date1904")
        # A library that does not calculate saves 0 for each formula, and asks for a calculation on opening.
        self._is_uncalculated = self._flag("calcPr", "fullCalcOnLoad")
        # The strict form differs in its namespace, and may write dates as ISO text.
        namespace = etree.QName(self._root).namespace
        self._row_tag = f"{{{namespace}}}row"
        self._cell_tag = f"{{{namespace}}}c"
        self._text_tag = f"{{{namespace}}}t"

    def sheets(self, limit: SizeLimit) -> list[Sheet]:
        found = []
        for sheet in self._root.iterfind("{*}sheets/{*}sheet"):
            part_id = next(value for name, value in sheet.items() if name.endswith("}id"))
            part = self._parts[part_id]
            if part.kind == "worksheet":
                is_visible = sheet.get("state", "visible") == "visible"
                rows = partial(self._rows, self._member_names[part.path])
                found.append(Sheet(sheet.get("name"), rows, limit, is_visible))
        return found

    def _parsed(self, path: str) -> Element:
        return whole_part(self._archive, self._member_names[_plain_path(path)])

    def _related(self, path: str) -> dict[str, _Part]:
        """Returns the parts that this one names, by their id."""
        folder, name = posixpath.split(path)
        relationships = self._parsed(posixpath.join(folder, "_rels", f"{name}.rels"))
        parts = {}
        for relationship in relationships.iterfind("{*}Relationship"):
            kind = relationship.get("Type").rpartition("/")[2]
            parts[relationship.get("Id")] = _Part(kind, _plain_path(relationship.get("Target"), folder))
        return parts

    def _flag(self, tag: str, name: str) -> bool:
        return any(element.get(name) in _TRUE for element in self._root.iterfind(f"{{*}}{tag}"))

    def _member_of_kind(self, kind: str) -> str | None:
        path = _paths_by_kind(self._parts).get(kind, "")
        return self._member_names.get(path)

    @cached_property
    def _shared_strings(self) -> list[str]:
        member = self._member_of_kind("sharedStrings")
        if not member:
            return []
        return [self._text(item) for item in elements(self._archive, member, "{*}si")]

    @cached_property
    def _number_readers(self) -> dict[str, Callable[[str], CellValue]]:
        """The function that reads a number cell, by the cell's style."""
        from openpyxl.styles.numbers import BUILTIN_FORMATS

        member = self._member_of_kind("styles")
        if not member:
            return {}
        root = self._parsed(member)
        formats = {str(number): code for number, code in (LOCAL_DATE_FORMATS | BUILTIN_FORMATS).items()}
        for custom in root.iterfind("{*}numFmts/{*}numFmt"):
            formats[custom.get("numFmtId")] = custom.get("formatCode")
        codes = (formats.get(style.get("numFmtId"), "") for style in root.iterfind("{*}cellXfs/{*}xf"))
        return {str(number): number_cells(code, self._is_1904) for number, code in enumerate(codes)}

    def _text(self, item: Element) -> str:
        """Joins the runs of a text, without the phonetic ones."""
        text = ""
        for child in item:
            if child.tag == self._text_tag:
                text += child.text or ""
            elif not child.tag.endswith("rPh"):
                text += child.findtext(self._text_tag) or ""
        return _unescaped(text)

    def _merged_cells(self, member: str) -> MergedCells:
        # They are listed after the rows, and a search of the bytes costs far less than parsing the sheet twice.
        merged = MergedCells()
        overlap = b""
        with self._archive.open(member) as stream:
            while chunk := stream.read(1 << 20):
                for letters, first_row, last_row in _MERGED.findall(overlap + chunk):
                    merged.add(int(first_row), int(last_row), _position(letters.decode()))
                overlap = chunk[-100:]
        return merged

    def _rows(self, member: str) -> Iterator[Row]:
        with damage_refused():
            merged = self._merged_cells(member)
            number = 0
            for element in elements(self._archive, member, self._row_tag):
                number = _row_number(element, number)
                row = self._row(element, number)
                if row.cells:
                    yield merged.fill(row)

    def _row(self, element: Element, number: int) -> Row:
        row = Row(number)
        position = -1
        for cell in element.iterchildren(self._cell_tag):
            reference = cell.get("r")  # such as B7; without one, a cell follows the one before
            position = _position(reference.rstrip("0123456789")) if reference else position + 1
            text, kind = self._value(cell)
            if text:
                row.put(position, text, kind)
        return row

    def _value(self, cell: Element) -> CellValue:
        saved = None
        formula = None
        for child in cell:
            tag_end = child.tag[-2:]
            if tag_end == "}v":
                saved = child.text or ""
            elif tag_end == "}f":
                formula = child.text or ""
            elif tag_end == "is":  # an inline string
                return self._text(child), PLAIN
        if formula is not None and not self._is_a_result(saved, cell):
            return f"={formula}", UNSAVED_FORMULA
        if not saved:
            return "", PLAIN
        return self._saved_value(saved, cell)

    def _is_a_result(self, saved: str | None, cell: Element) -> bool:
        """Says whether the value that is saved with a formula was ever calculated."""
        if saved == "":
            return bool(cell.get("t") == "str")
        if saved == "0":
            return not self._is_uncalculated
        return saved is not None

    def _saved_value(self, saved: str, cell: Element) -> CellValue:
        match cell.get("t"):
            case None | "n":
                read = self._number_readers.get(cell.get("s", "0")) or number_cells("", False)
                return read(saved)
            case "s":
                index = int(saved)
                if index < 0:  # which Python would count from the end
                    raise ValueError(f"no text has the number {index}")
                return self._shared_strings[index], PLAIN
            case "b":
                return str(saved in _TRUE).lower(), TYPED_CELL
            case "d":
                moment = time.fromisoformat(saved) if ":" in saved[:4] else datetime.fromisoformat(saved)
                return moment_text(moment.replace(tzinfo=None)), TYPED_CELL
            case "e":
                return _unescaped(saved), ERROR_CELL
            case _:
                return _unescaped(saved), PLAIN


def _plain_path(written: str, folder: str = "") -> str:
    """Returns the form in which paths of parts are compared, whatever their case, slashes and escapes."""
    path = posixpath.join("/", folder, unquote(written).replace("\\", "/"))
    return posixpath.normpath(path).lstrip("/").lower()


def _row_number(row: Element, previous: int) -> int:
    number = int(float(row.get("r") or previous + 1))
    if number <= previous:
        raise ValueError(f"row {number} comes after row {previous}")
    return number


def _paths_by_kind(parts: dict[str, _Part]) -> dict[str, str]:
    return {part.kind: part.path for part in parts.values()}


@cache
def _position(letters: str) -> int:
    """Returns the position from 0 of a column such as `AB`."""
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError(f"{letters[:20]!r} is no column")
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _unescaped(text: str) -> str:
    """Undoes escapes such as `_x000D_`. That takes one pass, since `_x005F_` is how a text keeps one as it is."""
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16")  # which joins the halves of a surrogate pair


XLSX = workbook_reader(sheets)
