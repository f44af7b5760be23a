"""A step's books: takes its outcomes as they come, checks the balance, routes what was refused, and stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.identity_check import IdentityCheck
from noeva_dagster.engine.protocols import Remembering, StartsRecords
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.engine.stream_writer import StreamWriter
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import (
    BRANCH,
    CATCH_STREAM,
    CORRECTED_STREAM,
    DEAD_STREAM,
    DROPPED_STREAM,
    FAULT,
    FILES_STREAM,
    TEXT,
    Kind,
    alike,
    detached,
    visible,
)
from noeva_dagster.state.dead_letters import DeadLetters, as_letters
from noeva_dagster.state.selections import Selection

PREVIEW_ROWS = 10


@dataclass(frozen=True)
class Provisional(Outcome):
    """The last outcome of work that can still be undone. It is confirmed unless its refusals will fail the step."""

    confirm: Callable[[], object] = lambda: None


class Balance:
    def __init__(self, step: Step, context: StepContext, identity: IdentityCheck | None = None) -> None:
        """Without `identity` it compares counts alone."""
        self._step, self._context, self._positions = step, context, identity
        run, self._refusals = context.run, RefusalCounter()
        self.corrected: pl.DataFrame | None = None
        self._writers = {
            ending: StreamWriter(run, step.name + ending, list(context.position.lineages))
            for ending in (DEAD_STREAM, CATCH_STREAM, DROPPED_STREAM, FILES_STREAM, "")
        }
        self._counted_in: int | None = None
        self._out = self._filtered = self._merged = self._unreached = self.count = 0
        self._figures: dict[str, Any] = {}
        self._failure: str | None = None
        self.first_records: pl.DataFrame | None = None

    def given(self, records: pl.DataFrame) -> pl.DataFrame:
        if self._positions:
            self._positions.add_input(records)
        return records

    def add(self, outcome: Outcome) -> None:
        records = outcome.records
        if isinstance(self._step, StartsRecords):  # its records are new ones, whichever branches they were made from
            records = records.drop(BRANCH, strict=False)
        self._add_positions(outcome)
        if outcome.records_in is not None:
            self._counted_in = (self._counted_in or 0) + outcome.records_in
        self._out += records.height if outcome.records_out is None else outcome.records_out
        self._filtered, self._merged = self._filtered + outcome.filtered, self._merged + outcome.merged
        self._unreached, self.count = self._unreached + outcome.unreached, self.count + records.height
        self._figures = _together(self._figures, outcome.figures)
        self._failure = self._failure or outcome.failure
        self.add_refused(outcome.refused)
        if self._context.position.on_error == "catch":
            self._writers[CATCH_STREAM].add(_with_error_field(outcome))
        if dropped := [part for part in outcome.dropped if part.height]:
            self._writers[DROPPED_STREAM].add(pl.concat(alike(dropped), how="diagonal"))
        if outcome.files is not None:
            self._writers[FILES_STREAM].add(outcome.files)
        if self._step.gives is not Kind.NOTHING:
            self._writers[""].add(records, self._selection(outcome.selection, records))
        if self._step.gives.is_records:
            self._refusals.add_passed(records)
            if self.first_records is None or self.first_records.is_empty():
                self.first_records = self._context.masks.frame(detached(visible(records.head(PREVIEW_ROWS))))
        if isinstance(outcome, Provisional) and self._refusals.count <= self._most_refusals():
            outcome.confirm()

    def _selection(self, selection: Selection | None, records: pl.DataFrame) -> Selection | None:
        """A selection is read back from the input streams as they were stored, before their branches met here."""
        if selection is None:
            return None
        if BRANCH in records.columns and len(self._context.position.lineages) > 1:
            return replace(selection, changed=[*selection.changed, BRANCH])
        return selection

    def _most_refusals(self) -> int | Decimal:
        records_in = self._context.report.records_in
        if self._context.fails_on_refusal:
            return 0
        if (limit := self._step.max_dead_letters) is None:
            return records_in
        return limit if isinstance(limit, int) else Decimal(limit[:-1]) * records_in / 100

    def _add_positions(self, outcome: Outcome) -> None:
        if outcome.records_in is not None or outcome.records_out is not None:
            self._positions = None
        elif self._positions:
            for part in (outcome.records, *outcome.refused, *outcome.dropped):
                self._positions.add_output(part)

    def add_refused(self, refused: Sequence[pl.DataFrame]) -> None:
        context = self._context
        masked = [context.masks.frame(part) for part in refused if part.height]
        self._refusals.add(masked)
        if masked and context.position.on_error == "dead_letter":
            letters = as_letters(context.run.pipeline, self._step.name, context.run.keys, masked)
            self._writers[DEAD_STREAM].add(letters)

    def discard(self) -> None:
        """Stops storing, after an attempt that will not be closed or has failed to."""
        for writer in self._writers.values():
            writer.discard()

    def close(self) -> None:
        context, report, refusals = self._context, self._context.report, self._refusals
        self._check_balance()
        for name, figure in self._figures.items():
            setattr(report, name, context.masks.text(figure) if isinstance(figure, str) else figure)
        if self._unreached and not (self._failure or (refusals.count and context.fails_on_refusal)):
            raise StepError(f"{self._unreached:,} records were never reached")
        report.reasons = refusals.commonest_reasons() or None
        if context.position.on_error == "catch":
            report.caught = refusals.count
        elif refusals.count:
            keeps_origins = self._step.gives is not Kind.FILES and not isinstance(self._step, Remembering)
            report.files_refused = (keeps_origins and refusals.files_wholly_refused()) or None
            if context.fails_on_refusal and not self._failure:
                raise StepError(refusals.in_one_line())
        self.keep_dead_letters()
        if self._failure:
            raise StepError(self._failure)
        self._check_limit()
        for writer in self._writers.values():
            writer.close()

    def keep_dead_letters(self) -> None:
        """With the records that were corrected, which may be reopened."""
        run, report = self._context.run, self._context.report
        applied = [part for part in (self.corrected, self._context.answers.applied()) if part is not None]
        if applied:
            run.folder.save_records(report.name + CORRECTED_STREAM, pl.concat(applied, how="diagonal"))
        if (writer := self._writers.pop(DEAD_STREAM)).height:
            report.reasons, report.dead_letters = self._refusals.commonest_reasons(), writer.height
            writer.close()
        DeadLetters(run.home, run.pipeline).register(
            run.folder.run_id, report.name, run.arrival, run.decisions.last_entry
        )

    def _check_balance(self) -> None:
        report, refused = self._context.report, self._refusals.count
        if self._counted_in is not None:
            report.records_in = self._counted_in
        report.records_out, report.filtered, report.merged = self._out, self._filtered, self._merged
        if report.records_in != self._out + refused + self._filtered + self._merged + self._unreached:
            raise StepError(
                f"the records do not balance: {report.records_in} in, but {self._out} out, {refused} refused, "
                f"{self._filtered} filtered and {self._merged} merged"
            )
        if self._positions:
            self._positions.check()

    def _check_limit(self) -> None:
        limit, report = self._step.max_dead_letters, self._context.report
        if limit is not None and report.dead_letters > self._most_refusals():
            raise StepError(
                f"{report.dead_letters:,} of {report.records_in:,} records were refused, more than the "
                f"`max_dead_letters` of {limit}"
            )


def keeps_identity(step: Step) -> bool:
    """Where records become files or come of them, only their counts can be compared."""
    makes_files = step.takes is Kind.ROWS and step.gives is Kind.FILES
    makes_records = isinstance(step, StartsRecords) or step.makes_rows or makes_files
    return step.gives.is_records and not makes_records


def _together(earlier: Any, later: Any) -> Any:
    """The figures of two batches: counts add up, wherever they stand."""
    if isinstance(earlier, dict):
        return earlier | {key: _together(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list):
        return list(map(_together, earlier, later))
    return earlier + later if type(earlier) is int else later


def _with_error_field(outcome: Outcome) -> pl.DataFrame:
    caught = pl.concat(outcome.refused or [outcome.records.clear()], how="diagonal_relaxed")
    if FAULT not in caught.columns:
        return caught.with_columns(error=pl.lit(None, pl.String))
    caught = caught.rename({"error": "earlier_error"}, strict=False)
    return caught.with_columns(error=pl.col(FAULT).struct.field("message")).drop(FAULT, TEXT, strict=False)
