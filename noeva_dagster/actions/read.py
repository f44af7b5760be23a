import os
import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import polars as pl
from pydantic import Field

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.errors import Mistake
from noeva_dagster.locations.local_source import Listed, list_files
from noeva_dagster.options import Regex, Size, Text, byte_count, local_only
from noeva_dagster.records import FILE_SCHEMA, Kind, Record, file_frame, file_record, origin_of, unsafe_name
from noeva_dagster.refusals import one_fault, refuse_each
from noeva_dagster.state.blobs import Blobs, chunks_of
from noeva_dagster.threads import map_ahead


class _Taken(NamedTuple):
    name: str
    size: int
    sha256: str | None  # None if it is too large to keep
    modified: datetime | None = None


class Read(Step):
    """Takes files, in name order, and keeps their bytes.

    In a folder it passes over hidden and temporary names (`.part`, `.filepart`, `.tmp`, `.crdownload`, `~$…`), and
    leaves a file that changes while it is read for the next run. A missing source fails; an empty one gives a warning.
    Each file is a record with `name`, `stem`, `size`, `sha256` and `modified`.
    """

    action: Literal["read"] = "read"
    from_: Text | None = Field(None, validation_alias="from", serialization_alias="from")
    """A file or a folder. In Python, `from_`."""
    files: dict[str, str] | None = None
    """Instead of `from`, the files themselves: name, then text."""
    match: Regex | None = None
    """Searched in the relative path. Its named groups become fields of the file and of its rows."""
    recursive: bool = False
    """Looks in subfolders too. Links to folders are not followed."""
    max_size: Size = "2GB"
    """A larger file is refused without being read."""

    takes, gives, refuses = Kind.NOTHING, Kind.FILES, Kind.FILES
    locations = frozenset({"from_"})
    example = r"{name: statements, action: read, from: inbox, match: '_(?P<account>\w+)\.csv$'}"

    def check(self) -> None:
        if (self.from_ is None) == (self.files is None):
            raise Mistake("give either `from` or `files`")
        local_only(self.from_ or "", "from")
        for name in self.files or ():
            if unsafe_name(name):
                raise Mistake("a file's name is a relative path, with no `..`", "files", name)
        for group in self._pattern.groupindex.keys() & FILE_SCHEMA.keys():
            raise Mistake(f"every file has a field `{group}`; give the group another name", "match")

    @property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self.match or "")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        taken = self._from_folder(self.from_, context) if self.from_ else self._inline(context.run.home.blobs)
        files = file_frame([self._record(file) for file in taken], dict.fromkeys(self._pattern.groupindex, pl.String()))
        too_large = f"the file is larger than the limit of {self.max_size}; raise `max_size` to take it"
        faults = {
            position: one_fault("unreadable_file", too_large, f"{file.size:,} bytes")
            for position, file in enumerate(taken)
            if not file.sha256
        }
        return Outcome(files.drop_nulls("sha256"), [refuse_each(files, faults)], records_in=len(taken))

    def _record(self, file: _Taken) -> Record:
        origin = origin_of(self.name, file.name, file.sha256 or f"{file.size:012x}")
        groups = found.groupdict() if (found := self._pattern.search(file.name)) else {}
        return file_record(file.name, file.size, file.sha256, origin, modified=file.modified) | groups

    def _inline(self, blobs: Blobs) -> list[_Taken]:
        texts = sorted((name, text) for name, text in (self.files or {}).items() if self._pattern.search(name))
        return [_Taken(name, *blobs.keep([text.encode()])[2:]) for name, text in texts]

    def _from_folder(self, source: str, context: StepContext) -> list[_Taken]:
        path = context.path(source)
        listed = [file for file in list_files(path, self.recursive) if self._pattern.search(file.name)]
        if not listed:
            context.warn(f"{path} holds no file{f' that matches {self.match}' if self.match else ''}")
        taken = []
        for done, file in enumerate(map_ahead(lambda file: self._take(file, context.run.home.blobs), listed)):
            if file:
                taken.append(file)
            else:
                context.warn(f"{listed[done].name} changed while it was read, and waits for the next run")
            context.progress(done + 1, len(listed))
        return taken

    def _take(self, file: Listed, blobs: Blobs) -> _Taken | None:
        try:
            stream = file.path.open("rb")
        except FileNotFoundError:
            return None
        with stream:
            before = os.fstat(stream.fileno())
            modified = datetime.fromtimestamp(before.st_mtime, UTC)
            if before.st_size > byte_count(self.max_size):
                return _Taken(file.name, before.st_size, None, modified)
            kept = blobs.keep(chunks_of(stream))
            after = os.fstat(stream.fileno())
        unchanged = before.st_mtime_ns == after.st_mtime_ns and before.st_size == after.st_size == kept.size
        return _Taken(file.name, kept.size, kept.sha256, modified) if unchanged else None
