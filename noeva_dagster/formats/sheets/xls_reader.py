"""An Excel 97-2003 workbook, through xlrd, which tells an error cell from an empty one."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from noeva_dagster.formats.limits import read_whole
from noeva_dagster.formats.sheets.sheets import MergedCells, Row, Sheet
from noeva_dagster.formats.sheets.workbooks import damage_refused, number_cells, workbook_reader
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
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
        return [Sheet(sheet.name, partial(_rows, book, sheet), not sheet.visibility) for sheet in book.sheets()]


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
    return number_format.format_str or ""


XLS = workbook_reader(sheets)
