"""Tells new files from those already taken. It reads a file only if its size and version leave that open."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from noeva_dagster.locations.source import FileChanged, ListedFile, Source, sha256_of
from noeva_dagster.state.file_versions import FileVersion, FileVersions, Progress
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.moves import Move

_Content = tuple[str, str | None]  # a name, and the SHA-256 that it had


class Left(NamedTuple):
    """A file that is not new."""

    file: ListedFile
    size: int
    sha256: str | None  # None if it was too large to read


class NewFileDetector:
    def __init__(
        self, ledger: Ledger, max_size: str, moves: Sequence[Move], *, forgets_moved: bool, clears_source: bool
    ) -> None:
        """`moves` are the unsettled ones. A refused file that was moved away is new if it comes back."""
        self._ledger = ledger
        self._max_size = max_size
        self._clears_source = clears_source
        self.unmoved: dict[_Content, Move] = {(move.name, move.sha256): move for move in moves if not move.has_left}
        self.refused = {(move.name, move.sha256) for move in moves if move.has_left} - self.unmoved.keys()
        self.ledger: dict[str, Any] = ledger.entries()  # by name
        self.entries = self.ledger  # those that make a file not new
        if forgets_moved:
            self.entries = {name: entry for name, entry in self.ledger.items() if (name, entry.sha256) in self.unmoved}
        elif self.refused:
            self.entries = {
                name: entry for name, entry in self.ledger.items() if (name, entry.sha256) not in self.refused
            }

    @property
    def forgotten(self) -> set[str]:
        """Gives the origins of files that were taken and moved away, and are new again if they come back."""
        gone = (entry for name, entry in self.ledger.items() if name not in self.entries)
        return {entry.origin for entry in gone if (entry.name, entry.sha256) not in self.refused}

    def version(self, file: ListedFile, too_large: bool) -> str | None:
        """A file that was too large is new again under another limit."""
        return f"{file.version} over {self._max_size}" if too_large else file.version

    def unchanged(self, file: ListedFile) -> Left | None:
        """Gives None unless the file is known to be unchanged without reading it."""
        entry = self.entries.get(file.name)
        if entry is None or file.version is None:
            return None
        size, sha256, version = entry[1:4]  # by name takes longer, and this runs for each file
        if file.size in (size, None) and version == self.version(file, too_large=sha256 is None):
            return Left(file, size, sha256)
        return None

    def has_taken(self, name: str, sha256: str | None) -> bool:
        entry = self.entries.get(name)
        return entry is not None and sha256 is not None and entry.sha256 == sha256

    def remember(self, files: Sequence[Left]) -> None:
        """Notes the present versions of these unchanged files, so that they are not read a third time."""
        stamps = [(file.name, sha256, file.version) for file, _, sha256 in files if sha256 and file.version]
        self._ledger.seen_again(stamps)

    def remember_as(self, files: Sequence[tuple[Left, FileVersion]]) -> None:
        """Notes that each of these files was taken under another name, as that version."""
        if not files:
            return
        by_origin = {entry.origin: entry for entry in self.ledger.values()}
        entries = []
        for left, version in files:
            original = by_origin.get(version.origin)
            entry = {
                "name": left.file.name,
                "size": left.size,
                "sha256": left.sha256,
                "version": left.file.version,
                "run_id": original.run_id if original else "",
                "as_of": original.as_of if original else 0,
                "arrival": version.arrival,
                "origin": version.origin,
            }
            entries.append(entry)
        self._ledger.note(entries)

    def sort_out(
        self, files: list[ListedFile], source: Source, originals: Collection[FileVersion] = ()
    ) -> tuple[list[ListedFile], list[Left]]:
        """Returns the files that are worth a run's look, and the others. A copy of one of `originals` is not."""
        known = _Originals(originals)
        new = []
        unread = []
        read_again = []
        copies = []
        for file in files:
            unchanged = self.unchanged(file)
            if unchanged:
                unread.append(unchanged)
                continue
            sha256 = self._hash_if_needed(file, source, known.sizes)
            left = Left(file, file.size or 0, sha256)
            original = known.original_of(file.name, sha256)
            if self.has_taken(file.name, sha256):
                read_again.append(left)
            elif original:
                copies.append((left, original))
            else:
                new.append(file._replace(version=file.version or sha256))
        self.remember(read_again)
        self.remember_as(copies)
        return new, [*unread, *read_again, *(copy for copy, _ in copies)]

    def _hash_if_needed(self, file: ListedFile, source: Source, sizes: Collection[int | None]) -> str | None:
        entry = self.entries.get(file.name)
        may_be_unchanged = entry and entry.sha256 and file.size in (entry.size, None)
        may_be_copy = sizes and (file.size is None or file.size in sizes)
        if may_be_unchanged or may_be_copy:
            with suppress(FileChanged):
                return sha256_of(source.chunks(file))
        return None

    def new(
        self, files: list[ListedFile], source: Source, originals: Collection[FileVersion] = ()
    ) -> Iterator[ListedFile]:
        """Yields the files that are worth a run: the new ones, and those that a run would move away."""
        new, others = self.sort_out(files, source, originals)
        yield from new
        yield from (left.file for left in others if self.is_to_be_moved(left))

    def is_to_be_moved(self, left: Left) -> bool:
        move = self.unmoved.get((left.file.name, left.sha256))
        if move is None:
            return self._clears_source
        return bool(move.next_folder)


class _Originals:
    def __init__(self, versions: Collection[FileVersion]) -> None:
        self._by_hash = {version.sha256: version for version in versions}
        self._contents = {(version.name, version.sha256) for version in versions}
        self.sizes = {version.size for version in versions}

    def original_of(self, name: str, sha256: str | None) -> FileVersion | None:
        """Returns the version that has these bytes, unless one had them under this very name."""
        if not sha256 or (name, sha256) in self._contents:
            return None
        return self._by_hash.get(sha256)


def taken_versions(versions: FileVersions, step: str) -> list[FileVersion]:
    """Returns the versions of which `only_new: content` leaves every copy."""
    taken = (version for version in versions.of_step(step) if version.progress == Progress.TAKEN)
    return [version for version in taken if not version.is_refused]
