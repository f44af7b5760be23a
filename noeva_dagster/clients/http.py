"""HTTP as the `request` task and the locations both need it."""

from __future__ import annotations

import gzip
import io
import mimetypes
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noeva_dagster.clients import redirects
from noeva_dagster.clients.auth import Credentials
from noeva_dagster.clients.tls import not_trusted, verifying_context
from noeva_dagster.model.errors import NeverSent, StepError, TransientError, describe

if TYPE_CHECKING:  # it is slow to import
    import httpx

TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_REDIRECTS = 10
_CONTENT_TYPES = {
    ".xml": "application/xml",
    ".tsv": "text/tab-separated-values",
    ".jsonl": "application/x-ndjson",
    ".gz": "application/gzip",
}


def client(timeout_ms: int, ca_file: Path | None = None) -> httpx.Client:
    """TLS is always verified."""
    import httpx

    verify = verifying_context(ca_file) if ca_file else True
    return httpx.Client(timeout=timeout_ms / 1000 or None, verify=verify, headers={"Accept-Encoding": "gzip"})


def content_type(name: str) -> str:
    suffix = Path(name).suffix
    known = _CONTENT_TYPES.get(suffix.lower())
    if known:
        return known
    guessed, _ = mimetypes.guess_type(f"a{suffix}")
    return guessed or "application/octet-stream"


def whole_body(response: httpx.Response, is_gzip: bool = False) -> Iterator[bytes]:
    """A sign-in page that a redirect has led to is an error, and not the body."""
    pieces = _unpacked(response, is_gzip)
    if not redirects.is_page_elsewhere(response):
        return pieces
    asked = response.history[0].request
    failure = StepError(
        f"{asked.method} {shown(asked.url)} redirects to {shown(response.url)}, which asks for a password; check the "
        "credentials, or if that page is wanted, use its address"
    )
    return redirects.unless_sign_in_page(pieces, failure)


def _unpacked(response: httpx.Response, is_gzip: bool) -> Iterator[bytes]:
    """httpx would take a gzip stream that is cut short for the whole, and would unpack any amount at once."""
    if not (is_gzip or response.headers.get("Content-Encoding", "").lower() == "gzip"):
        yield from response.iter_bytes()
        return
    try:
        with gzip.GzipFile(fileobj=io.BufferedReader(_Pieces(response.iter_raw()))) as body:
            yield from iter(lambda: body.read(1 << 20), b"")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TransientError(f"{shown(response.url)}: the download is cut short or damaged ({error})") from None


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._rest or next(self._pieces, b"")
        size = min(len(buffer), len(data))
        buffer[:size] = data[:size]
        self._rest = data[size:]
        return size


def shown(url: httpx.URL | str) -> str:
    """Returns the URL without the parts that often hold a secret."""
    import httpx

    return str(httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None))


def checked_url(url: str) -> httpx.URL:
    import httpx

    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise StepError(f"not a URL: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise StepError(f"`{shown(parsed)}` is not an http:// or https:// URL")
    return parsed


def signed_in(url: httpx.URL, credentials: Credentials) -> tuple[httpx.URL, dict[str, str]]:
    """Returns the URL without its user, and the headers. httpx would let that user replace them, with no password."""
    credentials = replace(
        credentials,
        user=credentials.user or url.username or None,
        password=credentials.password or url.password or None,
    )
    return url.copy_with(userinfo=b""), credentials.http_headers()


def with_query(url: httpx.URL, query: Mapping[str, Any]) -> httpx.URL:
    """Adds a query after the URL's own, which stays byte for byte. httpx would decode that, and drop repeated names."""
    import httpx

    added = str(httpx.QueryParams(query)).encode()
    if not added:
        return url
    return url.copy_with(query=url.query + b"&" + added if url.query else added)


@contextmanager
def exchange(
    session: httpx.Client, request: httpx.Request, private: Collection[str] = (), sees_other: bool = False
) -> Iterator[httpx.Response]:
    """Gives the response, its body not yet read. The `private` headers follow no redirect to another server.

    A redirect that would turn a change into a GET is itself the response, as the GET would pass for the change having
    been made. `sees_other` says that a 303 does mean that, and is to be followed.
    """
    import httpx

    what = f"{request.method} {shown(request.url)}"
    method = request.method
    history: list[httpx.Response] = []
    try:
        for _ in range(_REDIRECTS + 1):
            with closing(session.send(request, stream=True)) as response:
                response.history = list(history)
                following = _following(response, sees_other)
                if following is None:
                    yield response
                    return
            _check_redirect(request, following, what)
            redirects.pass_on_headers(request, following, private)
            history.append(response)
            request = following
        raise StepError(f"{what} redirects more than {_REDIRECTS} times")
    except httpx.HTTPError as error:
        failure = _as_step_error(error, what)
        if isinstance(failure, NeverSent) and request.method != method:
            # The change has been made, so it must not be retried as one that never left.
            failure = TransientError(f"{failure}, on the way to its result at {shown(request.url)}")
        raise failure from error


def _following(response: httpx.Response, sees_other: bool) -> httpx.Request | None:
    following = response.next_request
    if following is None or following.method == response.request.method:
        return following
    return following if sees_other and response.status_code == 303 else None


def _check_redirect(request: httpx.Request, following: httpx.Request, what: str) -> None:
    target = shown(following.url)
    if (request.url.scheme, following.url.scheme) == ("https", "http"):
        raise StepError(f"{what} redirects to {target}, which has no TLS")
    if redirects.is_change(following) and not redirects.is_same_resource(request.url, following.url):
        raise StepError(
            f"{what} redirects to {target}, which may be a page to sign in, so nothing was sent there. If it is the "
            "right address, use it instead"
        )


def _as_step_error(error: httpx.HTTPError, what: str) -> StepError:
    import httpx

    reason = "timed out" if isinstance(error, httpx.TimeoutException) else str(error) or describe(error)
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return not_trusted(what, reason)
    if isinstance(error, httpx.LocalProtocolError):  # its text quotes the header, which may be a secret
        return StepError(f"{what}: a header's name or value is not allowed in HTTP")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return NeverSent(f"{what}: {reason}")
    return TransientError(f"{what}: {reason}")


def refusal(response: httpx.Response) -> StepError:
    request = response.request
    message = f"{request.method} {shown(request.url)} answered {response.status_code} {response.reason_phrase}".strip()
    if response.status_code in TRANSIENT_STATUSES:
        return TransientError(message, _retry_after(response))
    return StepError(message)


def _retry_after(response: httpx.Response) -> float:
    """Returns the seconds to wait. The header has seconds or a date: RFC 9110, section 10.2.3."""
    written = response.headers.get("Retry-After", "").strip()
    try:
        if written.isdecimal():
            return float(written)
        moment = parsedate_to_datetime(written)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except ValueError:
        return 0
