"""What workbooks and HTML pages share: rows of cells, merged cells, and the choice among sheets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from noeva_dagster.formats.limits import (
    CELL_SIZE,
    LONG_FIELD,
    MANY_COLUMNS,
    MAX_COLUMNS,
    MAX_FIELD,
    MAX_LINES_TO_HEADER,
    MAX_ROWS,
    SizeLimit,
)
from noeva_dagster.formats.lines import Line, filled_width
from noeva_dagster.formats.options import CheckedSource, Source, TableOptions
from noeva_dagster.formats.tables.grid import (
    OUTSIDE_TABLE,
    PLAIN,
    TYPED_CELL,
)
from noeva_dagster.model.errors import UnreadableFile, cut


class SheetOptions(TableOptions):
    sheet: CheckedSource | None = None
    """Workbooks: a name, or a position from 1. Needed where several visible sheets could be the table."""


class Row:
    """One row of a sheet: the text of each cell, and its kind as `grid.KINDS` has it."""

    def __init__(self, number: int) -> None:
        if number > MAX_ROWS:
            raise UnreadableFile(f"the sheet has more rows than the limit of {MAX_ROWS:,}", number)
        self.number = number
        self.cells: list[str] = []
        self.kinds: list[str] = []

    def put(self, position: int, text: str, kind: str = PLAIN) -> None:
        if position >= MAX_COLUMNS:
            raise UnreadableFile(MANY_COLUMNS, self.number)
        if len(text) > MAX_FIELD:
            raise UnreadableFile(LONG_FIELD, self.number)
        if position == len(self.cells):  # as is usual, and far cheaper than padding
            self.cells.append(text)
            self.kinds.append(kind)
        else:
            self.pad(position + 1)
            self.cells[position] = text
            self.kinds[position] = kind

    def pad(self, width: int) -> None:
        missing = width - len(self.cells)
        if missing > 0:
            self.kinds += [PLAIN] * missing
            self.cells += [""] * missing

    def is_empty_at(self, position: int) -> bool:
        return position >= len(self.cells) or not self.cells[position].strip()

    @property
    def size(self) -> int:
        return sum(map(len, self.cells)) + CELL_SIZE * len(self.cells)

    @property
    def text(self) -> str:
        """The row as patterns and messages see it."""
        return "\t".join(self.cells[: filled_width(self.cells)])

    @property
    def line(self) -> Line:
        cells = [] if self.kinds == [OUTSIDE_TABLE] else self.cells  # text around a table is never its header
        typed = [cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind == TYPED_CELL]
        return Line(self.number, self.text, {"\t": cells}, typed)


class _MergedCell(NamedTuple):
    last_row: int
    text: str
    kind: str


class MergedCells:
    """A merged cell holds for each of its rows. Across columns it stays in the first, so no amount is there twice."""

    def __init__(self) -> None:
        self._last_rows: dict[int, dict[int, int]] = defaultdict(dict)  # by first row, and then by position
        self._open: dict[int, _MergedCell] = {}  # by position

    def add(self, first_row: int, last_row: int, position: int) -> None:
        if last_row > first_row:
            self._last_rows[first_row][position] = last_row

    def fill(self, row: Row) -> Row:
        """Gives the row the values of the merged cells above it. Rows must come in their order."""
        if self._open:
            self._open = {position: cell for position, cell in self._open.items() if cell.last_row >= row.number}
        # A row with no value of its own stays blank: it is only the lower half of the row above.
        if self._open and filled_width(row.cells):
            for position, cell in self._open.items():
                if row.is_empty_at(position):
                    row.put(position, cell.text, cell.kind.upper())
        for position, last_row in self._last_rows.pop(row.number, {}).items():
            if position < len(row.cells):
                self._open[position] = _MergedCell(last_row, row.cells[position], row.kinds[position])
        return row


class Sheet(NamedTuple):
    title: str
    read_rows: Callable[[], Iterator[Row]]  # in order; blank ones may be left out
    limit: SizeLimit  # which the sheets of one file share
    is_visible: bool = True

    def rows(self) -> Iterator[Row]:
        for row in self.read_rows():
            self.limit.count(row.size)
            yield row

    def first_lines(self) -> list[Line]:
        return [row.line for row in islice(self.rows(), MAX_LINES_TO_HEADER)]


def chosen_sheets(sheets: Sequence[Sheet], chosen: Source | None) -> list[Sheet]:
    """Returns the chosen sheet, or every visible one if none is chosen."""
    if chosen is None:
        return [sheet for sheet in sheets if sheet.is_visible]
    # A name comes before a position, since a sheet may be called 2026.
    named = [sheet for sheet in sheets if sheet.title.strip().casefold() == str(chosen).strip().casefold()]
    if named:
        return named
    if isinstance(chosen, int) and 1 <= chosen <= len(sheets):
        return [sheets[chosen - 1]]
    titles = cut(", ".join(repr(sheet.title) for sheet in sheets))
    raise UnreadableFile(f"the workbook has no sheet `{chosen}`; check `sheet`", found=titles)
