"""Statements that fit together by their balances, though one lacks a row of a period that it speaks for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


def shortfalls(stretches: Sequence[Stretch]) -> dict[Export, list[Export]]:
    """Gives, for each statement, those that came before it and contradict it in this way."""
    found: dict[Export, list[Export]] = defaultdict(list)
    for stretch in stretches:
        for pair in _lacking_and_having(stretch):
            earlier, later = sorted(pair, key=lambda export: export.order)
            if earlier not in found[later]:
                found[later].append(earlier)
    return {later: found[later] for later in sorted(found, key=lambda export: export.order)}


def _lacking_and_having(stretch: Stretch) -> Iterator[tuple[Export, Export]]:
    """Yields each statement that lacks a row of its period, with one that has that row."""
    speaking = [export for export in stretch.exports if export.closing_day is not None or export.version]
    if not speaking:
        return
    rows = _RowsOfStatements(stretch)
    for export in speaking:
        for other in rows.overlapping(export):
            if rows.falls_short(export, other):
                yield export, other


class _RowsOfStatements:
    """Knows which entries of a stretch each of its statements has."""

    def __init__(self, stretch: Stretch) -> None:
        self._entries = stretch.entries
        # A part of a replaced statement has the movements of the whole one, which no longer stands.
        self._standing = set(stretch.exports)
        self._positions: dict[Export, set[int]] = defaultdict(set)
        for position, entry in enumerate(stretch.entries):
            for movement in entry.movements:
                self._positions[movement.export].add(position)

    def overlapping(self, export: Export) -> list[Export]:
        """Lists the statements that share its first or last row. One that only follows may have a back-dated row."""
        positions = self._positions[export]
        if not positions:
            return []
        ends = (self._entries[min(positions)], self._entries[max(positions)])
        sharing = dict.fromkeys(movement.export for entry in ends for movement in entry.latest)
        return [other for other in sharing if other is not export and other in self._standing]

    def falls_short(self, export: Export, other: Export) -> bool:
        lacked = self._positions[other] - self._positions[export]
        if not lacked:
            return False
        is_cut_short = export.is_reissue_of(other) and max(lacked) > max(self._positions[export])
        return is_cut_short or any(_must_have(export, self._entries[position], other) for position in lacked)


def _must_have(export: Export, entry: BookEntry, having: Export) -> bool:
    if export.closing_day is None or not all(export.states_day(movement.day) for movement in entry.latest):
        return False
    if having.covers_to > export.closing_day:
        return entry.day < export.closing_day - NEAR  # a newer row may have been posted late
    if entry.day == export.closing_day:
        return export.order > having.order  # a download of the same day may have more, but not less
    return entry.day != export.opening_day  # it may start in the middle of that day
