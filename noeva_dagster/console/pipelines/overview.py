"""Every pipeline at a glance, and one pipeline's present state and runs."""

from dataclasses import dataclass

import sqlalchemy as sa
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.console.pipelines.inbox import inboxes_of
from noeva_dagster.console.pipelines.statements import open_gaps
from noeva_dagster.console.runs.run_story import RunStory
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.orchestration.automation import next_scheduled
from noeva_dagster.service.source_files import source_files
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.feeds import Feed
from noeva_dagster.triage.status import Status

_RUNS_SHOWN = 15


@dataclass
class PipelineStatus:
    """As it is now. The last run's own status stays what it was when that ended."""

    pipeline: Pipeline
    found: Status
    letters: dict[str, int]
    gaps: int
    next_run: str

    @classmethod
    def of(cls, pipeline: Pipeline) -> "PipelineStatus":
        bound = pipeline.bind()
        causes = [f"{next_scheduled(bound.schedule).astimezone():%Y-%m-%d %H:%M}"] if bound.schedule else []
        if bound.trigger:
            causes.append("when a file arrives" if bound.trigger.files else "when its check holds")
        letters = DeadLetters(pipeline.home, pipeline.name).counts()
        found = Status.of(pipeline, looks_for_damage=False)
        return cls(pipeline, found, letters, open_gaps(pipeline), ", or ".join(causes) or "when someone starts it")

    @property
    def last(self) -> sa.RowMapping | None:
        return self.found.last_run

    @property
    def verdict(self) -> tuple[str, str]:
        """A class for its colour, and words."""
        if self.last is None:
            return "new", "Not run yet"
        if self.last["status"] in ("running", "failure"):
            return self.last["status"], "Running" if self.last["status"] == "running" else "The last run failed"
        if self.found.questions:
            return "partial", f"{counted(self.found.questions, 'question')} to answer"
        if self.found.refused:
            return "partial", f"{counted(self.found.refused, 'refused record')} to look at"
        if self.letters["fixed"]:
            return "partial", f"{counted(self.letters['fixed'], 'fixed record')} to deliver"
        if self.found.due:
            return "partial", "A replay is due"
        if self.gaps:
            return "partial", f"{counted(self.gaps, 'gap')} between statements"
        if RunStory(self.pipeline, self.last).failures:
            return "partial", "A part of the last run failed"
        return "success", "Nothing is waiting"


def overview_page(request: PageRequest) -> Response:
    pipelines, broken = request.workspace.definitions()
    return request.render(
        "overview.html", statuses=list(map(PipelineStatus.of, pipelines)), broken=list(broken.values())
    )


def pipeline_page(request: PageRequest) -> Response:
    pipeline, home = request.pipeline, request.workspace.home
    is_launched, keys = pipeline.name in request.workspace.launched, pipeline.step_keys(home).by_name
    status = PipelineStatus.of(pipeline)
    return request.render(
        "pipeline.html",
        status=status,
        is_launched=is_launched,
        story=RunStory(pipeline, status.last) if status.last and status.last["metrics"] else None,
        runs=home.operations.executions(_RUNS_SHOWN, pipeline=pipeline.name),
        inboxes=inboxes_of(pipeline),
        feeds=[
            {**Feed(home, pipeline.name, keys[step]).current(), "step": step} for step in pipeline.bind().feed_steps
        ],
    )


def waiting_files(request: PageRequest) -> Response:
    """Asked for apart from the page, since a remote source may be slow."""
    files = [file for file in source_files(request.pipeline) if file.state in ("waiting", "error")]
    return request.render("waiting.html", files=files[:PAGE_SIZE], count=sum(file.state == "waiting" for file in files))


def start_run(request: PageRequest) -> Response:
    request.workspace.launch(request.pipeline, "run")
    return RedirectResponse(request.base, 303)


def start_replay(request: PageRequest) -> Response:
    request.workspace.launch(request.pipeline, "replay")
    return RedirectResponse(request.base, 303)


def override_guard(request: PageRequest) -> Response:
    """It goes on from that run's records, so that what is delivered is what the visitor was told of."""
    last = request.workspace.home.operations.executions(1, pipeline=request.pipeline.name)
    if not last or last[0]["id"] != request.http.path_params["run"] or not last[0]["metrics"]:
        raise NoevaError("Another run has been started since, so nothing was done. Look at that one first.")
    if (flag := RunStory(request.pipeline, last[0]).override) is None:
        raise NoevaError("No safety check stopped this run.")
    request.workspace.launch(request.pipeline, "run", "--resume", last[0]["id"], flag)
    return RedirectResponse(request.base, 303)
