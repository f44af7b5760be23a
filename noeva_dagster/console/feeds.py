"""Feed links. A published file never changes, so a download is one whole version whatever is delivered meanwhile."""

import re

from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp

from noeva_dagster.clients.http import content_type
from noeva_dagster.state.feeds import feed_with_token
from noeva_dagster.state.home import Home

_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")
_VARY = {"Vary": "Accept-Encoding"}


class _FeedResponse(FileResponse):
    chunk_size = 1 << 20


def feed(http: Request) -> ASGIApp:
    home: Home = http.app.state.workspace.home
    published = feed_with_token(home, http.path_params["token"])
    if published is None or published["sha256"] is None:
        return PlainTextResponse("Not Found", 404)
    sha256 = published["sha256"]
    media_type = content_type(published["name"])
    is_gzipped = _is_text(media_type) and _accepts_gzip(http)
    etag = f'"{sha256}-gzip"' if is_gzipped else f'"{sha256}"'
    headers = {"ETag": etag, "Cache-Control": "private, no-cache"}

    cached_etags = http.headers.get("if-none-match", "")
    if sha256 in cached_etags or cached_etags == "*":
        return Response(status_code=304, headers=headers | _VARY)

    # Given as a header, the type gets no charset, which only the definition knows.
    headers["Content-Type"] = media_type
    if not is_gzipped:  # the middleware adds this header itself
        headers |= _VARY
    file_name = published["name"].rpartition("/")[2]
    response = _FeedResponse(home.blobs.path(sha256), headers=headers, filename=file_name)
    return GZipMiddleware(response, minimum_size=0, compresslevel=1) if is_gzipped else response


def _is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/xml", "json"))


def _accepts_gzip(http: Request) -> bool:
    if http.method != "GET" or "range" in http.headers:
        return False
    return _ACCEPTS_GZIP.search(http.headers.get("accept-encoding", "")) is not None
