"""Whether a pipeline's destinations are as they should be, and if not, what is open and what is due."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import counted
from noeva_dagster.runs.corrections import corrections_for
from noeva_dagster.runs.dues import what_is_due
from noeva_dagster.state.corrections import last_entry
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.due import Due
from noeva_dagster.state.summary import Summary
from noeva_dagster.state.tables import executions
from noeva_dagster.triage.statements import StatementList


@dataclass
class Status:
    last_run: sa.RowMapping | None = None
    refused: int = 0  # records that nobody has fixed or discarded
    questions: int = 0
    gaps: int = 0  # between statements, in a pipeline that cannot ask about them
    due: list[Due] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # in words, tolerated ones too

    @classmethod
    def of(cls, pipeline: Pipeline, looks_for_damage: bool = True) -> "Status":
        home = pipeline.home
        if not home.exists():
            return cls()
        latest = home.operations.executions(1, pipeline=pipeline.name)
        if not latest:
            return cls()
        last_run = latest[0]
        letters = DeadLetters(home, pipeline.name)
        questions = letters.open_questions().height
        corrections = corrections_for(pipeline, last_entry(home.operations, pipeline.name))
        return cls(
            last_run=last_run,
            refused=letters.counts()["open"] - questions,
            questions=questions,
            gaps=0 if pipeline.dead_letters else len(StatementList(pipeline).open_gaps()),
            due=[due for due in what_is_due(pipeline, corrections, looks_for_damage) if due.is_pressing],
            failures=_failures(pipeline, last_run),
        )

    @property
    def is_running(self) -> bool:
        return self.last_run is not None and self.last_run["status"] == "running"

    def findings(self) -> list[str]:
        """Says in words what is open or due. If it says nothing, the destinations are as they should be."""
        if self.last_run is None:
            return ["It has not run yet"]
        if self.is_running:
            return [f"Run {self.last_run['id'][:8]} has not ended"]
        found = list(self.failures)
        if self.questions:
            found.append(f"{counted(self.questions, 'question')} to answer. See `noeva dead-letters list`")
        if self.gaps:
            found.append(f"{counted(self.gaps, 'gap')} between statements. See `noeva statements`")
        if self.refused:
            found.append(f"{counted(self.refused, 'refused record')} to fix or discard. See `noeva dead-letters list`")
        return [*found, *map(str, self.due)]


def _failures(pipeline: Pipeline, last_run: sa.RowMapping) -> list[str]:
    """Describes the last run's errors. A replay of older files does not make up for a run that failed on newer ones."""
    runs = [*_failed_on_newer_files(pipeline, last_run["arrival"]), last_run]
    return [f"Run {run['id'][:8]} failed: {error}" for run in runs for error in _errors_of(run)]


def _failed_on_newer_files(pipeline: Pipeline, arrival: int) -> Sequence[sa.RowMapping]:
    """Returns the last run of the newest arrival after this one, if it failed and no run has committed that arrival."""
    operations = pipeline.home.operations
    later_runs = operations.runs(pipeline.name, executions.c.arrival > arrival)
    if not later_runs:
        return []
    newest_arrival = max(run["arrival"] for run in later_runs)
    attempts = [run for run in later_runs if run["arrival"] == newest_arrival]
    is_committed = any(run["committed"] is not None for run in attempts)
    if is_committed or attempts[0]["status"] != "failure":
        return []
    return operations.executions(1, id=attempts[0]["id"], pipeline=pipeline.name)


def _errors_of(run: sa.RowMapping) -> list[str]:
    if not run["metrics"]:
        return []
    summary = Summary(**run["metrics"])
    errors = [f"`{step.name}`: {step.error}" for step in summary.steps if step.error]
    if summary.error:
        errors.append(summary.error)
    return errors
