"""Totals each batch by itself, and adds those subtotals up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.engine.step import BatchWork, Outcome


@dataclass(frozen=True)
class TotalledBatch:
    row_count: int
    subtotals: pl.DataFrame


@dataclass
class BatchTotals(BatchWork[TotalledBatch]):
    subtotals_of: Callable[[pl.DataFrame], pl.DataFrame]
    added_up: Callable[[Sequence[pl.DataFrame]], pl.DataFrame]
    outcome_of: Callable[[pl.DataFrame, int], Outcome]  # from the groups, and the number of their rows
    memory: MemoryBudget
    _subtotals: list[pl.DataFrame] = field(default_factory=list)
    _row_count: int = 0

    def prepare(self, records: pl.DataFrame) -> TotalledBatch:
        return TotalledBatch(records.height, self.subtotals_of(records))

    def add(self, prepared: TotalledBatch) -> Iterable[Outcome]:
        self._row_count += prepared.row_count
        self._subtotals.append(prepared.subtotals)
        so_far, *later = (subtotals.estimated_size() for subtotals in self._subtotals)
        # Waiting until the later ones are as large keeps the work linear.
        if sum(later) > max(so_far, self.memory.batch_size):
            groups = self.added_up(self._subtotals)
            self._subtotals = [groups]
            self.memory.require_room_for_all(groups.height, groups.estimated_size())
        return ()

    def finish(self) -> Iterable[Outcome]:
        groups = self.added_up(self._subtotals) if len(self._subtotals) > 1 else self._subtotals[0]
        return [self.outcome_of(groups, self._row_count)]
