"""Follows what changes below a table's header: another account's preamble, the header again, another table.

polars picks out the few records that could be such a line, and Python looks at each. Under a header other than the
first, Python looks at every record.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from noeva_dagster.formats.lines import filled_width
from noeva_dagster.formats.options import Skip, TableOptions
from noeva_dagster.formats.tables.facts import FACT
from noeva_dagster.formats.tables.grid import KINDS, OUTSIDE_TABLE, PLAIN, WIDTH, FileTable, width_of
from noeva_dagster.formats.tables.later_headers import GridRecord, LaterHeaders
from noeva_dagster.model.records import TEXT, WHY

EXPECTED = "expected"  # the width of the header that a record is under
OTHER_HEADER = "other header"  # the text of that header, if it is another table's
REPEATED_HEADER = "being the header again"


def preamble_column(name: str) -> str:
    return f"preamble {name}"


@dataclass(frozen=True)
class _Reordered:
    """A header that has the first one's fields in other places."""

    positions: dict[int, int]  # by position under the first header
    width: int


@dataclass(frozen=True)
class _OtherTable:
    header: str
    width: int
    is_skipped: bool = False


@dataclass
class _Suspects:
    """The indices of a grid's records that may be no rows, by what else they may be."""

    preambles: set[int] = field(default_factory=set)
    skipped_tables: set[int] = field(default_factory=set)
    outside_tables: set[int] = field(default_factory=set)
    headers: set[int] = field(default_factory=set)

    def in_order(self) -> list[int]:
        return sorted(self.preambles | self.skipped_tables | self.outside_tables | self.headers)


class _Edits:
    """What is to change in one grid, by the index of the record."""

    def __init__(self) -> None:
        self.filtered: dict[int, str] = {}  # why each is no row
        self.changed: dict[str, dict[int, str | int]] = defaultdict(dict)  # by column
        self.preamble: dict[str, dict[int, str]] = defaultdict(dict)  # by field, the value that holds from there on

    def change(self, index: int, values: dict[str, str | int]) -> None:
        for name, value in values.items():
            self.changed[name][index] = value

    def applied_to(self, grid: pl.DataFrame, why_skipped: pl.Expr) -> pl.DataFrame:
        if self.changed:
            grid = grid.with_columns(_scattered(grid[name], values) for name, values in self.changed.items())
            grid = grid.with_columns(why_skipped)  # `skip` may look at a cell that has just moved
        if self.filtered:
            grid = grid.with_columns(_scattered(grid[WHY], self.filtered))
        for name, values in self.preamble.items():
            earlier = grid[preamble_column(name)]
            later = _scattered(earlier.clear(grid.height), values)
            grid = grid.with_columns(later.forward_fill().fill_null(earlier))
        return grid


def _scattered(column: pl.Series, values: dict[int, str] | dict[int, str | int]) -> pl.Series:
    return column.clone().scatter(list(values), list(values.values()))


class BelowHeader:
    """Marks the grids of one file, which it must get in their order."""

    def __init__(self, table: FileTable, options: TableOptions) -> None:
        self._table = table
        self._header = table.header
        self._options = options
        self._later_headers = LaterHeaders(table, takes_every_column=not options.columns)
        self._preamble_values = {name: line.value for name, line in table.header.preamble.items()}
        self._under: _Reordered | _OtherTable | None = None  # None under the first header, or one like it

    def marked(self, grid: pl.DataFrame) -> pl.DataFrame:
        """Puts each record's cells where the first header has them, and adds its preamble and why it is no row."""
        grid = grid.with_columns(
            *(pl.lit(value).alias(preamble_column(name)) for name, value in self._preamble_values.items()),
            pl.lit(self._header.width, pl.UInt32).alias(EXPECTED),
            pl.lit(None, pl.String).alias(OTHER_HEADER),
            self._why_skipped,
        )
        if grid.is_empty():
            return grid
        return self._look_through(grid).applied_to(grid, self._why_skipped)

    def is_one_table(self, grid: pl.DataFrame, starts: pl.Series) -> bool:
        """Says whether no record could be taken for a header, also if a file began at each of `starts`."""
        if grid.is_empty() or (grid[WIDTH] <= 1).any():
            return False
        # The first two records are candidates merely for what may be above them, so only their names count.
        if self._later_headers.candidates(grid) - {0, 1}:
            return False
        first_rows = grid[starts.filter(starts < grid.height)].select(map(str, self._header.positions))
        filled = first_rows.select(pl.sum_horizontal(pl.all().str.strip_chars() != "")).to_series()
        if not (filled > 1).all():
            return False
        return not self._later_headers.has_a_name(grid[TEXT].head(2)).any()

    @cached_property
    def _why_skipped(self) -> pl.Expr:
        why = pl.lit(None, pl.String)
        conditions = [self._condition(rule) for rule in self._options.skip if rule.table is None]
        if conditions:
            why = pl.when(pl.any_horizontal(conditions)).then(pl.lit("`skip`"))
        if self._options.facts:
            why = pl.when(FACT).then(pl.lit("`facts`")).otherwise(why)
        return why.alias(WHY)

    def _condition(self, rule: Skip) -> pl.Expr:
        if rule.column is None:
            return pl.col(TEXT).str.contains(rule.line or "")
        cell = pl.col(str(self._header.skip_columns[rule.column]))
        return cell.str.strip_chars().str.contains(rule.matches or "")

    def _look_through(self, grid: pl.DataFrame) -> _Edits:
        self._later_headers.start_grid(grid)
        suspects = self._suspects(grid)
        edits = _Edits()
        for record in self._records_to_look_at(grid, suspects.in_order()):
            index = record.index
            if index in suspects.preambles and self._take_preamble(record, _is_skipped(grid, index), edits):
                edits.filtered[index] = "`preamble`"
            elif index in suspects.skipped_tables:
                self._under = _OtherTable(record.text, filled_width(record.cells), is_skipped=True)
                edits.filtered[index] = "`skip`"
            elif index in suspects.outside_tables:
                edits.filtered[index] = "being outside the page's tables"
            elif index in suspects.headers and self._later_headers.is_header(record, _is_skipped(grid, index)):
                self._take_header(record, edits)
            elif isinstance(self._under, _Reordered):
                edits.change(index, self._reordered(record, self._under, grid))
            elif isinstance(self._under, _OtherTable):
                self._take_row_of_other_table(record, self._under, edits)
        return edits

    def _suspects(self, grid: pl.DataFrame) -> _Suspects:
        suspects = _Suspects()
        for line in self._header.preamble.values():
            suspects.preambles.update(line.candidates(grid, is_skipped=grid[WHY].is_not_null()))
        for rule in self._options.skip:
            if rule.table is not None:
                suspects.skipped_tables.update(grid[TEXT].str.contains(rule.table).arg_true())
        if KINDS in grid.columns:
            suspects.outside_tables.update((grid[KINDS] == OUTSIDE_TABLE).arg_true())
        if self._later_headers.has_names:
            suspects.headers = self._later_headers.candidates(grid)
        if self._options.facts:
            suspects.headers.difference_update(grid[FACT].arg_true())
        return suspects

    def _records_to_look_at(self, grid: pl.DataFrame, suspects: list[int]) -> Iterator[GridRecord]:
        """Yields the suspects while the first header holds, and every record while another does. None is blank."""
        texts = grid[TEXT]
        index = 0
        while index < len(texts):
            if self._under is None:
                next_suspect = bisect_left(suspects, index)
                if next_suspect == len(suspects):
                    return
                index = suspects[next_suspect]
            cells = self._later_headers.cells(index)
            if filled_width(cells):
                yield GridRecord(index, texts[index], cells)
            index += 1

    def _take_preamble(self, record: GridRecord, is_skipped: bool, edits: _Edits) -> bool:
        """Takes the values that this record gives, and says whether that is all it is for."""
        is_no_row = False
        for name, line in self._header.preamble.items():
            new = line.new_value(record.text, record.cells, is_skipped)
            if new:
                self._preamble_values[name] = new.value
                edits.preamble[name][record.index] = new.value
                is_no_row |= new.is_no_row
        return is_no_row

    def _take_header(self, record: GridRecord, edits: _Edits) -> None:
        self._later_headers.note_header(record)
        width = filled_width(record.cells)
        if self._later_headers.is_first_header(record):
            self._under = None
            edits.filtered[record.index] = REPEATED_HEADER
        elif positions := self._later_headers.positions_in(record):
            self._under = _Reordered(positions, width)
            edits.filtered[record.index] = REPEATED_HEADER
        else:
            self._under = _OtherTable(record.text, width)
            edits.change(record.index, {OTHER_HEADER: record.text})

    def _reordered(self, record: GridRecord, header: _Reordered, grid: pl.DataFrame) -> dict[str, str | int]:
        """Returns the record's columns of the grid as they would be under the first header."""
        sources = {position: source for position, source in header.positions.items() if source < len(record.cells)}
        values: dict[str, str | int] = {str(position): "" for position in self._header.positions}
        values |= {str(position): record.cells[source] for position, source in sources.items()}
        values[WIDTH] = width_of(record.cells, header.width, self._table.is_padded)
        values[EXPECTED] = header.width
        if KINDS in grid.columns:
            kinds = grid[KINDS][record.index]
            moved = {position: kinds[source] for position, source in sources.items()}
            values[KINDS] = "".join(moved.get(position, PLAIN) for position in range(self._header.width))
        return values

    def _take_row_of_other_table(self, record: GridRecord, table: _OtherTable, edits: _Edits) -> None:
        if table.is_skipped:
            edits.filtered[record.index] = "`skip`"
        elif table.width < filled_width(record.cells) <= self._header.width:
            self._under = None  # what seemed a header is too short to be this row's
        else:
            edits.change(record.index, {OTHER_HEADER: table.header})


def _is_skipped(grid: pl.DataFrame, index: int) -> bool:
    return grid[WHY][index] is not None
