"""One file over HTTP, and deliveries by PUT or POST."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Annotated, Literal
from urllib.parse import quote, unquote

from pydantic import BeforeValidator, Field

from noeva_dagster.clients import http
from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, Withdrawn
from noeva_dagster.locations.source import ListedFile
from noeva_dagster.model.errors import NeverSent, StepError
from noeva_dagster.model.options import Codes, Options
from noeva_dagster.model.records import digest, unsafe_name

_FROM_A_GATEWAY = (502, 504)  # the server behind it may have taken the file


class WebOutputOptions(Options):
    method: Annotated[Literal["PUT", "POST"], BeforeValidator(lambda written: str(written).upper())] = "PUT"
    """HTTP. A POST that was sent is tried again only if `retry` is given."""
    accept: Codes = Field(default_factory=list)
    """HTTP: statuses besides 2xx that mean that a file was delivered, such as `303`."""


@contextmanager
def connect(site: Site) -> Iterator[Web]:
    with ExitStack() as stack:
        yield Web(site, stack)


def _deliver(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
    with connect(site) as server:
        for file in files:
            site.require_lock()
            site.attempted.add(file.name)
            try:
                server.send(file, site.options.method, site.options.accept)
            except StepError as error:
                if isinstance(error, NeverSent) or server.has_refused:
                    site.attempted.remove(file.name)
                raise
            site.delivered.add(file.name)
    return DeliveryResult([True] * len(files))


class Web:
    at_once = 1
    is_folder = False

    def __init__(self, site: Site, stack: ExitStack) -> None:
        self._url, self._headers = http.signed_in(http.checked_url(site.location), site.credentials)
        self._stack = stack
        self._remembered = site.remembered
        self.has_refused = False  # it answered the last delivery, and did not take it
        self._session = stack.enter_context(http.client(site.options.limit_ms, site.ca_file))

    def listing(self, recursive: bool) -> list[ListedFile]:
        """Makes the one request. Its body is read only if the file is wanted."""
        name = self._file_name()
        prefix = f"{digest(str(self._url))} "  # of a version, since an ETag holds only for its own URL
        known = self._remembered(name)
        if known and not known.version.startswith(prefix):
            known = None
        condition = {"If-None-Match": known.version.removeprefix(prefix)} if known else {}
        request = self._session.build_request("GET", self._url, headers=self._headers | condition)
        response = self._stack.enter_context(http.exchange(self._session, request, self._headers))
        if known and response.status_code == 304:
            return [ListedFile(name, known.chunks, version=known.version)]
        if response.status_code != 200:
            raise http.refusal(response)
        headers = response.headers
        version = prefix + headers["ETag"] if "ETag" in headers else None
        return [ListedFile(name, lambda: http.whole_body(response), _size(headers), _modified(headers), version)]

    @property
    def _raw_path(self) -> str:
        return self._url.raw_path.decode().partition("?")[0]

    def _file_name(self) -> str:
        name = unquote(self._raw_path.rpartition("/")[2])
        return self._url.host if unsafe_name(name) else name

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        yield from file.handle()

    def send(self, file: OutputFile, method: str, accepted: Collection[int]) -> None:
        """A PUT goes to the URL with the file's name added, unless it ends in that name. A POST goes to the URL."""
        self.has_refused = False
        url = self._url
        if method == "PUT" and not url.path.endswith(f"/{file.name}"):
            url = url.copy_with(path=f"{self._raw_path.rstrip('/')}/{quote(file.name)}")
        headers = self._headers | {
            "Content-Type": http.content_type(file.name),
            "Content-Length": str(file.size),
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        }
        request = self._session.build_request(method, url, headers=headers, content=_RepeatableBody(file))
        with http.exchange(self._session, request, self._headers, sees_other=False) as response:
            if response.is_success or response.status_code in accepted:
                return
            self.has_refused = response.status_code not in _FROM_A_GATEWAY
            if response.next_request is None:
                raise http.refusal(response)
            raise StepError(
                f"{http.refusal(response)}, and points to {http.shown(response.next_request.url)}, which may be a page "
                f"to sign in. If it means that {file.name} arrived, say `accept: [{response.status_code}]`"
            )


def _size(headers: Mapping[str, str]) -> int | None:
    if "Content-Length" not in headers or "Content-Encoding" in headers:
        return None
    return int(headers["Content-Length"])


def _modified(headers: Mapping[str, str]) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
    return None


class _RepeatableBody:
    """A body that can be sent once more after a redirect."""

    def __init__(self, file: OutputFile) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        return self._file.chunks()


LOCATION = Location(connect, _deliver, adds=lambda options: options.method == "POST", quotes_params=True)
