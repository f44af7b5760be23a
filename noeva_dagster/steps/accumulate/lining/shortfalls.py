"""Statements that fit together by their balances, though one lacks a row of a period that it speaks for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


def shortfalls(stretches: Sequence[Stretch]) -> dict[Export, list[Export]]:
    """For each statement, those that came before it and contradict it in this way."""
    found: dict[Export, list[Export]] = defaultdict(list)
    for stretch in stretches:
        for pair in _lacking_and_having(stretch):
            earlier, later = sorted(pair, key=lambda export: export.order)
            if earlier not in found[later]:
                found[later].append(earlier)
    return dict(sorted(found.items(), key=lambda item: item[0].order))


def _lacking_and_having(stretch: Stretch) -> Iterator[tuple[Export, Export]]:
    """Only statements that share a row are compared. One that follows another may well have a back-dated row."""
    speaking = [export for export in stretch.exports if export.closing_day is not None or export.version]
    if not speaking:
        return
    positions: dict[Export, set[int]] = defaultdict(set)
    for position, entry in enumerate(stretch.entries):
        for movement in entry.movements:
            positions[movement.export].add(position)
    # A part of a replaced statement has the movements of the whole one, which no longer stands.
    standing = set(stretch.exports)
    for export in speaking:
        own = positions[export]
        if not own:
            continue
        last = max(own)
        ends = (stretch.entries[min(own)], stretch.entries[last])
        others = dict.fromkeys(movement.export for entry in ends for movement in entry.latest)
        for other in others:
            if other is export or other not in standing:
                continue
            lacked = positions[other] - own
            is_cut_short = export.is_reissue_of(other) and any(position > last for position in lacked)
            if is_cut_short or any(_must_have(export, stretch.entries[position], other) for position in lacked):
                yield export, other


def _must_have(export: Export, entry: BookEntry, having: Export) -> bool:
    if export.closing_day is None or not all(export.states_day(each.day) for each in entry.latest):
        return False
    if having.covers_to > export.closing_day:
        return entry.day < export.closing_day - NEAR  # a newer row may have been posted late
    if entry.day == export.closing_day:
        return export.order > having.order  # a download of the same day may have more, but not less
    return entry.day != export.opening_day  # it may start in the middle of that day
