"""Which redirects are followed. A server that wants a login redirects too, and its sign-in page then answers 200."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it is slow to import
    import httpx

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_PASSWORD_FIELD = re.compile(rb"""(?i)<input\b[^<>]{0,1000}?\stype\s*=\s*["']?password""")
_OVERLAP = 2000  # bytes, so that a field is found although it lies across two pieces


def is_change(request: httpx.Request) -> bool:
    return request.method not in _READING_METHODS


def is_same_resource(asked: httpx.URL, offered: httpx.URL) -> bool:
    """Says whether only the server, the scheme or a closing slash differs, or the query has grown."""
    path = asked.path.rstrip("/")
    if offered.path.rstrip("/") != path:
        return False
    if not path and offered.host != asked.host:
        return False  # With no path to go by, another host may be the one for signing in.
    return set(asked.params.multi_items()) <= set(offered.params.multi_items())


def pass_on_headers(request: httpx.Request, following: httpx.Request, private: Collection[str]) -> None:
    """The `private` headers stay with the server that they were meant for."""
    names = {name.lower() for name in private}
    if following.url.netloc != request.url.netloc:
        # A body that goes on cannot be read without its type.
        for name in names - {"content-type"}:
            following.headers.pop(name, None)
    elif "cookie" in names and "cookie" in request.headers:
        # httpx drops it at every redirect, which would sign the caller out. Those that the server has set come first.
        cookies = [*following.headers.get_list("cookie"), request.headers["cookie"]]
        following.headers["cookie"] = "; ".join(cookies)


def is_page_elsewhere(response: httpx.Response) -> bool:
    """Says whether redirects have led to a web page that is not the one asked for."""
    if not response.history or "html" not in response.headers.get("Content-Type", "").lower():
        return False
    return not is_same_resource(response.history[0].url, response.url)


def unless_sign_in_page(pieces: Iterator[bytes], failure: Exception) -> Iterator[bytes]:
    """Give the pieces of a page, and raise `failure` if it asks for a password."""
    recent = b""
    for piece in pieces:
        recent = recent[-_OVERLAP:] + piece
        if _PASSWORD_FIELD.search(recent):
            raise failure
        yield piece
