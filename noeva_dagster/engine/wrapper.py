"""Runs any step: loads its input, applies corrections, retries, has the outcome accounted for, and reports."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from noeva_dagster.engine.balance import Balance
from noeva_dagster.engine.context import RunContext, StepContext, StepPosition
from noeva_dagster.engine.correction_locator import LOCATED, CorrectionLocator
from noeva_dagster.engine.corrections import Corrections
from noeva_dagster.engine.earlier_files import EarlierFiles, Mismatch
from noeva_dagster.engine.inputs import on_branches
from noeva_dagster.engine.protocols import Parser, Remembering, part_of, retrying
from noeva_dagster.engine.reuse import Reuse
from noeva_dagster.engine.step import Step, with_retries
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.model.records import BRANCH, LOCATED_STREAM, Record, own_fields, step_of
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.corrections import UNTYPED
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
    report = StepReport(name=step.name, action=step.action, status="running")
    run.folder.save_report(report)
    started = time.perf_counter()
    context = StepContext(run, report, position)
    try:
        reuse = Reuse(step := completed(), context)
        first_records, count = reuse.whole() or _run(step, context, reuse)
        report.status, report.progress = "ok", None
        return Result(report, first_records, count)
    except (Exception, pl.exceptions.PanicException) as error:
        report.status, report.error = "error", context.masks.text(describe(error))
        # Only an error that nobody worded needs its traceback, and a traceback cannot be masked.
        is_shown = isinstance(error, Exception) and not isinstance(error, NoevaError) and not context.masks
        return Result(report, cause=error if is_shown else None)
    finally:
        if report.status == "running":
            report.status, report.error = "error", "cancelled"
            (balance := Balance(step, context, Batches.of(pl.DataFrame()))).add_refused(
                context.refused_before_cancellation
            )
            balance.keep_dead_letters()
        report.elapsed_ms = round((time.perf_counter() - started) * 1000)
        run.folder.save_report(report)


def _run(step: Step, context: StepContext, reuse: Reuse) -> tuple[pl.DataFrame | None, int]:
    given, inputs = _input(step, context)
    context.report.records_in, balance = given.height, None
    # What the run before made of each file is found by the file's origin, which its branches share.
    earlier = None if BRANCH in given.empty.columns else reuse.some_files()
    if earlier:
        with suppress(Mismatch):
            balance = _attempt(step, context, Batches.of(earlier.others(given.whole())), inputs, set(), earlier)
    retry, retryable = retrying(step)
    balance = balance or with_retries(partial(_attempt, step, context, given, inputs, set()), retry, context, retryable)
    balance.close()
    reuse.offer(balance.first_records, balance.count)
    return balance.first_records, balance.count


def _attempt(
    step: Step,
    context: StepContext,
    given: Batches,
    inputs: dict[str, pl.DataFrame],
    claimed: set[int],
    earlier: EarlierFiles | None = None,
) -> Balance:
    """No closure, since one that calls itself would keep the input in memory until Python's next collection."""
    own = step.file_fields(context.run.code_folder) if isinstance(step, Parser) else ()
    file_fields = sorted({*own, *own_fields(given.empty)})
    parts = [UNTYPED, part_of(step)] if isinstance(step, Parser) and step.types_rows else [part_of(step)]
    locators = [CorrectionLocator(context, part, file_fields) for part in parts if step.makes_rows]
    corrections, balance = Corrections(context, claimed, *locators[:1]), Balance(step, context, given)
    context.corrected = corrections.before
    context.inputs = {stream: corrections.before(records) for stream, records in inputs.items()}
    if isinstance(step, Parser):
        outcomes = step.parsed(given, context, corrections.of_new_rows)
    elif step.makes_rows:
        outcomes = map(corrections.of_new_rows, step.outcomes(given, context))
    else:
        outcomes = step.outcomes(replace(given, prepare=lambda rows: corrections.before(balance.given(rows))), context)
    for outcome in outcomes:
        for of_typed_rows in locators[1:]:
            of_typed_rows.look_in(outcome.records)
        outcome = corrections.after(outcome)
        balance.add(earlier.joined(outcome) if earlier else outcome, earlier.letters if earlier else None)
    if corrections.to_claim:  # it has refused records whose fixes were waiting for that
        claimed.update(corrections.to_claim)
        context.records_before = 0
        return _attempt(step, context, given, inputs, claimed, earlier)
    if step.makes_rows:
        note = {"part": parts[-1], "refused_part": parts[0], "file_fields": file_fields}
        _save_places(step, note, [place for each in locators for place in each.found], context)
    balance.corrected = corrections.applied()
    return balance


def _save_places(step: Step, note: Record, found: list[tuple[int, str, int]], context: StepContext) -> None:
    folder = context.run.folder
    folder.save_note(step.name, note | {"mark": context.position.table_mark})
    if found:
        folder.save_records(step.name + LOCATED_STREAM, pl.DataFrame(found, LOCATED, orient="row"))


def _input(step: Step, context: StepContext) -> tuple[Batches, dict[str, pl.DataFrame]]:
    """Its records, or for a step that takes them apart, those of each stream."""
    names, run = list(context.position.lineages), context.run
    takes_them_apart = isinstance(step, Remembering) or not names
    if takes_them_apart:
        names = [name for name in names if run.folder.is_ok(step_of(name))]
    streams = on_branches({name: run.streams.take(name) for name in names}, context.position.branches)
    if takes_them_apart:
        return Batches.of(pl.DataFrame()), {name: context.all_of(batches) for name, batches in streams.items()}
    return Batches.chained(streams), {}
