"""Every pipeline at a glance, and one pipeline's runs."""

from dataclasses import dataclass

import sqlalchemy as sa
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.orchestration.automation import next_scheduled
from noeva_dagster.service.source_files import source_files
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.feeds import Feed
from noeva_dagster.state.home import Home


@dataclass
class PipelineStatus:
    pipeline: Pipeline
    last: sa.RowMapping | None
    letters: dict[str, int]
    next_run: str

    @classmethod
    def of(cls, pipeline: Pipeline, home: Home) -> "PipelineStatus":
        last = next(iter(home.operations.executions(1, pipeline=pipeline.name)), None)
        bound = pipeline.bind()
        causes = [f"{next_scheduled(bound.schedule).astimezone():%Y-%m-%d %H:%M}"] if bound.schedule else []
        if bound.trigger:
            causes.append("when a file arrives" if bound.trigger.files else "when its check holds")
        next_run = ", or ".join(causes) or "when started"
        return cls(pipeline, last, DeadLetters(home, pipeline.name).counts(), next_run)


def overview_page(request: PageRequest) -> Response:
    pipelines, broken = request.workspace.definitions()
    statuses = [PipelineStatus.of(pipeline, request.workspace.home) for pipeline in pipelines]
    return request.render("overview.html", statuses=statuses, broken=list(broken.values()))


def pipeline_page(request: PageRequest) -> Response:
    pipeline, home = request.pipeline, request.workspace.home
    keys = pipeline.step_keys(home).by_name
    return request.render(
        "pipeline.html",
        runs=home.operations.executions(15, pipeline=pipeline.name),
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
