"""The bytes of files, kept once under a name made from their content.

That name is also what a blob is checked against before it is read: one file has its SHA-256 for a name, and the name
of a pack holds the pack's checksum. A large input file is stored compressed, with `.zst` after its name.
"""

import hashlib
import io
import os
import shutil
import tempfile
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
import zstandard

from noeva_dagster.model.records import BLOB, OFFSET, Record
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.checksums import Damaged, checksum_of, sound_files
from noeva_dagster.state.staging import BINARY, flush, temporary_path

_CHUNK, _SMALL = 1 << 20, 1 << 16
_PLAIN, _COMPRESSED = ".pack", ".zpack"
_LZ4 = ".lz4"  # a compressed pack of home format 2
_FRAMED = (_COMPRESSED, _LZ4)
_ZSTD = ".zst"
_LENGTH = 4  # bytes before each frame of a compressed pack


class Stored(NamedTuple):
    blob: str | None  # None in a pack, which gets its name only once it is complete
    offset: int
    size: int
    sha256: str


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


def _compressor() -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=1, write_checksum=True)


class _Piece(NamedTuple):
    """Bytes of one file, which become one frame of a compressed pack."""

    content: bytes
    is_first: bool


def _as_frames(pieces: list[_Piece]) -> list[_Piece]:
    compressor = _compressor()
    frames = []
    for piece in pieces:
        frame = compressor.compress(piece.content)
        frames.append(_Piece(len(frame).to_bytes(_LENGTH) + frame, piece.is_first))
    return frames


def _unpacked(stored: bytes, blob: str) -> bytes:
    """Gives no bytes for a frame that is damaged."""
    with suppress(RuntimeError, MemoryError, zstandard.ZstdError):
        if blob.endswith(_COMPRESSED):
            return zstandard.decompress(stored)
        if blob.endswith(_LZ4):
            return bytes(lz4.frame.decompress(stored))
        return stored
    return b""


def _in_loads(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Gathers enough pieces to be worth a thread."""
    load: list[_Piece] = []
    size = 0
    for piece in pieces:
        load.append(piece)
        size += len(piece.content)
        if size >= _CHUNK:
            yield load
            load, size = [], 0
    yield load


def _joined(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small chunks, which compress badly. Even an empty file gives one."""
    waiting: list[bytes] = []
    size = 0
    for chunk in filter(None, chunks):
        if size >= _SMALL:
            yield b"".join(waiting)
            waiting, size = [], 0
        waiting.append(chunk)
        size += len(chunk)
    yield b"".join(waiting)


class Pack:
    """Many files in one blob, which is far cheaper than a blob each. Any thread may add to it."""

    def __init__(self, blobs: "Blobs", stream: BinaryIO, is_compressed: bool) -> None:
        self._blobs, self._stream, self._lock = blobs, stream, threading.Lock()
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
        suffix = _COMPRESSED if self._is_compressed else _PLAIN
        self.name = f"{digest}.{checksum_of(written)}{suffix}"

    def add(self, chunks: Iterable[bytes]) -> Stored:
        return self.add_each([chunks])[0]

    def add_each(self, files: Iterable[Iterable[bytes]]) -> list[Stored]:
        with self._lock:
            first = len(self._offsets)
            pieces: Iterable[_Piece] = self._pieces_of(files)
            if self._is_compressed:
                pieces = chain.from_iterable(map_ahead(_as_frames, _in_loads(pieces)))
            for piece in pieces:
                if piece.is_first:
                    self._offsets.append(self.size)
                self.size += self._stream.write(piece.content)
            added = zip(self._offsets[first:], self._sizes[first:], self._digests[first:], strict=True)
            return [Stored(None, offset, size, sha256) for offset, size, sha256 in added]

    def _pieces_of(self, files: Iterable[Iterable[bytes]]) -> Iterator[_Piece]:
        for chunks in files:
            sha256, size = hashlib.sha256(), 0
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
            chunks = iter(partial(os.read, file, _SMALL), b"")
            start = list(islice(chunks, 2))
            return self.add(start) if len(start) < 2 else self._blobs.keep(chain(start, chunks))
        finally:
            os.close(file)


class BlobReader:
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
                if blob != self._blob or not self._can_seek(offset):
                    self._open(name, blob)
                stored = self._read(blob, offset, size)
                offset = self._stream.tell()
            chunk = _unpacked(stored, blob)
            if not chunk:
                raise self._blobs.damage(name, blob)
            size -= len(chunk)
            yield chunk

    def _open(self, name: str, blob: str) -> None:
        self.close()
        # Each frame of a compressed pack is checked as it is unpacked.
        if self._checks and not blob.endswith(_FRAMED) and not self._blobs.is_intact(blob):
            raise self._blobs.damage(name, blob)
        try:
            self._stream = _opened(self._blobs.stored_path(blob), self._buffer)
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
            if blob.endswith(_FRAMED):
                return self._stream.read(int.from_bytes(self._stream.read(_LENGTH)))
            return self._stream.read(min(size, _CHUNK))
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
            if os.path.exists(self.path(sha256)) and self.is_kept_as(start, sha256, len(start[0])):
                return Stored(sha256, 0, len(start[0]), sha256)
        with self.pack() as pack:
            stored = pack.add(chain(start, rest))
        return stored._replace(blob=pack.name)

    def keep_compressed(self, chunks: Iterable[bytes]) -> Stored:
        """Like `keep`, for a large file that is read once and then only waits for a replay."""
        sha256, size = hashlib.sha256(), 0
        with temporary_path(self.scratch) as temporary:
            with _compressor().stream_writer(temporary.open("wb")) as stream:
                for chunk in chunks:
                    sha256.update(chunk)
                    size += len(chunk)
                    stream.write(chunk)
            name = sha256.hexdigest()
            if not self.holds(name, size):
                path = Path(self.path(name + _ZSTD))
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(path)
                path.with_suffix("").unlink(missing_ok=True)  # a damaged plain copy would be read first
                sound_files.add(path.stat(), name)
        return Stored(name, 0, size, name)

    @contextmanager
    def pack(self, is_compressed: bool = False) -> Iterator[Pack]:
        with temporary_path(self.scratch) as temporary:
            with temporary.open("wb", buffering=_SMALL) as stream:
                yield (pack := Pack(self, stream, is_compressed))
            pack.complete(temporary)
            path = Path(self.path(pack.name))
            if not (path.exists() and self._touch(pack.name, pack.size) and _same_bytes(path, temporary)):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(path)
            sound_files.add(path.stat(), _checksum_in(pack.name))

    def is_kept_as(self, chunks: Iterable[bytes], sha256: str, size: int) -> bool:
        """Comparing takes a third of the time of keeping it again."""
        status = self._touch(sha256, size)
        if status is None:
            return False
        is_same = False
        with suppress(zstandard.ZstdError), _opened(self.stored_path(sha256)) as kept:
            is_same = all(kept.read(len(chunk)) == chunk for chunk in chunks) and not kept.read(1)
        if is_same:
            sound_files.add(status, sha256)
        return is_same

    def whole(self, file: Record) -> str:
        """The name of a blob that holds this file alone."""
        return str(file[BLOB]) if file[BLOB] == file["sha256"] else self.keep(self.chunks(file)).sha256

    def open(self, file: Record) -> BinaryIO:
        if file[BLOB] == file["sha256"]:
            return self.open_whole(file["name"], file[BLOB])
        return io.BytesIO(self.content(file))

    def open_whole(self, name: str, blob: str) -> BinaryIO:
        """Opens a blob that holds one file, once it is known to be sound. `name` is for the message."""
        self._require_intact(name, blob)
        path = self.stored_path(blob)
        if not path.endswith(_ZSTD):
            return open(path, "rb")
        # Readers of workbooks and archives must be able to seek.
        unpacked = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
        with _opened(path) as stream:
            shutil.copyfileobj(stream, unpacked, _CHUNK)
        unpacked.seek(0)
        return unpacked

    def content(self, file: Record) -> bytes:
        return b"".join(self.chunks(file))

    def chunks(self, file: Record) -> Iterator[bytes]:
        with closing(BlobReader(self, buffer=0)) as reader:
            yield from reader.chunks(file["name"], file[BLOB], file[OFFSET], file["size"])

    def checked_chunks(self, file: Record) -> Iterator[bytes]:
        """Checks this file alone, by its SHA-256, which also serves in a pack that has no checksum.

        The last chunk is held back until then, so that a damaged file never comes whole.
        """
        sha256 = hashlib.sha256()
        last = b""
        with closing(BlobReader(self, buffer=0, checks=False)) as reader:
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

    def _require_intact(self, name: str, blob: str) -> None:
        if not self.is_intact(blob):
            raise self.damage(name, blob)

    def require_intact(self, files: pl.DataFrame) -> None:
        """Checks the blobs of these files, and touches them for `gc`."""
        for name, blob in files.filter(pl.col(BLOB).is_first_distinct()).select("name", BLOB).iter_rows():
            self._require_intact(name, blob)
            self._touch(blob)

    def is_intact(self, blob: str) -> bool:
        path = self.stored_path(blob)
        checksum = _checksum_in(blob)
        if not checksum:
            return os.path.exists(path)
        work_out = _sha256_of if checksum == blob else checksum_of
        return sound_files.check(path, checksum, partial(work_out, path))

    def damage(self, name: str, blob: str) -> Damaged:
        advice = f"It is the copy of {name}, and a run that reads or makes that file again mends it"
        return Damaged(Path(self.stored_path(blob)), advice)

    def flush(self, blobs: Iterable[str]) -> None:
        paths = [self.stored_path(blob) for blob in blobs]
        flush([*paths, *{os.path.dirname(path) for path in paths}])

    def holds(self, blob: str, size: int) -> bool:
        """Says whether it is there and sound, so that its file need not be fetched again."""
        return self._touch(blob, size) is not None and self.is_intact(blob)

    def _touch(self, blob: str, size: int | None = None) -> os.stat_result | None:
        """Gives None if it is gone, or has another size than this."""
        path = self.stored_path(blob)
        checksum = _checksum_in(blob)
        try:
            is_known = sound_files.has(os.stat(path), checksum)
            os.utime(path)
            status = os.stat(path)
        except FileNotFoundError:
            return None
        if is_known:
            sound_files.add(status, checksum)
        has_size = path.endswith(_ZSTD) or size in (None, status.st_size)
        return status if has_size else None

    def path(self, blob: str) -> str:
        return f"{self.folder}/{blob[:2]}/{blob}"

    def stored_path(self, blob: str) -> str:
        """Gives the path of its compressed form if it has no other."""
        path = self.path(blob)
        if os.path.exists(path):
            return path
        compressed = self.path(blob + _ZSTD)
        return compressed if os.path.exists(compressed) else path


def blob_at(path: Path) -> str:
    return path.name.removesuffix(_ZSTD)


def _opened(path: str, buffer: int = 0) -> BinaryIO:
    file = open(path, "rb", buffer)  # noqa: SIM115
    return zstandard.ZstdDecompressor().stream_reader(file) if path.endswith(_ZSTD) else file


def _checksum_in(blob: str) -> str:
    """It is empty for a pack of home format 1 or 2."""
    if not blob.endswith((_PLAIN, *_FRAMED)):
        return blob
    stem = blob.rpartition(".")[0]
    return stem.partition(".")[2]


def _sha256_of(path: str) -> str:
    with suppress(zstandard.ZstdError), _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]
    return ""


def _same_bytes(first: Path, second: Path) -> bool:
    with first.open("rb") as one, second.open("rb") as other:
        return all(chunk == other.read(len(chunk)) for chunk in chunks_of(one))
