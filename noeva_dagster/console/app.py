"""The console's routes, and serving them."""

import socket
import threading
from collections.abc import Iterator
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
from noeva_dagster.console.page_request import TEMPLATES, PageRequest, endpoint
from noeva_dagster.console.pipelines import inbox, overview, statements
from noeva_dagster.console.rules import page as rule_builder
from noeva_dagster.console.runs import balance, downloads, progress, search
from noeva_dagster.console.triage import history
from noeva_dagster.console.triage import page as letters
from noeva_dagster.console.workspace import Workspace

_PAGES = {
    "GET ": overview.pipeline_page,
    "GET /waiting": overview.waiting_files,
    "POST /run": overview.start_run,
    "POST /replay": overview.start_replay,
    "POST /upload": inbox.upload,
    "POST /runs/{run}/override": overview.override_guard,
    "GET /runs/{run}": balance.balance_page,
    "GET /runs/{run}/records": balance.records_page,
    "GET /runs/{run}/file": downloads.one_file,
    "GET /runs/{run}/files": downloads.all_files,
    "GET /runs/{run}/trace": balance.trace_page,
    "GET /triage": letters.triage_page,
    "POST /triage": letters.decide,
    "GET /triage/sheet": letters.download_sheet,
    "POST /triage/sheet": letters.upload_sheet,
    "GET /history": history.history_page,
    "POST /history": history.undo,
    "GET /search": search.search_page,
    "GET /statements": statements.statements_page,
    "POST /statements": statements.accept_gap,
    "GET /mapping": mapping.mapping_page,
    "POST /mapping": mapping.mapping_changed,
    "POST /mapping/sample": mapping.upload_sample,
    "GET /rules": rule_builder.rules_page,
    "POST /rules": rule_builder.rules_changed,
}


def console_app(workspace: Workspace, token: str) -> ASGIApp:
    access = Access(token, workspace.address)

    def sign_in(request: PageRequest) -> Response:
        if request.http.method != "POST" or not access.is_token(request.form.get("token", "").strip()):
            is_wrong = request.http.method == "POST"
            return request.render("sign_in.html", 401 if is_wrong else 200, is_wrong=is_wrong)
        access.sign_in(response := RedirectResponse("/", 303), request.form.get("who", ""))
        return response

    def sign_out(_: PageRequest) -> Response:
        access.sign_out(response := RedirectResponse(SIGN_IN, 303))
        return response

    own = ((route.split(" "), answer) for route, answer in _PAGES.items())
    routes = [
        Route(FEEDS + "{token}", feed),
        Route("/api/projects/{name}/pipeline/events", progress.events),
        Route(SIGN_IN, endpoint(sign_in), methods=["GET", "POST"]),
        Route("/sign-out", endpoint(sign_out), methods=["POST"]),
        Route("/alive", lambda _: Response(status_code=204)),
        Route("/", endpoint(overview.overview_page)),
        *(Route("/projects/{name}" + path, endpoint(answer), methods=[method]) for (method, path), answer in own),
        Mount("/static", StaticFiles(packages=[("noeva_dagster.console", "static")])),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refused})
    app.state.workspace = workspace
    return Guard(app, access)


def _refused(http: Request, error: Exception) -> Response:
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
    """There is no access log, since a feed's path is its secret."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    server = _Server(config)
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)
