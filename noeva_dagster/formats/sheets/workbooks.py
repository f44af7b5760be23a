"""What the readers of workbooks share: zipped parts, and Excel's number cells."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import BinaryIO

from lxml import etree

from noeva_dagster.formats.documents.paths import SAFE_XML, Element
from noeva_dagster.formats.limits import (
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


def workbook_reader(sheets: Callable[[BinaryIO], list[Sheet]]) -> FormatReader:
    def find(stream: BinaryIO, options: SheetOptions) -> FileTable:
        return find_table(chosen_sheets(sheets(stream), options.sheet), options)

    return table_reader(SheetOptions, find)


def unzipped(stream: BinaryIO) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(stream)
    # zipfile never gives more than a member's stated size, so the stated sizes can be trusted.
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_WORKBOOK:
        raise UnreadableFile(f"the workbook unpacks to more than the limit of {MAX_UNPACKED_WORKBOOK:,} bytes")
    return archive


def elements(archive: zipfile.ZipFile, part: str, *tags: str) -> Iterator[Element]:
    """Each is dropped from the tree once it has been seen."""
    with archive.open(part) as stream:
        for _, element in etree.iterparse(stream, tag=tags, remove_comments=True, remove_pis=True, **SAFE_XML):
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


@cache
def number_cells(shown: str, is_1904: bool) -> Callable[[str], tuple[str, str]]:
    """Reads the number cells of one format as text and kind. Only its format says that a number is a date."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    def moment(written: str) -> tuple[str, str]:
        try:
            return moment_text(from_excel(float(written), epoch, is_duration)), TYPED_CELL
        except (OverflowError, ValueError):
            return "#VALUE!", ERROR_CELL

    epoch, is_duration = MAC_EPOCH if is_1904 else WINDOWS_EPOCH, is_timedelta_format(shown)
    return moment if is_date_format(shown) else lambda written: (number_text(written, shown), TYPED_CELL)


def number_text(written: str, shown: str = "") -> str:
    """To 15 digits, beyond which a fraction is the noise of floats. A whole number keeps every digit that it has."""
    number = Decimal(written)
    if not number.is_finite() or abs(number.adjusted()) > 308:
        raise ValueError(f"{cut(written, 40)} is not a number")
    if number != number.to_integral_value():
        number = Decimal(f"{float(number):.15g}" if number.adjusted() < 13 else repr(float(number)))
    text = f"{number:f}"
    text = "0" if not number else text.rstrip("0").removesuffix(".") if "." in text else text
    # A format such as 00000 is how an identifier keeps its zeros.
    return text.zfill(len(shown)) if text.isdecimal() and not shown.strip("0") else text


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
