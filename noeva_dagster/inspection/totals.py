"""Finds the rows that state a total or a balance: by their words, and by what they add up to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from noeva_dagster.inspection.table_rows import TableRow
from noeva_dagster.inspection.words import Label, has_a_word, label_of

_AMOUNT = ""  # stands for the signed amount among the names of the columns


class Total(NamedTuple):
    row: TableRow
    column: str | None  # of its label
    why: str


class _RunningTotals:
    """Adds up each column: over all records so far, and over the section since the last total or balance."""

    def __init__(self) -> None:
        self._sums: dict[str, Decimal] = defaultdict(Decimal)
        self._count = 0
        self._section_sums: dict[str, Decimal] = defaultdict(Decimal)
        self._section_count = 0
        self._opening: dict[str, Decimal] = {}

    def start_section(self, total: TableRow) -> None:
        self._section_sums = defaultdict(Decimal)
        self._section_count = 0
        self._opening = _figures(total)

    def add(self, record: TableRow) -> None:
        if not record.numbers:
            return
        self._count += 1
        self._section_count += 1
        for name, number in _figures(record).items():
            self._sums[name] += number
            self._section_sums[name] += number

    def rows_summed_in(self, row: TableRow) -> int:
        """Returns how many rows a figure of this row is the sum of, or 0."""
        for name, number in _figures(row).items():
            if not number:
                continue
            if number == self._sums[name]:
                return self._count
            section = self._section_sums[name]
            if number in (section, section + self._opening.get(name, 0)):
                return self._section_count
        return 0


@dataclass
class _Suspect:
    """Holds the evidence that a row is a total or a balance. The weaker its words are, the more else it needs."""

    row: TableRow
    label: Label
    summed: int  # rows that it is the sum of
    is_at_an_end: bool
    is_last: bool
    has_label_for_date: bool  # its label is in the column of dates
    lacks_balance: bool  # where most rows move one

    @property
    def is_total(self) -> bool:
        is_incomplete = self.row.is_incomplete
        is_sum = self.summed > 0
        if self.label == Label.PHRASE:
            return self.row.has_date or is_incomplete or is_sum
        if self.label == Label.BALANCE:
            return is_incomplete or is_sum or (self.row.has_date and self.is_at_an_end)
        return self._is_total_despite_weak_words()

    def _is_total_despite_weak_words(self) -> bool:
        is_incomplete = self.row.is_incomplete
        is_out_of_line = self.summed > 0 or self.has_label_for_date
        if self.label == Label.NAME:
            if is_incomplete and (is_out_of_line or self.is_at_an_end):
                return True
            return self.summed > 1 or (self.is_last and self.lacks_balance)
        if self.label == Label.MENTION:
            return (is_incomplete and is_out_of_line) or self.summed > 2
        return (is_incomplete and self.summed > 1) or (self.is_last and self.summed > 2)


def _figures(row: TableRow) -> dict[str, Decimal]:
    if row.amount is None:
        return row.numbers
    return row.numbers | {_AMOUNT: row.amount}


def _label_column(row: TableRow) -> str | None:
    """Returns the cell that says most surely that the row is a total. Of equals, one without digits wins."""

    def sureness(name: str) -> tuple[Label, bool]:
        text = row.cells[name]
        return label_of(text), not re.search(r"\d", text)

    worded = [name for name, text in row.cells.items() if name not in row.numbers and has_a_word(text)]
    return max(worded, key=sureness, default=None)


def _label_text(row: TableRow) -> str:
    column = _label_column(row)
    return row.cells[column].casefold() if column else ""


def find_totals(rows: Sequence[TableRow], date: str | None) -> list[Total]:
    with_figures = [row for row in rows if row.numbers or row.balance is not None]
    if not with_figures:
        return []
    movements = _moving_the_balance(rows)
    most_move_a_balance = len(movements) > len(with_figures) / 2
    ends = {row.number for row in (with_figures[0], *with_figures[-2:])}
    totals = {total.row.number: total for total in _balances_at_the_ends(with_figures, movements)}
    running = _RunningTotals()
    for row in rows:
        column = _label_column(row)
        suspect = _Suspect(
            row,
            label=label_of(row.cells[column]) if column else Label.NONE,
            summed=running.rows_summed_in(row),
            is_at_an_end=row.number in ends,
            is_last=row is with_figures[-1],
            has_label_for_date=column == date,
            lacks_balance=most_move_a_balance and row.balance is None,
        )
        if suspect.is_total and row.number not in movements:
            why = "the sum of the rows above it" if suspect.summed else "by its words, a total or a balance"
            totals[row.number] = Total(row, column, why)
            running.start_section(row)
        else:
            running.add(row)
    return list(totals.values())


def _moving_the_balance(rows: Sequence[TableRow]) -> set[int]:
    """Returns the rows whose amount leads from a neighbour's balance to theirs: movements, whatever their words."""
    movements = set()
    for upper, lower in pairwise(row for row in rows if row.balance is not None):
        for before, row in ((upper, lower), (lower, upper)):
            if row.amount and before.balance and row.balance == before.balance + row.amount:
                movements.add(row.number)
    return movements


def _balances_at_the_ends(rows: Sequence[TableRow], movements: set[int]) -> list[Total]:
    """Finds a closing balance and the opening one that goes with it, though they have no known word."""
    if len(rows) < 4:
        return []
    why = "the movements lead from the one balance to the other"
    for opening, *between, closing in (rows, rows[::-1]):
        if closing.amount and closing.number not in movements and _are_balances(opening, between, closing):
            return [Total(row, _label_column(row), why) for row in (opening, closing)]
    return []


def _are_balances(opening: TableRow, between: Sequence[TableRow], closing: TableRow) -> bool:
    if closing.balance is not None:
        repeats_last_balance = closing.amount == closing.balance == between[-1].balance
        return repeats_last_balance and opening.amount == opening.balance
    is_sum = closing.amount == sum(row.amount or 0 for row in (opening, *between))
    # The labels of such a pair differ, but end alike, as "opening balance" and "closing balance" do.
    opening_label = _label_text(opening)
    closing_label = _label_text(closing)
    return is_sum and opening_label != closing_label and opening_label[-5:] == closing_label[-5:]
