"""Finding a record by anything that it says."""

from itertools import islice

from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.security.vault import Secrets
from noeva_dagster.triage.trace import search

_SHOWN = 20


def search_page(request: PageRequest) -> Response:
    text, start = " ".join(request.query.get("text", "").split())[:200], request.page * _SHOWN
    found = list(islice(search(request.pipeline.bind(), text), start, start + _SHOWN + 1)) if text else []
    runs = request.workspace.home.operations.runs(request.pipeline.name)
    return request.render(
        "search.html",
        text=text,
        found=[(tracer.run_id, tracer.of(record)) for tracer, record in found[:_SHOWN]],
        has_more=len(found) > _SHOWN,
        started={run["id"]: run["started_at"] for run in runs},
        masked=Secrets(request.workspace.home).masks.text,
    )
