"""Tells whether a record among a table's rows is a header: the first one again, or that of another table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from noeva_dagster.formats.lines import filled_count, filled_width, plain_name
from noeva_dagster.formats.tables.grid import WIDTH, FileTable, unsplit_records
from noeva_dagster.model.records import LINE, TEXT

_FIRST_ROWS = 10  # which show the columns that hold numbers or dates
_PROBED = 8  # columns
# What people and programs write where they have no number or date, as `plain_name` gives it. No column is named so.
_NO_VALUE = re.compile(
    r"[-\u2013\u2014?*.]+|#?n[/.] ?[adv]\.?|k\. ?a\.|none|null|nan|unknown|tb[acd]|x{2,}|#\w+(/0)?[!?]"
)


@dataclass(frozen=True)
class GridRecord:
    """One record of a grid, for a close look."""

    index: int
    text: str
    cells: list[str]


class LaterHeaders:
    """Judges the records of one file. It must be shown each grid, in their order."""

    def __init__(self, table: FileTable, takes_every_column: bool) -> None:
        self._table = table
        self._header = table.header
        self._takes_every_column = takes_every_column
        self._names = [plain_name(name) for name in table.header.names]
        self._known_names = frozenset(filter(None, self._names))
        self._first_rows: dict[int, str] = {}  # by line
        self._lines = pl.Series(dtype=pl.UInt32)  # of the present grid
        self._records = pl.Series(dtype=pl.String)
        self._records_before = ["", ""]  # the last two before this grid
        self._last_header = -1  # its index in this grid, which is negative if it came before

    @property
    def has_names(self) -> bool:
        return bool(self._known_names)

    def start_grid(self, grid: pl.DataFrame) -> None:
        self._records_before = [*self._records_before, *self._records.tail(2)][-2:]
        self._last_header -= len(self._records)
        self._lines = grid[LINE]
        self._records = unsplit_records(grid)
        wanted = _FIRST_ROWS - len(self._first_rows)
        if wanted:
            self._first_rows.update(zip(self._lines.head(wanted), self._records.head(wanted), strict=True))

    def note_header(self, record: GridRecord) -> None:
        self._last_header = record.index

    def candidates(self, grid: pl.DataFrame) -> set[int]:
        """Returns the indices of the few records that `is_header` should see.

        No cell of theirs starts with a digit, and either one is a name of the header or a gap is just above.
        """
        indices = self._records_of_words(grid)
        if indices.is_empty():
            return set()
        is_after_gap = (grid[WIDTH].shift(1) <= 1) | (grid[WIDTH].shift(2) == 0)
        is_after_gap &= grid[WIDTH] > 1  # or else every row of a list would be a candidate
        has_a_name = self.has_a_name(grid[TEXT].gather(indices))
        return set(indices.filter(is_after_gap.gather(indices).fill_null(True) | has_a_name))

    def _records_of_words(self, grid: pl.DataFrame) -> pl.Series:
        if self._has_figure_names:  # such as years, so a header may start with a digit too
            return pl.int_range(grid.height, dtype=pl.UInt32, eager=True)
        first, *others = self._header.positions[:_PROBED]
        indices = _starts_with_no_digit(grid[str(first)]).arg_true()
        for position in others:
            if indices.is_empty():
                break
            indices = indices.filter(_starts_with_no_digit(grid[str(position)].gather(indices)))
        return indices

    @cached_property
    def _has_figure_names(self) -> bool:
        return any(map(_is_figure, self._known_names))

    def has_a_name(self, texts: pl.Series) -> pl.Series:
        """Says of each record whether one of its cells is a name of the first header."""
        return texts.str.contains(self._any_name)

    @cached_property
    def _any_name(self) -> str:
        header = self._header
        used = [header.names[position] for position in header.positions if position < len(header.names)]
        names = list(dict.fromkeys(name for name in (*used, *header.names) if name.strip()))
        choice = "|".join(map(_pattern_of_name, names[:50]))
        gap = rf"\x{ord(header.delimiter):02x}"
        return rf'(?i)(?:^|{gap})[\s"=\u{{feff}}]*(?:{choice})[\s"]*(?:{gap}|$)'

    def is_header(self, record: GridRecord, is_skipped: bool) -> bool:
        if self._is_copy(record):
            return True
        names = list(filter(None, map(plain_name, record.cells)))
        is_repetitive = len(set(names)) <= len(names) / 2
        if len(names) < 2 or is_repetitive:
            return False
        is_mostly_known = 2 * len(self._known_names.intersection(names)) > len(names)
        if record.index == self._last_header + 1:  # the second line of a header, unless it has every column itself
            return is_mostly_known and self.positions_in(record) is not None
        return is_mostly_known or self._heads_another_table(record, names, is_skipped)

    def _heads_another_table(self, record: GridRecord, names: list[str], is_skipped: bool) -> bool:
        """Judges a record of which few cells or none are names of the first header."""
        if any(_is_figure(name) for name in names if name not in self._known_names):
            return False
        under_figures = self._filled_under_figures(record)
        if self._is_a_bad_row(record, under_figures):
            return False
        is_apart = self._is_after_gap(record)
        is_unlike_rows = bool(under_figures)
        if self._known_names.intersection(names):
            return is_unlike_rows or is_apart
        has_no_hole = len(names) == filled_width(record.cells)
        return is_unlike_rows and is_apart and has_no_hole and not is_skipped

    def _is_a_bad_row(self, record: GridRecord, under_figures: set[int]) -> bool:
        """Says whether its words in the columns of numbers and dates are failed values, rather than names."""
        words = [record.cells[position].strip() for position in under_figures]
        if not words or filled_width(record.cells) != self._header.width:
            return False
        if any(_NO_VALUE.fullmatch(plain_name(word)) for word in words):
            return True
        # The names of a header are written alike. Here only the texts have capitals, as the first header has.
        has_capitals = _has_a_capital_first(record.cells) and _has_a_capital_first(self._header.names)
        return has_capitals and len(words) > 1 and all(map(str.islower, words))

    def _is_after_gap(self, record: GridRecord) -> bool:
        """Says whether a blank line or a title is just above it."""
        above = self.cells(record.index - 1)
        filled = filled_count(above)
        if filled != 1:
            return filled == 0
        is_short = not self._table.is_padded and len(above) == 1
        return is_short or filled_count(self.cells(record.index - 2)) == 0

    def _filled_under_figures(self, record: GridRecord) -> set[int]:
        """Returns the positions that it fills, and at which one of the first rows has a number or a date."""
        line = self._lines[record.index]
        rows_above = (self._table.split(row) for number, row in self._first_rows.items() if number < line)
        figures = {position for row in rows_above for position, cell in enumerate(row) if _is_figure(cell)}
        return {position for position, cell in enumerate(record.cells) if position in figures and cell.strip()}

    def cells(self, index: int) -> list[str]:
        """Returns the cells of a record of this grid, or with -1 and -2 those of the two before it."""
        return self._table.split(self._records[index] if index >= 0 else self._records_before[index])

    def _is_copy(self, record: GridRecord) -> bool:
        return record.text.removeprefix("\ufeff") == self._header.line.text

    def is_first_header(self, record: GridRecord) -> bool:
        """Says whether this header has the names of the first, in the same order."""
        return self._is_copy(record) or _names_in(record.cells) == self._names

    def positions_in(self, record: GridRecord) -> dict[int, int] | None:
        """Maps the positions of the first header to those of this one. Gives None if this one lacks a field."""
        names = _names_in(record.cells)
        if self._takes_every_column and len(names) > len(self._names):  # its further columns would be lost
            return None
        positions = {}
        for position in self._header.positions:
            name = self._names[position] if position < len(self._names) else ""
            if name and names.count(name) == self._names.count(name) == 1:
                positions[position] = names.index(name)
            elif names[: position + 1] == self._names[: position + 1]:
                positions[position] = position
        has_every_field = positions.keys() >= set(self._header.fields.values())
        return positions if has_every_field else None


def _names_in(cells: Sequence[str]) -> list[str]:
    return [plain_name(cell) for cell in cells[: filled_width(cells)]]


def _has_a_capital_first(cells: Sequence[str]) -> bool:
    return any(cell.strip()[:1].isupper() for cell in cells)


def _pattern_of_name(name: str) -> str:
    words = name.replace("\ufeff", "").split()
    return r"\s+".join(map(pl.escape_regex, words))


def _starts_with_no_digit(cells: pl.Series) -> pl.Series:
    return (cells < "0") | (cells >= ":")  # far cheaper than a pattern


def _is_figure(cell: str) -> bool:
    """Says whether this is a number, a date or a code, rather than words."""
    digits = len(re.findall(r"\d", cell))
    if not digits:
        return False
    letters = len(re.findall(r"[^\W\d_]", cell))
    return cell.lstrip()[0].isdecimal() or digits >= letters
