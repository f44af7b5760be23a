"""Finds the table among a file's first lines: its delimiter, its header and its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plain_name
from noeva_dagster.formats.options import Source
from noeva_dagster.inspection.words import role_of, unaccented
from noeva_dagster.model.errors import UnreadableFile

Cells = Sequence[str]


class TableRank(NamedTuple):
    """Says how likely a table is the one that a file is about. The higher rank wins."""

    has_movements: bool
    has_known_headings: bool
    weight: float


@dataclass
class FoundTable:
    delimiter: str
    first: Line  # the header, or the first row
    names: Cells  # none without a header
    rows: list[Cells] = field(default_factory=list)

    @property
    def _fitting(self) -> list[Cells]:
        """Gives the rows that have about the table's width."""
        if not self.names:
            counts = Counter(map(len, self.rows))
            usual = max(counts, key=lambda width: counts[width] * width)
            return [cells for cells in self.rows if len(cells) == usual]
        if self.delimiter != "\t" and self._uneven_rows:
            return self._uneven_rows
        # A workbook's rows, which come with tabs, end with their last value.
        least = 0 if self.delimiter == "\t" else filled_width(self.names)
        return [cells for cells in self.rows if least <= len(cells) <= len(self.names) + 1]

    @property
    def _uneven_rows(self) -> list[Cells]:
        """Gives the rows that are narrower or much wider than the header, if most are and they fit its headings."""
        narrower = [cells for cells in self.rows if len(cells) < filled_width(self.names)]
        wider = [cells for cells in self.rows if len(cells) > len(self.names) + 1]
        for rows in (narrower, wider):
            if 2 * len(rows) > len(self.rows) and _fit_headings(rows, self.names):
                return rows
        return []

    @property
    def is_unlike_its_header(self) -> bool:
        """Says whether the rows that fit would be refused for their number of cells."""
        return any(len(cells) != self.width for cells in self._uneven_rows)

    @property
    def width(self) -> int:
        """A column with no name counts if it holds something, in a table whose rows have room for it."""
        rows = self._fitting
        within_header = [cells for cells in rows if len(cells) <= len(self.names)]
        most_are_longer = 2 * len(within_header) < len(rows)
        if not most_are_longer:
            rows = within_header
        return max(map(filled_width, [self.names, *rows]))

    @property
    def rank(self) -> TableRank:
        """Of two tables of movements the first wins, since rows below a header can be refused and those above not."""
        roles = set(map(role_of, self.names))
        if self.rows and {"date", "description"} <= roles and roles & {"amount", "debit"}:
            return TableRank(has_movements=True, has_known_headings=True, weight=-self.first.number)
        width = self.width
        has_known_headings = _known(self.names) >= 2 and width + len(self.rows) > 2
        weight = sum(1 + 2 * sum(map(looks_like_data, cells)) for cells in self._fitting) * (width - 1) ** 2
        if self.names:
            weight *= 3
        return TableRank(has_movements=False, has_known_headings=has_known_headings, weight=weight)

    @property
    def columns(self) -> dict[str, Source]:
        """Gives each field's column: by its heading, or by its position if that is blank or repeated."""
        width = self.width
        headings = [*self.names, *[""] * width][:width]
        counts = Counter(map(plain_name, headings))
        sources: list[Source] = []
        for position, heading in enumerate(headings, 1):
            is_unique = heading.strip() and counts[plain_name(heading)] == 1
            sources.append(" ".join(heading.split()) if is_unique else position)
        return dict(zip(field_names(headings), sources, strict=True))


def _fit_headings(rows: Sequence[Cells], headings: Cells) -> bool:
    """Says whether dates and amounts stand under their headings, so that no cell is missing or added before them."""
    money = _places(headings, "amount", "debit", "credit", "price")
    needed = _places(headings, "date")[:1] + _places(headings, "amount")[:1]
    return any(_holds_figures(rows, at) for at in money) and all(_holds_figures(rows, at) for at in needed)


def _places(headings: Cells, *roles: str) -> list[int]:
    return [at for at, heading in enumerate(headings) if role_of(heading) in roles]


def _holds_figures(rows: Sequence[Cells], at: int) -> bool:
    filled = [cells[at] for cells in rows if at < len(cells) and cells[at].strip()]
    figures = [cell for cell in filled if re.search(r"\d", cell) and len(re.findall(r"[^\W\d]", cell)) < 10]
    return 2 * len(figures) > len(filled)


def field_names(headings: Iterable[str]) -> list[str]:
    names: list[str] = []
    for position, heading in enumerate(headings, 1):
        name = re.sub(r"\W+", "_", unaccented(heading)).strip("_") or f"column_{position}"
        while name in names or name.isdecimal():
            name = f"{name}_{position}"
        names.append(name)
    return names


def find_table(lines: Sequence[Line]) -> FoundTable:
    filled = [line for line in lines if not line.is_blank]
    if not filled:
        raise UnreadableFile("the file is empty")
    tables = [table for delimiter in filled[0].readings for table in _tables(filled, delimiter)]
    best = max(tables, key=lambda table: table.rank, default=None)
    if best and _is_convincing(best, filled):
        return best
    return _single_column(filled)


def _is_convincing(table: FoundTable, lines: Sequence[Line]) -> bool:
    """Says whether this is more than a list of texts of which a few hold a delimiter."""
    if table.names and (table.rows or table.first is lines[0] or _known(table.names) > 1):
        return True
    return 2 * len(table.rows) > len(lines) or len(lines) > 100 or table.width > 2


def _single_column(lines: Sequence[Line]) -> FoundTable:
    """Takes a delimiter that leaves the first line whole, if there is a choice."""
    readings = lines[0].readings
    delimiter = next(delimiter for delimiter, cells in readings.items() if len(cells) == 1 or len(readings) == 1)
    rows: list[Cells] = [line.readings[delimiter][:1] for line in lines]
    names = rows.pop(0) if _is_names(rows[0]) else []
    return FoundTable(delimiter, lines[0], names, rows)


def _tables(lines: Sequence[Line], delimiter: str) -> list[FoundTable]:
    """Cuts the lines into tables, each of which starts with a header or with a much wider row."""
    tables: list[FoundTable] = []
    by_header: dict[frozenset[str], FoundTable] = {}
    table = None
    last_number = 0
    for line, next_line in zip_longest(lines, lines[1:]):
        cells = line.readings[delimiter]
        if _filled(cells) < 2:
            continue
        is_apart = line.number > last_number + 1
        last_number = line.number
        following = next_line.readings[delimiter] if next_line else []
        if _is_names(cells) and _is_header(cells, table, is_apart, following):
            header = frozenset(map(plain_name, cells))
            if header not in by_header:  # one that comes again goes on with its table
                by_header[header] = FoundTable(delimiter, line, cells)
                tables.append(by_header[header])
            table = by_header[header]
            continue
        if table is None or (_is_much_wider(cells, table) and _known(table.names) < 2):
            table = FoundTable(delimiter, line, [])
            tables.append(table)
        table.rows.append(cells)
    return tables


def _is_much_wider(cells: Cells, table: FoundTable) -> bool:
    return len(table.rows) < 10 and _filled(cells) > 1 + max(map(len, [table.names, *table.rows]))


def _is_header(cells: Cells, table: FoundTable | None, is_apart: bool, following: Cells) -> bool:
    """Says whether a line of words starts a table, or is rather a row of the table above it."""
    if table is None:
        return True
    if _known(cells) >= max(2, _filled(cells) / 2, _known(table.names)):
        return True
    leads_figures = not _is_names(following) and _filled(following) >= 2
    if table.rows:
        is_wider = _filled(cells) > max(map(_filled, [table.names, *table.rows[-20:]]))
        return leads_figures and (is_apart or is_wider)
    if is_apart:
        return True
    return _rivals_header(cells, table.names, following) and (leads_figures or _filled(cells) > len(table.names))


def _rivals_header(cells: Cells, header: Cells, following: Cells) -> bool:
    """Says whether a line makes a better header than the one right above it, which may be a title."""
    is_fuller = (_known(cells), _filled(cells)) > (_known(header), _filled(header))
    fits_rows_better = len(following) == len(cells) and len(cells) != len(header)
    return is_fuller or (fits_rows_better and _known(header) < 2)


def _is_names(cells: Cells) -> bool:
    """A year or a size may be a column's name, but only beside a known one."""
    numbers = [cell for cell in cells if re.fullmatch(r"\W{0,3}\d[\d\s.,:/'-]*\W{0,3}", cell)]
    are_years = all(re.fullmatch(r"\s*20\d\d\s*", cell) for cell in numbers)
    may_be_names = all(cell.strip().isdecimal() for cell in numbers) and _known(cells) > (0 if are_years else 1)
    return not any(map(looks_like_data, cells)) and (not numbers or may_be_names)


def _known(cells: Cells) -> int:
    """Counts the cells that are a known heading."""
    return sum(role_of(cell) is not None for cell in cells)


def _filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)
