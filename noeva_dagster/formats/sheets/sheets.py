"""What workbooks and HTML pages share: rows of cells, merged cells, and the choice among sheets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, dropwhile, islice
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
    WIDTH,
    FileTable,
    Grids,
    grid_of,
)
from noeva_dagster.formats.tables.header import Header, NoHeader, find_header
from noeva_dagster.model.errors import UnreadableFile, cut, describe
from noeva_dagster.model.records import LINE, TEXT

CELL_SCHEMA = pl.Schema({"row": pl.UInt32(), "position": pl.UInt32(), "text": pl.String(), "kind": pl.String()})
_CELLS_IN_GRID = 400_000
_BEYOND_HEADER = 20  # columns


class Irregular(Exception):
    """The rest of the sheet must be read row by row."""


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
    cells: Callable[[], Iterator[pl.DataFrame]] | None = None  # the same faster, in whole rows, until it is `Irregular`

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
        if sheet.cells and below and len(head) == MAX_LINES_TO_HEADER:
            rest = _fast_grids(sheet.cells(), rows, head[-1].number + 1, header)
            grids: Grids = chain(_grids(iter(below), first, header, is_padded), rest)
        else:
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


def _fast_grids(blocks: Iterator[pl.DataFrame], rows: Iterator[Row], number: int, header: Header) -> Grids:
    """From the row with this number on."""
    try:
        first, last = number, 0
        for cells in (cells for cells in blocks if cells.height):
            if cells.select(pl.min("row")).item() <= last:
                raise Irregular
            last = cells.select(pl.max("row")).item()
            if last >= first:
                yield _grid_of_cells(cells.filter(pl.col("row") >= first), number, header)
                number = last + 1
    except Irregular:
        yield from _grids(dropwhile(lambda row: row.number < number, rows), number, header, is_padded=True)


def _grid_of_cells(cells: pl.DataFrame, number: int, header: Header) -> pl.DataFrame:
    """As `_grids` makes it."""
    widest, last, longest = cells.select(
        pl.max("position") + 1, pl.max("row"), pl.col("text").str.len_bytes().max()
    ).row(0)
    if widest > min(header.width + _BEYOND_HEADER, MAX_COLUMNS) or last > MAX_ROWS or longest > MAX_FIELD:
        raise Irregular
    own = cells["row"].unique().sort()
    lines = pl.concat([own, own[:-1] + 1, pl.Series([number], dtype=pl.UInt32)]).unique().sort().alias(LINE)
    placed = cells.with_columns(at=lines.search_sorted(cells["row"])).partition_by("position", as_dict=True)
    texts, kinds = (
        [_scattered(len(lines), empty, placed.get((at,)), name) for at in range(max(widest, header.width))]
        for name, empty in (("text", ""), ("kind", PLAIN))
    )
    frame = pl.DataFrame([each.alias(str(at)) for at, each in enumerate(texts)])
    ends = (
        pl.col(name).str.contains(r"[^\s\x1c-\x1f]").cast(pl.UInt32) * (at + 1) for at, name in enumerate(frame.columns)
    )
    filled, is_row = pl.lit(frame.select(pl.max_horizontal(ends)).to_series()), pl.lit(lines.is_in(own.implode()))
    shown = (pl.when(filled > at).then(name) for at, name in enumerate(frame.columns))
    return frame.select(
        lines,
        pl.concat_str(shown, separator="\t", ignore_nulls=True).alias(TEXT),
        pl.when(filled > 0).then(filled.clip(header.width)).otherwise(0).cast(pl.UInt32).alias(WIDTH),
        *map(str, header.positions),
        pl.when(is_row).then(pl.concat_str(pl.all(), separator="\0")).otherwise(pl.lit("")).alias(CELLS),
        pl.when(is_row).then(pl.concat_str(kinds)).otherwise(pl.lit("")).alias(KINDS),
    )


def _scattered(height: int, empty: str, cells: pl.DataFrame | None, name: str) -> pl.Series:
    if cells is not None and cells.height == height and cells["at"].is_sorted():
        return cells[name]
    blank = pl.repeat(empty, height, eager=True)
    return blank if cells is None else blank.scatter(cells["at"], cells[name])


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
    except (UnreadableFile, Irregular, MemoryError):
        raise
    except Exception as error:  # whatever zipfile, zlib or a parser raises, or a part that is not as specified
        raise UnreadableFile("the workbook is damaged", found=cut(describe(error))) from error
