"""What SFTP, FTP and S3 have in common: listing, whole downloads, and delivery under temporary names."""

import posixpath
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import compress
from typing import NamedTuple

from noeva_dagster.locations.location import (
    DeliveryResult,
    Location,
    OutputFile,
    Site,
    UnknownFile,
    Withdrawn,
    numbered_names,
)
from noeva_dagster.locations.source import FileChanged, ListedFile, not_found, sha256_of
from noeva_dagster.locations.urls import path_in, resolve_beside
from noeva_dagster.model.errors import StepError, TransientError, cut
from noeva_dagster.model.records import digest, unsafe_name
from noeva_dagster.state.blobs import chunks_of

_SAME_TICK = 2  # seconds within which two writes may show one date
_DEEPEST = 30  # levels of folders; a server that shows links as folders can loop for ever


class FolderItem(NamedTuple):
    is_folder: bool
    size: int | None = None
    modified: float | None = None
    etag: str | None = None


class NoReadAccess(StepError):
    """The credentials may put a file there, perhaps, but not ask about one."""


class RemoteFolder(ABC):
    at_once, is_folder = 1, True
    can_rename = True

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def entry(self, path: str) -> FolderItem | None: ...

    @abstractmethod
    def entries(self, folder: str) -> dict[str, FolderItem]:
        """Its regular files and real folders. A folder's name may end in `/`, where a file can have that name too."""

    @abstractmethod
    def download(self, path: str) -> Iterator[bytes]: ...

    @abstractmethod
    def upload(self, path: str, file: OutputFile) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def rename(self, old: str, new: str) -> None:
        """In one go, even over an existing file. This and the next two are for a place that `can_rename`."""
        raise NotImplementedError

    def rename_to_new(self, old: str, new: str) -> bool:
        """`new` was free a moment ago. False if it may be on another file system."""
        self.rename(old, new)
        return True

    def make_folder(self, path: str) -> None:
        raise NotImplementedError

    def listing(self, recursive: bool) -> list[ListedFile]:
        if (found := self.entry(path := self.site.path)) is None:
            raise not_found(self.site)
        self.is_folder = found.is_folder
        if found.is_folder:
            return list(self._walk(path, "", recursive))
        return [_listed(posixpath.basename(path), path, found)]

    def _walk(self, folder: str, prefix: str, recursive: bool) -> Iterator[ListedFile]:
        if prefix.count("/") > _DEEPEST:
            raise StepError(f"{self.site}: folders are nested over the limit of {_DEEPEST} levels, at {cut(prefix)}")
        for key, entry in self.entries(folder).items():
            name = key.removesuffix("/")
            path, written = posixpath.join(folder, name), name.encode(errors="surrogateescape")
            # Such as `..`, which would lead out of the folder.
            if unsafe_name(written.decode(errors="replace")) or "/" in name:
                continue
            shown = prefix + written.decode(errors="backslashreplace")  # as in a local folder
            if not entry.is_folder:
                yield _listed(shown, path, entry)
            elif recursive and not name.startswith(".") and shown not in self.site.skipped:
                yield from self._walk(path, f"{shown}/", recursive)

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        path, listed = file.handle
        if (before := self.entry(path)) is None or (listed.size is not None and before.size not in (listed.size, None)):
            raise FileChanged
        size = 0
        for chunk in self.download(path):
            size += len(chunk)
            yield chunk
        if self.entry(path) != before:
            raise FileChanged
        if before.size not in (size, None):
            raise TransientError(
                f"{self.site}: the download of {file.name} was cut at {size:,} of {before.size:,} bytes"
            )

    def has(self, folder: str, name: str) -> bool:
        return self.entry(posixpath.join(path_in(folder), name)) is not None

    def move(self, file: ListedFile, folder: str, name: str) -> None:
        (path, listed), target = file.handle, posixpath.join(path_in(folder), name)
        if self.entry(parent := posixpath.dirname(target)) is None:
            self._make_folders(parent)
        if self.entry(path) != listed:
            raise FileChanged
        if self.entry(target):
            if not self._holds(target, [sha256_of(self.chunks(file))]):
                raise FileExistsError
        elif self.rename_to_new(path, target):
            return
        else:
            self._copy(self.chunks(file), temporary := self._temporary(target, self.site.owner), target)
            if not self.rename_to_new(temporary, target):
                raise StepError(f"{self.site}: the server renames no file to {target}")
        if self.entry(path) != listed:
            raise FileChanged
        self.remove(path)

    def flush(self) -> None:  # noqa: B027
        """That is up to the server."""

    def deliver(self, files: Sequence[OutputFile]) -> DeliveryResult:
        """All are uploaded before any is renamed."""
        if_exists, owner, last_check = self.site.options.if_exists, self.site.owner, self.site.require_lock
        paths = [posixpath.join(self.site.path, file.name) for file in files]
        old = list(map(self._entry_if_allowed if if_exists == "replace" else self.entry, paths))
        changed = [
            not (found and found.size in (file.size, None) and self._holds(path, [file.sha256]))
            for path, found, file in zip(paths, old, files, strict=True)
        ]
        pending = list(compress(zip(paths, old, files, strict=True), changed))
        checked = (
            (path, file) for path, found, file in pending if found and (file.is_guarded or if_exists != "replace")
        )
        others = {path: file.name for path, file in checked if not self._holds(path, file.replaces)}
        if others and if_exists == "replace":
            raise UnknownFile(next(iter(others.values())))
        if others and if_exists == "fail":
            raise StepError(f"{self.site}: {next(iter(others))} exists with other content, and `if_exists` is `fail`")
        for folder in sorted({posixpath.dirname(path) for path, _, _ in pending if self.can_rename}):
            self._prepare(folder, owner)
        staged = {path: self._temporary(path, owner) for path, _, _ in pending}
        for path, _, file in pending if self.can_rename else ():
            self._upload_whole(staged[path], file)
        last_check()
        versions, delivered = {}, set(paths)
        for path, _, file in pending:
            if path in others:
                kept = self._keep_version(path, owner, delivered)
                versions[file.name] = posixpath.join(posixpath.dirname(file.name), kept)
            self.site.attempted.add(file.name)
            if self.can_rename:
                self.rename(staged[path], path)
            else:
                last_check()
                self._upload_whole(path, file)
            self.site.delivered.add(file.name)
        return DeliveryResult(changed, versions)

    def may_have(self, name: str) -> bool:
        try:
            return self.entry(posixpath.join(self.site.path, name)) is not None
        except NoReadAccess:
            return True

    def withdraw(self, name: str, forms: Collection[str]) -> bool:
        """Removes a delivered file. False if someone has changed it, and it stays."""
        try:
            if self.entry(path := posixpath.join(self.site.path, name)) is None:
                return True
        except NoReadAccess:
            return False
        if is_ours := self._holds(path, forms):
            self.remove(path)
        return is_ours

    def _entry_if_allowed(self, path: str) -> FolderItem | None:
        with suppress(NoReadAccess):
            return self.entry(path)
        return None

    def _holds(self, path: str, forms: Collection[str]) -> bool:
        with suppress(FileChanged):  # it cannot be read at present
            return bool(forms) and sha256_of(self.download(path)) in forms
        return False

    def _prepare(self, folder: str, owner: str) -> None:
        if self.entry(folder) is None:
            self._make_folders(folder)
        else:
            with suppress(StepError):  # a drop box may allow neither listing nor removing
                for name in filter(lambda name: name.startswith(f".noeva-{owner}-"), self.entries(folder)):
                    self.remove(posixpath.join(folder, name))

    def _make_folders(self, folder: str) -> None:
        if (parent := posixpath.dirname(folder)).strip("/.") and self.entry(parent) is None:
            self._make_folders(parent)
        self.make_folder(folder)

    def _temporary(self, path: str, owner: str) -> str:
        return (
            posixpath.join(posixpath.dirname(path), f".noeva-{owner}-{digest(path)}.tmp") if self.can_rename else path
        )

    def _upload_whole(self, path: str, file: OutputFile) -> None:
        self.upload(path, file)
        if (found := self._entry_if_allowed(path)) and found.size not in (file.size, None):
            raise TransientError(
                f"{self.site}: the upload of {file.name} was cut at {found.size:,} of {file.size:,} bytes"
            )

    def _keep_version(self, path: str, owner: str, delivered: Collection[str]) -> str:
        """A copy, so that the name itself is never without a file."""
        free = next(name for name in numbered_names(path) if name not in delivered and self.entry(name) is None)
        self._copy(self.download(path), temporary := self._temporary(free, owner), free)
        if self.can_rename:
            self.rename(temporary, free)
        return posixpath.basename(free)

    def _copy(self, chunks: Iterator[bytes], path: str, name: str) -> None:
        """Through a local file, since a connection may carry only one transfer at a time."""
        with tempfile.TemporaryFile() as copy:
            copy.writelines(chunks)
            size, _ = copy.tell(), copy.seek(0)
            self._upload_whole(path, OutputFile(name, size, "", partial(chunks_of, copy)))


def folder_location(connect: Callable[[Site], AbstractContextManager[RemoteFolder]], can_move: bool = True) -> Location:
    def deliver(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
        with connect(site) as folder:
            result = folder.deliver(files)
            result.removed = [name for name, forms in withdrawn.items() if folder.withdraw(name, forms)]
        return result

    def existing(site: Site, names: Collection[str]) -> set[str]:
        with connect(site) as folder:
            return set(filter(folder.may_have, names))

    resolve = resolve_beside if can_move else None
    return Location(connect, deliver, existing=existing, resolve=resolve, is_folder=True)


def _listed(name: str, path: str, entry: FolderItem) -> ListedFile:
    is_settled = entry.modified is not None and time.time() - entry.modified > _SAME_TICK
    version = entry.etag or (f"{entry.size}-{entry.modified}" if is_settled else None)
    return ListedFile(name, (path, entry), entry.size, entry.modified, version)
