"""The buttons that start a run."""

from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.runs.run_story import RunStory
from noeva_dagster.model.errors import NoevaError


def start_run(request: PageRequest) -> Response:
    request.workspace.launch(request.pipeline, "run")
    return RedirectResponse(request.base, 303)


def start_replay(request: PageRequest) -> Response:
    request.workspace.launch(request.pipeline, "replay")
    return RedirectResponse(request.base, 303)


def override_guard(request: PageRequest) -> Response:
    """Resumes the run that a guard stopped, so that what is delivered is what the visitor was told of."""
    last_run = request.workspace.last_run(request.pipeline.name)
    if last_run is None or last_run["id"] != request.http.path_params["run"] or not last_run["metrics"]:
        raise NoevaError("Another run has been started since, so nothing was done. Look at that one first.")
    flag = RunStory(request.pipeline, last_run).override
    if flag is None:
        raise NoevaError("No safety check stopped this run.")
    request.workspace.launch(request.pipeline, "run", "--resume", last_run["id"], flag)
    return RedirectResponse(request.base, 303)
