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


class _Upload(NamedTuple):
    path: str
    file: OutputFile
    old: FolderItem | None  # what has that path now


class NoReadAccess(StepError):
    """The credentials may put a file there, perhaps, but not ask about one."""


class RemoteFolder(ABC):
    at_once = 1
    is_folder = True
    can_rename = True

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def entry(self, path: str) -> FolderItem | None: ...

    @abstractmethod
    def entries(self, folder: str) -> dict[str, FolderItem]:
        """Returns regular files and real folders. A folder's name may end in `/`, where a file can have it too."""

    @abstractmethod
    def download(self, path: str) -> Iterator[bytes]: ...

    @abstractmethod
    def upload(self, path: str, file: OutputFile) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def rename(self, old: str, new: str) -> None:
        """Renames in one go, even over an existing file. This and the next two are for a place that `can_rename`."""
        raise NotImplementedError

    def rename_to_new(self, old: str, new: str) -> bool:
        """Renames to a name that was free a moment ago. Gives False if that may be on another file system."""
        self.rename(old, new)
        return True

    def make_folder(self, path: str) -> None:
        raise NotImplementedError

    def listing(self, recursive: bool) -> list[ListedFile]:
        path = self.site.path
        found = self.entry(path)
        if found is None:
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
            path = posixpath.join(folder, name)
            written = name.encode(errors="surrogateescape")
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
        before = self.entry(path)
        if before is None:
            raise FileChanged
        if listed.size is not None and before.size not in (listed.size, None):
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
        (path, listed) = file.handle
        target = posixpath.join(path_in(folder), name)
        parent = posixpath.dirname(target)
        if self.entry(parent) is None:
            self._make_folders(parent)
        if self.entry(path) != listed:
            raise FileChanged
        if self.entry(target):
            if not self._holds(target, [sha256_of(self.chunks(file))]):
                raise FileExistsError
        elif self.rename_to_new(path, target):
            return
        else:
            temporary = self._temporary(target)
            self._copy(self.chunks(file), temporary, target)
            if not self.rename_to_new(temporary, target):
                raise StepError(f"{self.site}: the server renames no file to {target}")
        if self.entry(path) != listed:
            raise FileChanged
        self.remove(path)

    def flush(self) -> None:  # noqa: B027
        """That is up to the server."""

    def deliver(self, files: Sequence[OutputFile]) -> DeliveryResult:
        """Where files can be renamed, all are uploaded before any gets its name."""
        uploads = [self._upload_of(file) for file in files]
        changed = list(map(self._differs, uploads))
        pending = list(compress(uploads, changed))
        to_keep = self._paths_to_keep(pending)
        if self.can_rename:
            self._stage(pending)
        self.site.require_lock()
        paths = {upload.path for upload in uploads}
        versions = {}
        for path, file, _ in pending:
            if path in to_keep:
                version = self._keep_version(path, paths)
                versions[file.name] = posixpath.join(posixpath.dirname(file.name), version)
            self._put_in_place(path, file)
        return DeliveryResult(changed, versions)

    def _upload_of(self, file: OutputFile) -> _Upload:
        path = posixpath.join(self.site.path, file.name)
        if self.site.options.if_exists == "replace":
            return _Upload(path, file, self._entry_if_allowed(path))
        return _Upload(path, file, self.entry(path))

    def _differs(self, upload: _Upload) -> bool:
        if upload.old is None or upload.old.size not in (upload.file.size, None):
            return True
        return not self._holds(upload.path, [upload.file.sha256])

    def _paths_to_keep(self, uploads: Sequence[_Upload]) -> set[str]:
        """Returns the files that `new_version` must keep. Raises where a file may not be replaced at all."""
        if_exists = self.site.options.if_exists
        paths = set()
        for path, file, old in uploads:
            is_protected = old and (file.is_guarded or if_exists != "replace")
            if not is_protected or self._holds(path, file.replaces):
                continue
            if if_exists == "replace":
                raise UnknownFile(file.name)
            if if_exists == "fail":
                raise StepError(f"{self.site}: {path} exists with other content, and `if_exists` is `fail`")
            paths.add(path)
        return paths

    def _stage(self, uploads: Sequence[_Upload]) -> None:
        for folder in sorted({posixpath.dirname(upload.path) for upload in uploads}):
            self._prepare(folder)
        for upload in uploads:
            self._upload_whole(self._temporary(upload.path), upload.file)

    def _put_in_place(self, path: str, file: OutputFile) -> None:
        self.site.attempted.add(file.name)
        if self.can_rename:
            self.rename(self._temporary(path), path)
        else:
            self.site.require_lock()
            self._upload_whole(path, file)
        self.site.delivered.add(file.name)

    def may_have(self, name: str) -> bool:
        try:
            return self.entry(posixpath.join(self.site.path, name)) is not None
        except NoReadAccess:
            return True

    def withdraw(self, name: str, forms: Collection[str]) -> bool:
        """Removes a delivered file. Gives False if someone has changed it, and it stays."""
        path = posixpath.join(self.site.path, name)
        try:
            if self.entry(path) is None:
                return True
        except NoReadAccess:
            return False
        if not self._holds(path, forms):
            return False
        self.remove(path)
        return True

    def _entry_if_allowed(self, path: str) -> FolderItem | None:
        with suppress(NoReadAccess):
            return self.entry(path)
        return None

    def _holds(self, path: str, forms: Collection[str]) -> bool:
        with suppress(FileChanged):  # it cannot be read at present
            return bool(forms) and sha256_of(self.download(path)) in forms
        return False

    def _prepare(self, folder: str) -> None:
        """Makes the folder, or removes what a crashed run of this step left in it."""
        if self.entry(folder) is None:
            self._make_folders(folder)
            return
        with suppress(StepError):  # a drop box may allow neither listing nor removing
            for name in self.entries(folder):
                if name.startswith(f".noeva-{self.site.owner}-"):
                    self.remove(posixpath.join(folder, name))

    def _make_folders(self, folder: str) -> None:
        parent = posixpath.dirname(folder)
        if parent.strip("/.") and self.entry(parent) is None:
            self._make_folders(parent)
        self.make_folder(folder)

    def _temporary(self, path: str) -> str:
        if not self.can_rename:
            return path
        return posixpath.join(posixpath.dirname(path), f".noeva-{self.site.owner}-{digest(path)}.tmp")

    def _upload_whole(self, path: str, file: OutputFile) -> None:
        self.upload(path, file)
        found = self._entry_if_allowed(path)
        if found and found.size not in (file.size, None):
            raise TransientError(
                f"{self.site}: the upload of {file.name} was cut at {found.size:,} of {file.size:,} bytes"
            )

    def _keep_version(self, path: str, delivered: Collection[str]) -> str:
        """Copies the file to a numbered name, and returns that. A rename would leave its own name without a file."""
        free = next(name for name in numbered_names(path) if name not in delivered and self.entry(name) is None)
        temporary = self._temporary(free)
        self._copy(self.download(path), temporary, free)
        if self.can_rename:
            self.rename(temporary, free)
        return posixpath.basename(free)

    def _copy(self, chunks: Iterator[bytes], path: str, name: str) -> None:
        """Goes through a local file, since a connection may carry only one transfer at a time."""
        with tempfile.TemporaryFile() as copy:
            copy.writelines(chunks)
            size = copy.tell()
            copy.seek(0)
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
    stamp = f"{entry.size}-{entry.modified}" if is_settled else None
    version = entry.etag or stamp
    return ListedFile(name, (path, entry), entry.size, entry.modified, version)
