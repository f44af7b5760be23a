"""Runs any step: loads its input, applies corrections, retries, has the outcome accounted for, and reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.attempts import Attempt, BatchAttempt, new_attempt
from noeva_dagster.engine.balance import Balance
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.head_start import HeadStart
from noeva_dagster.engine.inputs import on_branches
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Remembering, retrying
from noeva_dagster.engine.reuse import Passed, Reuse
from noeva_dagster.engine.row_making import RowMakingAttempt
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import STEP_FAILURES, NeedsAllRecords, Step, with_retries
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.model.records import step_of
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.summary import StepReport


@dataclass(frozen=True)
class Result:
    report: StepReport
    first_records: pl.DataFrame | None = None
    count: int = 0
    cause: BaseException | None = None


def run_step(step: Step, position: StepPosition, run: RunContext, completed: Callable[[], Step]) -> Result:
    """A failure is returned, not raised. Only cancellation, which is no `Exception`, passes through.

    `completed` gives the step with what earlier steps captured filled in, which may fail too.
    """
    follower = run.streams.take_follower(step.name)
    begun = follower.attempt() if isinstance(follower, HeadStart) else None
    if begun:  # its warnings and counts so far are in that context
        context = begun.context
        context.run = run
    else:
        context = StepContext(run, StepReport(name=step.name, action=step.action, status="running"), position)
    report = context.report
    report.status = "running"
    run.folder.save_report(report)
    started = time.perf_counter()
    try:
        step = completed()
        reuse = Reuse(step, context)
        passed = reuse.take_over() or _run(step, context, reuse, begun)
        report.status, report.progress = "ok", None
        return Result(report, passed.first_records, passed.count)
    except STEP_FAILURES as error:
        report.status, report.error = "error", context.masks.text(describe(error))
        # Only an error that nobody worded needs its traceback, and a traceback cannot be masked.
        is_shown = isinstance(error, Exception) and not isinstance(error, NoevaError) and not context.masks
        return Result(report, cause=error if is_shown else None)
    finally:
        if report.status == "running":
            _note_cancellation(step, context)
        report.elapsed_ms = round((time.perf_counter() - started) * 1000)
        run.folder.save_report(report)


def _note_cancellation(step: Step, context: StepContext) -> None:
    context.report.status, context.report.error = "error", "cancelled"
    balance = Balance(step, context)
    balance.add_refused(context.refused_before_cancellation)
    balance.keep_dead_letters()


def _run(step: Step, context: StepContext, reuse: Reuse, begun: BatchAttempt | None) -> Passed:
    batches, inputs = _input(step, context)
    context.report.records_in = batches.height
    attempts = _Attempts(step, context, batches, inputs, begun)
    retry, retryable = retrying(step)
    try:
        balance = with_retries(attempts.make_one, retry, context, retryable)
        balance.close()
    except BaseException:
        attempts.discard_last()
        raise
    passed = Passed(balance.first_records, balance.count)
    reuse.offer(passed)
    return passed


@dataclass
class _Attempts:
    step: Step
    context: StepContext
    batches: Batches
    inputs: dict[str, pl.DataFrame]
    begun: BatchAttempt | None  # before the step's turn, on all of its input
    last: Attempt | None = None
    needs_all_records: bool = False
    claimed: set[int] = field(default_factory=set)

    def make_one(self) -> Balance:
        attempt = self._attempt()
        while attempt.corrections.to_claim:  # it has refused records whose fixes were waiting for that
            self.claimed.update(attempt.corrections.to_claim)
            attempt = self._attempt()
        attempt.balance.corrected = attempt.corrections.applied()
        return attempt.balance

    def _attempt(self) -> Attempt:
        try:
            return self._finish_begun() if self.begun else self._from_the_start()
        except NeedsAllRecords:
            self.needs_all_records = True
        return self._from_the_start()

    def discard_last(self) -> None:
        if self.last:
            self.last.discard()

    def _finish_begun(self) -> Attempt:
        attempt, self.begun = self.begun, None
        assert attempt
        self.last = attempt
        attempt.finish()
        return attempt

    def _from_the_start(self) -> Attempt:
        self.discard_last()
        if self.step.makes_rows:
            self.last = RowMakingAttempt(self.step, self.context, self.claimed, self.batches.empty)
        else:
            self.last = new_attempt(self.step, self.context, self.batches.empty, self.claimed)
        self.last.take_apart(self.inputs)
        if self.needs_all_records and isinstance(self.last, BatchAttempt):
            self.last.work_on_all_at_once(self.batches)
        else:
            self.last.work_on(self.batches)
        return self.last


def _input(step: Step, context: StepContext) -> tuple[Batches, dict[str, pl.DataFrame]]:
    """Gives the step's input, or for a step that takes its input streams apart, the records of each."""
    names, run = list(context.position.lineages), context.run
    takes_them_apart = isinstance(step, Remembering) or not names
    if takes_them_apart:
        names = [name for name in names if run.folder.is_ok(step_of(name))]
    streams = on_branches({name: run.streams.take(name) for name in names}, context.position.branches)
    if takes_them_apart:
        return Batches.of(pl.DataFrame()), {name: context.all_of(batches) for name, batches in streams.items()}
    return Batches.chained(streams), {}
