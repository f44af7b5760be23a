"""The bytes of files, kept once under a name made from their content.

That name is also what a blob is checked against before it is read: one file has its SHA-256 for a name, and the name
of a pack holds the pack's checksum.
"""

import hashlib
import io
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import lz4.frame
import polars as pl

from noeva_dagster.model.records import BLOB, OFFSET, Record
from noeva_dagster.state.checksums import Damaged, checksum_of, sound_files
from noeva_dagster.state.staging import BINARY, flush, temporary_path

_CHUNK, _SMALL = 1 << 20, 1 << 16
_PLAIN, _COMPRESSED = ".pack", ".lz4"
_LENGTH = 4  # bytes before each frame of a compressed pack


class Stored(NamedTuple):
    blob: str | None  # None in a pack, which gets its name only once it is complete
    offset: int
    size: int
    sha256: str


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


def _compressed(chunk: bytes) -> bytes:
    frame: bytes = lz4.frame.compress(chunk, content_checksum=True)
    return len(frame).to_bytes(_LENGTH) + frame


class Pack:
    """Many files in one blob, which is far cheaper than a blob each. Any thread may add to it."""

    def __init__(self, blobs: "Blobs", stream: BinaryIO, is_compressed: bool) -> None:
        self._blobs, self._stream, self._lock = blobs, stream, threading.Lock()
        self._is_compressed = is_compressed
        self._digests: list[str] = []
        self._offsets: list[int] = []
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
        suffix = _COMPRESSED if self._is_compressed else _PLAIN
        self.name = f"{digest}.{checksum_of(written)}{suffix}"

    def add(self, chunks: Iterable[bytes]) -> Stored:
        with self._lock:
            sha256, offset, size = hashlib.sha256(), self.size, 0
            for chunk in filter(None, chunks):
                sha256.update(chunk)
                size += len(chunk)
                self.size += self._stream.write(_compressed(chunk) if self._is_compressed else chunk)
            self._digests.append(sha256.hexdigest())
            self._offsets.append(offset)
            return Stored(None, offset, size, self._digests[-1])

    def add_file(self, path: str) -> Stored:
        """A large file gets a blob of its own, and so keeps no other thread waiting."""
        file = os.open(path, os.O_RDONLY | BINARY)
        try:
            chunks = iter(partial(os.read, file, _SMALL), b"")
            start = list(islice(chunks, 2))
            return self.add(start) if len(start) < 2 else self._blobs.keep(chain(start, chunks))
        finally:
            os.close(file)


class Reader:
    """For many files in a row. It keeps the last blob open, so the small files of a pack cost no system call each."""

    def __init__(self, blobs: "Blobs", buffer: int = _SMALL, checks: bool = True) -> None:
        """It checks each blob as it opens it, unless `checks` says that its caller checks the files."""
        self._blobs, self._buffer, self._lock = blobs, buffer, threading.Lock()
        self._checks = checks
        self._blob: str | None = None
        self._stream: BinaryIO = io.BytesIO()

    def chunks(self, name: str, blob: str, offset: int, size: int) -> Iterator[bytes]:
        while size > 0:
            with self._lock:
                if blob != self._blob:
                    self._open(name, blob)
                self._stream.seek(offset)
                chunk = self._frame() if blob.endswith(_COMPRESSED) else self._stream.read(min(size, _CHUNK))
                offset = self._stream.tell()
            if not chunk:
                raise self._blobs.damage(name, blob)
            size -= len(chunk)
            yield chunk

    def _open(self, name: str, blob: str) -> None:
        self.close()
        # Each frame of a compressed pack is checked as it is unpacked.
        if self._checks and not blob.endswith(_COMPRESSED) and not self._blobs.is_intact(blob):
            raise self._blobs.damage(name, blob)
        try:
            self._stream = open(self._blobs.path(blob), "rb", self._buffer)  # noqa: SIM115
        except FileNotFoundError:
            raise self._blobs.damage(name, blob) from None
        self._blob = blob

    def _frame(self) -> bytes:
        with suppress(RuntimeError):
            return bytes(lz4.frame.decompress(self._stream.read(int.from_bytes(self._stream.read(_LENGTH)))))
        return b""

    def close(self) -> None:
        self._stream.close()
        self._blob = None


class Blobs:
    """A blob that is kept again is compared, so that a damaged one is mended, and touched, so that `gc` spares it."""

    def __init__(self, folder: Path) -> None:
        self.folder = self.scratch = folder

    def keep(self, chunks: Iterable[bytes]) -> Stored:
        rest = iter(chunks)
        start = list(islice(rest, 2))
        if len(start) == 1:  # a small file that is here already need not be written to find that out
            sha256 = hashlib.sha256(start[0]).hexdigest()
            if self.is_kept_as(start, sha256, len(start[0])):
                return Stored(sha256, 0, len(start[0]), sha256)
        with self.pack() as pack:
            stored = pack.add(chain(start, rest))
        return stored._replace(blob=pack.name)

    @contextmanager
    def pack(self, is_compressed: bool = False) -> Iterator[Pack]:
        with temporary_path(self.scratch) as temporary:
            with temporary.open("wb", buffering=_SMALL) as stream:
                yield (pack := Pack(self, stream, is_compressed))
            pack.complete(temporary)
            path = Path(self.path(pack.name))
            if not (self._touch(pack.name, pack.size) and _same_bytes(path, temporary)):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(path)
            sound_files.add(path.stat(), _checksum_in(pack.name))

    def is_kept_as(self, chunks: Iterable[bytes], sha256: str, size: int) -> bool:
        """Comparing takes a third of the time of keeping it again."""
        status = self._touch(sha256, size)
        if status is None:
            return False
        with open(self.path(sha256), "rb", 0) as kept:
            is_same = all(kept.read(len(chunk)) == chunk for chunk in chunks) and not kept.read(1)
        if is_same:
            sound_files.add(status, sha256)
        return is_same

    def whole(self, file: Record) -> str:
        """The name of a blob that holds this file alone."""
        return str(file[BLOB]) if file[BLOB] == file["sha256"] else self.keep(self.chunks(file)).sha256

    def open(self, file: Record) -> BinaryIO:
        if file[BLOB] == file["sha256"]:
            return self.checked_path(file["name"], file[BLOB]).open("rb")
        return io.BytesIO(self.content(file))

    def content(self, file: Record) -> bytes:
        return b"".join(self.chunks(file))

    def chunks(self, file: Record) -> Iterator[bytes]:
        with closing(Reader(self, buffer=0)) as reader:
            yield from reader.chunks(file["name"], file[BLOB], file[OFFSET], file["size"])

    def checked_chunks(self, file: Record) -> Iterator[bytes]:
        """Checks this file alone, by its SHA-256, which also serves in a pack that has no checksum.

        The last chunk is held back until then, so that a damaged file never comes whole.
        """
        sha256 = hashlib.sha256()
        last = b""
        with closing(Reader(self, buffer=0, checks=False)) as reader:
            for chunk in reader.chunks(file["name"], file[BLOB], file[OFFSET], file["size"]):
                sha256.update(chunk)
                if last:
                    yield last
                last = chunk
        if sha256.hexdigest() != file["sha256"]:
            raise self.damage(file["name"], file[BLOB])
        if last:
            yield last

    def check(self, file: Record) -> None:
        deque(self.checked_chunks(file), maxlen=0)

    def checked_path(self, name: str, blob: str) -> Path:
        """Gives the path of a blob that is sound. `name` is that of its file, for the message."""
        if not self.is_intact(blob):
            raise self.damage(name, blob)
        return Path(self.path(blob))

    def require_intact(self, files: pl.DataFrame) -> None:
        """Checks the blobs of these files, and touches them for `gc`."""
        for name, blob in files.filter(pl.col(BLOB).is_first_distinct()).select("name", BLOB).iter_rows():
            self.checked_path(name, blob)
            self._touch(blob)

    def is_intact(self, blob: str) -> bool:
        path = self.path(blob)
        checksum = _checksum_in(blob)
        if not checksum:
            return os.path.exists(path)
        work_out = _sha256_of if checksum == blob else checksum_of
        return sound_files.check(path, checksum, partial(work_out, path))

    def damage(self, name: str, blob: str) -> Damaged:
        advice = f"It is the copy of {name}, and a run that reads or makes that file again mends it"
        return Damaged(Path(self.path(blob)), advice)

    def flush(self, blobs: Iterable[str]) -> None:
        paths = [self.path(blob) for blob in blobs]
        flush([*paths, *{os.path.dirname(path) for path in paths}])

    def holds(self, blob: str, size: int) -> bool:
        """Says whether it is there and sound, so that its file need not be fetched again."""
        return self._touch(blob, size) is not None and self.is_intact(blob)

    def _touch(self, blob: str, size: int | None = None) -> os.stat_result | None:
        """Gives None if it is gone, or has another size than this."""
        path = self.path(blob)
        checksum = _checksum_in(blob)
        try:
            is_known = sound_files.has(os.stat(path), checksum)
            os.utime(path)
            status = os.stat(path)
        except FileNotFoundError:
            return None
        if is_known:
            sound_files.add(status, checksum)
        return status if size in (None, status.st_size) else None

    def path(self, blob: str) -> str:
        return f"{self.folder}/{blob[:2]}/{blob}"


def _checksum_in(blob: str) -> str:
    """It is empty for a pack of home format 1 or 2."""
    if not blob.endswith((_PLAIN, _COMPRESSED)):
        return blob
    stem = blob.rpartition(".")[0]
    return stem.partition(".")[2]


def _sha256_of(path: str) -> str:
    with open(path, "rb", 0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _same_bytes(first: Path, second: Path) -> bool:
    with first.open("rb") as one, second.open("rb") as other:
        return all(chunk == other.read(len(chunk)) for chunk in chunks_of(one))
