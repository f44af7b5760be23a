"""gzip and zip around any input. A member is unpacked whole, and so checked, before any of it is read."""

import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from noeva_dagster.formats.limits import MAX_MEMBERS, MAX_NESTED_ARCHIVES
from noeva_dagster.formats.signatures import GZIP, start_of
from noeva_dagster.formats.zip_members import PIECE, pieces
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.options import byte_count
from noeva_dagster.model.patterns import Pattern

# Hidden files, macOS's metadata, and folders. Some archivers for Windows write backslashes.
_NOT_DATA = re.compile(r"(^|[/\\])(\.|__MACOSX[/\\])|[/\\]$")
_DAMAGE = (
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


class Unpacking:
    """Unpacks one input file. The archives within it share one limit on their size."""

    def __init__(self, limit: str, wanted: str | None, scratch: Path) -> None:
        self._limit = limit
        self._bytes_left = byte_count(limit)
        self._wanted = Pattern(wanted or "", "`members`")
        self._scratch = scratch

    def members(self, stream: BinaryIO, name: str, path: str = "", depth: int = 0) -> Iterator[tuple[str, BinaryIO]]:
        """Yields each file within, and its path there. A plain file is its own one member, with no path."""
        is_gzip = GZIP.matches(start_of(stream))
        is_zip = name.lower().endswith(".zip")  # by its name, since a workbook has the same signature
        if not (is_gzip or is_zip):
            yield path, stream
        elif depth == MAX_NESTED_ARCHIVES:
            raise UnreadableFile(f"archives are nested more than the limit of {MAX_NESTED_ARCHIVES} deep")
        elif is_gzip:
            with self._unpacked(_gzip_pieces(stream)) as inner:
                yield from self.members(inner, name.lower().removesuffix(".gz"), path, depth + 1)
        else:
            yield from self._zip_members(stream, path, depth)

    def _zip_members(self, stream: BinaryIO, path: str, depth: int) -> Iterator[tuple[str, BinaryIO]]:
        with _damage_refused():
            archive = zipfile.ZipFile(stream)
        entries = _entries(archive)
        if not entries:
            raise UnreadableFile("the archive holds no file")
        names = sorted(filter(self._wanted.search, entries))
        if not names:
            raise UnreadableFile("the archive holds no file that fits `members`")
        self._check_size(sum(entries[name].file_size for name in names))
        for name in names:
            with self._unpacked(pieces(archive, entries[name])) as inner:
                yield from self.members(inner, name, f"{path}/{name}", depth + 1)

    @contextmanager
    def _unpacked(self, chunks: Iterator[bytes]) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            with _damage_refused():
                for chunk in chunks:
                    self._check_size(len(chunk))
                    file.write(chunk)
                    self._bytes_left -= len(chunk)
            file.seek(0)
            yield cast(BinaryIO, file)

    def _check_size(self, more: int) -> None:
        if more > self._bytes_left:
            raise UnreadableFile(
                f"unpacked, the file is over the limit of {self._limit}; raise `max_unpacked` to take it"
            )


def _gzip_pieces(stream: BinaryIO) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream) as packed:
        while piece := packed.read(PIECE):
            yield piece


def _entries(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    listed = archive.infolist()
    if len(listed) > MAX_MEMBERS:
        raise UnreadableFile(f"the archive holds more than the limit of {MAX_MEMBERS:,} files; split it")
    # Some archivers write `./a.csv`, which is no hidden file.
    entries = {entry.filename.removeprefix("./"): entry for entry in listed}
    if len(entries) < len(listed):
        raise UnreadableFile("the archive holds one name twice; pack it again with a name for each file")
    return {name: entry for name, entry in entries.items() if name and not _NOT_DATA.search(name)}


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UnreadableFile("the archive is cut short, damaged or has a password", found=str(error)[:80]) from None
