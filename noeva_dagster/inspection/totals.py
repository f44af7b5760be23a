"""Finds the rows that state a total or a balance: by their words, and by what they add up to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from noeva_dagster.inspection.table_rows import TableRow
from noeva_dagster.inspection.words import Label, label_of


class Total(NamedTuple):
    row: TableRow
    column: str | None  # of its label
    why: str


class _RunningTotals:
    """Of each column: over all records so far, and over those since the last total or balance."""

    def __init__(self) -> None:
        self._all: dict[str, Decimal] = defaultdict(Decimal)
        self._section: dict[str, Decimal] = defaultdict(Decimal)
        self._opening: dict[str, Decimal] = {}
        self._count = self._in_section = 0

    def add(self, row: TableRow, is_total: bool) -> None:
        if is_total:
            self._section, self._opening, self._in_section = defaultdict(Decimal), _figures(row), 0
        elif row.numbers:
            self._count, self._in_section = self._count + 1, self._in_section + 1
            for name, number in _figures(row).items():
                self._all[name] += number
                self._section[name] += number

    def rows_added_in(self, row: TableRow) -> int:
        """How many rows its figure is the sum of, or 0."""
        for name, number in _figures(row).items():
            if number and number == self._all[name]:
                return self._count
            if number and number in (self._section[name], self._section[name] + self._opening.get(name, 0)):
                return self._in_section
        return 0


def _figures(row: TableRow) -> dict[str, Decimal]:
    return row.numbers | ({} if row.amount is None else {"": row.amount})


def _label_column(row: TableRow) -> str | None:
    texts = (name for name, text in row.cells.items() if name not in row.numbers and re.search(r"[^\W\d]{3}", text))
    return max(texts, key=lambda name: (label_of(row.cells[name]), not re.search(r"\d", row.cells[name])), default=None)


def find_totals(rows: Sequence[TableRow], date: str | None) -> list[Total]:
    if not (figures := [row for row in rows if row.numbers or row.balance is not None]):
        return []
    moving = _moving_the_balance(rows)
    ends = {row.number for row in (figures[0], *figures[-2:])}
    found: dict[int, Total] = {}
    sums = _RunningTotals()
    for row in rows:
        column, added, is_incomplete = _label_column(row), sums.rows_added_in(row), row.is_incomplete
        lacks_balance = bool(moving) and row is figures[-1] and row.balance is None and len(moving) > len(figures) / 2
        is_sure = {
            Label.PHRASE: row.has_date or is_incomplete or added,
            Label.BALANCE: is_incomplete or added or (row.has_date and row.number in ends),
            Label.NAME: (is_incomplete and (added or row.number in ends or column == date))
            or added > 1
            or lacks_balance,
            Label.MENTION: (is_incomplete and (added or column == date)) or added > 2,
            Label.NONE: (is_incomplete and added > 1) or (row is figures[-1] and added > 2),
        }[label_of(row.cells[column]) if column else Label.NONE]
        if is_sure and row.number not in moving:
            why = "the sum of the rows above it" if added else "by its words, a total or a balance"
            found[row.number] = Total(row, column, why)
        sums.add(row, row.number in found)
    return list((_balances_at_the_ends(figures, moving) | found).values())


def _moving_the_balance(rows: Sequence[TableRow]) -> set[int]:
    """Such a row is a movement, whatever it is called."""
    pairs = list(pairwise(row for row in rows if row.balance is not None))
    steps = (*pairs, *(pair[::-1] for pair in pairs))
    return {
        row.number
        for before, row in steps
        if row.amount and row.balance == (before.balance or 0) + row.amount and before.balance
    }


def _balances_at_the_ends(rows: Sequence[TableRow], moving: set[int]) -> dict[int, Total]:
    """With no known word: a closing balance, and the opening one that goes with it."""
    for opening, *between, closing in (rows, rows[::-1]) if len(rows) > 3 else ():
        stands_still = closing.amount == closing.balance == between[-1].balance and opening.amount == opening.balance
        is_sum = closing.amount == sum(row.amount or 0 for row in (opening, *between))
        columns = _label_column(opening), _label_column(closing)
        labels = [
            row.cells.get(column or "", "").casefold() for row, column in zip((opening, closing), columns, strict=True)
        ]
        is_pair = (
            stands_still
            if closing.balance is not None
            else is_sum and labels[0][-5:] == labels[1][-5:] and labels[0] != labels[1]
        )
        if closing.amount and is_pair and closing.number not in moving:
            why = "the movements lead from the one balance to the other"
            return {
                row.number: Total(row, column, why) for row, column in zip((opening, closing), columns, strict=True)
            }
    return {}
