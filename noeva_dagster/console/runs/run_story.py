"""What one run did, for someone who does not know its steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.console.runs.progress import STAGES, stage_of
from noeva_dagster.console.wording import override_in
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import FileSource
from noeva_dagster.model.records import BLOB, Record
from noeva_dagster.state.summary import Reason, StepReport, Summary
from noeva_dagster.state.tables import executions

_FILES_SHOWN = 12


class Failure(NamedTuple):
    doing: str
    error: str


class Delivered(NamedTuple):
    run_id: str
    step: str
    words: str
    files: list[Record]  # the first few
    total: int


@dataclass
class RunStory:
    pipeline: Pipeline
    row: sa.RowMapping  # of a run that has ended

    @cached_property
    def summary(self) -> Summary:
        return Summary(**self.row["metrics"])

    @cached_property
    def _summaries(self) -> list[Summary]:
        """A replay of several runs is recorded as one run for each, in a row."""
        operations, name = self.pipeline.home.operations, self.pipeline.name
        if not (count := len(self.summary.replayed or [None]) - 1):
            return [self.summary]
        ids = [each["id"] for each in operations.runs(name, executions.c.number < self.row["number"])[:count]]
        parts = (row for each in reversed(ids) for row in operations.executions(pipeline=name, id=each))
        return [*(Summary(**row["metrics"]) for row in parts if row["metrics"]), self.summary]

    @property
    def _reports(self) -> Iterator[tuple[str, StepReport]]:
        return ((each.run_id or "", report) for each in self._summaries for report in each.steps)

    @property
    def files_read(self) -> int | None:
        steps = self.pipeline.graph.steps
        sources = [each for each in self.summary.steps if isinstance(steps.get(each.name), FileSource)]
        return sum(each.records_out for each in sources) if any(each.status == "ok" for each in sources) else None

    @cached_property
    def failures(self) -> list[Failure]:
        steps, found = self.pipeline.graph.steps, []
        for _, report in self._reports:
            if error := report.error or report.tolerated:
                doing = STAGES[stage_of(steps[report.name])] if report.name in steps else "A part of the run"
                found.append(Failure(f"{doing} ({report.name})", error))
        return found + ([Failure("The run", self.summary.error)] if self.summary.error else [])

    @property
    def override(self) -> str | None:
        """The flag with which it would go on from where a guard stopped it."""
        errors = (self.summary.error, *(report.error for report in self.summary.steps))
        return next(filter(None, (override_in(error)[1] for error in errors if error)), None)

    @property
    def refusals(self) -> list[tuple[str, Reason]]:
        return [(each.name, reason) for _, each in self._reports if each.dead_letters for reason in each.reasons or ()]

    @property
    def warnings(self) -> list[str]:
        own = (warning for report in self.summary.steps for warning in report.warnings or ())
        return [*own, *(self.summary.warnings or ())]

    @cached_property
    def deliveries(self) -> list[Delivered]:
        found = []
        for run_id, report in self._reports:
            if (words := report.delivery()) and not report.reused:
                folder = self.pipeline.home.run_folder(self.pipeline.name, run_id)
                is_files = folder.has_records(report.name) and BLOB in folder.scan(report.name).collect_schema()
                files = folder.records(report.name) if is_files else None
                listed = [] if files is None else files.head(_FILES_SHOWN).to_dicts()
                words = words.replace(" to feed:", " to the feed link")
                found.append(Delivered(run_id, report.name, words, listed, 0 if files is None else files.height))
        return found
