"""Stored files appear whole or not at all."""

import ctypes
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

BINARY = getattr(os, "O_BINARY", 0)
# Exclusive, so that two names which a file system takes for one are noticed.
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
_FLUSHED_ONE_BY_ONE = 32  # for more files, flushing their whole file system is faster


def write_and_close(descriptor: int, chunks: Iterable[bytes]) -> None:
    """Writes without a file object, which for a small file costs as much as the system calls."""
    try:
        for chunk in chunks:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
    finally:
        os.close(descriptor)


@contextmanager
def temporary_path(folder: Path, owner: str | None = None) -> Iterator[Path]:
    """An `owner`, which a lock keeps to one process, always gets the same name, and so clears what a kill left."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".noeva-{owner or uuid.uuid4().hex}.tmp"
    if owner:
        path.unlink(missing_ok=True)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def staged(target: Path, durable: bool = True, owner: str | None = None) -> Iterator[Path]:
    """Gives a path that becomes `target` if the block succeeds. What is not `durable` may go with the power."""
    with temporary_path(target.parent, owner) as path:
        yield path
        flush([path] if durable else [])
        path.replace(target)
        flush([target.parent] if durable else [])


def flush(paths: Sequence[str | Path]) -> None:
    """Waits until these files and folders, which share a file system, are on the disk."""
    if len(paths) > _FLUSHED_ONE_BY_ONE and sys.platform == "linux":
        _flush_file_system(paths[0])
        return
    for path in paths:
        _flush_one(path)


def _flush_one(path: str | Path) -> None:
    if os.name == "nt" and Path(path).is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_file_system(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number), str(path))
    finally:
        os.close(descriptor)
