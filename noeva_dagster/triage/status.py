"""Whether a pipeline's destinations are as they should be, and if not, what is open and what is due."""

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
        last_run = next(iter(home.operations.executions(1, pipeline=pipeline.name)), None) if home.exists() else None
        if last_run is None:
            return cls()
        letters = DeadLetters(home, pipeline.name)
        questions = letters.open_questions().height
        corrections = corrections_for(pipeline, last_entry(home.operations, pipeline.name))
        due = [each for each in what_is_due(pipeline, corrections, looks_for_damage) if each.is_pressing]
        gaps = 0 if pipeline.dead_letters else len(StatementList(pipeline).open_gaps())
        return cls(last_run, letters.counts()["open"] - questions, questions, gaps, due, _failures(pipeline, last_run))

    @property
    def is_running(self) -> bool:
        return self.last_run is not None and self.last_run["status"] == "running"

    def findings(self) -> list[str]:
        """In words. With none, the destinations are as they should be."""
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
    """Those of the last run. A replay of older files does not make up for a run that failed on newer ones."""
    operations = pipeline.home.operations
    runs = operations.runs(pipeline.name, executions.c.arrival > last_run["arrival"])
    last_arrival = max((run["arrival"] for run in runs), default=None)
    newest = [run for run in runs if run["arrival"] == last_arrival]
    has_failed = newest and newest[0]["status"] == "failure" and all(run["committed"] is None for run in newest)
    passed_by = operations.executions(1, id=newest[0]["id"], pipeline=pipeline.name) if has_failed else ()
    return [f"Run {run['id'][:8]} failed: {error}" for run in (*passed_by, last_run) for error in _errors_of(run)]


def _errors_of(run: sa.RowMapping) -> list[str]:
    if not run["metrics"]:
        return []
    summary = Summary(**run["metrics"])
    of_steps = [f"`{step.name}`: {step.error}" for step in summary.steps if step.error]
    return [*of_steps, *filter(None, [summary.error])]
