"""Finds the table among a file's first lines: its delimiter, its header and its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plain_name
from noeva_dagster.formats.options import Source
from noeva_dagster.inspection.words import role_of, unaccented
from noeva_dagster.model.errors import UnreadableFile

Cells = Sequence[str]


@dataclass
class FoundTable:
    delimiter: str
    first: Line  # the header, or the first row
    names: Cells  # none without a header
    rows: list[Cells] = field(default_factory=list)

    @property
    def _fitting(self) -> list[Cells]:
        widths = Counter(map(len, self.rows))
        width = len(self.names) or max(widths, key=lambda each: widths[each] * each)
        least = filled_width(self.names) if self.delimiter != "\t" else 0  # a workbook's rows end with their last value
        return [
            cells for cells in self.rows if least <= len(cells) <= width + 1 and (self.names or len(cells) == width)
        ]

    @property
    def width(self) -> int:
        """A column with no name counts if it holds something, in a table whose rows have room for it."""
        has_room = 2 * sum(len(cells) > len(self.names) for cells in self._fitting) > len(self._fitting)
        rows = (cells for cells in self._fitting if has_room or len(cells) <= len(self.names))
        return max(map(filled_width, [self.names, *rows]))

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Of two tables of movements the first wins, since rows below a header can be refused and those above not."""
        roles = set(map(role_of, self.names))
        if self.rows and {"date", "description"} <= roles and roles & {"amount", "debit"}:
            return True, True, -self.first.number
        weight = sum(1 + 2 * sum(map(looks_like_data, cells)) for cells in self._fitting)
        return (
            False,
            _known(self.names) >= 2 < self.width + len(self.rows),
            weight * (self.width - 1) ** 2 * (3 if self.names else 1),
        )

    @property
    def columns(self) -> dict[str, Source]:
        names = [*self.names, *[""] * self.width][: self.width]
        repeats = Counter(map(plain_name, names))
        sources = (
            " ".join(name.split()) if name.strip() and repeats[plain_name(name)] == 1 else position
            for position, name in enumerate(names, 1)
        )
        return dict(zip(field_names(names), sources, strict=True))


def field_names(headings: Iterable[str]) -> list[str]:
    names: list[str] = []
    for position, heading in enumerate(headings, 1):
        name = re.sub(r"\W+", "_", unaccented(heading)).strip("_") or f"column_{position}"
        while name in names or name.isdecimal():
            name = f"{name}_{position}"
        names.append(name)
    return names


def find_table(lines: Sequence[Line]) -> FoundTable:
    if not (filled := [line for line in lines if not line.is_blank]):
        raise UnreadableFile("the file is empty")
    tables = [table for delimiter in filled[0].readings for table in _tables(filled, delimiter)]
    best = max(tables, key=lambda table: table.rank, default=None)
    is_headed = best and best.names and (best.rows or best.first is filled[0] or _known(best.names) > 1)
    if best and (is_headed or 2 * len(best.rows) > len(filled) or len(filled) > 100 or best.width > 2):
        return best
    delimiter = next(by for by, cells in filled[0].readings.items() if len(cells) == 1 or len(filled[0].readings) == 1)
    rows: list[Cells] = [line.readings[delimiter][:1] for line in filled]
    return FoundTable(delimiter, filled[0], rows.pop(0) if _is_names(rows[0]) else [], rows)


def _tables(lines: Sequence[Line], delimiter: str) -> list[FoundTable]:
    tables: dict[object, FoundTable] = {}
    table, last = None, 0
    for line, following in zip_longest(lines, lines[1:]):
        if _filled(cells := line.readings[delimiter]) < 2:
            continue
        is_apart, last = line.number > last + 1, line.number
        if _is_names(cells) and _is_header(cells, table, is_apart, following.readings[delimiter] if following else []):
            names = frozenset(map(plain_name, cells))  # a header that comes again goes on with its table
            table = tables.setdefault(names, FoundTable(delimiter, line, cells))
            continue
        if table is None or (_is_much_wider(cells, table) and not _known(table.names) >= 2):
            table = tables[line.number] = FoundTable(delimiter, line, [])
        table.rows.append(cells)
    return list(tables.values())


def _is_much_wider(cells: Cells, table: FoundTable) -> bool:
    return len(table.rows) < 10 and _filled(cells) > 1 + max(map(len, [table.names, *table.rows]))


def _is_header(cells: Cells, table: FoundTable | None, is_apart: bool, following: Cells) -> bool:
    """Of a line of words, which may as well be a row of the table above it."""
    if table is None or (2 <= _known(cells) >= _filled(cells) / 2 and _known(cells) >= _known(table.names)):
        return True
    leads_figures = not _is_names(following) and _filled(following) >= 2
    if not table.rows:
        is_fuller = (_known(cells), _filled(cells)) > (_known(table.names), _filled(table.names))
        is_rival = is_fuller or (len(following) == len(cells) != len(table.names) and _known(table.names) < 2)
        return is_apart or (is_rival and (leads_figures or _filled(cells) > len(table.names)))
    is_wider = _filled(cells) > max(map(_filled, [table.names, *table.rows[-20:]]))
    return leads_figures and (is_apart or is_wider)


def _is_names(cells: Cells) -> bool:
    """A year or a size may be a column's name, but only beside a known one."""
    numbers = [cell for cell in cells if re.fullmatch(r"\W{0,3}\d[\d\s.,:/'-]*\W{0,3}", cell)]
    are_years = all(re.fullmatch(r"\s*20\d\d\s*", cell) for cell in numbers)
    may_be_names = all(cell.strip().isdecimal() for cell in numbers) and _known(cells) > (0 if are_years else 1)
    return not any(map(looks_like_data, cells)) and (not numbers or may_be_names)


def _known(cells: Cells) -> int:
    return sum(role_of(cell) is not None for cell in cells)


def _filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)
