"""Runs any step: loads its input, retries, checks the balance, routes refusals, stores and reports."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import polars as pl

from noeva_dagster.actions.context import RunContext, StepContext, Wiring
from noeva_dagster.actions.mending import Mending
from noeva_dagster.actions.reasons import commonest_reasons, files_wholly_refused, first_refusal
from noeva_dagster.actions.step import Outcome, Step, persisting
from noeva_dagster.errors import NoevaError, StepError, describe
from noeva_dagster.records import (
    CATCH_STREAM,
    DROPPED_STREAM,
    FAULT,
    FILES_STREAM,
    TEXT,
    Kind,
    alike,
    one_after_another,
    step_of,
    visible,
)
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.summary import StepReport

PREVIEW_ROWS = 10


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
        records = _run(completed(), wiring, context)
        report.status, report.progress = "ok", None
        return Result(report, _glimpse(records, context) if step.gives.is_records else None, records.height)
    except (Exception, pl.exceptions.PanicException) as error:
        report.status, report.error = "error", context.masks.text(describe(error))
        # Only an error that nobody worded needs its traceback, and a traceback cannot be masked.
        is_shown = isinstance(error, Exception) and not isinstance(error, NoevaError) and not context.masks
        return Result(report, cause=error if is_shown else None)
    finally:
        if report.status == "running":
            report.status, report.error = "error", "cancelled"
            if wiring.on_error == "dead_letter":
                _keep_dead_letters([context.masks.frame(part) for part in context.refused_before_cancellation], context)
        report.elapsed_ms = round((time.perf_counter() - started) * 1000)
        run.folder.save_report(report)


def _glimpse(records: pl.DataFrame, context: StepContext) -> pl.DataFrame:
    return context.masks.frame(visible(records.head(PREVIEW_ROWS)))


def _run(step: Step, wiring: Wiring, context: StepContext) -> pl.DataFrame:
    exchange, report = context.run.exchange, context.report
    given = _input(step, context)
    report.records_in = given.height
    mending, makes_rows = Mending(context), step.takes is Kind.FILES and step.gives is Kind.ROWS
    context.inputs = {stream: mending.before(records) for stream, records in context.inputs.items()}
    outcome = mending.after(with_retries(step, given if makes_rows else mending.before(given), context), makes_rows)
    del given
    context.inputs = {}

    refused = sum(part.height for part in outcome.refused)
    _count(report, outcome, refused)
    for name, figure in outcome.figures.items():
        setattr(report, name, context.masks.text(figure) if isinstance(figure, str) else figure)
    if outcome.unreached and not (refused and context.fails_on_refusal):
        raise StepError(f"{outcome.unreached:,} records were never reached")
    if wiring.on_error == "catch":
        report.caught, report.reasons = (
            refused,
            commonest_reasons([context.masks.frame(part) for part in outcome.refused]) if refused else None,
        )
        exchange.put(step.name + CATCH_STREAM, _with_error_field(outcome))
    elif refused:
        outcome = replace(outcome, refused=[context.masks.frame(part) for part in outcome.refused])
        report.files_refused = files_wholly_refused(outcome) or None
        if wiring.on_error == "fail":
            report.reasons = commonest_reasons(outcome.refused)
            raise StepError(first_refusal(outcome.refused))
        _keep_dead_letters(outcome.refused, context)
        _check_limit(step.max_dead_letters, report)
    if dropped := [part for part in outcome.dropped if part.height]:
        context.run.folder.save_records(step.name + DROPPED_STREAM, pl.concat(alike(dropped), how="diagonal"))
    if outcome.files is not None:
        exchange.put(step.name + FILES_STREAM, outcome.files)
    if step.gives is not Kind.NOTHING:
        exchange.put(step.name, outcome.records, outcome.selection, list(wiring.lineages))
    return outcome.records


def _input(step: Step, context: StepContext) -> pl.DataFrame:
    streams, run = context.wiring.lineages, context.run
    if step.remembers:
        context.inputs = {name: run.exchange.take(name) for name in streams if run.folder.is_ok(step_of(name))}
    if step.remembers or not streams:
        return pl.DataFrame()
    return one_after_another({name: run.exchange.take(name) for name in streams})


def _keep_dead_letters(refused: Sequence[pl.DataFrame], context: StepContext) -> None:
    run, report = context.run, context.report
    if count := sum(part.height for part in refused):
        report.reasons, report.dead_letters = commonest_reasons(refused), count
        DeadLetters(run.home, run.pipeline).add(run.folder.run_id, report.name, refused)


def with_retries(step: Step, records: pl.DataFrame, context: StepContext) -> Outcome:
    retry, mendable = step.retrying()
    return persisting(lambda: step.run(records, context), retry, context, mendable)


def _count(report: StepReport, outcome: Outcome, refused: int) -> None:
    if outcome.records_in is not None:
        report.records_in = outcome.records_in
    report.records_out = outcome.records.height if outcome.records_out is None else outcome.records_out
    report.filtered, report.merged = outcome.filtered, outcome.merged
    if report.records_in != report.records_out + refused + report.filtered + report.merged + outcome.unreached:
        raise StepError(
            f"the records do not balance: {report.records_in} in, but {report.records_out} out, {refused} refused, "
            f"{report.filtered} filtered and {report.merged} merged"
        )


def _with_error_field(outcome: Outcome) -> pl.DataFrame:
    caught = pl.concat(outcome.refused or [outcome.records.clear()], how="diagonal_relaxed")
    if FAULT not in caught.columns:
        return caught.with_columns(error=pl.lit(None, pl.String))
    caught = caught.rename({"error": "earlier_error"}, strict=False)
    return caught.with_columns(error=pl.col(FAULT).struct.field("message")).drop(FAULT, TEXT, strict=False)


def _check_limit(limit: int | str | None, report: StepReport) -> None:
    if limit is None:
        return
    allowed = limit if isinstance(limit, int) else Decimal(limit[:-1]) * report.records_in / 100
    if report.dead_letters > allowed:
        raise StepError(
            f"{report.dead_letters:,} of {report.records_in:,} records were refused, more than the "
            f"`max_dead_letters` of {limit}"
        )
