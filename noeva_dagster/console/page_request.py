"""One request to a page: what it asks, and how it is answered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from noeva_dagster.console.guard import NAME_COOKIE
from noeva_dagster.console.templating import TEMPLATES
from noeva_dagster.console.wording import in_plain_words
from noeva_dagster.console.workspace import Workspace
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.state.run_folder import RunFolder

MAX_UPLOAD = 20_000_000  # bytes
_MAX_DIGITS = 12


@dataclass
class PageRequest:
    http: Request
    body: bytes = b""

    @property
    def workspace(self) -> Workspace:
        workspace: Workspace = self.http.app.state.workspace
        return workspace

    @cached_property
    def pipeline(self) -> Pipeline:
        name = self.http.path_params["name"]
        pipeline = self.workspace.pipeline(name)
        if pipeline is None:
            raise HTTPException(404, f"No pipeline is named {name}, or its definition does not load.")
        return pipeline

    @property
    def query(self) -> QueryParams:
        return self.http.query_params

    @cached_property
    def form(self) -> QueryParams:
        return QueryParams(self.body)

    @property
    def page(self) -> int:
        """Returns which page of a long list is asked for. The first is 0."""
        return number_or_zero(self.query.get("page", ""))

    @cached_property
    def run_folder(self) -> RunFolder:
        home = self.workspace.home
        run_id = home.find_run(self.pipeline.name, self.http.path_params["run"])
        return home.run_folder(self.pipeline.name, run_id)

    @property
    def step(self) -> str:
        name = self.query.get("step", "")
        if name not in self.pipeline.graph.steps:
            raise HTTPException(404, "The pipeline has no such step.")
        return name

    @property
    def visitor(self) -> str:
        """Returns the name that was typed on signing in."""
        return unquote(self.http.cookies.get(NAME_COOKIE, ""))

    @property
    def who(self) -> str:
        """Returns the author that is recorded with a correction."""
        return f"{self.visitor} (console)".strip()

    @property
    def base(self) -> str:
        """Returns the path with which all of the pipeline's pages start."""
        return f"/projects/{self.pipeline.name}"

    def html(self, template: str, /, **values: Any) -> str:
        if "name" in self.http.path_params:
            values |= {"pipeline": self.pipeline, "base": self.base}
        return TEMPLATES.get_template(template).render(request=self, **values)

    def render(self, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.html(template, **values), status)


def number_or_zero(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else 0


def endpoint(answer: Callable[[PageRequest], Response]) -> Callable[[Request], Awaitable[Response]]:
    """Makes a Starlette endpoint that runs `answer` on a thread, and shows Noeva's errors to the visitor."""

    async def serve(http: Request) -> Response:
        body = bytearray()
        async for chunk in http.stream():
            body += chunk
            if len(body) > MAX_UPLOAD:
                raise HTTPException(413, f"An upload may have at most {MAX_UPLOAD // 10**6} MB.")
        try:
            return await run_in_threadpool(answer, PageRequest(http, bytes(body)))
        except (NoevaError, OSError) as error:
            raise HTTPException(400, in_plain_words(describe(error))) from None

    return serve
