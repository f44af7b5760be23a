"""A workbook's sheet as a table.

openpyxl streams the cells and tells an error cell from an empty one, which calamine-based readers do not.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.formats.grid import ERROR_CELLS, TYPED_CELLS, Table, grid_of
from noeva_dagster.formats.header import Header, Line, filled_width, find_header
from noeva_dagster.formats.limits import LONG_FIELD, MAX_FIELD, MAX_LINES_TO_HEADER, MAX_UNPACKED_WORKBOOK
from noeva_dagster.formats.options import CheckedSource, Source, TableOptions
from noeva_dagster.formats.rows import Reader
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, other_format
from noeva_dagster.formats.table import read_table
from noeva_dagster.model.errors import UnreadableFile, cut, describe

_ROWS_IN_GRID = 20_000
_MAX_ROWS = 1_048_576  # Excel's own limit

# openpyxl warns of styles and extensions that it would drop on saving, and nothing here saves.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")


class _Row(NamedTuple):
    number: int
    cells: list[str]
    typed: list[int]
    errors: list[int]

    @property
    def text(self) -> str:
        return "\t".join(self.cells[: filled_width(self.cells)])


class XlsxOptions(TableOptions):
    sheet: CheckedSource | None = None
    """xlsx: a name, or a position from 1. Needed where several visible sheets could be the table."""


def read_xlsx(stream: BinaryIO, options: XlsxOptions) -> Table:
    tables, problems = {}, []
    for sheet in sheets(stream, options.sheet):
        rows = _rows(sheet)
        head = list(islice(rows, MAX_LINES_TO_HEADER))
        try:
            header = find_header(map(_line, head), options)
        except UnreadableFile as problem:
            problems.append(problem)
            continue
        first = header.line.number - (options.header is False)
        tables[sheet.title] = Table(header, _grids(chain(head[first:], rows), header))
    if len(tables) > 1:
        raise UnreadableFile("several sheets could be the table; set `sheet`", found=cut(", ".join(map(repr, tables))))
    if not tables:
        raise max(problems, key=lambda problem: problem.line is not None, default=UnreadableFile("the file is empty"))
    return tables.popitem()[1]


def first_lines(sheet: Any) -> list[Line]:
    return [_line(row) for row in islice(_rows(sheet), MAX_LINES_TO_HEADER)]


def sheets(stream: BinaryIO, chosen: Source | None) -> list[Any]:
    """The chosen sheet, else every visible one."""
    import openpyxl

    start = stream.read(SIGNATURE_BYTES)
    if not start:
        raise UnreadableFile("the file is empty")
    if not start.startswith(b"PK"):
        raise UnreadableFile(
            f"the file is not xlsx but {other_format(start) or 'something else; for text, set `format: csv`'}"
        )
    with _damage_refused():
        # zipfile never gives more than a member's stated size, so the stated sizes can be trusted.
        if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_WORKBOOK:
            raise UnreadableFile(f"the workbook unpacks to more than the limit of {MAX_UNPACKED_WORKBOOK:,} bytes")
        found = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets
    if chosen is None:
        return [sheet for sheet in found if sheet.sheet_state == "visible"]
    named = [sheet for sheet in found if sheet.title.strip().casefold() == str(chosen).strip().casefold()]
    if matching := named or (found[chosen - 1 : chosen] if isinstance(chosen, int) else []):
        return matching
    titles = cut(", ".join(repr(sheet.title) for sheet in found))
    raise UnreadableFile(f"the workbook has no sheet `{chosen}`; check `sheet`", found=titles)


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except (UnreadableFile, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib or the XML parser raises
        raise UnreadableFile("the workbook is damaged", found=cut(describe(error))) from error


def _line(row: _Row) -> Line:
    return Line(row.number, row.text, {"\t": row.cells})


def _rows(sheet: Any) -> Iterator[_Row]:
    sheet.reset_dimensions()  # some writers state too small a range, which would cut rows off
    with _damage_refused():
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > _MAX_ROWS:
                raise UnreadableFile(f"the sheet has more rows than the limit of {_MAX_ROWS:,}", number)
            row = _Row(number, [""] * len(cells), [], [])
            for position, cell in enumerate(cells):
                if cell.value is None:
                    continue
                row.cells[position] = text = _text(cell)
                if len(text) > MAX_FIELD:
                    raise UnreadableFile(LONG_FIELD, number)
                if cell.data_type == "e":
                    row.errors.append(position)
                elif not isinstance(cell.value, str):
                    row.typed.append(position)
            del row.cells[filled_width(row.cells) :]
            yield row


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        number = f"{Decimal(f'{value:.15g}') + 0:f}"
        shown = cell.number_format or ""  # a format such as 00000 is how an identifier keeps its zeros
        return number.zfill(len(shown)) if number.isdecimal() and set(shown) == {"0"} else number
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _grids(rows: Iterator[_Row], header: Header) -> Iterator[pl.DataFrame]:
    batch: list[_Row] = []
    try:
        for row in rows:
            if row.cells:
                # A sheet leaves empty cells out, so a row is never too short.
                row.cells.extend([""] * (header.width - len(row.cells)))
                batch.append(row)
            if len(batch) == _ROWS_IN_GRID:
                yield _grid(batch, header)
                batch = []
    except UnreadableFile:
        yield _grid(batch, header)
        raise
    yield _grid(batch, header)


def _grid(rows: list[_Row], header: Header) -> pl.DataFrame:
    lines, texts, cells = [row.number for row in rows], [row.text for row in rows], [row.cells for row in rows]
    return grid_of(lines, texts, cells, header.width, header.positions).with_columns(
        pl.Series(TYPED_CELLS, [row.typed for row in rows], pl.List(pl.UInt16)),
        pl.Series(ERROR_CELLS, [row.errors for row in rows], pl.List(pl.UInt16)),
    )


XLSX = Reader(XlsxOptions, TableOptions.check_table, partial(read_table, read_xlsx))
