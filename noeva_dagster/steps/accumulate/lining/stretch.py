"""A stretch of an account's history that statements cover without a gap."""

from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Export

Pairs = Mapping[int, int]  # by the position of an entry in the later stretch, that of the same one in the earlier


class Stretch:
    def __init__(self, export: Export) -> None:
        assert export.opening is not None
        self.exports = [export]
        self.opening = self.closing = export.opening
        self.first_day = export.first_day
        self.last_day = export.last_day
        self.entries: list[BookEntry] = []
        self.after_balance: dict[Decimal, list[int]] = defaultdict(list)  # the positions of the entries that follow it
        self.by_day: dict[int, list[int]] = defaultdict(list)
        self.by_day_and_amount: dict[tuple[int, Decimal], list[int]] = defaultdict(list)
        for movement in export.movements:
            self._append(BookEntry([movement]))

    def absorb(self, later: "Stretch", pairs: Pairs) -> None:
        """Takes in the later stretch.

        The entries that only the later one has were booked after this one closed, whatever their dates.
        """
        for later_at, entry in enumerate(later.entries):
            if later_at in pairs:
                self.entries[pairs[later_at]].movements += entry.movements
            else:
                self._append(entry)
        self.exports += later.exports

    def _append(self, entry: BookEntry) -> None:
        position = len(self.entries)
        self.entries.append(entry)
        self.after_balance[self.closing].append(position)
        self.by_day[entry.day].append(position)
        self.by_day_and_amount[entry.day, entry.amount].append(position)
        self.closing += entry.amount
        self.first_day = min(self.first_day, entry.day)
        self.last_day = max(self.last_day, entry.day)
