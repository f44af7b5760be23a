"""Moves a local file without replacing another, also to another file system."""

import ctypes
import errno
import filecmp
import os
import shutil
from pathlib import Path

from noeva_dagster.locations.source import FileChanged, ListedFile
from noeva_dagster.locations.urls import server_of
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.records import digest
from noeva_dagster.state.staging import flush

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_RENAMEAT2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None) if os.name == "posix" else None


def resolve(location: str, folder: str) -> str:
    if server_of(folder):
        raise OptionError("a local file is moved only to a local folder; a `write` step delivers to a server")
    return os.path.normpath(folder)


def move(file: ListedFile, target: Path) -> None:
    path = Path(file.handle)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(target.parent)) from None
    _require_unchanged(file, path)
    if os.path.lexists(target):
        if target.is_symlink() or not filecmp.cmp(path, target, shallow=False):
            raise FileExistsError
    elif not path.is_symlink() and _renamed(file, target):  # a link might lead nowhere from its new place
        return
    else:
        _copy(file, target)
    _require_unchanged(file, path)
    path.unlink()


def _renamed(file: ListedFile, target: Path) -> bool:
    """Renames the file. Gives False if the target is on another file system."""
    path = Path(file.handle)
    try:
        _rename_to_new(path, target)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
        raise
    try:
        _require_unchanged(file, target)
    except FileChanged:  # in the instant before the rename
        _rename_to_new(target, path)
        raise
    return True


def _copy(file: ListedFile, target: Path) -> None:
    """Copies by way of a name that the next attempt uses too, so that a crash leaves nothing for good."""
    temporary = target.with_name(f".noeva-{digest(target.name)}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        shutil.copy2(file.handle, temporary)
        flush([temporary])
        _require_unchanged(file, Path(file.handle))
        _rename_to_new(temporary, target)
        flush([target.parent])
    finally:
        temporary.unlink(missing_ok=True)


def _require_unchanged(file: ListedFile, path: Path) -> None:
    found = path.stat()
    if (found.st_size, found.st_mtime) != (file.size, file.modified):
        raise FileChanged


def _rename_to_new(old: Path, new: Path) -> None:
    """Linux can refuse to replace in the rename itself. Elsewhere the name is looked at just before."""
    if _RENAMEAT2:
        if not _RENAMEAT2(_AT_FDCWD, bytes(old), _AT_FDCWD, bytes(new), _RENAME_NOREPLACE):
            return
        number = ctypes.get_errno()
        if number not in (errno.EINVAL, errno.ENOSYS):
            raise OSError(number, os.strerror(number), str(new))
    if os.path.lexists(new):
        raise FileExistsError
    old.rename(new)
