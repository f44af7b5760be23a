"""How a pipeline stands now. The last run's own status stays what it was when that ended."""

from dataclasses import dataclass

import sqlalchemy as sa

from noeva_dagster.console.runs.run_story import RunStory
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import counted
from noeva_dagster.orchestration.automation import next_scheduled
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.triage.statements import StatementList
from noeva_dagster.triage.status import Status


@dataclass(frozen=True)
class Badge:
    tone: str  # the CSS class that gives its colour
    words: str


@dataclass
class PipelineStanding:
    pipeline: Pipeline
    status: Status
    letters: dict[str, int]  # how many dead letters are in each state
    gaps: int
    next_run: str

    @classmethod
    def of(cls, pipeline: Pipeline) -> "PipelineStanding":
        return cls(
            pipeline,
            next_run=_next_run(pipeline.bind()),
            letters=DeadLetters(pipeline.home, pipeline.name).counts(),
            status=Status.of(pipeline, looks_for_damage=False),
            gaps=len(StatementList(pipeline).open_gaps()),
        )

    @property
    def last_run(self) -> sa.RowMapping | None:
        return self.status.last_run

    @property
    def badge(self) -> Badge:
        if self.last_run is None:
            return Badge("new", "Not run yet")
        if self.last_run["status"] == "running":
            return Badge("running", "Running")
        if self.last_run["status"] == "failure":
            return Badge("failure", "The last run failed")
        if self.status.questions:
            return Badge("partial", f"{counted(self.status.questions, 'question')} to answer")
        if self.status.refused:
            return Badge("partial", f"{counted(self.status.refused, 'refused record')} to look at")
        if self.letters["fixed"]:
            return Badge("partial", f"{counted(self.letters['fixed'], 'fixed record')} to deliver")
        if self.status.due:
            return Badge("partial", "A replay is due")
        if self.gaps:
            return Badge("partial", f"{counted(self.gaps, 'gap')} between statements")
        if RunStory(self.pipeline, self.last_run).failures:
            return Badge("partial", "A part of the last run failed")
        return Badge("success", "Nothing is waiting")


def _next_run(pipeline: Pipeline) -> str:
    occasions = []
    if pipeline.schedule:
        occasions.append(f"{next_scheduled(pipeline.schedule).astimezone():%Y-%m-%d %H:%M}")
    if pipeline.trigger:
        occasions.append("when a file arrives" if pipeline.trigger.files else "when its check holds")
    return ", or ".join(occasions) or "when someone starts it"
