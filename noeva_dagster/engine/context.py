"""What an action may know and use while it runs."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from noeva_dagster.engine.answers import Answers
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import DEAD_STREAM, FILES_STREAM, step_of
from noeva_dagster.model.refusals import fault
from noeva_dagster.security.masks import Masks
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.summary import Change, PlannedDelivery, StepReport

_PROGRESS_EVERY = 0.2  # seconds
WARNINGS_KEPT = 20


@dataclass
class StepContext:
    run: RunContext
    report: StepReport
    position: StepPosition = field(default_factory=StepPosition)
    inputs: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # for a step that takes them apart
    corrected: Callable[[pl.DataFrame], pl.DataFrame] = lambda records: records  # for records that arise in the step
    refused_before_cancellation: Sequence[pl.DataFrame] = ()
    shard: int | None = None
    records_before: int = 0  # in the batches that are done
    _progress_at: float = field(default=0, init=False)
    _share: float = field(default=0, init=False)

    @property
    def key(self) -> str:
        return self.run.key_of(self.report.name)

    @cached_property
    def source_files(self) -> Mapping[str, SourceFile]:
        return self.position.sourcing.files()

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.run.decisions.corrections(), self.run.decisions.standing_answers)

    def in_working_dir(self) -> AbstractContextManager[object]:
        """For a user's Python, whose relative paths start where the definition's do."""
        return chdir(self.run.paths.working) if self.run.paths.working.is_dir() else nullcontext()

    @property
    def fails_on_refusal(self) -> bool:
        """An action that is slow by the record may then stop at the first."""
        return self.position.on_error == "fail"

    @property
    def input_is_whole(self) -> bool:
        """Says whether some file was read, and nothing was refused on the way here."""
        reports = self._reports_of(self.position.upstream)
        starts = [report for report in reports if report.name in self.position.sourcing.steps]
        has_input = any(report.records_out for report in starts)
        has_lost_some = any(report.dead_letters or report.caught or report.error for report in reports)
        return has_input and not has_lost_some

    def refused_in(self, streams: Iterable[str]) -> dict[str, int]:
        """Counts by step the records that were refused on the way through these streams."""
        return {report.name: report.withheld for report in self._reports_of(streams) if report.withheld}

    def _reports_of(self, streams: Iterable[str]) -> list[StepReport]:
        # A `.catch` stream has no report: what its step refused is exactly what it holds.
        reports = [self.run.folder.report(stream.removesuffix(FILES_STREAM)) for stream in streams]
        return [report for report in reports if report]

    def letters_upstream(self) -> dict[str, pl.LazyFrame]:
        """Gives this run's dead letters on the way here, by step."""
        folder, steps = self.run.folder, map(step_of, self.position.upstream)
        return {step: folder.dead_letters(step) for step in steps if folder.has_records(step + DEAD_STREAM)}

    def named_input(self, step: str) -> pl.DataFrame:
        """Gives the rows of the step that one of its `named_inputs` names."""
        return self.all_of(self.run.streams.peek(step))

    def all_of(self, batches: Batches) -> pl.DataFrame:
        self.run.memory.require_room_for_all(batches.height, batches.size)
        return batches.whole()

    def path(self, written: str) -> Path:
        return self.run.path(written)

    def refuse(self, records: pl.DataFrame, cause: str) -> pl.DataFrame:
        """Marks records for `Outcome.refused`, in a user's own step."""
        return records.with_columns(fault("invalid_record", pl.lit(cause), pl.lit(None)))

    def warn(self, message: str) -> None:
        warnings = self.report.warnings or []
        if message in warnings or len(warnings) > WARNINGS_KEPT:
            return
        is_full = len(warnings) == WARNINGS_KEPT
        warnings.append("further warnings are left out" if is_full else self.masks.text(message))
        self.report.warnings = warnings

    @cached_property
    def masks(self) -> Masks:
        """The masks hide secrets and sealed texts in whatever is said about this step."""
        return self.run.secrets.masks.plus(self.position.sealed_texts)

    def say(self, text: str) -> None:
        self.run.log(self.report.name, self.masks.text(text))

    def would_deliver(self, name: str, change: Change, records: int | None, diff: Callable[[], Iterable[str]]) -> None:
        """Notes a file or table in a dry run. `diff` gives its lines that would go and come, after `-` and `+`."""
        planned = self.report.would_deliver or []
        planned.append(PlannedDelivery(name=name, change=change, records=records))
        self.report.would_deliver = planned
        if self.run.options.wants_diff and change != "unchanged":
            self.run.folder.add_diff(name, map(self.masks.text, diff()))

    def progress(self, done: int, total: int) -> None:
        """A retry starts again, and is shown once it has got further."""
        if self.report.status != "running":  # it is working before its turn
            return
        if self.records_before:
            total = self.report.records_in
            done = min(self.records_before + done, total)
        share = done / max(total, 1)
        is_due = time.monotonic() - self._progress_at > _PROGRESS_EVERY
        if is_due and share >= self._share:
            self._progress_at = time.monotonic()
            self._share = share
            self.report.progress = done, total
            self.run.folder.save_report(self.report, self.shard)

    def batch_done(self, records: pl.DataFrame) -> None:
        self.records_before += records.height
        self.progress(0, 0)

    def refuse_shadowed(self, names: Sequence[str], records: pl.DataFrame) -> None:
        """A placeholder must have one meaning."""
        both = [name for name in names if name in self.run.values and name in records.columns]
        if both:
            raise StepError(f"the placeholder `{both[0]}` names both a param and a field; rename one of them")
