"""The tables of an HTML page, which banks often name `.xls`.

The whole page is one sheet, since a statement may have a table for each page, or its header in a table of its own.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from lxml import etree

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.limits import MAX_COLUMNS, read_whole
from noeva_dagster.formats.options import TextTableOptions
from noeva_dagster.formats.sheets.sheet_table import find_table
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, is_html, other_format
from noeva_dagster.formats.tables.grid import OUTSIDE_TABLE, FileTable
from noeva_dagster.formats.tables.table import table_reader
from noeva_dagster.model.errors import UnreadableFile, cut

_DECLARED = re.compile(rb"""(?i)<meta[^>]+charset\s*=\s*["']?([\w-]+)""")
_BLOCKS = ("br", "p", "div", "li", "h1", "h2", "h3", "h4", "h5", "h6", "caption", "tr", "table")
_BREAK = "\u2028"  # a line break in the source is only a space, so those of the page need a mark of their own


def sheet(stream: BinaryIO, encoding: str | None = None) -> Sheet:
    content = read_whole(stream, "page")
    start = content[:SIGNATURE_BYTES]
    if (what := other_format(start)) and not is_html(start) and "XML" not in what:
        raise UnreadableFile(f"the file is not HTML but {what}")
    text = _decoded(content, encoding)
    opened, closed = (len(re.findall(rf"(?i)<{end}table\b", text)) for end in ("", "/"))
    if not opened:
        raise UnreadableFile("the page has no table; it may be an error page saved by a failed download")
    if closed < opened:
        raise UnreadableFile("the page is cut short: a table opens and never closes")
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True)
    root = etree.fromstring(text.encode(), parser)
    for error in parser.error_log.filter_from_fatals():
        raise UnreadableFile("the page cannot be read to its end", error.line, cut(error.message, 80))
    etree.strip_elements(root, "script", "style", "title", "xml", with_tail=False)
    for block in root.iter(*_BLOCKS):
        block.text, block.tail = _BREAK + (block.text or ""), _BREAK + (block.tail or "")
    return Sheet("", partial(_rows, root))


def _decoded(content: bytes, encoding: str | None) -> str:
    declared = _DECLARED.search(content, 0, 4096)
    encoding = encoding or (declared[1].decode().lower() if declared else "utf-8")
    try:
        # HTML defines Latin-1 to mean Windows-1252, which has the euro sign.
        return content.decode("cp1252" if encoding == "iso-8859-1" else encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise UnreadableFile(wrong_encoding(encoding)) from None


def _rows(root: Element) -> Iterator[Row]:
    """Numbered as a spreadsheet would show them, with a blank row before each table."""
    number, table, merged = 0, None, MergedCells()
    spanned: dict[int, int] = {}  # by position, the last row that a cell above takes
    for piece in _pieces(root):
        if isinstance(piece, str):
            row = Row(number := number + 1)
            row.put(0, piece, OUTSIDE_TABLE)
            yield row
            continue
        if (own := next(piece.iterancestors("table"), None)) is not table:
            number, table, merged, spanned = number + bool(number), own, MergedCells(), {}
        row, position = Row(number := number + 1), 0
        for cell in piece.iter("td", "th"):
            while spanned.get(position, 0) >= number:
                position += 1
            across, down = _span(cell, "colspan"), _span(cell, "rowspan")
            row.put(position + across - 1, "")
            row.put(position, "\n".join(_lines("".join(cell.itertext()))))
            if down > 1:
                merged.add(number, number + down - 1, position)
                spanned |= dict.fromkeys(range(position, position + across), number + down - 1)
            position += across
        row.pad(max((at + 1 for at, last in spanned.items() if last >= number), default=0))
        yield merged.fill(row)


def _pieces(root: Element) -> Iterator[Element | str]:
    """In page order: each row that holds no further table, and each line of the text around those."""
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
            around += [" " * (element.tag in ("td", "th")), element.text or ""]
    yield from _lines("".join(around))


def _lines(text: str) -> list[str]:
    lines = (re.sub("[ \t\r\n]+", " ", line).strip() for line in text.split(_BREAK))
    return list(filter(None, lines))


def _span(cell: Element, name: str) -> int:
    written = cell.get(name, "").strip()
    return min(max(int(written), 1), MAX_COLUMNS // 2 if name == "colspan" else 65_534) if written.isdecimal() else 1


def _find(stream: BinaryIO, options: TextTableOptions) -> FileTable:
    page = sheet(stream, options.encoding if "encoding" in options.model_fields_set else None)
    return find_table([page], options, is_padded=False)


HTML = table_reader(TextTableOptions, _find)
