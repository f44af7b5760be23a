"""Entries that an export lacks though it covers their day. The bank may have dropped a hold, or the file a row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.by_day import Part, part_of, periods_by_day
from noeva_dagster.steps.accumulate.lining.exports import Entry, Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


@dataclass(frozen=True)
class Absence:
    entry: Entry
    lacking: Export
    was_delivered: bool  # before the export came that lacks it
    look_alike: Entry | None  # what that export has in its place, and may be the same with another text or date


def absences(unproved: Sequence[Entry], exports: Sequence[Export], stretches: Sequence[Stretch]) -> Iterator[Absence]:
    """`unproved` are the entries that only `exports` have, which are those without balances."""
    periods = periods_by_day((entry.day for entry in unproved), [*stretches, *exports])
    on_day: dict[int, list[Entry]] = defaultdict(list)
    for entry in unproved:
        on_day[entry.day].append(entry)
    adding: dict[tuple[Export, Export, int], bool] = {}

    def is_not_within(lacking: Export, having: Export, day: int) -> bool:
        """Of two exports that both have the start of a day, or both its end, one must have all that the other has."""
        if (lacking, having, day) not in adding:
            owners = (_exports_of(entry) for entry in on_day[day])
            adding[lacking, having, day] = any(lacking in own and having not in own for own in owners)
        return adding[lacking, having, day]

    for entry in unproved:
        day, having = entry.day, _exports_of(entry)
        for period in periods[day]:
            part = part_of(day, period)
            if isinstance(period, Stretch):
                if part is Part.WHOLE:
                    yield _from_proved(entry, period)
                    break
                continue
            if period in having or not period.is_whole or any(_is_older(period, export) for export in having):
                continue
            if part is Part.WHOLE or any(
                part_of(day, each) is part and is_not_within(period, each, day) for each in having
            ):
                was_delivered = entry.first.export.arrival < period.arrival
                yield Absence(entry, period, was_delivered, _look_alike(entry, period, on_day))
                break


def _exports_of(entry: Entry) -> set[Export]:
    return {movement.export for movement in entry.movements}


def _is_older(one: Export, other: Export) -> bool:
    """What the newer one adds to a day was posted late."""
    is_no_newer = one.arrival <= other.arrival and one.last_day <= other.last_day
    return is_no_newer and (one.arrival, one.last_day) != (other.arrival, other.last_day)


def _from_proved(entry: Entry, stretch: Stretch) -> Absence:
    before = [export for export in stretch.exports if export.first_day < entry.day]
    after = [export for export in stretch.exports if export.last_day > entry.day]
    covered_since = max(min(export.arrival for export in side) for side in (before, after))
    lacking = min(after, key=lambda export: export.first_day)
    return Absence(entry, lacking, entry.first.export.arrival < covered_since, None)


def _look_alike(entry: Entry, lacking: Export, on_day: dict[int, list[Entry]]) -> Entry | None:
    if not entry.amount:
        return None
    days = sorted(range(entry.day - NEAR, entry.day + NEAR + 1), key=lambda day: abs(day - entry.day))
    near = (other for day in days for other in on_day.get(day, ()))
    return next((other for other in near if other.amount == entry.amount and other.first.export is lacking), None)
