"""One attempt at a step: its input goes through its corrections to its action, and the outcomes to its balance."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from noeva_dagster.engine.balance import Balance, keeps_identity
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.corrections import Corrections
from noeva_dagster.engine.identity_check import IdentityCheck
from noeva_dagster.engine.protocols import is_pure
from noeva_dagster.engine.step import BatchWork, Outcome, RowByRow, Step
from noeva_dagster.model.threads import CORES, WorkQueue
from noeva_dagster.state.batches import Batches


class Attempt:
    """The attempt of a step that reads its input itself."""

    def __init__(
        self, step: Step, context: StepContext, corrections: Corrections, identity: IdentityCheck | None
    ) -> None:
        self._step = step
        self.context = context
        self.corrections = corrections
        self.balance = Balance(step, context, identity)
        context.corrected = corrections.before
        context.records_before = 0

    def take_apart(self, inputs: Mapping[str, pl.DataFrame]) -> None:
        """Gives a step that takes its input streams apart the records of each."""
        self.context.inputs = {stream: self.corrections.before(records) for stream, records in inputs.items()}

    def work_on(self, batches: Batches) -> None:
        self._account(self._step.outcomes(replace(batches, prepare=self._admit), self.context))

    def discard(self) -> None:
        self.balance.discard()

    def _admit(self, records: pl.DataFrame) -> pl.DataFrame:
        self.balance.add_input(records)
        return self.corrections.before(records)

    def _account(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.balance.add(self.corrections.after(outcome))


class BatchAttempt(Attempt):
    """The attempt of a step that is fed one batch after another, and prepares several at once."""

    def __init__(
        self, step: Step, context: StepContext, corrections: Corrections, work: BatchWork[Any], empty: pl.DataFrame
    ) -> None:
        # `RowByRow` checks each batch by itself.
        needs_check = keeps_identity(step) and not isinstance(work, RowByRow)
        identity = IdentityCheck(empty, names_every_record=True) if needs_check else None
        super().__init__(step, context, corrections, identity)
        self._work = work
        # A user's code gets neither threads nor a changed order of calls.
        self._queue = WorkQueue[Any](CORES if work.is_parallel and is_pure(step) else 0)

    def work_on(self, batches: Batches) -> None:
        memory = self.context.run.memory
        for records in batches:
            # A step that needs all its records at once also gives them at once.
            batch_size = memory.batch_size_for(batches.size or records.estimated_size(), records.width)
            for batch in _in_slices(records, batch_size):
                self.feed(batch)
                self.context.batch_done(batch)
        self.finish()

    def work_on_all_at_once(self, batches: Batches) -> None:
        self.feed(self.context.all_of(batches))
        self.finish()

    def feed(self, records: pl.DataFrame) -> None:
        # A clone, because polars locks a frame against other threads while it works on it.
        admitted = self._admit(records).clone()
        self._add(self._queue.submit(partial(self._work.prepare, admitted)))

    def finish(self) -> None:
        self._add(self._queue.drain())
        self._account(self._work.finish())
        self._close()

    def discard(self) -> None:
        self._close()
        super().discard()

    def _add(self, results: Iterable[Any]) -> None:
        for prepared in results:
            self._account(self._work.add(prepared))

    def _close(self) -> None:
        self._queue.close()
        self._work.close()


def _in_slices(records: pl.DataFrame, batch_size: float) -> Iterable[pl.DataFrame]:
    count = min(int(records.estimated_size() / batch_size), records.height)
    if count <= 2:
        return [records]
    return records.iter_slices(math.ceil(records.height / count))


def new_attempt(step: Step, context: StepContext, empty: pl.DataFrame, claimed: Collection[int] = ()) -> Attempt:
    """`empty` has the columns of the input. `claimed` are waiting fixes whose records an earlier attempt refused."""
    corrections = Corrections(context, claimed)
    work = step.batch_work(empty, context)
    if work:
        return BatchAttempt(step, context, corrections, work, empty)
    identity = IdentityCheck(empty) if keeps_identity(step) else None
    return Attempt(step, context, corrections, identity)
