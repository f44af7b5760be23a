"""Reads files out of blobs."""

import io
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import zstandard

from noeva_dagster.state.blobs.folder import BlobFolder
from noeva_dagster.state.blobs.forms import (
    CHUNK_SIZE,
    FRAME_HEADER_SIZE,
    FRAMED_PACKS,
    SMALL_SIZE,
    open_stored,
    unpacked_frame,
)


class BlobReader:
    """Reads many files in a row. It keeps the last blob open, so a pack's small files cost no system call each."""

    def __init__(self, blobs: BlobFolder, buffer: int = SMALL_SIZE, checks: bool = True) -> None:
        """It checks each blob as it opens it, unless `checks` says that its caller checks the files."""
        self._blobs = blobs
        self._buffer = buffer
        self._lock = threading.Lock()
        self._checks = checks
        self._blob: str | None = None
        self._stream: BinaryIO = io.BytesIO()

    def chunks(self, name: str, blob: str, offset: int, size: int) -> Iterator[bytes]:
        while size > 0:
            with self._lock:
                if blob != self._blob or not self._can_seek(offset):
                    self._open(name, blob)
                stored = self._read(blob, offset, size)
                offset = self._stream.tell()
            chunk = unpacked_frame(stored, blob)
            if not chunk:
                raise self._blobs.damage(name, blob)
            size -= len(chunk)
            yield chunk

    def _open(self, name: str, blob: str) -> None:
        self.close()
        # Each frame of a compressed pack is checked as it is unpacked.
        if self._checks and not blob.endswith(FRAMED_PACKS) and not self._blobs.is_intact(blob):
            raise self._blobs.damage(name, blob)
        try:
            self._stream = open_stored(self._blobs.stored_path(blob), self._buffer)
        except FileNotFoundError:
            raise self._blobs.damage(name, blob) from None
        self._blob = blob

    def _can_seek(self, offset: int) -> bool:
        """A compressed file can only be read forwards."""
        return self._stream.seekable() or offset >= self._stream.tell()

    def _read(self, blob: str, offset: int, size: int) -> bytes:
        """Gives no bytes where the blob is damaged."""
        with suppress(zstandard.ZstdError):
            self._stream.seek(offset)
            if blob.endswith(FRAMED_PACKS):
                return self._stream.read(int.from_bytes(self._stream.read(FRAME_HEADER_SIZE)))
            return self._stream.read(min(size, CHUNK_SIZE))
        return b""

    def close(self) -> None:
        self._stream.close()
        self._blob = None
