"""The parts of a location's URL, and other folders on its server."""

import posixpath
from urllib.parse import quote, unquote, urlsplit

from noeva_dagster.model.errors import OptionError


def path_in(location: str) -> str:
    """Returns the path on the server. One that starts with `/~/` is relative to the user's own folder."""
    path = unquote(urlsplit(location).path).rstrip("/")
    if _is_in_user_folder(path):
        return "." + path.removeprefix("/~")
    return path or "/"


def _is_in_user_folder(path: str) -> bool:
    return path == "/~" or path.startswith("/~/")


def server_of(location: str) -> str:
    """Returns a URL without its path, or an empty text for a local path."""
    if "://" not in location:
        return ""
    url = urlsplit(location)
    return f"{url.scheme}://{url.netloc}" if url.scheme else ""


def path_on_server(location: str, folder: str) -> str:
    """`folder` is a path, or a URL on the server of `location`."""
    if not server_of(folder):
        return folder
    if server_of(folder) != server_of(location):
        raise OptionError("a file is moved only within the server and the account that `from` names")
    return unquote(urlsplit(folder).path) or "/"


def resolve_beside(location: str, folder: str) -> str:
    """A relative path starts beside the source."""
    source = posixpath.normpath(path_on_server(location, location))
    beside = source if source == "/~" else posixpath.dirname(source)
    path = posixpath.normpath(posixpath.join(beside, path_on_server(location, folder)))
    if _is_in_user_folder(path) != _is_in_user_folder(source):  # or one could hide inside the other
        raise OptionError("start this and `from` alike: both from `/~/`, or both from `/`")
    return server_of(location) + quote(path)
