"""The page of one run: what it did, and a picture of its counts."""

from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.runs.flow_picture import picture_of
from noeva_dagster.console.runs.run_story import RunStory


def balance_page(request: PageRequest) -> Response:
    pipeline = request.pipeline
    folder = request.run_folder
    (run,) = request.workspace.home.operations.executions(pipeline=pipeline.name, id=folder.run_id)
    has_ended = bool(run["metrics"])
    if not has_ended:
        return RedirectResponse(request.base, 303)
    story = RunStory(pipeline, run)
    last_run = request.workspace.last_run(pipeline.name)
    return request.render(
        "balance.html",
        story=story,
        picture=picture_of(pipeline.bind().graph, story.summary.steps),
        has_records=folder.path.exists(),
        is_last=last_run is not None and last_run["id"] == run["id"],
    )
