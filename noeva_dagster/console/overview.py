"""Every pipeline at a glance, and one pipeline's runs."""

from dataclasses import dataclass

import sqlalchemy as sa
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PAGE_SIZE, Visit
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.orchestration.automation import next_scheduled
from noeva_dagster.service.source_files import source_files
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.feeds import Feed
from noeva_dagster.state.home import Home


@dataclass
class Standing:
    pipeline: Pipeline
    last: sa.RowMapping | None
    letters: dict[str, int]
    next_run: str

    @classmethod
    def of(cls, pipeline: Pipeline, home: Home) -> "Standing":
        last = next(iter(home.operations.executions(1, pipeline=pipeline.name)), None)
        bound = pipeline.bind()
        causes = [f"{next_scheduled(bound.schedule).astimezone():%Y-%m-%d %H:%M}"] if bound.schedule else []
        if bound.trigger:
            causes.append("when a file arrives" if bound.trigger.files else "when its check holds")
        next_run = ", or ".join(causes) or "when started"
        return cls(pipeline, last, DeadLetters(home, pipeline.name).counts(), next_run)


def overview_page(visit: Visit) -> Response:
    pipelines, broken = visit.desk.definitions()
    standings = [Standing.of(pipeline, visit.desk.home) for pipeline in pipelines]
    return visit.render("overview.html", standings=standings, broken=list(broken.values()))


def pipeline_page(visit: Visit) -> Response:
    pipeline, home = visit.pipeline, visit.desk.home
    keys = pipeline.step_keys(home).by_name
    return visit.render(
        "pipeline.html",
        runs=home.operations.executions(15, pipeline=pipeline.name),
        feeds=[
            {**Feed(home, pipeline.name, keys[step]).current(), "step": step} for step in pipeline.bind().feed_steps
        ],
    )


def waiting_files(visit: Visit) -> Response:
    """Asked for apart from the page, since a remote source may be slow."""
    files = [file for file in source_files(visit.pipeline) if file.state in ("waiting", "error")]
    return visit.render("waiting.html", files=files[:PAGE_SIZE], count=sum(file.state == "waiting" for file in files))


def start_run(visit: Visit) -> Response:
    visit.desk.launch(visit.pipeline, "run")
    return RedirectResponse(visit.base, 303)
