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

PREVIEW_ROWS = 10
_OWN_STREAM = ""
_STREAMS = (DEAD_STREAM, CATCH_STREAM, DROPPED_STREAM, FILES_STREAM, _OWN_STREAM)  # by the endings of their names


@dataclass(frozen=True)
class Provisional(Outcome):
    """The last outcome of work that can still be undone. It is confirmed unless its refusals will fail the step."""

    confirm: Callable[[], object] = lambda: None


@dataclass
class _Counts:
    """The sums over a step's outcomes so far."""

    records_in: int | None = None  # where the outcomes say, and it is not the number of input records
    records_out: int = 0
    filtered: int = 0
    merged: int = 0
    unreached: int = 0

    def add(self, outcome: Outcome) -> None:
        if outcome.records_in is not None:
            self.records_in = (self.records_in or 0) + outcome.records_in
        self.records_out += outcome.records.height if outcome.records_out is None else outcome.records_out
        self.filtered += outcome.filtered
        self.merged += outcome.merged
        self.unreached += outcome.unreached


class Balance:
    def __init__(self, step: Step, context: StepContext, identity: IdentityCheck | None = None) -> None:
        """Without `identity` it compares counts alone."""
        self._step = step
        self._context = context
        self._identity = identity
        self._counts = _Counts()
        self._refusals = RefusalCounter()
        self._figures: dict[str, Any] = {}
        self._failure: str | None = None
        inputs = list(context.position.lineages)
        self._writers = {ending: StreamWriter(context.run, step.name + ending, inputs) for ending in _STREAMS}
        self.corrected: pl.DataFrame | None = None  # the records that were fixed or discarded
        self.first_records: pl.DataFrame | None = None

    @property
    def count(self) -> int:
        """The number of records in the step's own stream."""
        return self._writers[_OWN_STREAM].height

    def add_input(self, records: pl.DataFrame) -> None:
        if self._identity:
            self._identity.add_input(records)

    def add(self, outcome: Outcome) -> None:
        self._add_to_identity(outcome)
        self._counts.add(outcome)
        self._figures = _together(self._figures, outcome.figures)
        self._failure = self._failure or outcome.failure
        self.add_refused(outcome.refused)
        self._store_side_streams(outcome)
        if self._step.gives is not Kind.NOTHING:
            self._store_own_stream(outcome)
        if isinstance(outcome, Provisional) and self._refusals.count <= self._most_refusals():
            outcome.confirm()

    def add_refused(self, refused: Sequence[pl.DataFrame]) -> None:
        context = self._context
        masked = [context.masks.frame(part) for part in refused if part.height]
        self._refusals.add(masked)
        if masked and context.position.on_error == "dead_letter":
            letters = as_letters(context.run.pipeline, self._step.name, context.run.keys, masked)
            self._writers[DEAD_STREAM].add(letters)

    def close(self) -> None:
        """Raises if the step has failed. Its dead letters are kept even then, unless its counts cannot be trusted."""
        self._check_counts()
        if self._identity:
            self._identity.check()
        self._report_figures()
        self._check_unreached()
        self._report_refusals()
        if self._fails_by_refusal and not self._failure:
            raise StepError(self._refusals.in_one_line())
        self.keep_dead_letters()
        if self._failure:
            raise StepError(self._failure)
        self._check_limit()
        for writer in self._writers.values():
            writer.close()

    def keep_dead_letters(self) -> None:
        """Stores and registers them, with the corrected records, which someone may reopen."""
        run = self._context.run
        report = self._context.report
        applied = [part for part in (self.corrected, self._context.answers.applied()) if part is not None]
        if applied:
            run.folder.save_records(report.name + CORRECTED_STREAM, pl.concat(applied, how="diagonal"))
        letters = self._writers[DEAD_STREAM]
        if letters.height:
            report.reasons = self._refusals.commonest_reasons()
            report.dead_letters = letters.height
            letters.close()
        del self._writers[DEAD_STREAM]
        registry = DeadLetters(run.home, run.pipeline)
        registry.register(run.folder.run_id, report.name, run.arrival, run.decisions.last_entry)

    def discard(self) -> None:
        """Stops storing, after an attempt that will not be closed or has failed to."""
        for writer in self._writers.values():
            writer.discard()

    def _add_to_identity(self, outcome: Outcome) -> None:
        if outcome.counts_itself:
            self._identity = None
        if self._identity:
            for part in outcome.named_records:
                self._identity.add_output(part)

    def _store_side_streams(self, outcome: Outcome) -> None:
        if self._context.position.on_error == "catch":
            self._writers[CATCH_STREAM].add(_with_error_field(outcome))
        dropped = [part for part in outcome.dropped if part.height]
        if dropped:
            self._writers[DROPPED_STREAM].add(pl.concat(alike(dropped), how="diagonal"))
        if outcome.files is not None:
            self._writers[FILES_STREAM].add(outcome.files)

    def _store_own_stream(self, outcome: Outcome) -> None:
        records = outcome.records
        if isinstance(self._step, StartsRecords):  # its records are new ones, whichever branches they were made from
            records = records.drop(BRANCH, strict=False)
        selection = outcome.selection
        # A selection is read back from the input streams as they were stored, before their branches met here.
        if selection and BRANCH in records.columns and len(self._context.position.lineages) > 1:
            selection = replace(selection, changed=[*selection.changed, BRANCH])
        self._writers[_OWN_STREAM].add(records, selection)
        if not self._step.gives.is_records:
            return
        self._refusals.add_passed(records)
        if self.first_records is None or self.first_records.is_empty():
            preview = detached(visible(records.head(PREVIEW_ROWS)))
            self.first_records = self._context.masks.frame(preview)

    @property
    def _fails_by_refusal(self) -> bool:
        return self._refusals.count > 0 and self._context.fails_on_refusal

    def _most_refusals(self) -> int | Decimal:
        records_in = self._context.report.records_in
        limit = self._step.max_dead_letters
        if self._context.fails_on_refusal:
            return 0
        if limit is None:
            return records_in
        if isinstance(limit, int):
            return limit
        percent = Decimal(limit.removesuffix("%"))
        return percent * records_in / 100

    def _check_counts(self) -> None:
        report, counts = self._context.report, self._counts
        if counts.records_in is not None:
            report.records_in = counts.records_in
        report.records_out = counts.records_out
        report.filtered = counts.filtered
        report.merged = counts.merged
        refused = self._refusals.count
        if report.records_in != counts.records_out + refused + counts.filtered + counts.merged + counts.unreached:
            raise StepError(
                f"the records do not balance: {report.records_in} in, but {counts.records_out} out, {refused} refused, "
                f"{counts.filtered} filtered and {counts.merged} merged"
            )

    def _check_unreached(self) -> None:
        """Only a step that fails may stop before the end of its input."""
        fails = self._failure or self._fails_by_refusal
        if self._counts.unreached and not fails:
            raise StepError(f"{self._counts.unreached:,} records were never reached")

    def _report_figures(self) -> None:
        for name, figure in self._figures.items():
            shown = self._context.masks.text(figure) if isinstance(figure, str) else figure
            setattr(self._context.report, name, shown)

    def _report_refusals(self) -> None:
        report, refusals = self._context.report, self._refusals
        report.reasons = refusals.commonest_reasons() or None
        if self._context.position.on_error == "catch":
            report.caught = refusals.count
            return
        keeps_origins = self._step.gives is not Kind.FILES and not isinstance(self._step, Remembering)
        if keeps_origins:
            report.files_refused = refusals.files_wholly_refused() or None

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
    """Joins the figures of two batches. Counts add up, wherever they stand, and otherwise the later figure wins."""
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
