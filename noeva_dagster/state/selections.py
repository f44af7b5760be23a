"""A step that only selects or reorders records stores their positions in its input, and the columns that it changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from noeva_dagster.model.records import take
from noeva_dagster.state.batches import Batches

_MOST_READ_PER_ROW = 4


@dataclass(frozen=True)
class Selection:
    positions: pl.Series  # counted over all the batches of the input
    changed: Sequence[str] = ()

    @classmethod
    def joined(cls, selections: Sequence["Selection"]) -> "Selection":
        positions = pl.concat([selection.positions for selection in selections])
        changed = dict.fromkeys(name for selection in selections for name in selection.changed)
        return cls(positions, list(changed))

    def after(self, rows_before: int) -> "Selection":
        """Turns positions in one batch into positions in the whole input."""
        return replace(self, positions=self.positions + rows_before)

    @property
    def is_sparse(self) -> bool:
        """Says whether it picks only a few rows from all over the input.

        A few rows from all over the input are cheaper to store than to find again.
        """
        if self.positions.is_empty():
            return True
        if not self.positions.is_sorted():
            return False
        span: int = self.positions[-1] - self.positions[0] + 1
        return span > _MOST_READ_PER_ROW * len(self.positions)


class SelectedInput:
    """The input of a step, from which stored positions pick the rows again."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def rows_at(self, positions: pl.Series) -> pl.DataFrame:
        if not positions.is_sorted():
            return take(self._whole, positions)
        picked = [self._batches.empty]
        start = 0
        for load, height in zip(self._batches.loaders, self._batches.heights, strict=True):
            first = positions.search_sorted(start)
            end = positions.search_sorted(start + height)
            if end > first:
                picked.append(take(load(), positions[first:end] - start))
            start += height
        return pl.concat(picked)

    @cached_property
    def _whole(self) -> pl.DataFrame:
        """A sort stores positions only if its input fitted in memory."""
        return self._batches.whole().rechunk()
