"""The tables of an HTML page, which banks often name `.xls`.

The whole page is one sheet, since a statement may have a table for each page, or its header in a table of its own.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from lxml import etree

from noeva_dagster.formats import signatures
from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.limits import MAX_COLUMNS, SizeLimit, read_whole
from noeva_dagster.formats.options import TextTableOptions
from noeva_dagster.formats.sheets.sheet_table import find_table
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.tables.grid import OUTSIDE_TABLE, FileTable
from noeva_dagster.formats.tables.table import table_reader
from noeva_dagster.model.errors import UnreadableFile, cut

_DECLARED = re.compile(rb"""(?i)<meta[^>]+charset\s*=\s*["']?([\w-]+)""")
_BLOCKS = ("br", "p", "div", "li", "h1", "h2", "h3", "h4", "h5", "h6", "caption", "tr", "table")
_MAX_SPANS = {"colspan": MAX_COLUMNS // 2, "rowspan": 65_534}
_BREAK = "\u2028"  # a line break in the source is only a space, so those of the page need a mark of their own


def sheet(stream: BinaryIO, encoding: str | None = None) -> Sheet:
    content = read_whole(stream, "page")
    start = content[: signatures.SIGNATURE_BYTES]
    signatures.refuse_other_formats(start, "HTML", allowed=(signatures.HTML, signatures.XML))
    text = _decoded(content, encoding or _declared_encoding(content))
    _check_is_whole(text)
    root = _parsed(text)
    etree.strip_elements(root, "script", "style", "title", "xml", with_tail=False)
    for block in root.iter(*_BLOCKS):
        block.text = _BREAK + (block.text or "")
        block.tail = _BREAK + (block.tail or "")
    return Sheet("", partial(_rows, root), SizeLimit.of(stream))


def _declared_encoding(content: bytes) -> str:
    declared = _DECLARED.search(content, 0, 4096)
    return declared[1].decode().lower() if declared else "utf-8"


def _decoded(content: bytes, encoding: str) -> str:
    codec = "cp1252" if encoding == "iso-8859-1" else encoding  # as HTML defines it; cp1252 has the euro sign
    try:
        return content.decode(codec).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise UnreadableFile(wrong_encoding(encoding)) from None


def _check_is_whole(text: str) -> None:
    # The parser closes whatever is open, and would so hide that a download broke off.
    opened = len(re.findall(r"(?i)<table\b", text))
    closed = len(re.findall(r"(?i)</table\b", text))
    if not opened:
        raise UnreadableFile("the page has no table; it may be an error page saved by a failed download")
    if closed < opened:
        raise UnreadableFile("the page is cut short: a table opens and never closes")


def _parsed(text: str) -> Element:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True)
    root = etree.fromstring(text.encode(), parser)
    errors = parser.error_log.filter_from_fatals()
    if errors:
        raise UnreadableFile("the page cannot be read to its end", errors[0].line, cut(errors[0].message, 80))
    return root


def _rows(root: Element) -> Iterator[Row]:
    """Numbers the rows as a spreadsheet would show them, with a blank row before each table."""
    number = 0
    table = _HtmlTable(None)
    for piece in _pieces(root):
        number += 1
        if isinstance(piece, str):
            row = Row(number)
            row.put(0, piece, OUTSIDE_TABLE)
            yield row
            continue
        element = next(piece.iterancestors("table"), None)
        if element is not table.element:
            table = _HtmlTable(element)
            if number > 1:
                number += 1
        yield table.row(piece, number)


class _HtmlTable:
    """Puts the cells of one table's rows in their columns, around the cells that span from above."""

    def __init__(self, element: Element | None) -> None:
        self.element = element
        self._merged = MergedCells()
        self._taken_until: dict[int, int] = {}  # by position, the last row that a cell above takes

    def row(self, element: Element, number: int) -> Row:
        row = Row(number)
        position = 0
        for cell in element.iter("td", "th"):
            while self._taken_until.get(position, 0) >= number:
                position += 1
            end = position + _span(cell, "colspan")
            last_row = number + _span(cell, "rowspan") - 1
            row.put(end - 1, "")
            row.put(position, "\n".join(_lines("".join(cell.itertext()))))
            if last_row > number:
                self._merged.add(number, last_row, position)
                self._taken_until |= dict.fromkeys(range(position, end), last_row)
            position = end
        taken = [position for position, last_row in self._taken_until.items() if last_row >= number]
        row.pad(max(taken, default=-1) + 1)
        return self._merged.fill(row)


def _pieces(root: Element) -> Iterator[Element | str]:
    """Yields, in page order, each row that holds no further table, and each line of the text around those."""
    around: list[str] = []
    walk = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        if event == "end":
            around.append(element.tail or "")
        elif element.tag == "tr" and element.find(".//table") is None:
            yield from _lines("".join(around))
            yield element
            around.clear()
            walk.skip_subtree()
        else:
            if element.tag in ("td", "th"):
                around.append(" ")
            around.append(element.text or "")
    yield from _lines("".join(around))


def _lines(text: str) -> list[str]:
    lines = (re.sub("[ \t\r\n]+", " ", line).strip() for line in text.split(_BREAK))
    return list(filter(None, lines))


def _span(cell: Element, name: str) -> int:
    written = cell.get(name, "").strip()
    if not written.isdecimal():
        return 1
    span = float(written)  # `int` refuses a number of thousands of digits
    return int(min(max(span, 1), _MAX_SPANS[name]))


def _find(stream: BinaryIO, options: TextTableOptions) -> FileTable:
    return find_table([sheet(stream, options.chosen_encoding)], options, is_padded=False)


HTML = table_reader(TextTableOptions, _find)
