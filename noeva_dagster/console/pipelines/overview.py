"""Every pipeline at a glance, and one pipeline's present state and runs."""

from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.pipelines.inbox import inboxes_of
from noeva_dagster.console.pipelines.standing import PipelineStanding
from noeva_dagster.console.runs.run_story import RunStory
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.service.source_files import source_files
from noeva_dagster.state.feeds import Feed

_RUNS_SHOWN = 15


def overview_page(request: PageRequest) -> Response:
    definitions = request.workspace.definitions()
    standings = [PipelineStanding.of(pipeline) for pipeline in definitions.pipelines]
    return request.render("overview.html", standings=standings, broken=list(definitions.errors.values()))


def pipeline_page(request: PageRequest) -> Response:
    pipeline = request.pipeline
    home = request.workspace.home
    is_launched = pipeline.name in request.workspace.launched  # before the run is looked at, or its end could be missed
    step_keys = pipeline.step_keys(home).by_name
    standing = PipelineStanding.of(pipeline)
    story = None
    if standing.last_run and standing.last_run["metrics"]:
        story = RunStory(pipeline, standing.last_run)
    feeds = []
    for step in pipeline.bind().feed_steps:
        published = Feed(home, pipeline.name, step_keys[step]).current()
        feeds.append({**published, "step": step})
    return request.render(
        "pipeline.html",
        standing=standing,
        is_launched=is_launched,
        story=story,
        runs=home.operations.executions(_RUNS_SHOWN, pipeline=pipeline.name),
        inboxes=inboxes_of(pipeline),
        feeds=feeds,
    )


def waiting_files(request: PageRequest) -> Response:
    """Lists the files that the next run would take. A page loads this later, since a remote source may be slow."""
    files = [file for file in source_files(request.pipeline) if file.state in ("waiting", "error")]
    count = sum(file.state == "waiting" for file in files)
    return request.render("waiting.html", files=files[:PAGE_SIZE], count=count)
