"""Finding a record, and showing where it went."""

from itertools import islice

from starlette.datastructures import QueryParams
from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.security.vault import Secrets
from noeva_dagster.triage.trace import search, trace

_SHOWN = 20  # records
_MAX_TEXT = 200  # characters


def search_page(request: PageRequest) -> Response:
    """Finds records in all runs, by any part of any value."""
    text = " ".join(request.query.get("text", "").split())[:_MAX_TEXT]
    start = request.page * _SHOWN
    matches = []
    if text:
        # One more than is shown tells whether there is a next page.
        matches = list(islice(search(request.pipeline.bind(), text), start, start + _SHOWN + 1))
    runs = request.workspace.home.operations.runs(request.pipeline.name)
    return request.render(
        "search.html",
        text=text,
        found=[(tracer.run_id, tracer.of(record)) for tracer, record in matches[:_SHOWN]],
        has_more=len(matches) > _SHOWN,
        started={run["id"]: run["started_at"] for run in runs},
        masked=Secrets(request.workspace.home).masks.text,
    )


def trace_page(request: PageRequest) -> Response:
    """Finds records in one run, by the values of their fields."""
    run_id = request.run_folder.run_id
    wanted = _wanted_values(request.query)
    traces = []
    problem = None
    if wanted:
        try:
            traces = trace(request.pipeline.bind(), wanted, run_id, _SHOWN)
        except NoevaError as error:
            problem = str(error)
    masks = Secrets(request.workspace.home).masks
    return request.render("trace.html", run_id=run_id, traces=traces, problem=problem, masked=masks.text)


def _wanted_values(query: QueryParams) -> dict[str, str]:
    wanted = {}
    for condition in query.getlist("where"):
        name, _, value = condition.partition("=")
        wanted[name] = value
    if query.get("field"):
        wanted[query["field"].strip()] = query.get("value", "").strip()
    return wanted
