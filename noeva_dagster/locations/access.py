"""A location as written, and what it takes to reach it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import Field

from noeva_dagster.clients.auth import Auth, Credentials
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.options import Count, Duration, Names, Options, Text

_SERVERS = ("sftp", "ftp", "ftps", "http", "https", "s3")


def scheme_of(location: str) -> str | None:
    """None for a local path."""
    found = re.match(r"(?i)([a-z][a-z0-9+]+)://|(feed|amazon):", location)
    return (found[1] or found[2]).lower() if found else None


def address(location: str, working_dir: Path) -> str:
    """For people and for records: a whole path, or a URL without its query, which often holds a key."""
    if scheme_of(location):
        return location.partition("?")[0]
    return os.path.normpath(working_dir / Path(location).expanduser())


class Amazon(Options):
    """The Selling Partner API. The three credentials are vault names."""

    marketplaces: Names = Field(min_length=1)
    """Marketplace ids."""
    region: Literal["eu", "na", "fe"] = "eu"
    """Europe, North America or the Far East."""
    client_id: Text = "amazon_client_id"
    """Of the application."""
    client_secret: Text = "amazon_client_secret"
    """Of the application."""
    refresh_token: Text = "amazon_refresh_token"
    """Of the seller's authorization."""
    report_options: dict[str, str] = Field(default_factory=dict)
    """Reading: passed on with the request for the report."""
    reuse: Duration | None = None
    """Reading: takes the latest finished report of this type that is no older, if there is one."""
    seller_id: Text | None = None
    """Writing: required."""
    product_type: Text = "PRODUCT"
    """Writing: for a listing that has no `product_type` field."""
    currency: Text | None = None
    """Writing: of `price`, for a listing that has no `currency` field."""
    messages_per_feed: Annotated[int, Field(gt=0, le=25_000)] = 25_000
    """Writing: more listings than this go in several feeds."""
    poll: Duration = "30s"
    """Between two questions whether Amazon is done."""
    patience: Duration = "2h"
    """The longest wait for one report or feed."""
    endpoint: Text | None = None
    """In place of the region's, such as a sandbox."""
    token_url: Text = "https://api.amazon.com/auth/o2/token"
    """Login with Amazon."""


class Access(Options):
    auth: Auth | None = None
    """See below. For S3, `user` and `password` are the access key's id and secret."""
    timeout_ms: Count = 30_000
    """The longest silence of a remote end; 0 for none."""
    ca_file: Text | None = None
    """HTTPS, FTPS and S3: the certificates to trust, in place of the usual ones."""
    known_hosts: Text = "~/.ssh/known_hosts"
    """SFTP: a server whose key is not in this file is refused."""
    host_key: Text | None = None
    """SFTP: instead of that file, the server's public key or its `SHA256:` fingerprint."""
    endpoint_url: Text | None = None
    """S3: for a service other than Amazon's."""
    region: Text | None = None
    """S3."""
    amazon: Amazon | None = None
    """See below."""

    def check_location(self, location: str, option: str, special: tuple[str, ...]) -> None:
        if (scheme := scheme_of(location)) and scheme not in (*_SERVERS, *special):
            raise OptionError(
                f"`{scheme}` is no kind of location here; {nearest(scheme, (*_SERVERS, *special))}", option
            )
        if scheme == "amazon" and self.amazon is None:
            raise OptionError("needs the options under `amazon`, at least `marketplaces`", option)
        if scheme in _SERVERS:
            try:
                url = urlsplit(location)
                has_host = bool(url.hostname) and url.port != 0
            except ValueError:
                has_host = False
            if not has_host:
                raise OptionError("is not a URL with a host, and a port if any", option)
            if url.password:
                raise OptionError(
                    "a password is never part of a URL; put it in the vault and name it under `auth`", option
                )


@dataclass(frozen=True)
class Site:
    """A location with its options resolved."""

    location: str
    access: Access
    credentials: Credentials
    working_dir: Path

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.location)

    @property
    def path(self) -> str:
        """`/~/` starts from the user's own folder."""
        path = unquote(self.url.path).rstrip("/")
        return "." + path[2:] if f"{path}/".startswith("/~/") else path or "/"

    @property
    def user(self) -> str | None:
        return self.credentials.user or (self.url.username and unquote(self.url.username))

    @property
    def timeout(self) -> float | None:
        return self.access.timeout_ms / 1000 or None

    @property
    def ca_file(self) -> Path | None:
        return self.local(self.access.ca_file) if self.access.ca_file else None

    def local(self, written: str) -> Path:
        return self.working_dir / Path(written).expanduser()

    def __str__(self) -> str:
        return address(self.location, self.working_dir)
