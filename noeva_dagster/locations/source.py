"""What `read` needs of any place that files come from."""

import hashlib
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple, Protocol

from noeva_dagster.model.errors import StepError


class Attached(NamedTuple):
    """What is known of a file that came by mail."""

    mail: str  # its UID
    sender: str
    subject: str
    own_name: str | None  # None if it stands for a whole mail that cannot be read
    damage: str | None


class ListedFile(NamedTuple):
    name: str  # relative to the source, with `/`
    handle: Any  # by which the source finds it again
    size: int | None = None
    modified: float | None = None
    version: str | None = None  # changes whenever the content does; None where that cannot be known
    quiet_since: float | None = None  # where that is not `modified`
    attached: Attached | None = None
    dialect: dict[str, str] | None = None  # options of `parse` that its source tells, by the time it is read

    @property
    def unit(self) -> str:
        """Names what is moved as one: the file, or its mail."""
        return self.attached.mail if self.attached else self.name


class FileChanged(Exception):
    """A file changed, or went, after it was listed."""

    def __str__(self) -> str:
        return super().__str__() or "changed while it was read, and waits for the next run"


class Source(Protocol):
    is_folder: bool  # known once it is listed
    at_once: int  # how many of its files can be read at the same time

    def listing(self, recursive: bool) -> list[ListedFile]:
        """Returns every file, except those in hidden folders."""

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        """Yields the whole file as it was listed, or raises before the iterator ends."""


class MovableSource(Source, Protocol):
    """For `read.after`. A `folder` is a whole location of the source's own kind."""

    def has(self, folder: str, name: str) -> bool:
        """Says whether that name is in use."""

    def move(self, file: ListedFile, folder: str, name: str) -> None:
        """Raises `FileChanged` unless it is as it was listed, and `FileExistsError` if other bytes have that name.

        Where the same bytes have it, an earlier move was cut short, and is finished.
        """

    def flush(self) -> None:
        """Wait until the moves so far would outlast a loss of power."""


def sha256_of(chunks: Iterable[bytes]) -> str:
    sha256 = hashlib.sha256()
    for chunk in chunks:
        sha256.update(chunk)
    return sha256.hexdigest()


def not_found(place: object) -> StepError:
    hint = "; `from` takes no `*`, so name the folder and choose its files with `match`" if "*" in str(place) else ""
    return StepError(f"{place}: no such file or folder{hint}")
