"""What a `read` step would do with each file of its source, and why. Runs, triggers and `noeva files` all ask here."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from noeva_dagster.locations.source import FileChanged, ListedFile, Source
from noeva_dagster.model.options import seconds
from noeva_dagster.state.ledger import Ledger

_TEMPORARY = re.compile(r"(?i)(?:^|/)(?:\.|~\$)|\.(?:part|filepart|tmp|crdownload)(?:/|$)")


@dataclass
class SourceScan:
    temporary: list[ListedFile] = field(default_factory=list)
    unmatched: list[ListedFile] = field(default_factory=list)
    young: list[tuple[ListedFile, float]] = field(default_factory=list)  # with when each is old enough
    ready: list[ListedFile] = field(default_factory=list)  # in name order

    @classmethod
    def of(cls, source: Source, matched: Callable[[str], object], recursive: bool, age: str | None) -> "SourceScan":
        scan, files = cls(), sorted(source.listing(recursive), key=lambda file: file.name)
        min_age, now = seconds(age or "0s"), time.time()
        for file in files:
            if source.is_folder and _TEMPORARY.search(file.name):
                scan.temporary.append(file)
            elif matched(file.name) is None:
                scan.unmatched.append(file)
            elif min_age and (since := file.quiet_since or file.modified) and since + min_age > now:
                scan.young.append((file, since + min_age))
            else:
                scan.ready.append(file)
        return scan


class NewFileDetector:
    """Tells new files from those already taken. It reads a file only if its size and version leave that open."""

    def __init__(self, ledger: Ledger, max_size: str) -> None:
        self._ledger, self._max_size = ledger, max_size
        self.entries: dict[str, Any] = ledger.entries()

    def version(self, file: ListedFile, too_large: bool) -> str | None:
        """A file that was too large is new again under another limit."""
        return f"{file.version} over {self._max_size}" if too_large else file.version

    def is_unchanged(self, file: ListedFile) -> bool:
        entry = self.entries.get(file.name)
        if entry is None or file.version is None:
            return False
        size, sha256, version = entry[1:4]
        return bool(file.size in (size, None) and version == self.version(file, sha256 is None))

    def is_taken(self, file: ListedFile, sha256: str | None) -> bool:
        entry = self.entries.get(file.name)
        return sha256 is not None and entry is not None and entry.sha256 == sha256

    def seen_again(self, files: list[tuple[ListedFile, str]]) -> None:
        self._ledger.seen_again([(file.name, sha256, file.version) for file, sha256 in files if file.version])

    def new(self, files: list[ListedFile], source: Source) -> Iterator[ListedFile]:
        again = []
        for file in files:
            if self.is_unchanged(file):
                continue
            entry = self.entries.get(file.name)
            sha256 = _digest(file, source) if entry and entry.sha256 and file.size in (entry.size, None) else None
            if sha256 and self.is_taken(file, sha256):
                again.append((file, sha256))
            else:
                yield file._replace(version=file.version or sha256)
        self.seen_again(again)


def _digest(file: ListedFile, source: Source) -> str | None:
    sha256 = hashlib.sha256()
    try:
        for chunk in source.chunks(file):
            sha256.update(chunk)
    except FileChanged:
        return None
    return sha256.hexdigest()
