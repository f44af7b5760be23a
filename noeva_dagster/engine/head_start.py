"""The work that a step of a stage does before its turn, while the step before it is still giving batches.

Nothing of it counts until that turn. If anything is amiss, the work is dropped, and the step runs from the stored
stream as any other does. So a failure is always reported by its own step, on its whole input.
"""

from typing import Self

import polars as pl

from noeva_dagster.engine.attempts import BatchAttempt, new_attempt
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.corrections import corrections_of
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import STEP_FAILURES, Step
from noeva_dagster.state.summary import StepReport


class HeadStart:
    def __init__(self, attempt: BatchAttempt, empty: pl.DataFrame) -> None:
        self.name = attempt.context.report.name
        self._attempt: BatchAttempt | None = attempt
        self._schema = empty.schema

    @classmethod
    def begin(cls, step: Step, position: StepPosition, run: RunContext, empty: pl.DataFrame) -> Self | None:
        context = StepContext(run, StepReport(name=step.name, action=step.action, status="skipped"), position)
        if corrections_of(context):  # their rows are known only once the files are parsed
            return None
        try:
            attempt = new_attempt(step, context, empty)
        except STEP_FAILURES:
            return None
        return cls(attempt, empty) if isinstance(attempt, BatchAttempt) else None

    def feed(self, records: pl.DataFrame) -> None:
        if records.schema != self._schema:  # the stream's common columns are known only at its end
            self.abandon()
        if self._attempt is None:
            return
        try:
            self._attempt.feed(records)
        except STEP_FAILURES:
            self.abandon()

    def abandon(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt:
            attempt.discard()
            attempt.context.run.folder.remove_step(self.name)

    def attempt(self) -> BatchAttempt | None:
        """Gives the attempt that has been fed the whole stream, unless it was abandoned."""
        return self._attempt
