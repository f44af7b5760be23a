"""Finds the statements that are of one period, and that no set of shared rows joins."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.exports import Export, by_id
from noeva_dagster.steps.accumulate.lining.fits import best_fits
from noeva_dagster.steps.accumulate.lining.stretch import Stretch

MOST_NEIGHBOURS = 8  # that share one balance, or one day: how many of the latest are compared


class _SuspectPair(NamedTuple):
    earlier: Export  # the one that came first
    later: Export


def clashes_among(stretches: Sequence[Stretch]) -> dict[Export, list[Export]]:
    """Gives, for each statement, those that came before it and tell its period differently."""
    if len(stretches) < 2:
        return {}
    suspects = list(_suspects(stretches))
    clashes: dict[Export, list[Export]] = defaultdict(list)
    for earlier, later in suspects:
        one = Stretch(earlier)
        other = Stretch(later)
        if not (best_fits(one, other) or best_fits(other, one)):
            clashes[later].append(earlier)
    if suspects and not clashes:
        # Each two agree, and yet they do not all fit together.
        earlier, later = max(suspects, key=lambda suspect: suspect.later.order)
        clashes[later].append(earlier)
    return clashes


def _suspects(stretches: Sequence[Stretch]) -> Iterator[_SuspectPair]:
    """Yields the pairs of statements that are of one period, and yet in different stretches."""
    stretch_of = {export: stretch for stretch in stretches for export in stretch.exports}
    having: dict[Hashable, list[Export]] = defaultdict(list)  # by opening balance, and by day
    for later in sorted(stretch_of, key=lambda export: export.order):
        marks = [("opening", later.opening), *range(later.first_day, later.last_day + NEAR + 1)]
        if later.closing_day is not None:
            marks.append(("closing day", later.closing_day))
        earlier_ones: dict[Export, None] = {}
        for mark in marks:
            earlier_ones |= dict.fromkeys([*having[mark][:1], *having[mark][-MOST_NEIGHBOURS:]])
            having[mark].append(later)
        for earlier in earlier_ones:
            if stretch_of[earlier] is not stretch_of[later] and _are_of_one_period(earlier, later):
                yield _SuspectPair(earlier, later)


def _are_of_one_period(one: Export, other: Export) -> bool:
    """Dates alone do not tell, since one back-dated row can reach far into another statement."""
    if _state_one_period(one, other):
        return True
    overlap = _Overlap(one, other)
    if overlap.first_day > overlap.last_day + NEAR:
        return False
    open_alike = one.opening == other.opening
    close_alike = one.closing == other.closing
    if _follow_each_other(one, other):
        return overlap.has_several_days and (open_alike or overlap.shared_rows() > 1)
    if overlap.has_a_day and (open_alike or close_alike):
        return True
    if overlap.is_at_edges():  # a twin may stand on each side of a gap
        share_balance_or_id = not _balances_and_ids(one).isdisjoint(_balances_and_ids(other))
        return share_balance_or_id and overlap.has_shared_amount_nearby()
    if overlap.shared_rows():
        return True
    return overlap.is_all_of_one() and (overlap.has_rows_of_both() or overlap.has_shared_amount_nearby())


class _Overlap:
    """The days that two statements both have. If there are none, `first_day` comes after `last_day`."""

    def __init__(self, one: Export, other: Export) -> None:
        self._exports = (one, other)
        self.first_day = max(one.first_day, other.first_day)
        self.last_day = min(one.last_day, other.last_day)
        self.has_a_day = self.first_day <= self.last_day
        self.has_several_days = self.first_day < self.last_day

    def is_at_edges(self) -> bool:
        """Says whether the two at most meet, on the last day of one and the first of the other."""
        is_inside_one = any(export.first_day < self.first_day < export.last_day for export in self._exports)
        return not self.has_several_days and not is_inside_one

    def is_all_of_one(self) -> bool:
        return any(export.first_day == self.first_day and export.last_day == self.last_day for export in self._exports)

    def shared_rows(self) -> int:
        """Counts the different pairs of a day and an amount that both statements have."""
        one, other = ({(row.day, row.amount) for row in export.movements} for export in self._exports)
        return len(one & other)

    def has_rows_of_both(self) -> bool:
        return all(self._amounts_in(export, margin=0) for export in self._exports)

    def has_shared_amount_nearby(self) -> bool:
        one, other = (self._amounts_in(export, margin=NEAR) for export in self._exports)
        return not one.isdisjoint(other)

    def _amounts_in(self, export: Export, margin: int) -> set[Decimal]:
        days = range(self.first_day - margin, self.last_day + margin + 1)
        return {movement.amount for movement in export.movements if movement.day in days}


def _follow_each_other(one: Export, other: Export) -> bool:
    return one.closing == other.opening or other.closing == one.opening


def _state_one_period(one: Export, other: Export) -> bool:
    """Says whether two statements state the same days, and open with the same balance.

    The pages of a long statement may all state its period, but each opens with another balance.
    """
    if one.closing_day is None or other.closing_day is None:
        return False
    share_days = max(one.covers_from, other.covers_from) < min(one.closing_day, other.closing_day)
    return share_days and one.opening == other.opening and not _follow_each_other(one, other)


def _balances_and_ids(export: Export) -> set[Hashable]:
    balances = accumulate((movement.amount for movement in export.movements), initial=export.opening)
    return {*balances, *map(by_id, export.movements)} - {None}
