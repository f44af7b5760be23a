"""Every kind of location, by its scheme. `read` and `write` have the options of all of them."""

import os
import re
from contextlib import nullcontext
from pathlib import Path

from noeva_dagster.locations import amazon, feed, ftp, local_destination, local_moves, mailbox, s3, sftp, web
from noeva_dagster.locations.local_source import LocalSource
from noeva_dagster.locations.location import Location, ServerOptions

LOCATIONS = {
    "sftp": sftp.LOCATION,
    "ftp": ftp.LOCATION,
    "ftps": ftp.LOCATION,
    "http": web.LOCATION,
    "https": web.LOCATION,
    "s3": s3.LOCATION,
    "imaps": mailbox.LOCATION,
    "feed": feed.LOCATION,
    "amazon": amazon.LOCATION,
}
LOCAL = Location(
    lambda site: nullcontext(LocalSource(site.local(site.location), site.skipped)),
    local_destination.deliver,
    existing=local_destination.existing,
    check=lambda *_: None,
    clean_up=lambda site: local_destination.clear_staging(site.local(site.location), site.owner),
    resolve=local_moves.resolve,
    is_folder=True,
)
_SCHEME = re.compile(rf"(?i)([a-z][a-z0-9+]+)://|({'|'.join(LOCATIONS)}):")


class SourceOptions(amazon.AmazonOptions, s3.S3Options, sftp.SftpOptions, ServerOptions):
    pass


class DestinationOptions(web.WebOutputOptions, SourceOptions):
    pass


def scheme_of(location: str) -> str | None:
    """Gives None for a local path."""
    found = _SCHEME.match(location)
    return (found[1] or found[2]).lower() if found else None


def address(location: str, working_dir: Path) -> str:
    """Returns a form for people and records: a whole path, or a URL without its query, which often holds a key."""
    if scheme_of(location):
        return location.partition("?")[0]
    return os.path.normpath(working_dir / Path(location).expanduser())
