"""Feed links. A published file never changes, so a download is one whole version whatever is delivered meanwhile."""

import re

from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp

from noeva_dagster.clients.http import content_type
from noeva_dagster.state.feeds import feed_with_token
from noeva_dagster.state.home import Home

_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")


class _Download(FileResponse):
    chunk_size = 1 << 20


def feed(http: Request) -> ASGIApp:
    home: Home = http.app.state.workspace.home
    found = feed_with_token(home, http.path_params["token"])
    if found is None or found["sha256"] is None:
        return PlainTextResponse("Not Found", 404)
    sha256, kind, asked = found["sha256"], content_type(found["name"]), http.headers
    is_text = kind.startswith("text/") or kind.endswith(("/xml", "json"))
    gzip = (
        is_text
        and http.method == "GET"
        and "range" not in asked
        and _TAKES_GZIP.search(asked.get("accept-encoding", ""))
    )
    headers = {"ETag": f'"{sha256}{"-gzip" if gzip else ""}"', "Cache-Control": "private, no-cache"}
    if sha256 in (held := asked.get("if-none-match", "")) or held == "*":
        return Response(status_code=304, headers=headers | {"Vary": "Accept-Encoding"})
    # Given as a header, the type gets no charset, which only the definition knows.
    headers |= {"Content-Type": kind} | ({} if gzip else {"Vary": "Accept-Encoding"})
    response = _Download(home.blobs.path(sha256), headers=headers, filename=found["name"].rpartition("/")[2])
    return GZipMiddleware(response, minimum_size=0, compresslevel=1) if gzip else response
