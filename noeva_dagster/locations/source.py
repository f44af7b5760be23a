"""What `read` needs of any place that files come from."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol


class ListedFile(NamedTuple):
    name: str  # relative to the source, with `/`
    handle: Any  # by which the source finds it again
    size: int | None = None
    modified: float | None = None
    version: str | None = None  # changes whenever the content does; None where that cannot be known
    quiet_since: float | None = None  # where that is not `modified`


class FileChanged(Exception):
    """A file changed, or went, after it was listed."""

    def __str__(self) -> str:
        return super().__str__() or "changed while it was read, and waits for the next run"


class Source(Protocol):
    is_folder: bool  # known once it is listed
    at_once: int  # how many of its files can be read at the same time

    def listing(self, recursive: bool) -> list[ListedFile]:
        """Every file, except those in hidden folders."""

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        """The whole file as it was listed, or an exception before the iterator ends."""
