"""Keeps files as blobs, and gives them back."""

import hashlib
import io
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import zstandard

from noeva_dagster.model.records import BLOB, OFFSET, Record
from noeva_dagster.state.blobs.folder import BlobFolder
from noeva_dagster.state.blobs.forms import (
    CHUNK_SIZE,
    SMALL_SIZE,
    ZSTD,
    checksum_in,
    chunks_of,
    new_compressor,
    open_stored,
)
from noeva_dagster.state.blobs.packs import Pack, Stored
from noeva_dagster.state.blobs.reader import BlobReader
from noeva_dagster.state.checksums import sound_files
from noeva_dagster.state.staging import temporary_path


class Blobs(BlobFolder):
    """A blob that is kept again is compared, so that a damaged one is mended, and touched, so that `gc` spares it."""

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
        sha256 = hashlib.sha256()
        size = 0
        with temporary_path(self.scratch) as temporary:
            with new_compressor().stream_writer(temporary.open("wb")) as stream:
                for chunk in chunks:
                    sha256.update(chunk)
                    size += len(chunk)
                    stream.write(chunk)
            name = sha256.hexdigest()
            if not self.holds(name, size):
                path = Path(self.path(name + ZSTD))
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(path)
                path.with_suffix("").unlink(missing_ok=True)  # a damaged plain copy would be read first
                sound_files.add(path.stat(), name)
        return Stored(name, 0, size, name)

    @contextmanager
    def pack(self, is_compressed: bool = False) -> Iterator[Pack]:
        with temporary_path(self.scratch) as temporary:
            with temporary.open("wb", buffering=SMALL_SIZE) as stream:
                pack = Pack(self.keep, stream, is_compressed)
                yield pack
            pack.complete(temporary)
            path = Path(self.path(pack.name))
            is_there = path.exists() and self._touch(pack.name, pack.size) is not None
            if not (is_there and _same_bytes(path, temporary)):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(path)
            sound_files.add(path.stat(), checksum_in(pack.name))

    def is_kept_as(self, chunks: Iterable[bytes], sha256: str, size: int) -> bool:
        """Says whether the blob with this SHA-256 has these bytes. That takes a third of the time of keeping them."""
        status = self._touch(sha256, size)
        if status is None:
            return False
        is_same = False
        with suppress(zstandard.ZstdError), open_stored(self.stored_path(sha256)) as stored:
            is_same = all(stored.read(len(chunk)) == chunk for chunk in chunks) and not stored.read(1)
        if is_same:
            sound_files.add(status, sha256)
        return is_same

    def whole(self, file: Record) -> str:
        """Returns the name of a blob that holds this file alone, and makes one if it lies in a pack."""
        return str(file[BLOB]) if file[BLOB] == file["sha256"] else self.keep(self.chunks(file)).sha256

    def open(self, file: Record) -> BinaryIO:
        if file[BLOB] == file["sha256"]:
            return self.open_whole(file["name"], file[BLOB])
        return io.BytesIO(self.content(file))

    def open_whole(self, name: str, blob: str) -> BinaryIO:
        """Opens a blob that holds one file, once it is known to be sound. `name` is for the message."""
        self._require_intact(name, blob)
        path = self.stored_path(blob)
        if not path.endswith(ZSTD):
            return open(path, "rb")
        # Readers of workbooks and archives must be able to seek.
        unpacked = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
        with open_stored(path) as stream:
            shutil.copyfileobj(stream, unpacked, CHUNK_SIZE)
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


def _same_bytes(first: Path, second: Path) -> bool:
    with first.open("rb") as one, second.open("rb") as other:
        return all(chunk == other.read(len(chunk)) for chunk in chunks_of(one))
