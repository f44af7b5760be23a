"""Stored files appear whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

BINARY = getattr(os, "O_BINARY", 0)
# Exclusive, so that two names which a file system takes for one are noticed.
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY


def write_and_close(descriptor: int, chunks: Iterable[bytes]) -> None:
    """For many small files, where `open` costs as much as the system calls."""
    try:
        for chunk in chunks:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
    finally:
        os.close(descriptor)


@contextmanager
def temporary_path(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block succeeds."""
    with temporary_path(target.parent) as path:
        yield path
        path.replace(target)
