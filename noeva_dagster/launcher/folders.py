"""The folders that programs work in, whatever state they leave them in.

Plain strings are used here, since `Path` costs as much as the system calls and this runs for every record.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress


def regular_files(folder: str) -> list[str]:
    """Lists relative names, in order. Links are not followed, not even if the folder itself became one."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(folder).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(_names(folder, "")) if is_folder else []


def _names(folder: str, prefix: str) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        os.chmod(folder, stat.S_IRWXU)
        entries = list(os.scandir(folder))
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _names(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            yield prefix + entry.name


def open_up(folder: str) -> None:
    """Give the owner every right to this tree. Nothing that a link points to is touched."""
    with suppress(OSError):
        mode = os.lstat(folder).st_mode
        if not stat.S_ISLNK(mode):
            os.chmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)
        if stat.S_ISDIR(mode):
            for name in os.listdir(folder):
                open_up(f"{folder}/{name}")


def make_folders(folder: str, below: str) -> None:
    for name in below.split("/"):
        folder = f"{folder}/{name}"
        with suppress(FileExistsError):
            os.mkdir(folder)


def remove_folder(folder: str) -> str | None:
    """Removes the folder and returns None, or returns why it could not."""
    with suppress(OSError):
        if not os.path.islink(folder) and os.name == "posix":  # on Windows a junction looks like a folder
            _remove_tree(folder)
            return None
    open_up(folder)
    try:
        shutil.rmtree(folder)
    except OSError as error:
        if os.path.lexists(folder):
            return error.strerror or str(error)
    return None


def _remove_tree(folder: str) -> None:
    """Takes half the system calls of `rmtree`, which guards against a tree that changes. No program runs by now."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _remove_tree(entry.path)
        else:
            os.unlink(entry.path)
    os.rmdir(folder)
