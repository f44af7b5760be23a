"""What one run did, for someone who does not know its steps."""

from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from noeva_dagster.console.runs.stages import STAGES, stage_of
from noeva_dagster.console.wording import override_flag
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import FileSource
from noeva_dagster.model.records import BLOB, Record
from noeva_dagster.state.summary import Reason, StepReport, Summary
from noeva_dagster.state.tables import executions

_FILES_SHOWN = 12


@dataclass(frozen=True)
class FailureNote:
    doing: str
    error: str


@dataclass(frozen=True)
class DeliveryNote:
    run_id: str
    step: str
    words: str
    files: list[Record]  # the first few
    total: int


@dataclass
class RunStory:
    pipeline: Pipeline
    run: sa.RowMapping  # it must have ended

    @cached_property
    def summary(self) -> Summary:
        return Summary(**self.run["metrics"])

    @cached_property
    def _summaries(self) -> list[Summary]:
        """A replay of several runs is recorded as one run for each, in a row, and this run is the last of them."""
        earlier_count = len(self.summary.replayed or ()) - 1
        if earlier_count <= 0:
            return [self.summary]
        operations = self.pipeline.home.operations
        earlier_runs = operations.runs(self.pipeline.name, executions.c.number < self.run["number"])[:earlier_count]
        summaries = []
        for earlier in reversed(earlier_runs):
            rows = operations.executions(pipeline=self.pipeline.name, id=earlier["id"])
            summaries += [Summary(**row["metrics"]) for row in rows if row["metrics"]]
        return [*summaries, self.summary]

    @property
    def _reports(self) -> list[StepReport]:
        return [report for summary in self._summaries for report in summary.steps]

    @property
    def files_read(self) -> int | None:
        """Gives None if no source was read."""
        steps = self.pipeline.graph.steps
        sources = [report for report in self.summary.steps if isinstance(steps.get(report.name), FileSource)]
        if not any(report.status == "ok" for report in sources):
            return None
        return sum(report.records_out for report in sources)

    @cached_property
    def failures(self) -> list[FailureNote]:
        failures = []
        for report in self._reports:
            error = report.error or report.tolerated
            if error:
                step = self.pipeline.graph.steps.get(report.name)
                doing = STAGES[stage_of(step)] if step else "A part of the run"
                failures.append(FailureNote(f"{doing} ({report.name})", error))
        if self.summary.error:
            failures.append(FailureNote("The run", self.summary.error))
        return failures

    @property
    def override(self) -> str | None:
        """Returns the flag with which the run would go on from where a guard stopped it."""
        errors = [self.summary.error, *(report.error for report in self.summary.steps)]
        for error in errors:
            flag = override_flag(error or "")
            if flag:
                return flag
        return None

    @property
    def refusals(self) -> list[tuple[str, Reason]]:
        """Returns each reason for which records were refused, with the name of its step."""
        refusing = [report for report in self._reports if report.dead_letters]
        return [(report.name, reason) for report in refusing for reason in report.reasons or ()]

    @property
    def warnings(self) -> list[str]:
        of_steps = [warning for report in self.summary.steps for warning in report.warnings or ()]
        return [*of_steps, *(self.summary.warnings or ())]

    @cached_property
    def deliveries(self) -> list[DeliveryNote]:
        deliveries = []
        for summary in self._summaries:
            for report in summary.steps:
                words = report.delivery()
                if words and not report.reused:
                    deliveries.append(self._delivery(summary.run_id or "", report.name, words))
        return deliveries

    def _delivery(self, run_id: str, step: str, words: str) -> DeliveryNote:
        words = words.replace(" to feed:", " to the feed link")
        folder = self.pipeline.home.run_folder(self.pipeline.name, run_id)
        has_files = folder.has_records(step) and BLOB in folder.scan(step).collect_schema()
        if not has_files:
            return DeliveryNote(run_id, step, words, files=[], total=0)
        files = folder.records(step)
        return DeliveryNote(run_id, step, words, files.head(_FILES_SHOWN).to_dicts(), files.height)
