"""Writes many files into one blob."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.blobs.forms import (
    CHUNK_SIZE,
    COMPRESSED_PACK,
    FRAME_HEADER_SIZE,
    PLAIN_PACK,
    SMALL_SIZE,
    new_compressor,
)
from noeva_dagster.state.checksums import checksum_of
from noeva_dagster.state.staging import BINARY


class Stored(NamedTuple):
    blob: str | None  # None in a pack, which gets its name only once it is complete
    offset: int
    size: int
    sha256: str


class _Piece(NamedTuple):
    """Bytes of one file, which become one frame of a compressed pack."""

    content: bytes
    is_first: bool


def _as_frames(pieces: list[_Piece]) -> list[_Piece]:
    compressor = new_compressor()
    frames = []
    for piece in pieces:
        frame = compressor.compress(piece.content)
        frames.append(_Piece(len(frame).to_bytes(FRAME_HEADER_SIZE) + frame, piece.is_first))
    return frames


def _in_batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Gathers enough pieces to be worth a thread."""
    batch: list[_Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.content)
        if size >= CHUNK_SIZE:
            yield batch
            batch = []
            size = 0
    yield batch


def _joined(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small chunks, which compress badly. Even an empty file gives one."""
    waiting: list[bytes] = []
    size = 0
    for chunk in filter(None, chunks):
        if size >= SMALL_SIZE:
            yield b"".join(waiting)
            waiting = []
            size = 0
        waiting.append(chunk)
        size += len(chunk)
    yield b"".join(waiting)


class Pack:
    """Many files in one blob, which is far cheaper than a blob each. Any thread may add to it."""

    def __init__(self, keep_alone: Callable[[Iterable[bytes]], Stored], stream: BinaryIO, is_compressed: bool) -> None:
        self._keep_alone = keep_alone
        self._stream = stream
        self._lock = threading.Lock()
        self._is_compressed = is_compressed
        self._digests: list[str] = []
        self._offsets: list[int] = []
        self._sizes: list[int] = []
        self.size = 0
        self.name = ""  # until it is complete

    def complete(self, written: Path) -> None:
        """Names the pack, once all its bytes are in this file."""
        contents = "".join(self._digests)
        if len(self._digests) == 1 and not self._is_compressed:
            self.name = contents
            return
        # The same files may come in other pieces, and then lie elsewhere.
        digest = hashlib.sha256(f"{contents}{self._offsets}".encode()).hexdigest()
        suffix = COMPRESSED_PACK if self._is_compressed else PLAIN_PACK
        self.name = f"{digest}.{checksum_of(written)}{suffix}"

    def add(self, chunks: Iterable[bytes]) -> Stored:
        return self.add_each([chunks])[0]

    def add_each(self, files: Iterable[Iterable[bytes]]) -> list[Stored]:
        with self._lock:
            first = len(self._offsets)
            pieces: Iterable[_Piece] = self._pieces_of(files)
            if self._is_compressed:
                pieces = chain.from_iterable(map_ahead(_as_frames, _in_batches(pieces)))
            for piece in pieces:
                if piece.is_first:
                    self._offsets.append(self.size)
                self.size += self._stream.write(piece.content)
            added = zip(self._offsets[first:], self._sizes[first:], self._digests[first:], strict=True)
            return [Stored(None, offset, size, sha256) for offset, size, sha256 in added]

    def _pieces_of(self, files: Iterable[Iterable[bytes]]) -> Iterator[_Piece]:
        for chunks in files:
            sha256 = hashlib.sha256()
            size = 0
            for content in _joined(chunks):
                yield _Piece(content, is_first=size == 0)
                sha256.update(content)
                size += len(content)
            self._digests.append(sha256.hexdigest())
            self._sizes.append(size)

    def add_file(self, path: str) -> Stored:
        """A large file gets a blob of its own, and so keeps no other thread waiting."""
        file = os.open(path, os.O_RDONLY | BINARY)
        try:
            chunks = iter(partial(os.read, file, SMALL_SIZE), b"")
            start = list(islice(chunks, 2))
            return self.add(start) if len(start) < 2 else self._keep_alone(chain(start, chunks))
        finally:
            os.close(file)
