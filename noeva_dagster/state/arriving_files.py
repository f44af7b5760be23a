"""What an arriving file is. Nothing else compares the names or the bytes of files."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from noeva_dagster.model.records import digest, file_id_of
from noeva_dagster.state.file_versions import KEEP, FileVersion, FileVersions, Standing


class Novelty(StrEnum):
    NEW = "new"
    UNCHANGED = "unchanged"
    RENAMED = "renamed"
    COPY = "copy"
    NEW_VERSION = "new version"


@dataclass(frozen=True, slots=True)
class SeenFile:
    name: str
    sha256: str | None  # None if it is too large to read
    size: int
    modified: float | None

    @property
    def content(self) -> str:
        return self.sha256[:12] if self.sha256 else f"{self.size:012x}"


@dataclass(frozen=True, slots=True)
class ArrivingFile:
    novelty: Novelty
    version: FileVersion
    displaced: FileVersion | None = None  # the version that had its name until now


@dataclass(frozen=True)
class Inbox:
    """What is known of a source, besides the files that were read from it."""

    present: Collection[str]  # every name in it
    archived: Collection[str] = ()  # names whose file was moved away after it was taken, and so was not renamed
    forgotten: Collection[str] = ()  # origins that are a new file if they come again
    is_mirrored: bool = True  # the destinations show only what is in it now, so no file can count twice unseen


def identify(
    versions: FileVersions, step: str, arrival: int, files: Sequence[SeenFile], inbox: Inbox
) -> dict[str, ArrivingFile]:
    """Says by name what each file is, and adds the new ones to `versions`, which the caller saves. Of identical files,
    the first is the original."""
    identifier = _Identifier(versions, step, arrival, inbox)
    found = identifier.unchanged(files)
    others = [file for file in files if file.name not in found]
    found |= identifier.renamed(others)
    for file in others:
        if file.name not in found:
            found[file.name] = identifier.added(file)
    return found


class _Identifier:
    def __init__(self, versions: FileVersions, step: str, arrival: int, inbox: Inbox) -> None:
        self._versions = versions
        self._step = step
        self._arrival = arrival
        self._inbox = inbox
        self._standings = versions.standings()
        of_step = versions.of_step(step)
        self._by_name = {version.name: version for version in of_step if version.has_name}
        self._file_ids = {file_id_of(version.origin) for version in of_step}
        self._here: set[str] = set()  # the origins that have been found among the files
        self._by_content: dict[str, list[FileVersion]] = defaultdict(list)
        for version in of_step:
            self._by_content[version.content].append(version)

    def unchanged(self, files: Sequence[SeenFile]) -> dict[str, ArrivingFile]:
        found = {}
        for file in files:
            version = self._by_name.get(file.name)
            if version is None or version.content != file.content:
                continue
            is_very_same = file.modified is not None and file.modified == version.modified
            if version.origin in self._inbox.forgotten and not is_very_same:
                continue
            if self._outlived_its_original(version):
                continue
            version.sha256 = file.sha256
            version.size = file.size
            version.modified = file.modified
            self._here.add(version.origin)
            found[file.name] = ArrivingFile(Novelty.UNCHANGED, version)
        return found

    def _is_unwanted_copy(self, version: FileVersion) -> bool:
        """Says whether it is a copy in a mirrored source, and nobody has said to keep it."""
        return self._inbox.is_mirrored and self._versions.copy_choice(version) != KEEP

    def _outlived_its_original(self, version: FileVersion) -> bool:
        """Someone who was asked about a copy may delete either file. The one that stays is then the original."""
        if version.copy_of is None or not self._is_unwanted_copy(version):
            return False
        original = self._versions[version.copy_of]
        return original.has_name and original.name not in self._inbox.present

    def renamed(self, files: Sequence[SeenFile]) -> dict[str, ArrivingFile]:
        """A file was renamed if its bytes were last seen under a name that no longer has them."""
        changed_names = {file.name for file in files}
        moves = {}
        for file in files:
            for version in self._by_content.get(file.content, ()):
                if self._may_have_become(version, file, changed_names):
                    self._here.add(version.origin)
                    moves[file] = version
                    break
        for version in moves.values():
            del self._by_name[version.name]
        found = {}
        for file, version in moves.items():
            displaced = self._free_name(file.name)
            version.name = file.name
            version.modified = file.modified
            self._by_name[file.name] = version
            found[file.name] = ArrivingFile(Novelty.RENAMED, version, displaced)
        return found

    def _may_have_become(self, version: FileVersion, file: SeenFile, changed_names: Collection[str]) -> bool:
        if not version.has_name or version.origin in self._here or version.name == file.name:
            return False
        if self._is_unwanted_copy(version):
            return False
        is_still_there = version.name in self._inbox.present and version.name not in changed_names
        if is_still_there or version.name in self._inbox.archived:
            return False
        # A renamed file keeps its time. Another day's file with the same bytes does not.
        must_prove = not self._inbox.is_mirrored and version.has_arrived and not version.is_refused
        return not must_prove or version.modified in (None, file.modified)

    def added(self, file: SeenFile) -> ArrivingFile:
        displaced = self._free_name(file.name)
        file_id = file_id_of(displaced.origin) if displaced else self._free_file_id(file.name)
        original = self._original_of(file)
        origin = self._free_origin(f"{file_id}-{file.content}")
        version = FileVersion(origin, self._step, 0, file.name, file.sha256, file.size, file.modified, self._arrival)
        version.copy_of = original.origin if original else None
        self._versions.add(version)
        self._by_name[file.name] = version
        self._by_content[file.content].append(version)
        self._here.add(origin)
        if original:
            return ArrivingFile(Novelty.COPY, version, displaced)
        return ArrivingFile(Novelty.NEW_VERSION if displaced else Novelty.NEW, version, displaced)

    def _original_of(self, file: SeenFile) -> FileVersion | None:
        """One that is here wins over one that has gone, and one that still counts over one that was replaced."""

        def preference(version: FileVersion) -> tuple[bool, bool]:
            return version.origin in self._here, self._standings.get(version.origin) is Standing.LIVE

        candidates = [
            version
            for version in self._by_content.get(file.content, ())
            if version.origin in self._here or (version.has_arrived and not version.is_refused)
            if self._versions.copy_choice(version) == KEEP
        ]
        if file.sha256 is None:  # it was too large to read, so only its size is known
            return None
        return max(candidates, key=preference, default=None)

    def _free_name(self, name: str) -> FileVersion | None:
        """Takes the name from the version that has it, and returns that version."""
        version = self._by_name.pop(name, None)
        if version:
            version.has_name = False
        return version

    def _free_file_id(self, name: str) -> str:
        """A file takes its id along when it is renamed, so the next one under its first name needs another."""
        file_id = digest(self._step, name)
        attempt = 0
        while file_id in self._file_ids:
            attempt += 1
            file_id = digest(self._step, name, str(attempt))
        self._file_ids.add(file_id)
        return file_id

    def _free_origin(self, wanted: str) -> str:
        origin = wanted
        number = 1
        while origin in self._versions:
            number += 1
            origin = f"{wanted}.{number}"
        return origin
