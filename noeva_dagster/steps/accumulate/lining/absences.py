"""Entries that an export lacks though it covers their day. The bank may have dropped a hold, or the file a row."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.by_day import DayPart, Period, part_of, periods_by_day
from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


@dataclass(frozen=True)
class Absence:
    entry: BookEntry
    lacking: Export
    was_delivered: bool  # before the export came that lacks it
    look_alike: BookEntry | None  # what that export has in its place, and may be the same with another text or date


def absences(
    unproved: Sequence[BookEntry], exports: Sequence[Export], stretches: Sequence[Stretch]
) -> Iterator[Absence]:
    """Yields the absences among `unproved`, the entries that only `exports` have, which are those without balances."""
    on_day: dict[int, list[BookEntry]] = defaultdict(list)
    for entry in unproved:
        on_day[entry.day].append(entry)
    proved_days = _ProvedDays(stretches, on_day)
    covered_days = _CoveredDays([*stretches, *exports], on_day)
    for entry in unproved:
        absence = proved_days.absence_of(entry) or covered_days.absence_of(entry)
        if absence:
            yield absence


class _CoveredDays:
    """Finds the export or stretch that lacks an entry, though it has rows on its day or on both sides of it."""

    def __init__(self, periods: Sequence[Period], unproved: Mapping[int, list[BookEntry]]) -> None:
        self._unproved = unproved
        self._periods = periods_by_day(unproved, periods)
        self._has_more: dict[tuple[Export, Export, int], bool] = {}

    def absence_of(self, entry: BookEntry) -> Absence | None:
        having = _exports_of(entry)
        for period in self._periods[entry.day]:
            if isinstance(period, Stretch):
                absence = _absence_from_stretch(entry, period)
            else:
                absence = self._absence_from_export(entry, period, having)
            if absence:
                return absence
        return None

    def _absence_from_export(self, entry: BookEntry, export: Export, having: set[Export]) -> Absence | None:
        if export in having or not export.is_whole:
            return None
        has_whole_day = part_of(entry.day, export) is DayPart.WHOLE
        if any(_is_older(export, other) for other in having):
            # The entry was posted late, unless the older export has it under another date.
            if has_whole_day and _may_be_redated(entry, export, self._unproved):
                return Absence(entry, export, was_delivered=False, look_alike=None)
            return None
        if has_whole_day or any(self._tells_otherwise(export, other, entry.day) for other in having):
            was_delivered = entry.first.export.arrival < export.arrival
            return Absence(entry, export, was_delivered, _look_alike(entry, export, self._unproved))
        return None

    def _tells_otherwise(self, lacking: Export, having: Export, day: int) -> bool:
        """Says whether both have the same part of the day, and `lacking` has an entry there that `having` has not.

        Of two exports that both have the start of a day, or both its end, one must have all that the other has.
        """
        if part_of(day, having) is not part_of(day, lacking):
            return False
        if (lacking, having, day) not in self._has_more:
            self._has_more[lacking, having, day] = _has_any_alone(lacking, having, self._unproved[day])
        return self._has_more[lacking, having, day]


class _ProvedDays:
    """Finds the statement that lacks an entry of its stated period, or of its first or last day."""

    def __init__(self, stretches: Sequence[Stretch], unproved: Mapping[int, list[BookEntry]]) -> None:
        self._unproved = unproved
        self._stating: dict[int, Export] = {}
        self._on_edge: dict[int, list[Stretch]] = defaultdict(list)
        self._lacking: dict[tuple[Export, int], Export | None] = {}
        days = sorted(unproved)
        for stretch in stretches:
            for day in {stretch.first_day, stretch.last_day}:
                self._on_edge[day].append(stretch)
            for export in stretch.exports:
                near = days[bisect_left(days, export.covers_from) : bisect_right(days, export.covers_to)]
                for day in filter(export.states_day, near):
                    self._stating.setdefault(day, export)

    def absence_of(self, entry: BookEntry) -> Absence | None:
        having = entry.first.export
        if (having, entry.day) not in self._lacking:
            lacking = self._stating.get(entry.day) or self._telling_otherwise(having, entry.day)
            self._lacking[having, entry.day] = lacking
        lacking = self._lacking[having, entry.day]
        if lacking is None:
            return None
        return Absence(entry, lacking, was_delivered=having.arrival < lacking.arrival, look_alike=None)

    def _telling_otherwise(self, export: Export, day: int) -> Export | None:
        """Finds a statement that starts or ends on that day, and has other rows for what may be the same money."""
        part = part_of(day, export)
        for stretch in self._on_edge.get(day, ()):
            proved = [stretch.entries[position] for position in stretch.by_day.get(day, ())]
            only_proved = [entry for entry in proved if export not in _exports_of(entry)]
            if not only_proved:
                continue
            has_same_part = part is not DayPart.SOME and part_of(day, stretch) is part
            if has_same_part or self._may_be_a_batch(export, day, only_proved):
                return next(movement.export for movement in only_proved[0].movements if movement.export.adds_up)
        return None

    def _may_be_a_batch(self, export: Export, day: int, proved: Sequence[BookEntry]) -> bool:
        """Says whether the export's unproved rows of that day add up to one of these entries, or to all of them."""
        unproved = self._unproved[day]
        total = sum(entry.amount for entry in unproved if export in _exports_of(entry))
        amounts = [entry.amount for entry in proved]
        return total in (*amounts, sum(amounts)) and len(unproved) + len(amounts) > 2


def _may_be_redated(entry: BookEntry, older: Export, on_day: Mapping[int, list[BookEntry]]) -> bool:
    """Says whether the older export has the entry's amount shortly before the newer one starts."""
    if not entry.amount:
        return False
    newer = entry.first.export
    before = (other for day in range(entry.day - NEAR, newer.first_day + 1) for other in on_day.get(day, ()))
    alike = (other for other in before if other.amount == entry.amount and not other.has_other_id(entry))
    return _has_any_alone(older, newer, alike)


def _has_any_alone(export: Export, other: Export, entries: Iterable[BookEntry]) -> bool:
    """Says whether the export has one of these entries that the other has not."""
    return any(export in having and other not in having for having in map(_exports_of, entries))


def _exports_of(entry: BookEntry) -> set[Export]:
    return {movement.export for movement in entry.movements}


def _is_older(one: Export, other: Export) -> bool:
    """Says whether `one` came earlier or ends earlier than `other`, and does neither later."""
    is_no_newer = one.arrival <= other.arrival and one.last_day <= other.last_day
    return is_no_newer and (one.arrival, one.last_day) != (other.arrival, other.last_day)


def _absence_from_stretch(entry: BookEntry, stretch: Stretch) -> Absence | None:
    if part_of(entry.day, stretch) is not DayPart.WHOLE:
        return None
    before = [export for export in stretch.exports if export.first_day < entry.day]
    after = [export for export in stretch.exports if export.last_day > entry.day]
    covered_since = max(min(export.arrival for export in before), min(export.arrival for export in after))
    lacking = min(after, key=lambda export: export.first_day)
    return Absence(entry, lacking, was_delivered=entry.first.export.arrival < covered_since, look_alike=None)


def _look_alike(entry: BookEntry, lacking: Export, on_day: Mapping[int, list[BookEntry]]) -> BookEntry | None:
    if not entry.amount:
        return None
    days = sorted(range(entry.day - NEAR, entry.day + NEAR + 1), key=lambda day: abs(day - entry.day))
    near = (other for day in days for other in on_day.get(day, ()))
    return next((other for other in near if other.amount == entry.amount and other.first.export is lacking), None)
