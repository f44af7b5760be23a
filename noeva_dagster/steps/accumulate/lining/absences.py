"""Entries that an export lacks though it covers their day. The bank may have dropped a hold, or the file a row."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.by_day import DayPart, part_of, periods_by_day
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
    """`unproved` are the entries that only `exports` have, which are those without balances."""
    periods = periods_by_day((entry.day for entry in unproved), [*stretches, *exports])
    on_day: dict[int, list[BookEntry]] = defaultdict(list)
    for entry in unproved:
        on_day[entry.day].append(entry)
    adding: dict[tuple[Export, Export, int], bool] = {}

    def is_not_within(lacking: Export, having: Export, day: int) -> bool:
        """Of two exports that both have the start of a day, or both its end, one must have all that the other has."""
        if (lacking, having, day) not in adding:
            owners = (_exports_of(entry) for entry in on_day[day])
            adding[lacking, having, day] = any(lacking in own and having not in own for own in owners)
        return adding[lacking, having, day]

    proved = _ProvedDays(stretches, on_day)
    for entry in unproved:
        day, having = entry.day, _exports_of(entry)
        absence = proved.absence_of(entry)
        if absence:
            yield absence
            continue
        for period in periods[day]:
            part = part_of(day, period)
            if isinstance(period, Stretch):
                if part is DayPart.WHOLE:
                    yield _from_proved(entry, period)
                    break
                continue
            if period in having or not period.is_whole:
                continue
            if any(_is_older(period, export) for export in having):
                if part is DayPart.WHOLE and _may_be_redated(entry, period, on_day):
                    yield Absence(entry, period, was_delivered=False, look_alike=None)
                    break
                continue
            if part is DayPart.WHOLE or any(
                part_of(day, each) is part and is_not_within(period, each, day) for each in having
            ):
                was_delivered = entry.first.export.arrival < period.arrival
                yield Absence(entry, period, was_delivered, _look_alike(entry, period, on_day))
                break


class _ProvedDays:
    """What statements say of the days that they do not cover by having rows before and after."""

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
        return Absence(entry, lacking, having.arrival < lacking.arrival, None) if lacking else None

    def _telling_otherwise(self, export: Export, day: int) -> Export | None:
        """A statement that starts or ends on that day, and has other rows for what must or may be the same money."""
        for stretch in self._on_edge.get(day, ()):
            proved = [stretch.entries[at] for at in stretch.by_day.get(day, ())]
            only_proved = [entry for entry in proved if export not in _exports_of(entry)]
            if not only_proved:
                continue
            part = part_of(day, export)
            has_same_part = part is not DayPart.SOME and part_of(day, stretch) is part
            total = sum(entry.amount for entry in self._unproved[day] if export in _exports_of(entry))
            amounts = [entry.amount for entry in only_proved]
            is_batch = total in (*amounts, sum(amounts)) and len(self._unproved[day]) + len(amounts) > 2
            if has_same_part or is_batch:
                return next(each.export for each in only_proved[0].movements if each.export.adds_up)
        return None


def _may_be_redated(entry: BookEntry, older: Export, on_day: Mapping[int, list[BookEntry]]) -> bool:
    """Whether the older export has its amount shortly before the newer one starts, which hides that it lacks that."""
    newer = entry.first.export
    before = (other for day in range(entry.day - NEAR, newer.first_day + 1) for other in on_day.get(day, ()))
    alike = (other for other in before if other.amount == entry.amount and not other.has_other_id(entry))
    owners = map(_exports_of, alike)
    return bool(entry.amount) and any(older in own and newer not in own for own in owners)


def _exports_of(entry: BookEntry) -> set[Export]:
    return {movement.export for movement in entry.movements}


def _is_older(one: Export, other: Export) -> bool:
    """What the newer one adds to a day was posted late."""
    is_no_newer = one.arrival <= other.arrival and one.last_day <= other.last_day
    return is_no_newer and (one.arrival, one.last_day) != (other.arrival, other.last_day)


def _from_proved(entry: BookEntry, stretch: Stretch) -> Absence:
    before = [export for export in stretch.exports if export.first_day < entry.day]
    after = [export for export in stretch.exports if export.last_day > entry.day]
    covered_since = max(min(export.arrival for export in side) for side in (before, after))
    lacking = min(after, key=lambda export: export.first_day)
    return Absence(entry, lacking, entry.first.export.arrival < covered_since, None)


def _look_alike(entry: BookEntry, lacking: Export, on_day: dict[int, list[BookEntry]]) -> BookEntry | None:
    if not entry.amount:
        return None
    days = sorted(range(entry.day - NEAR, entry.day + NEAR + 1), key=lambda day: abs(day - entry.day))
    near = (other for day in days for other in on_day.get(day, ()))
    return next((other for other in near if other.amount == entry.amount and other.first.export is lacking), None)
