"""A stable sort that orders each batch, and then merges one range of rows at a time.

Every so many rows of an ordered batch are its marks. The order of all marks says where each range starts, and to within
one mark which rows of each batch belong to it. So the ranges are merged independently, on all cores.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import BatchWork, Outcome
from noeva_dagster.model.records import detached
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.selections import Selection
from noeva_dagster.steps.sort.held_rows import HeldRows
from noeva_dagster.steps.sort.spill import Spill, SpilledRows

Order = Callable[[pl.DataFrame], pl.Series]  # gives the positions of the rows in stable sorted order

_MARK_EVERY = 128  # rows
_POSITION = "\0position"


@dataclass(frozen=True)
class _OrderedBatch:
    rows: HeldRows | SpilledRows
    marks: pl.DataFrame
    rows_before: int  # in the input


@dataclass(frozen=True)
class _Boundary:
    """The mark with which a range starts."""

    batch: int
    marks_before: list[int]  # for each batch, how many of its marks sort before this one

    @property
    def row(self) -> int:
        return self.marks_before[self.batch] * _MARK_EVERY


class BatchSort(BatchWork[tuple[HeldRows, float]]):
    def __init__(self, order: Order, check_count: Callable[[int], None], context: StepContext) -> None:
        check_count(context.report.records_in)
        self._order = order
        self._check_count = check_count
        self._context = context
        self._batches: list[_OrderedBatch] = []
        self._count = 0
        self._size = 0.0
        self._spill: Spill | None = None

    def prepare(self, records: pl.DataFrame) -> tuple[HeldRows, float]:
        numbered = records.with_row_index(_POSITION)
        return HeldRows.of(numbered, self._order(records)), records.estimated_size()

    def add(self, prepared: tuple[HeldRows, float]) -> Iterable[Outcome]:
        rows, size = prepared
        run = self._context.run
        self._size += size
        self._check_count(self._count + rows.height)
        marks = detached(rows.every(_MARK_EVERY))
        if self._size <= run.memory.most_held or not self._batches:
            self._batches.append(_OrderedBatch(rows, marks, self._count))
        elif rows.height:
            self._spill = self._spill or Spill(run.folder.path)
            spilled = self._spill.add(rows.slice(0, rows.height))
            self._batches.append(_OrderedBatch(spilled, marks, self._count))
        self._count += rows.height
        return ()

    def finish(self) -> Iterator[Outcome]:
        if len(self._batches) == 1:
            yield self._outcome(self._batches[0].rows.slice(0, self._count))
            return
        ranges = list(pairwise([None, *self._boundaries(), None]))
        for done, rows in enumerate(map_ahead(lambda ends: self._merged(*ends), ranges)):
            self._context.progress(done, len(ranges))
            yield self._outcome(rows)

    def close(self) -> None:
        self._batches.clear()
        if self._spill:
            self._spill.close()

    def _outcome(self, rows: pl.DataFrame) -> Outcome:
        # Positions can be read back only with the whole input in memory.
        selection = None if self._spill else Selection(rows[_POSITION])
        return Outcome(rows.drop(_POSITION), selection=selection)

    def _boundaries(self) -> Iterator[_Boundary]:
        """Cuts the rows into ranges of about one batch."""
        marks = pl.concat((batch.marks for batch in self._batches), rechunk=True)
        owners = [number for number, batch in enumerate(self._batches) for _ in range(batch.marks.height)]
        marks_in_range = max(1, marks.height // len(self._batches))
        marks_before = [0] * len(self._batches)
        for place, mark in enumerate(self._order(marks).to_list()):
            owner = owners[mark]
            if place and place % marks_in_range == 0:
                yield _Boundary(owner, list(marks_before))
            marks_before[owner] += 1

    def _merged(self, lower: _Boundary | None, upper: _Boundary | None) -> pl.DataFrame:
        """Sorts all rows that may lie between the boundaries, and cuts off those that do not."""
        slices = []
        count = 0
        lower_at = upper_at = None  # where the boundaries' own rows are, among the slices
        for number, batch in enumerate(self._batches):
            start = max(lower.marks_before[number] - 1, 0) * _MARK_EVERY if lower else 0
            end = upper.marks_before[number] * _MARK_EVERY + 1 if upper else batch.rows.height
            if lower and lower.batch == number:
                lower_at = count + lower.row - start
            if upper and upper.batch == number:
                upper_at = count + upper.row - start
            slices.append(batch.rows.slice(start, end - start))
            count += slices[-1].height
        candidates = self._joined(slices)
        order = self._order(candidates)
        first = 0 if lower_at is None else order.index_of(lower_at)
        last = count if upper_at is None else order.index_of(upper_at)
        return candidates[order[first:last]]

    def _joined(self, slices: list[pl.DataFrame]) -> pl.DataFrame:
        """Joins one slice of each batch, with positions that count in the whole input."""
        positions = [rows[_POSITION] + batch.rows_before for rows, batch in zip(slices, self._batches, strict=True)]
        return pl.concat(slices, rechunk=True).with_columns(pl.concat(positions, rechunk=True))
