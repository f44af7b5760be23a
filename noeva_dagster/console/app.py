"""The console's routes, and serving them."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from noeva_dagster.console.feeds import feed
from noeva_dagster.console.guard import FEEDS, SIGN_IN, Access, Guard
from noeva_dagster.console.mapping import page as mapping
from noeva_dagster.console.page_request import PageRequest, endpoint
from noeva_dagster.console.pipelines import inbox, launching, overview, statements
from noeva_dagster.console.rules import page as rules
from noeva_dagster.console.runs import balance, downloads, progress, records, search
from noeva_dagster.console.templating import TEMPLATES
from noeva_dagster.console.triage import decisions, history, sheets
from noeva_dagster.console.triage import page as triage
from noeva_dagster.console.workspace import Workspace


def _route(method: str, path: str, answer: Callable[[PageRequest], Response]) -> Route:
    return Route("/projects/{name}" + path, endpoint(answer), methods=[method])


PIPELINE_ROUTES = [
    _route("GET", "", overview.pipeline_page),
    _route("GET", "/waiting", overview.waiting_files),
    _route("POST", "/run", launching.start_run),
    _route("POST", "/replay", launching.start_replay),
    _route("POST", "/upload", inbox.upload),
    _route("POST", "/runs/{run}/override", launching.override_guard),
    _route("GET", "/runs/{run}", balance.balance_page),
    _route("GET", "/runs/{run}/records", records.records_page),
    _route("GET", "/runs/{run}/file", downloads.one_file),
    _route("GET", "/runs/{run}/files", downloads.all_files),
    _route("GET", "/runs/{run}/trace", search.trace_page),
    _route("GET", "/triage", triage.triage_page),
    _route("POST", "/triage", decisions.decide),
    _route("GET", "/triage/sheet", sheets.download_sheet),
    _route("POST", "/triage/sheet", sheets.upload_sheet),
    _route("GET", "/history", history.history_page),
    _route("POST", "/history", history.undo),
    _route("GET", "/search", search.search_page),
    _route("GET", "/statements", statements.statements_page),
    _route("POST", "/statements", statements.accept_gap),
    _route("GET", "/mapping", mapping.mapping_page),
    _route("POST", "/mapping", mapping.mapping_changed),
    _route("POST", "/mapping/sample", mapping.upload_sample),
    _route("GET", "/rules", rules.rules_page),
    _route("POST", "/rules", rules.rules_changed),
]


def console_app(workspace: Workspace, token: str) -> ASGIApp:
    access = Access(token, workspace.address)

    def sign_in(request: PageRequest) -> Response:
        if request.http.method != "POST":
            return request.render("sign_in.html", is_wrong=False)
        if not access.is_token(request.form.get("token", "").strip()):
            return request.render("sign_in.html", 401, is_wrong=True)
        response = RedirectResponse("/", 303)
        access.sign_in(response, request.form.get("who", ""))
        return response

    def sign_out(_: PageRequest) -> Response:
        response = RedirectResponse(SIGN_IN, 303)
        access.sign_out(response)
        return response

    routes = [
        Route(FEEDS + "{token}", feed),
        Route("/api/projects/{name}/pipeline/events", progress.events),
        Route(SIGN_IN, endpoint(sign_in), methods=["GET", "POST"]),
        Route("/sign-out", endpoint(sign_out), methods=["POST"]),
        Route("/alive", lambda _: Response(status_code=204)),
        Route("/", endpoint(overview.overview_page)),
        *PIPELINE_ROUTES,
        Mount("/static", StaticFiles(packages=[("noeva_dagster.console", "static")])),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _error_page})
    app.state.workspace = workspace
    return Guard(app, access)


def _error_page(http: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if "text/html" not in http.headers.get("accept", ""):
        return PlainTextResponse(error.detail, error.status_code)
    page = TEMPLATES.get_template("refused.html").render(request=PageRequest(http), message=error.detail)
    return HTMLResponse(page, error.status_code)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for connection in list(self.server_state.connections):  # a stream of events never ends by itself
            connection.transport.abort()
        await super().shutdown(sockets)


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serves the app on a thread until the block ends."""
    # There is no access log, since a feed's path is its secret.
    config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    server = _Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)
