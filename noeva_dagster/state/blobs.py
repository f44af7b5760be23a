"""The bytes of files, kept once under a name made from their content."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from noeva_dagster.errors import StepError
from noeva_dagster.records import BLOB, OFFSET, Record
from noeva_dagster.state.staging import temporary_path

_CHUNK = 1 << 20


class Kept(NamedTuple):
    offset: int
    size: int
    sha256: str


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, chunks: Iterable[bytes]) -> Kept:
        """Keep one file. Its blob is named by its SHA-256."""
        return self.keep_together([chunks])[1][0]

    def keep_together(self, files: Iterable[Iterable[bytes]]) -> tuple[str, list[Kept]]:
        """Keep many files in one blob, which is far cheaper than a blob each."""
        kept, offset = [], 0
        with temporary_path(self._folder) as temporary:
            with temporary.open("wb") as blob:
                for chunks in files:
                    sha256, size = hashlib.sha256(), 0
                    for chunk in chunks:
                        sha256.update(chunk)
                        size += blob.write(chunk)
                    kept.append(Kept(offset, size, sha256.hexdigest()))
                    offset += size
            contents = "".join(file.sha256 for file in kept)
            name = contents if len(kept) == 1 else hashlib.sha256(contents.encode()).hexdigest() + ".pack"
            path = self._path(name)
            if not path.is_file() or path.stat().st_size != offset:
                path.parent.mkdir(exist_ok=True)
                temporary.replace(path)
        return name, kept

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
