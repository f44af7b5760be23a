"""Rows as a workbook: real date and number cells, and text that stays text."""

import io
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import polars as pl

from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.formats.writer import FormatWriter, each_whole
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import column

MAX_CELL = 32_767  # characters; this and the next two are Excel's limits
_MAX_ROWS = 1_048_575
_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # Excel's calendar is wrong before it
_CREATED = datetime(2000, 1, 1)  # fixed, so that the same rows give the same bytes


def write_xlsx(rows: pl.DataFrame, sheet_name: str = "Sheet1") -> bytes:
    import xlsxwriter

    if rows.height > _MAX_ROWS:
        raise StepError(f"a sheet holds at most {_MAX_ROWS:,} rows, and there are {rows.height:,}")
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        workbook.set_properties({"created": _CREATED})
        sheet = workbook.add_worksheet(sheet_name)
        bold = workbook.add_format({"bold": True})
        for position, (name, dtype) in enumerate(rows.schema.items()):
            style = workbook.add_format({"num_format": _number_format(dtype)})
            as_written = column(name) if _has_own_cells(dtype) else plain_text(column(name), dtype)
            values = rows.select(as_written).to_series()
            sheet.set_column(position, position, _column_width(name, values))
            _write_text(sheet, 0, position, name, bold)
            for row, value in enumerate(values, 1):
                if value is not None and value != "":
                    _write_cell(sheet, row, position, value, style)
        sheet.freeze_panes(1, 0)
    return buffer.getvalue()


def _column_width(name: str, values: pl.Series) -> int:
    widest = max(len(str(value)) for value in [name, *values.head(200)])
    return min(widest + 3, 60)


def _has_own_cells(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime)


def _number_format(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"0.{'0' * dtype.scale}".rstrip(".")
    if dtype == pl.Date:
        return "yyyy-mm-dd"
    if dtype == pl.Datetime:
        return "yyyy-mm-dd hh:mm:ss"
    if dtype.is_integer():
        return "0"
    return "General" if _has_own_cells(dtype) else "@"


def _write_cell(sheet: Any, row: int, position: int, value: Any, style: Any) -> None:
    """Writes as text whatever a cell of its own type would alter."""
    if isinstance(value, bool):
        sheet.write_boolean(row, position, value, style)
    elif isinstance(value, int | float | Decimal) and _fits_number_cell(value):
        sheet.write_number(row, position, value, style)
    elif isinstance(value, date) and _fits_date_cell(value):
        sheet.write_datetime(row, position, value, style)
    else:
        _write_text(sheet, row, position, value, style)


def _fits_number_cell(number: int | float | Decimal) -> bool:
    if not Decimal(number).is_finite():
        return False
    return isinstance(number, float) or Decimal(f"{number:.{_DIGITS}g}") == number


def _fits_date_cell(moment: date) -> bool:
    has_zone = isinstance(moment, datetime) and moment.tzinfo is not None
    return moment.toordinal() >= _FIRST_DAY.toordinal() and not has_zone


def _write_text(sheet: Any, row: int, position: int, value: Any, style: Any) -> None:
    text = value.isoformat() if isinstance(value, date) else str(value)
    if len(text) > MAX_CELL:
        raise StepError(f"a cell holds at most {MAX_CELL:,} characters, and one in row {row} has {len(text):,}")
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would put this in the file as markup
        sheet.write_rich_string(row, position, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, position, text, style)


XLSX = FormatWriter("xlsx", each_whole(write_xlsx), in_batches=lambda _: False)
