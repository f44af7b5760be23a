"""An Excel 97-2003 workbook, through xlrd, which tells an error cell from an empty one."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from noeva_dagster.formats.limits import CELL_SIZE, SizeLimit, read_whole
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import LOCAL_DATE_FORMATS, damage_refused, number_cells, workbook_reader
from noeva_dagster.formats.signatures import is_encrypted_workbook, require_format
from noeva_dagster.formats.tables.grid import ERROR_CELL, TYPED_CELL
from noeva_dagster.model.errors import UnreadableFile


def sheets(stream: BinaryIO) -> list[Sheet]:
    import xlrd

    require_format(stream, "xls")
    content = read_whole(stream, "workbook")
    if is_encrypted_workbook(content):
        raise UnreadableFile("the workbook has a password; save it without one")
    with damage_refused():
        _check_has_no_loop(content)
        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, ragged_rows=True, on_demand=True, logfile=io.StringIO()
        )
        limit = SizeLimit.of(stream)
        found = []
        for index in range(book.nsheets):
            sheet = book.sheet_by_index(index)
            # xlrd holds every row above the last, and every cell to the left of a row's last.
            cell_count = sheet.nrows + sum(map(sheet.row_len, range(sheet.nrows)))
            limit.count(CELL_SIZE * cell_count)
            found.append(Sheet(sheet.name, partial(_rows, book, sheet), limit, not sheet.visibility))
        return found


def _check_has_no_loop(content: bytes) -> None:
    """A small workbook is a chain of short sectors, which xlrd would follow in a circle until memory ends."""
    from xlrd.compdoc import CompDoc

    container = CompDoc(content, logfile=io.StringIO())
    for entry in container.dirlist:
        if entry.name.lower() not in ("workbook", "book") or entry.tot_size >= container.min_size_std_stream:
            continue
        seen = set()
        sector = entry.first_SID
        while sector >= 0:
            if sector in seen:
                raise ValueError("its sectors form a loop")
            seen.add(sector)
            sector = container.SSAT[sector]


def _rows(book: Any, sheet: Any) -> Iterator[Row]:
    import xlrd

    merged = MergedCells()
    for first_index, end_index, position, _ in sheet.merged_cells:  # from 0, and without the end
        merged.add(first_row=first_index + 1, last_row=end_index, position=position)
    with damage_refused():
        for number, cells in enumerate(sheet.get_rows(), 1):
            row = Row(number)
            for position, cell in enumerate(cells):
                if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    read = number_cells(_number_format(book, cell), bool(book.datemode))
                    row.put(position, *read(repr(cell.value)))
                elif cell.ctype == xlrd.XL_CELL_ERROR:
                    row.put(position, xlrd.error_text_from_code.get(cell.value, "#ERROR"), ERROR_CELL)
                elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                    row.put(position, str(bool(cell.value)).lower(), TYPED_CELL)
                elif cell.value:
                    row.put(position, cell.value)
            if row.cells:
                yield merged.fill(row)


def _number_format(book: Any, cell: Any) -> str:
    number_format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
    if number_format is None:
        return ""
    return number_format.format_str or LOCAL_DATE_FORMATS.get(number_format.format_key, "")


XLS = workbook_reader(sheets)
