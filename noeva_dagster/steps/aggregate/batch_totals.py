"""Totals each batch by itself, and adds those subtotals up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.engine.step import BatchWork, Outcome


@dataclass
class BatchTotals(BatchWork[tuple[int, pl.DataFrame]]):
    subtotals_of: Callable[[pl.DataFrame], pl.DataFrame]
    added_up: Callable[[Sequence[pl.DataFrame]], pl.DataFrame]
    outcome_of: Callable[[pl.DataFrame, int], Outcome]  # from the groups, and the number of their rows
    memory: MemoryBudget
    _subtotals: list[pl.DataFrame] = field(default_factory=list)
    _count: int = 0

    def prepare(self, records: pl.DataFrame) -> tuple[int, pl.DataFrame]:
        return records.height, self.subtotals_of(records)

    def add(self, prepared: tuple[int, pl.DataFrame]) -> Iterable[Outcome]:
        count, subtotals = prepared
        self._count += count
        self._subtotals.append(subtotals)
        so_far, *later = (each.estimated_size() for each in self._subtotals)
        # Waiting until the later ones are as large keeps the work linear.
        if sum(later) > max(so_far, self.memory.batch_size):
            groups = self.added_up(self._subtotals)
            self._subtotals = [groups]
            self.memory.require_room_for_all(groups.height, groups.estimated_size())
        return ()

    def finish(self) -> Iterable[Outcome]:
        groups = self.added_up(self._subtotals) if len(self._subtotals) > 1 else self._subtotals[0]
        return [self.outcome_of(groups, self._count)]
