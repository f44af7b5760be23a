"""Runs any step: loads its input, applies corrections, retries, has the outcome accounted for, and reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.engine.balance import Account
from noeva_dagster.engine.context import RunContext, StepContext, Wiring
from noeva_dagster.engine.correction_locator import LOCATED, Locator
from noeva_dagster.engine.corrections import Mending
from noeva_dagster.engine.step import Step, persisting
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.model.records import LOCATED_STREAM, own_fields, step_of
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.summary import StepReport


@dataclass(frozen=True)
class Result:
    report: StepReport
    first_records: pl.DataFrame | None = None
    count: int = 0
    cause: BaseException | None = None


def run_step(step: Step, wiring: Wiring, run: RunContext, completed: Callable[[], Step]) -> Result:
    """A failure is returned, not raised. Only cancellation, which is no `Exception`, passes through.

    `completed` gives the step with what earlier steps captured filled in, which may fail too.
    """
    report = StepReport(name=step.name, action=step.action, status="running")
    run.folder.save_report(report)
    started = time.perf_counter()
    context = StepContext(run, report, wiring)
    try:
        account = _run(completed(), context)
        report.status, report.progress = "ok", None
        return Result(report, account.first_records, account.count)
    except (Exception, pl.exceptions.PanicException) as error:
        report.status, report.error = "error", context.masks.text(describe(error))
        # Only an error that nobody worded needs its traceback, and a traceback cannot be masked.
        is_shown = isinstance(error, Exception) and not isinstance(error, NoevaError) and not context.masks
        return Result(report, cause=error if is_shown else None)
    finally:
        if report.status == "running":
            report.status, report.error = "error", "cancelled"
            (account := Account(step, context, Batches.of(pl.DataFrame()))).add_refused(
                context.refused_before_cancellation
            )
            account.keep_dead_letters()
        report.elapsed_ms = round((time.perf_counter() - started) * 1000)
        run.folder.save_report(report)


def _run(step: Step, context: StepContext) -> Account:
    given, inputs = _input(step, context)
    context.report.records_in = given.height
    claimed: set[int] = set()

    def attempt() -> Account:
        file_fields = {*step.file_fields, *own_fields(given.empty)}
        locator = Locator(context, step.part, file_fields) if step.makes_rows else None
        mending, account = Mending(context, claimed, locator), Account(step, context, given)
        context.inputs = {stream: mending.before(records) for stream, records in inputs.items()}
        batches = given if locator else replace(given, prepare=lambda records: mending.before(account.given(records)))
        for outcome in step.outcomes(batches, context):
            account.add(mending.after(outcome))
        if mending.to_claim:  # it has refused records whose fixes were waiting for that
            claimed.update(mending.to_claim)
            context.records_before = 0
            return attempt()
        if locator:
            _save_places(step, locator, context)
        account.corrected = mending.applied()
        return account

    retry, mendable = step.retrying()
    (account := persisting(attempt, retry, context, mendable)).close()
    return account


def _save_places(step: Step, locator: Locator, context: StepContext) -> None:
    folder = context.run.folder
    folder.save_note(step.name, {"part": step.part, "mark": context.wiring.table_mark})
    if locator.found:
        folder.save_records(step.name + LOCATED_STREAM, pl.DataFrame(locator.found, LOCATED, orient="row"))


def _input(step: Step, context: StepContext) -> tuple[Batches, dict[str, pl.DataFrame]]:
    """Its records, or for a step that takes them apart, those of each stream."""
    streams, run = context.wiring.lineages, context.run
    if step.remembers or not streams:
        given = (name for name in streams if run.folder.is_ok(step_of(name)))
        return Batches.of(pl.DataFrame()), {name: context.all_of(run.exchange.take(name)) for name in given}
    return Batches.chained({name: run.exchange.take(name) for name in streams}), {}
