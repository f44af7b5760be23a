"""What the readers of workbooks share: zipped parts, and the text of number and date cells."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import IO, BinaryIO

from lxml import etree

from noeva_dagster.formats.documents.paths import SAFE_XML, Element
from noeva_dagster.formats.limits import (
    MAX_TAGS,
    MAX_UNPACKED_WORKBOOK,
)
from noeva_dagster.formats.rows import FormatReader
from noeva_dagster.formats.sheets.sheet_table import find_table
from noeva_dagster.formats.sheets.sheets import Sheet, SheetOptions, chosen_sheets
from noeva_dagster.formats.tables.grid import (
    ERROR_CELL,
    TYPED_CELL,
    FileTable,
)
from noeva_dagster.formats.tables.table import table_reader
from noeva_dagster.model.errors import UnreadableFile, cut, describe

CellValue = tuple[str, str]  # its text and its kind
# A number that `number_text` would leave as it is: short, and with no zero to spare.
_SHORTEST_FORM = re.compile(r"-?[1-9][0-9]*(?:\.[0-9]*[1-9])?")
# The built-in formats of Chinese, Japanese, Korean and Thai, whose codes a file leaves out (ECMA-376, 18.8.30).
# Each language has its own codes, so these stand in for them: all are dates or times, and 79 is a duration.
LOCAL_DATE_FORMATS = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd") | {79: "[h]:mm:ss"}


def workbook_reader(sheets: Callable[[BinaryIO], list[Sheet]]) -> FormatReader:
    def find(stream: BinaryIO, options: SheetOptions) -> FileTable:
        return find_table(chosen_sheets(sheets(stream), options.sheet), options)

    return table_reader(SheetOptions, find)


def unzipped(stream: BinaryIO) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(stream)
    # zipfile never gives more than a member's stated size, so the stated sizes can be trusted.
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_WORKBOOK:
        raise UnreadableFile(f"the workbook unpacks to more than the limit of {MAX_UNPACKED_WORKBOOK:,} bytes")
    # Both standards allow only these. zipfile would unpack the others in memory, whatever their stated size.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise UnreadableFile("the workbook is packed by a method that workbooks do not use; save it again")
    return archive


class _CountedXml:
    """Hands XML to a parser, and refuses it before the parser's tree can fill the memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.tags_in_tree = 0

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.tags_in_tree += chunk.count(b"<")
        if self.tags_in_tree > MAX_TAGS:
            raise UnreadableFile(f"a row or another part of the workbook has over the limit of {MAX_TAGS:,} XML tags")
        return chunk


def whole_part(archive: zipfile.ZipFile, part: str) -> Element:
    with archive.open(part) as stream:
        return etree.parse(_CountedXml(stream), etree.XMLParser(**SAFE_XML)).getroot()


def elements(archive: zipfile.ZipFile, part: str, *tags: str) -> Iterator[Element]:
    """Yields the part's elements that have these tags, and drops each from the tree once it has been seen."""
    with archive.open(part) as stream:
        xml = _CountedXml(stream)
        for _, element in etree.iterparse(xml, tag=tags, remove_comments=True, remove_pis=True, **SAFE_XML):
            yield element
            xml.tags_in_tree = 0
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


@cache
def number_cells(number_format: str, is_1904: bool) -> Callable[[str], CellValue]:
    """Returns the function that reads the number cells of one format. Only that says whether a number is a date."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
    is_duration = is_timedelta_format(number_format)

    @lru_cache(4096)  # rows far outnumber days
    def read_moment(written: str) -> CellValue:
        try:
            return moment_text(from_excel(float(written), epoch, is_duration)), TYPED_CELL
        except (OverflowError, ValueError):
            return "#VALUE!", ERROR_CELL

    def read_number(written: str) -> CellValue:
        text = number_text(written)
        # A format such as 00000 is how an identifier keeps its zeros.
        if text.isdecimal() and not number_format.strip("0"):
            text = text.zfill(len(number_format))
        return text, TYPED_CELL

    return read_moment if is_date_format(number_format) else read_number


def number_text(written: str) -> str:
    """Rounds a fraction to 15 digits, beyond which it is the noise of floats. A whole number keeps every digit."""
    if len(written) <= 15 and _SHORTEST_FORM.fullmatch(written):
        return written
    number = Decimal(written)
    if not number.is_finite() or abs(number.adjusted()) > 308:
        raise ValueError(f"{cut(written, 40)} is not a number")
    if number != number.to_integral_value():
        has_room_for_cents = number.adjusted() < 13
        number = Decimal(f"{float(number):.15g}" if has_room_for_cents else repr(float(number)))
    if not number:
        return "0"
    text = f"{number:f}"
    if "." in text:
        text = text.rstrip("0").removesuffix(".")
    return text


def moment_text(moment: date | time | timedelta) -> str:
    if isinstance(moment, datetime) and moment.time() == time():
        moment = moment.date()
    return str(moment) if isinstance(moment, timedelta) else moment.isoformat()


@contextmanager
def damage_refused() -> Iterator[None]:
    try:
        yield
    except (UnreadableFile, MemoryError):
        raise
    except Exception as error:  # whatever zipfile, zlib or a parser raises, or a part that is not as specified
        raise UnreadableFile("the workbook is damaged", found=cut(describe(error))) from error
