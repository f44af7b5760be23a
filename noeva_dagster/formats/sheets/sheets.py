"""What workbooks and HTML pages share: rows of cells, merged cells, and the choice among sheets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.limits import LONG_FIELD, MANY_COLUMNS, MAX_COLUMNS, MAX_FIELD, MAX_LINES_TO_HEADER, MAX_ROWS
from noeva_dagster.formats.lines import Line, filled_width
from noeva_dagster.formats.options import CheckedSource, Source, TableOptions
from noeva_dagster.formats.tables.grid import (
    CELLS,
    KINDS,
    OUTSIDE_TABLE,
    PLAIN,
    TYPED_CELL,
    FileTable,
    Grids,
    grid_of,
)
from noeva_dagster.formats.tables.header import Header, NoHeader, find_header
from noeva_dagster.model.errors import UnreadableFile, cut, describe

_CELLS_IN_GRID = 400_000


class SheetOptions(TableOptions):
    sheet: CheckedSource | None = None
    """Workbooks: a name, or a position from 1. Needed where several visible sheets could be the table."""


class Row:
    def __init__(self, number: int) -> None:
        if number > MAX_ROWS:
            raise UnreadableFile(f"the sheet has more rows than the limit of {MAX_ROWS:,}", number)
        self.number = number
        self.cells: list[str] = []
        self.kinds: list[str] = []

    def put(self, position: int, text: str, kind: str = PLAIN) -> None:
        if position >= MAX_COLUMNS or len(text) > MAX_FIELD:
            raise UnreadableFile(MANY_COLUMNS if position >= MAX_COLUMNS else LONG_FIELD, self.number)
        if position >= len(self.cells):
            self.pad(position + 1)
        self.cells[position], self.kinds[position] = text, kind

    def pad(self, width: int) -> None:
        self.kinds += PLAIN * (width - len(self.cells))
        self.cells += [""] * (width - len(self.cells))

    @property
    def line(self) -> Line:
        cells = [] if self.kinds == [OUTSIDE_TABLE] else self.cells  # text around a table is never its header
        typed = [cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind == TYPED_CELL]
        return Line(self.number, "\t".join(self.cells[: filled_width(self.cells)]), {"\t": cells}, typed)


class MergedCells:
    """A merged cell holds for each of its rows. Across columns it stays in the first, so no amount is there twice."""

    def __init__(self) -> None:
        self._starting: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._open: dict[int, tuple[int, str, str]] = {}  # by position: its last row, text and kind

    def add(self, first_row: int, last_row: int, position: int) -> None:
        if last_row > first_row:
            self._starting[first_row].append((position, last_row))

    def fill(self, row: Row) -> Row:
        """A row with no value of its own stays blank: it is only the lower half of the row above."""
        if self._open:
            self._open = {position: cell for position, cell in self._open.items() if cell[0] >= row.number}
            for position, (_, text, kind) in self._open.items() if filled_width(row.cells) else ():
                if position >= len(row.cells) or not row.cells[position].strip():
                    row.put(position, text, kind.upper())
        for position, last_row in self._starting.pop(row.number, ()):
            if position < len(row.cells):
                self._open[position] = last_row, row.cells[position], row.kinds[position]
        return row


class Sheet(NamedTuple):
    title: str
    rows: Callable[[], Iterator[Row]]  # in order; blank ones may be left out
    is_visible: bool = True

    def first_lines(self) -> list[Line]:
        return [row.line for row in islice(self.rows(), MAX_LINES_TO_HEADER)]


def chosen_sheets(sheets: Sequence[Sheet], chosen: Source | None) -> list[Sheet]:
    """The chosen sheet, else every visible one."""
    if chosen is None:
        return [sheet for sheet in sheets if sheet.is_visible]
    named = [sheet for sheet in sheets if sheet.title.strip().casefold() == str(chosen).strip().casefold()]
    if matching := named or (list(sheets[chosen - 1 : chosen]) if isinstance(chosen, int) else []):
        return matching
    titles = cut(", ".join(repr(sheet.title) for sheet in sheets))
    raise UnreadableFile(f"the workbook has no sheet `{chosen}`; check `sheet`", found=titles)


def find_table(sheets: Iterable[Sheet], options: TableOptions, is_padded: bool = True) -> FileTable:
    """In the one sheet that has the header."""
    tables, problems = {}, []
    for sheet in sheets:
        head, problem, rows = _head(sheet)
        try:
            header = find_header((row.line for row in head), options)
        except UnreadableFile as error:
            problems.append(problem or error)
            continue
        first = header.line.number + (options.header is not False)
        below = [row for row in head if row.number >= first]
        grids = _grids(chain(below, _raising(problem) if problem else rows), first, header, is_padded)
        tables[sheet.title] = FileTable(header, grids, lambda cells: cells.split("\0"), is_padded)
    if len(tables) > 1:
        raise UnreadableFile("several sheets could be the table; set `sheet`", found=cut(", ".join(map(repr, tables))))
    if not tables:
        raise max(problems, key=_closeness, default=UnreadableFile("the file is empty"))
    return tables.popitem()[1]


def _head(sheet: Sheet) -> tuple[list[Row], UnreadableFile | None, Iterator[Row]]:
    head: list[Row] = []
    try:
        head.extend(islice(rows := sheet.rows(), MAX_LINES_TO_HEADER))
    except UnreadableFile as problem:
        return head, problem, iter(())
    return head, None, rows


def _raising(problem: UnreadableFile) -> Iterator[Row]:
    yield from ()
    raise problem


def _closeness(problem: UnreadableFile) -> tuple[bool, float]:
    return problem.line is not None, problem.share if isinstance(problem, NoHeader) else 1


def _grids(rows: Iterator[Row], number: int, header: Header, is_padded: bool) -> Grids:
    batch, size = [], 0
    try:
        for row in rows:
            if row.number > number:
                batch.append(Row(number))  # one blank row stands for the gap
            number = row.number + 1
            if is_padded:
                row.pad(header.width)
            batch.append(row)
            if (size := size + len(row.cells) + 10) >= _CELLS_IN_GRID:
                yield _grid(batch, header)
                batch, size = [], 0
    except UnreadableFile:
        yield _grid(batch, header)
        raise
    yield _grid(batch, header)


def _grid(rows: list[Row], header: Header) -> pl.DataFrame:
    cells = [row.cells for row in rows]
    texts = ["\t".join(each[: filled_width(each)]) for each in cells]
    return grid_of([row.number for row in rows], texts, cells, header.width, header.positions).with_columns(
        pl.Series(CELLS, list(map("\0".join, cells)), pl.String),
        pl.Series(KINDS, ["".join(row.kinds) for row in rows], pl.String),
    )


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
