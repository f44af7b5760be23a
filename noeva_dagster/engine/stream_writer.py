"""Stores one stream as a step gives it, and hands its batches on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.streams import Follower
from noeva_dagster.model.errors import StepError, describe
from noeva_dagster.model.records import Shape, common_schema, shape_of
from noeva_dagster.model.threads import CORES, WorkQueue
from noeva_dagster.state.batches import Batches, conformed
from noeva_dagster.state.selections import Selection


class StreamWriter:
    """Small outcomes are gathered into batches. One batch is stored as one file, and several as parts."""

    def __init__(self, run: RunContext, stream: str, inputs: Sequence[str] = ()) -> None:
        """`inputs` are the streams that its selections count in."""
        self._run = run
        self._stream = stream
        self._inputs = inputs
        self._gathered: list[pl.DataFrame] = []
        self._gathered_size = 0.0
        self._selections: list[Selection] = []  # of the gathered frames, if they have any
        self._shapes: list[Shape] = []  # of the parts
        self._heights: list[int] = []
        self._size = 0
        self._held: list[pl.DataFrame] = []  # the parts, while they fit and a later step will read them
        self._follower: Follower | None = None
        self._storing = WorkQueue[None](CORES)
        self.height = 0

    def add(self, records: pl.DataFrame, selection: Selection | None = None) -> None:
        if self._adds_nothing(records):
            return
        if self._gathered and not self._can_gather(records, selection):
            self._store_part()
        self._gathered.append(records)
        self._gathered_size += records.estimated_size()
        if selection:
            self._selections.append(selection)
        self.height += records.height

    def close(self) -> None:
        """Returns once the whole stream is stored."""
        if self._heights:
            self._store_part()
            self._complete_parts()
        elif self._gathered:
            self._store_whole()

    def discard(self) -> None:
        self._storing.close()
        self._run.streams.abandon_follower(self._stream)

    def _adds_nothing(self, records: pl.DataFrame) -> bool:
        if not (self._gathered and records.is_empty()):
            return False
        return set(records.columns) <= set(self._gathered[0].columns)

    def _can_gather(self, records: pl.DataFrame, selection: Selection | None) -> bool:
        if records.schema != self._gathered[0].schema:
            return False
        if bool(selection) != bool(self._selections):
            return False
        return self._gathered_size < self._run.memory.batch_size / 2

    def _take_gathered(self) -> tuple[pl.DataFrame, Selection | None]:
        records = pl.concat(self._gathered)
        selection = Selection.joined(self._selections) if self._selections else None
        self._gathered, self._selections, self._gathered_size = [], [], 0
        return records, selection

    def _store_whole(self) -> None:
        records, selection = self._take_gathered()
        with self._failure_named():
            self._run.folder.save_records(self._stream, records, selection, self._inputs)
        if self._run.streams.is_awaited(self._stream):
            self._run.streams.hold(self._stream, Batches.of(records))

    def _store_part(self) -> None:
        records, selection = self._take_gathered()
        number = len(self._heights)
        self._heights.append(records.height)
        self._shapes.append(shape_of(records))
        self._size += int(records.estimated_size())
        # A clone, because polars locks a frame against other threads while it works on it.
        save = partial(self._run.folder.save_records, self._stream, records.clone(), selection, self._inputs, number)
        with self._failure_named():
            self._storing.submit(save)
        if number == 0:
            self._follower = self._run.streams.start_follower(self._stream, records.clear())
        if self._follower:
            self._follower.feed(records)
        self._hold(records)

    def _hold(self, records: pl.DataFrame) -> None:
        fits = self._size <= self._run.memory.most_held
        if fits and self._run.streams.is_awaited(self._stream):
            self._held.append(records)
        else:
            self._held.clear()

    def _complete_parts(self) -> None:
        empty = pl.DataFrame(schema=common_schema(self._shapes))
        with self._failure_named():
            self._storing.drain()
            self._run.folder.save_parts(self._stream, empty, self._heights, self._size)
        self._storing.close()
        if len(self._held) == len(self._heights):
            loaders = [partial(conformed, records, empty) for records in self._held]
            self._run.streams.hold(self._stream, Batches(loaders, empty, self._heights, self._size))
        self._held = []

    @contextmanager
    def _failure_named(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError) as error:
            raise StepError(f"could not store the records of `{self._stream}`: {describe(error)}") from error
