"""An xlsx workbook, transitional or strict (ECMA-376), streamed.

Libraries hide what a reader must refuse or keep: a formula with no saved value, a 16th digit, merged cells.
"""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import cache, cached_property, partial
from typing import BinaryIO

from lxml import etree

from noeva_dagster.formats.documents.paths import SAFE_XML, Element
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import (
    damage_refused,
    elements,
    moment_text,
    number_cells,
    unzipped,
    workbook_reader,
)
from noeva_dagster.formats.signatures import require_format
from noeva_dagster.formats.tables.grid import ERROR_CELL, PLAIN, TYPED_CELL, UNSAVED_FORMULA

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGED = re.compile(rb"""mergeCell\s+ref\s*=\s*["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)["']""")
_TRUE = ("1", "true")


def sheets(stream: BinaryIO) -> list[Sheet]:
    require_format(stream, "xlsx", b"PK")
    with damage_refused():
        return _Workbook(unzipped(stream)).sheets()


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        main = dict(self._related("").values())["officeDocument"]
        self._root, self._parts = self._whole(main), self._related(main)
        # The strict form differs in its namespace, and may write dates as ISO text.
        self._space = f"{{{etree.QName(self._root).namespace}}}"
        self._merged_by_part: dict[str, list[tuple[int, int, int]]] = {}
        self._is_1904 = self._flag("workbookPr", "date1904")
        # A library that does not calculate saves 0 for each formula, and asks for a calculation on opening.
        self._is_uncalculated = self._flag("calcPr", "fullCalcOnLoad")

    def sheets(self) -> list[Sheet]:
        found = []
        for sheet in self._root.iterfind("{*}sheets/{*}sheet"):
            kind, part = self._parts[next(value for name, value in sheet.items() if name.endswith("}id"))]
            if kind == "worksheet":
                is_visible = sheet.get("state", "visible") == "visible"
                rows = partial(self._rows, self._names[part.lower()])
                found.append(Sheet(sheet.get("name"), rows, is_visible))
        return found

    def _whole(self, part: str) -> Element:
        return etree.fromstring(self._archive.read(self._names[part.lower()]), etree.XMLParser(**SAFE_XML))

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """By id, the kind and the path of each part that this one names."""
        folder, name = posixpath.split(part)
        return {
            each.get("Id"): (
                each.get("Type").rpartition("/")[2],
                posixpath.normpath(posixpath.join("/", folder, each.get("Target"))).lstrip("/"),
            )
            for each in self._whole(posixpath.join(folder, "_rels", f"{name}.rels")).iterfind("{*}Relationship")
        }

    def _flag(self, tag: str, name: str) -> bool:
        return any(each.get(name) in _TRUE for each in self._root.iterfind(f"{{*}}{tag}"))

    def _part(self, kind: str) -> str | None:
        return self._names.get(dict(self._parts.values()).get(kind, "").lower())

    @cached_property
    def _strings(self) -> list[str]:
        if not (part := self._part("sharedStrings")):
            return []
        return [self._text(item) for item in elements(self._archive, part, "{*}si")]

    @cached_property
    def _styles(self) -> dict[str, Callable[[str], tuple[str, str]]]:
        from openpyxl.styles.numbers import BUILTIN_FORMATS

        if not (part := self._part("styles")):
            return {}
        root = self._whole(part)
        formats = {str(number): code for number, code in BUILTIN_FORMATS.items()}
        formats |= {each.get("numFmtId"): each.get("formatCode") for each in root.iterfind("{*}numFmts/{*}numFmt")}
        codes = (formats.get(style.get("numFmtId"), "") for style in root.iterfind("{*}cellXfs/{*}xf"))
        return {str(number): number_cells(code, self._is_1904) for number, code in enumerate(codes)}

    def _text(self, item: Element) -> str:
        """Its runs, without the phonetic ones."""
        runs = (child.text if child.tag == f"{self._space}t" else child.findtext(f"{self._space}t") for child in item)
        return _unescaped("".join(run or "" for run, child in zip(runs, item, strict=True) if child.tag[-3:] != "rPh"))

    def _merged(self, part: str) -> list[tuple[int, int, int]]:
        """The first row, last row and position of the cells that are merged over rows. They are listed after the rows,
        and a search of the bytes costs far less than parsing the sheet twice."""
        if part not in self._merged_by_part:
            found, end = [], b""
            with self._archive.open(part) as stream:
                while chunk := stream.read(1 << 20):
                    found += _MERGED.findall(end + chunk)
                    end = chunk[-100:]
            self._merged_by_part[part] = [(int(a), int(b), _position(at.decode())) for at, a, b in found if a != b]
        return self._merged_by_part[part]

    def _rows(self, part: str) -> Iterator[Row]:
        with damage_refused():
            merged, number, cell_tag = MergedCells(), 0, f"{self._space}c"
            for cell in self._merged(part):
                merged.add(*cell)
            for element in elements(self._archive, part, f"{self._space}row"):
                number, position = int(float(element.get("r") or number + 1)), -1
                row = Row(number)
                for cell in element.iterchildren(cell_tag):
                    place = cell.get("r")
                    position = _position(place.rstrip("0123456789")) if place else position + 1
                    if len(cell) and (value := self._value(cell))[0]:
                        row.put(position, *value)
                if row.cells:
                    yield merged.fill(row)

    def _value(self, cell: Element) -> tuple[str, str]:
        kind, saved, formula = cell.get("t"), None, None
        for child in cell:
            if (tag := child.tag[-2:]) == "}v":
                saved = child.text or ""
            elif tag == "}f":
                formula = child.text or ""
            elif tag == "is":
                return self._text(child), PLAIN
        if formula is not None and (
            saved is None or (not saved and kind != "str") or (saved == "0" and self._is_uncalculated)
        ):
            return f"={formula}", UNSAVED_FORMULA
        if not saved:
            return "", PLAIN
        if kind == "s":
            return self._strings[int(saved)], PLAIN
        if kind is None or kind == "n":
            return (self._styles.get(cell.get("s", "0")) or number_cells("", False))(saved)
        if kind == "b":
            return str(saved in _TRUE).lower(), TYPED_CELL
        if kind == "d":
            moment = time.fromisoformat(saved) if ":" in saved[:4] else datetime.fromisoformat(saved)
            return moment_text(moment.replace(tzinfo=None)), TYPED_CELL
        return _unescaped(saved), ERROR_CELL if kind == "e" else PLAIN


@cache
def _position(letters: str) -> int:
    """Returns the position from 0 of a column such as `AB`."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _unescaped(text: str) -> str:
    """In one pass, since `_x005F_` is how a text keeps such an escape as it is."""
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16")


XLSX = workbook_reader(sheets)
