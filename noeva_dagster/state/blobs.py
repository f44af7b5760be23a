"""The bytes of files, kept once under a name made from their content."""

import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from noeva_dagster.errors import StepError
from noeva_dagster.records import BLOB, OFFSET, Record
from noeva_dagster.state.staging import temporary_path

_CHUNK = 1 << 20


class Stored(NamedTuple):
    blob: str | None  # None in a pack, which gets its name only once it is complete
    offset: int
    size: int
    sha256: str


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


class Pack:
    """Many files in one blob, which is far cheaper than a blob each. Any thread may add to it."""

    def __init__(self, blobs: "Blobs", stream: BinaryIO) -> None:
        self._blobs, self._stream, self._lock = blobs, stream, threading.Lock()
        self._digests: list[str] = []
        self.size = 0

    @property
    def name(self) -> str:
        """A blob of one file is named by that file's SHA-256."""
        contents = "".join(self._digests)
        return contents if len(self._digests) == 1 else hashlib.sha256(contents.encode()).hexdigest() + ".pack"

    def add(self, chunks: Iterable[bytes]) -> Stored:
        with self._lock:
            sha256, offset = hashlib.sha256(), self.size
            for chunk in chunks:
                sha256.update(chunk)
                self.size += self._stream.write(chunk)
            self._digests.append(sha256.hexdigest())
            return Stored(None, offset, self.size - offset, self._digests[-1])

    def add_file(self, path: str) -> Stored:
        """A large file gets a blob of its own, and so keeps no other thread waiting."""
        with io.FileIO(path) as file:
            if os.fstat(file.fileno()).st_size > _CHUNK:
                return self._blobs.keep(chunks_of(file))
            return self.add([file.readall()])


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, chunks: Iterable[bytes]) -> Stored:
        with self.pack() as pack:
            return pack.add(chunks)._replace(blob=pack.name)

    @contextmanager
    def pack(self) -> Iterator[Pack]:
        with temporary_path(self._folder) as temporary:
            with temporary.open("wb") as stream:
                yield (pack := Pack(self, stream))
            path = self._path(pack.name)
            if not path.is_file() or path.stat().st_size != pack.size:
                path.parent.mkdir(exist_ok=True)
                temporary.replace(path)

    def open(self, file: Record) -> BinaryIO:
        if file[BLOB] == file["sha256"]:
            return self._path(file[BLOB]).open("rb")
        with self.reader() as chunks:
            return io.BytesIO(b"".join(chunks(file)))

    @contextmanager
    def reader(self) -> Iterator[Callable[[Record], Iterator[bytes]]]:
        """For reading files one after another: those kept together share one open blob."""
        with ExitStack() as opened:

            @lru_cache(maxsize=1)
            def blob_named(name: str) -> BinaryIO:
                opened.close()
                return opened.enter_context(self._path(name).open("rb"))

            def chunks(file: Record) -> Iterator[bytes]:
                blob, left = blob_named(file[BLOB]), file["size"]
                blob.seek(file[OFFSET])
                while left:
                    if not (chunk := blob.read(min(left, _CHUNK))):
                        raise StepError(f"the stored copy of {file['name']} is cut short: {blob.name}")
                    left -= len(chunk)
                    yield chunk

            yield chunks

    def _path(self, blob: str) -> Path:
        return self._folder.joinpath(blob[:2], blob)
