"""One file over HTTP, and deliveries by PUT or POST."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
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
    at_once, is_folder = 1, False

    def __init__(self, site: Site, stack: ExitStack) -> None:
        self._url, self._headers = http.signed_in(http.checked_url(site.location), site.credentials)
        self._stack, self._remembered = stack, site.remembered
        self.has_refused = False  # it answered the last delivery, and did not take it
        self._session = stack.enter_context(http.client(site.options.limit_ms, site.ca_file))

    def listing(self, recursive: bool) -> list[ListedFile]:
        """The one request. Its body is read only if the file is wanted."""
        name = unquote(self._url.raw_path.decode().partition("?")[0].rpartition("/")[2])
        name = self._url.host if unsafe_name(name) else name
        of_this_url, known = f"{digest(str(self._url))} ", self._remembered(name)
        known = known if known and known[0].startswith(of_this_url) else None
        condition = {"If-None-Match": known[0].removeprefix(of_this_url)} if known else {}
        request = self._session.build_request("GET", self._url, headers=self._headers | condition)
        response = self._stack.enter_context(http.exchange(self._session, request, self._headers))
        if known and response.status_code == 304:
            return [ListedFile(name, known[1], version=known[0])]
        if response.status_code != 200:
            raise http.refusal(response)
        headers, modified = response.headers, None
        with suppress(ValueError):
            modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        size = (
            int(headers["Content-Length"])
            if "Content-Length" in headers and "Content-Encoding" not in headers
            else None
        )
        version = of_this_url + headers["ETag"] if "ETag" in headers else None
        return [ListedFile(name, lambda: http.whole_body(response), size, modified, version)]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        yield from file.handle()

    def send(self, file: OutputFile, method: str, accepted: Collection[int]) -> None:
        """A PUT goes to the URL with the file's name added, unless it ends in that name. A POST goes to the URL."""
        self.has_refused = False
        url, path = self._url, self._url.raw_path.decode().partition("?")[0]
        if method == "PUT" and not url.path.endswith(f"/{file.name}"):
            url = url.copy_with(path=f"{path.rstrip('/')}/{quote(file.name)}")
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


class _RepeatableBody:
    """A body that can be sent once more after a redirect."""

    def __init__(self, file: OutputFile) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        return self._file.chunks()


LOCATION = Location(connect, _deliver, adds=lambda options: options.method == "POST", quotes_params=True)
