"""Follows what changes below a table's header: another account's preamble, the header again, another table.

polars picks out the few records that could be such a line, and Python looks at each. Under a header other than the
first, Python looks at every record.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from noeva_dagster.formats.lines import filled_width, plain_name
from noeva_dagster.formats.options import TableOptions
from noeva_dagster.formats.tables.facts import FACT
from noeva_dagster.formats.tables.grid import CELLS, KINDS, OUTSIDE_TABLE, PLAIN, WIDTH, FileTable, width_of
from noeva_dagster.model.records import LINE, TEXT, WHY

EXPECTED = "expected"  # the width of the header that a record is under
OTHER_HEADER = "other header"  # the text of that header, if it is another table's
REPEATED_HEADER = "being the header again"
_FIRST_ROWS = 10  # which show the columns that hold numbers or dates
_PROBED = 8  # columns


def preamble_column(name: str) -> str:
    return f"preamble {name}"


@dataclass(frozen=True)
class _Reordered:
    positions: dict[int, int]  # by position under the first header
    width: int


@dataclass(frozen=True)
class _OtherTable:
    header: str
    width: int
    is_skipped: bool = False


@dataclass
class _Findings:
    """About one grid, by the index of the record."""

    filtered: dict[int, str] = field(default_factory=dict)
    changed: dict[str, dict[int, str | int]] = field(default_factory=dict)  # by column
    preamble: dict[str, dict[int, str]] = field(default_factory=dict)  # by field

    def change(self, at: int, values: dict[str, str | int]) -> None:
        for name, value in values.items():
            self.changed.setdefault(name, {})[at] = value


class BelowHeader:
    """It is given a file's grids in their order."""

    def __init__(self, table: FileTable, options: TableOptions) -> None:
        self._table, self._header, self._options = table, table.header, options
        self._names = [plain_name(name) for name in table.header.names]
        self._known = frozenset(filter(None, self._names))
        self._values = {name: line.value for name, line in table.header.preamble.items()}
        self._section: _Reordered | _OtherTable | None = None
        self._first_rows: list[tuple[int, str]] = []
        self._above = ["", ""]  # the last two records before this grid
        self._last_header = -1  # its index in this grid

    def marked(self, grid: pl.DataFrame) -> pl.DataFrame:
        """With each record's cells where the first header has them, its preamble, and why it is no row."""
        grid = grid.with_columns(
            *(pl.lit(value).alias(preamble_column(name)) for name, value in self._values.items()),
            pl.lit(self._header.width, pl.UInt32).alias(EXPECTED),
            pl.lit(None, pl.String).alias(OTHER_HEADER),
            self._why_skipped.alias(WHY),
        )
        if grid.is_empty():
            return grid
        found = self._look_through(grid)
        if found.changed:
            grid = grid.with_columns(
                grid[name].clone().scatter(list(values), list(values.values()))
                for name, values in found.changed.items()
            ).with_columns(self._why_skipped.alias(WHY))
        if found.filtered:
            grid = grid.with_columns(grid[WHY].clone().scatter(list(found.filtered), list(found.filtered.values())))
        for name, values in found.preamble.items():
            earlier = grid[preamble_column(name)]
            later = earlier.clear(grid.height).scatter(list(values), list(values.values()))
            grid = grid.with_columns(later.forward_fill().fill_null(earlier))
        return grid

    def is_one_table(self, grid: pl.DataFrame, starts: pl.Series) -> bool:
        """Whether no record could be taken for a header, also if a file began at each of `starts`."""
        self._grid, self._texts = grid, grid[TEXT]
        if grid.is_empty() or (grid[WIDTH] <= 1).any() or self._header_candidates() - {0, 1}:
            return False
        cells = grid[starts.filter(starts < grid.height)].select(map(str, self._header.positions))
        filled = cells.select(pl.sum_horizontal(pl.all().str.strip_chars() != "")).to_series()
        return bool((filled > 1).all()) and not self._texts.head(2).str.contains(self._a_name).any()

    @cached_property
    def _why_skipped(self) -> pl.Expr:
        rules = [
            pl.col(TEXT).str.contains(rule.line or "")
            if rule.column is None
            else pl.col(str(self._header.skip_columns[rule.column])).str.strip_chars().str.contains(rule.matches or "")
            for rule in self._options.skip
            if rule.table is None
        ]
        why = pl.when(pl.any_horizontal(rules)).then(pl.lit("`skip`")) if rules else pl.lit(None, pl.String)
        return pl.when(FACT).then(pl.lit("`facts`")).otherwise(why) if self._options.facts else why

    def _look_through(self, grid: pl.DataFrame) -> _Findings:
        self._grid, found = grid, _Findings()
        self._written, self._texts = grid[CELLS if CELLS in grid.columns else TEXT], grid[TEXT]
        if len(self._first_rows) < _FIRST_ROWS:
            wanted = _FIRST_ROWS - len(self._first_rows)
            self._first_rows += zip(grid[LINE].head(wanted), self._written.head(wanted), strict=True)
        skipped_tables = self._matching([rule.table for rule in self._options.skip if rule.table is not None])
        preambles = {
            at for line in self._header.preamble.values() for at in line.candidates(grid, grid[WHY].is_not_null())
        }
        headers = self._header_candidates() if self._known else set()
        headers -= set(grid[FACT].arg_true()) if self._options.facts else set()
        outside = set((grid[KINDS] == OUTSIDE_TABLE).arg_true()) if KINDS in grid.columns else set()
        pending, at = iter(sorted(skipped_tables | preambles | headers | outside)), -1
        while (at := at + 1 if self._section else next((n for n in pending if n > at), grid.height)) < grid.height:
            if not filled_width(cells := self._cells(at)):
                continue
            if at in preambles and self._is_preamble(at, cells, found):
                found.filtered[at] = "`preamble`"
            elif at in skipped_tables:
                self._section = _OtherTable(self._texts[at], filled_width(cells), is_skipped=True)
                found.filtered[at] = "`skip`"
            elif at in outside:
                found.filtered[at] = "being outside the page's tables"
            elif at in headers and self._is_header(at, cells):
                self._start_section(at, cells, found)
            elif self._section:
                self._place(at, cells, found)
        self._above = [*self._above, *self._written.tail(2)][-2:]
        self._last_header -= grid.height
        return found

    def _cells(self, at: int) -> list[str]:
        return self._table.split(self._written[at] if at >= 0 else self._above[at])

    def _matching(self, patterns: Sequence[str]) -> set[int]:
        return {at for pattern in patterns for at in self._texts.str.contains(pattern).arg_true()}

    def _is_preamble(self, at: int, cells: list[str], found: _Findings) -> bool:
        """Takes the values that this record gives, and says whether that is all it is for."""
        is_skipped, is_no_row = self._grid[WHY][at] is not None, False
        for name, line in self._header.preamble.items():
            if again := line.again(self._texts[at], cells, is_skipped):
                self._values[name] = found.preamble.setdefault(name, {})[at] = again.value
                is_no_row |= again.is_no_row
        return is_no_row

    def _header_candidates(self) -> set[int]:
        """No cell starts with a digit, and one is a name of the header or a gap is just above."""
        grid, at = self._grid, None
        for position in () if self._has_figure_names else self._header.positions[:_PROBED]:
            cells = grid[str(position)] if at is None else grid[str(position)].gather(at)
            is_word = (cells < "0") | (cells >= ":")
            at = is_word.arg_true() if at is None else at.filter(is_word)
            if at.is_empty():
                return set()
        at = pl.int_range(grid.height, dtype=pl.UInt32, eager=True) if at is None else at
        after_gap = (grid[WIDTH].shift(1) <= 1) | (grid[WIDTH].shift(2) == 0)
        return set(at.filter(after_gap.gather(at).fill_null(True) | self._texts.gather(at).str.contains(self._a_name)))

    @cached_property
    def _has_figure_names(self) -> bool:
        return any(map(_is_figure, self._known))

    @cached_property
    def _a_name(self) -> str:
        gap = rf"\x{ord(self._header.delimiter):02x}"
        used = (self._header.names[at] for at in self._header.positions if at < len(self._names))
        written = list(dict.fromkeys(name for name in (*used, *self._header.names) if name.strip()))[:50]
        names = "|".join(r"\s+".join(map(pl.escape_regex, name.replace("\ufeff", "").split())) for name in written)
        return rf'(?i)(?:^|{gap})[\s"=\u{{feff}}]*(?:{names})[\s"]*(?:{gap}|$)'

    def _is_header(self, at: int, cells: list[str]) -> bool:
        if self._texts[at].removeprefix("\ufeff") == self._header.line.text:
            return True
        filled = [name for name in map(plain_name, cells) if name]
        shared = len(self._known.intersection(filled))
        if len(filled) < 2 or len(set(filled)) <= len(filled) / 2:
            return False
        if at == self._last_header + 1:  # the second line of a header, unless it has every column itself
            return 2 * shared > len(filled) and self._positions_in(cells) is not None
        if 2 * shared > len(filled):
            return True
        if any(_is_figure(name) for name in filled if name not in self._known):
            return False
        is_apart = _filled_count(self._cells(at - 1)) == 0 or (
            _filled_count(self._cells(at - 1)) == 1
            and (self._is_short(at - 1) or not _filled_count(self._cells(at - 2)))
        )
        differs = any(position < len(cells) and cells[position].strip() for position in self._figures_above(at))
        if shared:
            return differs or is_apart
        return differs and is_apart and len(filled) == filled_width(cells) and self._grid[WHY][at] is None

    def _is_short(self, at: int) -> bool:
        return not self._table.is_padded and len(self._cells(at)) == 1

    def _figures_above(self, at: int) -> set[int]:
        line = self._grid[LINE][at]
        rows = (self._table.split(written) for number, written in self._first_rows if number < line)
        return {position for cells in rows for position, cell in enumerate(cells) if _is_figure(cell)}

    def _start_section(self, at: int, cells: list[str], found: _Findings) -> None:
        self._last_header, width = at, filled_width(cells)
        is_repeated = self._texts[at].removeprefix("\ufeff") == self._header.line.text
        if is_repeated or list(map(plain_name, cells[:width])) == self._names:
            self._section = None
        elif positions := self._positions_in(cells):
            self._section = _Reordered(positions, width)
        else:
            self._section = _OtherTable(self._texts[at], width)
            found.change(at, {OTHER_HEADER: self._texts[at]})
            return
        found.filtered[at] = REPEATED_HEADER

    def _positions_in(self, cells: list[str]) -> dict[int, int] | None:
        """Where this header has the columns of the first, if it has each field."""
        names, positions = [plain_name(cell) for cell in cells[: filled_width(cells)]], {}
        for position in self._header.positions:
            name = self._names[position] if position < len(self._names) else ""
            if name and names.count(name) == self._names.count(name) == 1:
                positions[position] = names.index(name)
            elif names[: position + 1] == self._names[: position + 1]:
                positions[position] = position
        loses_columns = not self._options.columns and len(names) > len(self._names)
        return None if loses_columns or set(self._header.fields.values()) - positions.keys() else positions

    def _place(self, at: int, cells: list[str], found: _Findings) -> None:
        """A record under a header that is not the first."""
        section = self._section
        if isinstance(section, _Reordered):
            sources = {old: new for old, new in section.positions.items() if new < len(cells)}
            values: dict[str, str | int] = {str(old): "" for old in self._header.positions}
            values |= {str(old): cells[new] for old, new in sources.items()}
            if KINDS in self._grid.columns:
                kinds = self._grid[KINDS][at]
                values[KINDS] = "".join(kinds[sources[n]] if n in sources else PLAIN for n in range(self._header.width))
            width = width_of(cells, section.width, self._table.is_padded)
            found.change(at, values | {WIDTH: width, EXPECTED: section.width})
        elif section and section.is_skipped:
            found.filtered[at] = "`skip`"
        elif section and section.width < filled_width(cells) <= self._header.width:
            self._section = None  # what seemed a header is too short to be this row's
        elif section:
            found.change(at, {OTHER_HEADER: section.header})


def _filled_count(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_figure(cell: str) -> bool:
    """A number, a date or a code, rather than words."""
    digits = len(re.findall(r"\d", cell))
    return bool(digits) and (cell.lstrip()[0].isdecimal() or digits >= len(re.findall(r"[^\W\d_]", cell)))
