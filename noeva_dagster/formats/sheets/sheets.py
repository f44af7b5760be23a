"""What workbooks and HTML pages share: rows of cells, merged cells, and the choice among sheets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from noeva_dagster.formats.limits import LONG_FIELD, MANY_COLUMNS, MAX_COLUMNS, MAX_FIELD, MAX_LINES_TO_HEADER, MAX_ROWS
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
