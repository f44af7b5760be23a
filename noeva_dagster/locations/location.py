"""What `read` and `write` need of a kind of location, and what they give it."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

import polars as pl

from noeva_dagster.clients.auth import Auth, Credentials
from noeva_dagster.locations.source import Source
from noeva_dagster.locations.urls import path_in
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Count, Text
from noeva_dagster.model.time_limit import TimeLimited
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.home import Home

IfExists = Literal["replace", "new_version", "fail"]


class ServerOptions(TimeLimited):
    auth: Auth | None = None
    """See below. For S3, `user` and `password` are the access key's id and secret."""
    timeout_ms: Count = 30_000
    """The longest silence of a remote end; 0 for none."""
    ca_file: Text | None = None
    """HTTPS, FTPS, IMAPS and S3: the certificates to trust, in place of the usual ones."""


class Remembered(NamedTuple):
    """The file that a step last took under some name."""

    version: str
    chunks: Callable[[], Iterator[bytes]]


@dataclass(frozen=True)
class Site:
    """One step's location, in one run."""

    location: str
    address: str  # for messages
    options: Any  # the step's
    working_dir: Path
    home: Home
    secrets: Secrets
    pipeline: str
    step: str  # its key
    owner: str  # tells its temporary files from any other step's
    require_lock: Callable[[], None]
    remembered: Callable[[str], Remembered | None] = lambda _: None  # by name, if the store still has its bytes
    # In case a delivery fails midway: the files that may have got there, and those that are known to have.
    attempted: set[str] = field(default_factory=set)
    delivered: set[str] = field(default_factory=set)
    skipped: Collection[str] = ()  # subfolders that a listing leaves out

    @cached_property
    def credentials(self) -> Credentials:
        auth: Auth = self.options.auth or Auth()
        return auth.revealed(self.secrets)

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.location)

    @property
    def path(self) -> str:
        return path_in(self.location)

    @property
    def user(self) -> str | None:
        if self.credentials.user:
            return self.credentials.user
        return None if self.url.username is None else unquote(self.url.username)

    @property
    def timeout(self) -> float | None:
        return self.options.limit_ms / 1000 or None

    @property
    def ca_file(self) -> Path | None:
        return self.local(self.options.ca_file) if self.options.ca_file else None

    def local(self, written: str) -> Path:
        return self.working_dir / Path(written).expanduser()

    def __str__(self) -> str:
        return self.address


class OutputFile(NamedTuple):
    name: str
    size: int
    sha256: str
    chunks: Callable[[], Iterator[bytes]]
    replaces: Collection[str] = ()  # the SHA-256 of each earlier form, which goes whatever `if_exists` says
    is_guarded: bool = False  # it replaces nothing else


class UnknownFile(StepError):
    """A guarded file would replace one that is none of its earlier forms."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


Withdrawn = Mapping[str, Collection[str]]  # by name, the SHA-256 of each form in which a file may be removed


@dataclass
class DeliveryResult:
    written: list[bool]  # for each file; one that was there already is left untouched
    versions: dict[str, str] = field(default_factory=dict)  # the new name of each file that `new_version` kept
    removed: list[str] = field(default_factory=list)  # of the files to withdraw


class RowsSent(NamedTuple):
    applied: pl.DataFrame
    refused: pl.DataFrame
    unreached: int
    figures: dict[str, Any]
    warnings: Sequence[str] = ()
    failure: str | None = None  # why it stopped, after some had been sent


class RowDelivery(Protocol):
    @property
    def rows(self) -> pl.DataFrame: ...

    def as_one_file(self) -> pl.DataFrame:
        """Describes the rows as one file, for the guards on deliveries. No rows are no file."""

    def send(self, stops_at_refusal: bool, progress: Callable[[int, int], None], is_dry: bool) -> RowsSent: ...


def numbered_names(name: str) -> Iterator[str]:
    """Yields `report.1.csv`, `report.2.csv` and so on for `report.csv`."""
    stem, suffix = posixpath.splitext(name)
    return (f"{stem}.{number}{suffix}" for number in count(1))


def check_url(location: str, options: Any, option: str) -> None:
    try:
        url = urlsplit(location)
        has_host = bool(url.hostname) and url.port != 0
    except ValueError:
        has_host = False
    if not has_host:
        raise OptionError("is not a URL with a host, and a port if any", option)
    if url.password:
        raise OptionError("a password is never part of a URL; put it in the vault and name it under `auth`", option)


@dataclass(frozen=True)
class Location:
    """`deliver` takes the files, and those to withdraw."""

    source: Callable[[Site], AbstractContextManager[Source]] | None = None
    deliver: Callable[[Site, Sequence[OutputFile], Withdrawn], DeliveryResult] | None = None
    deliver_rows: Callable[[Site, pl.DataFrame], RowDelivery] | None = None
    check: Callable[[str, Any, str], None] = check_url
    existing: Callable[[Site, Collection[str]], Collection[str]] = lambda _, names: names  # which of them may be there
    clean_up: Callable[[Site], object] = lambda _: None  # after a worker has died
    adds: Callable[[Any], bool] = lambda _: False  # with these options, what is sent joins what was sent before
    # Where files can be moved: from the source's location and a folder as written, to that folder's location.
    resolve: Callable[[str, str], str] | None = None
    is_mailbox: bool = False
    is_folder: bool = False  # it can tell what exists, and keep a version
    is_per_step: bool = False  # written as `name:`, with no address
    has_one_file: bool = False  # whatever its name, and kept in the home
    quotes_params: bool = False  # a value in it is percent-encoded
