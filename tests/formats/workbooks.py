"""Workbooks for tests, each written by another library than the one that reads it.

A cell is a value, `(value, number format)`, or "#N/A". `merged` ranges are `(first row, last row, column)`, from 0.
"""

import io
import zipfile
from datetime import date

import xlsxwriter
import xlwt
from odf import opendocument, table, text


def workbook(sheets, merged=(), **options):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy", **options}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for first, last, position in merged:
                sheet.merge_range(first, position, last, position, "")
            for number, position, value in _cells(rows):
                if value == "#N/A":
                    sheet.write_formula(number, position, "=NA()", None, value)
                elif isinstance(value, tuple):
                    sheet.write(number, position, value[0], book.add_format({"num_format": value[1]}))
                else:
                    sheet.write(number, position, value)
    return buffer.getvalue()


def old_workbook(sheets, merged=()):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        for first, last, position in merged:
            sheet.merge(first, last, position, position)
        for number, position, value in _cells(rows):
            if value == "#N/A":
                sheet.row(number).set_cell_error(position, "#N/A!")
            else:
                usual = "dd/mm/yyyy" if isinstance(value, date) else "General"
                value, shown = value if isinstance(value, tuple) else (value, usual)
                sheet.write(number, position, value, xlwt.easyxf(num_format_str=shown))
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def open_workbook(sheets, merged=()):
    book = opendocument.OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for number, values in enumerate(rows):
            sheet.addElement(row := table.TableRow())
            for position, value in enumerate(values):
                row.addElement(cell := _open_cell(value))
                for first, last, _ in (each for each in merged if (each[0], each[2]) == (number, position)):
                    cell.setAttribute("numberrowsspanned", last - first + 1)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _open_cell(value):
    if value is None:
        return table.TableCell()
    if isinstance(value, tuple):
        cell, value = table.TableCell(valuetype="float", value=value[0]), str(value[0]).zfill(len(value[1]))
    elif isinstance(value, date):
        cell = table.TableCell(valuetype="date", datevalue=value.isoformat())
    elif isinstance(value, str):
        cell = table.TableCell(valuetype="string", **({"formula": "of:=NA()"} if value == "#N/A" else {}))
    else:
        cell = table.TableCell(valuetype="float", value=value)
    cell.addElement(text.P(text=str(value)))
    return cell


def open_document(rows):
    """With these rows, as XML."""
    return rewritten(open_workbook({"S": [[]]}), ("<table:table-row/>", rows))


def _cells(rows):
    return ((n, at, value) for n, row in enumerate(rows) for at, value in enumerate(row) if value is not None)


def rewritten(content, *replacements):
    """Each text is replaced in every part, and must be in one."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in part for part in parts.values()), old
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return buffer.getvalue()


WRITERS = {"xlsx": workbook, "xls": old_workbook, "ods": open_workbook}
