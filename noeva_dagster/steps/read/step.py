from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Literal, NamedTuple

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import RunContext, StepContext
from noeva_dagster.engine.protocols import FileSource
from noeva_dagster.engine.step import Outcome
from noeva_dagster.locations.kept_source import KeptSource
from noeva_dagster.locations.local_source import InlineSource, LocalSource
from noeva_dagster.locations.registry import SourceOptions
from noeva_dagster.locations.source import FileChanged, ListedFile, Source
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Duration, Regex, Size, Text, byte_count
from noeva_dagster.model.patterns import Pattern, SlowPattern
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.model.records import FILE_SCHEMA, ORIGIN, Kind, Record, file_frame, file_record, unsafe_name
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.known_files import identify
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import executions
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.read.scan import NewFileDetector, SourceScan

LISTING = ".listing"  # every file that the step took, the refused ones too


class _Taken(NamedTuple):
    file: ListedFile
    size: int
    sha256: str | None  # None if it is too large to keep

    @property
    def content(self) -> str:
        return self.sha256 or f"{self.size:012x}"


class _TooLarge(Exception):
    pass


def _record(taken: _Taken, origin: str, match: Record | SlowPattern | None) -> Record:
    file, size, sha256 = taken
    modified = None if file.modified is None else datetime.fromtimestamp(file.modified, UTC)
    return file_record(file.name, size, sha256, origin, modified=modified) | (match if isinstance(match, dict) else {})


class Read(SourceOptions, LocationStep, FileSource):
    """Takes files, in name order, and keeps their bytes.

    In a folder it passes over hidden and temporary names (`.part`, `.filepart`, `.tmp`, `.crdownload`, `~$…`), and
    leaves a file that changes while it is read for the next run. A missing source fails; an empty one gives a warning.
    Each file is a record with `name`, `stem`, `size`, `sha256` and `modified`.
    """

    action: Literal["read"] = "read"
    from_: Text | None = Field(None, validation_alias="from", serialization_alias="from")
    """A file, a folder, a [URL](feeds.md#locations), or `amazon:` and a report type. In Python, `from_`."""
    files: dict[str, str] | None = None
    """Instead of `from`, the files themselves: name, then text."""
    match: Regex | None = None
    """Searched in the relative path. Its named groups become fields of the file and of its rows."""
    recursive: bool = False
    """Looks in subfolders too. Links to folders are not followed."""
    min_age: Duration | None = None
    """Leaves a file that was modified more recently, and may still be growing."""
    only_new: bool = False
    """Leaves a file whose content is what this step last took under that name. A file counts as taken once its
    records have reached an enabled delivery and every step on their way has ended `ok`, in a run that did not fail."""
    snapshot: bool | None = None
    """A file replaces the earlier one of its name: it takes over that one's corrections, and its open dead letters
    become `superseded`. By default true, but false with `only_new`."""
    max_size: Size = "2GB"
    """A larger file is refused without being read."""

    takes, gives, refuses = Kind.NOTHING, Kind.FILES, Kind.FILES
    locations = frozenset({"from_"})
    example = r"{name: statements, action: read, from: inbox, match: '_(?P<account>\w+)\.csv$'}"

    def check(self) -> None:
        if (self.from_ is None) == (self.files is None):
            raise OptionError("give either `from` or `files`")
        self.check_location("from")
        for name in self.files or ():
            if unsafe_name(name):
                raise OptionError("a file's name is a relative path, with no `..`", "files", name)
        for group in self._pattern().names & FILE_SCHEMA.keys():
            raise OptionError(f"every file has a field `{group}`; give the group another name", "match")

    def _pattern(self) -> Pattern:
        return Pattern(self.match or "", "`match`")

    def _matcher(self) -> Callable[[str], Record | SlowPattern | None]:
        """For a name: its named groups if it matches, or why that cannot be told."""
        pattern = self._pattern()

        def matched(name: str) -> Record | SlowPattern | None:
            nonlocal pattern
            try:
                return found.groupdict() if (found := pattern.search(name)) else None
            except SlowPattern as problem:
                pattern = self._pattern()
                return problem

        return matched if self.match else lambda _: {}

    @property
    def takes_only_new(self) -> bool:
        return self.only_new is not False

    @property
    def keeps_state(self) -> bool:
        return self.takes_only_new

    def source(self, context: StepContext) -> AbstractContextManager[Source]:
        if self.from_ is None or self.kind.source is None:
            return nullcontext(InlineSource(self.files or {}))
        return self.kind.source(replace(self.site(context.run), remembered=partial(self._remembered, context.run)))

    def _remembered(self, run: RunContext, name: str) -> tuple[str, Callable[[], Iterator[bytes]]] | None:
        entry = self.detector(run).entries.get(name)
        if entry and entry.version and entry.sha256 and run.home.blobs.holds(entry.sha256, entry.size):
            return entry.version, partial(run.home.blobs.chunks, file_record(name, entry.size, entry.sha256, ""))
        return None

    def expected_size(self, run: RunContext) -> int:
        if self.scheme or not self.from_ or self.name in run.kept_input or names_in(self.from_):
            return 0
        if not (path := run.path(self.from_)).exists():  # a task may yet make it
            return 0
        detector, files = self.detector(run), self.scan(LocalSource(path)).ready
        sizes = (file.size or 0 for file in files if not (self.only_new and detector.is_unchanged(file)))
        return sum(size for size in sizes if size <= byte_count(self.max_size))

    def scan(self, source: Source) -> SourceScan:
        return SourceScan.of(source, self._matcher(), self.recursive, self.min_age)

    def detector(self, run: RunContext) -> NewFileDetector:
        return NewFileDetector(Ledger(run.home.operations, run.pipeline, run.key_of(self.name)), self.max_size)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        detector, is_kept = self.detector(context.run), self.name in context.run.kept_input
        taken, origins, left = self._take_kept(context) if is_kept else self._take_new(detector, context)
        matches = list(map(self._matcher(), (one.file.name for one in taken)))
        found = [_record(one, origins[one.file.name], match) for one, match in zip(taken, matches, strict=True)]
        files = file_frame(found, dict.fromkeys(self._pattern().names, pl.String()))
        versions = pl.Series("version", [detector.version(file, not sha256) for file, _, sha256 in taken], pl.String)
        listing = files.select("name", "size", "sha256", "modified", versions, pl.col(ORIGIN).cast(pl.String))
        context.run.folder.save_records(self.name + LISTING, listing)

        too_large = f"the file is larger than the limit of {self.max_size}; raise `max_size` to take it"
        faults = {
            position: one_fault("unreadable_file", too_large, f"{one.size:,} bytes")
            for position, one in enumerate(taken)
            if not one.sha256
        } | {
            position: one_fault("unreadable_file", match.cause, match.found)
            for position, match in enumerate(matches)
            if isinstance(match, SlowPattern)
        }
        sound = files.filter(~pl.int_range(pl.len()).is_in(list(faults)))
        figures = {"files_left": left} if left else {}
        return Outcome(sound, [refuse_each(files, faults)], records_in=len(taken), figures=figures)

    def _take_new(self, detector: NewFileDetector, context: StepContext) -> tuple[list[_Taken], Mapping[str, str], int]:
        """The files, the origin of each by its name, and how many were left."""
        run = context.run
        with self.source(context) as source:
            scan = self.scan(source)
            if not (scan.ready or scan.young or self.files):
                where = self.places(run.working_dir).get("source", "`files`")
                context.warn(f"{where} holds no file{f' that matches {self.match}' if self.match else ''}")
            wanted = [file for file in scan.ready if not (self.only_new and detector.is_unchanged(file))]
            taken = list(self._taken(wanted, source, context))
        present = {file.name for file in (*scan.ready, *(file for file, _ in scan.young))}
        contents = {one.file.name: one.content for one in taken}
        origins = identify(run.home.operations, run.pipeline, context.key, contents, present, run.folder.run_id)
        if self.only_new:
            detector.seen_again(
                [(file, sha256) for file, _, sha256 in taken if sha256 and detector.is_taken(file, sha256)]
            )
            taken = [one for one in taken if not detector.is_taken(one.file, one.sha256)]
        return taken, origins, len(present) - len(taken)

    def _take_kept(self, context: StepContext) -> tuple[list[_Taken], Mapping[str, str], int]:
        run, earlier = context.run, context.run.earlier
        assert earlier is not None
        if earlier.report(name := earlier.name_of(context.key)) is None:
            context.warn(f"run {earlier.run_id[:8]} did not run this step, so it has no file to give")
            return [], {}, 0
        if not earlier.is_ok(name):
            raise StepError(f"run {earlier.run_id[:8]} kept no input for this step")
        listing = earlier.records(name + LISTING)
        own = listing.filter(~pl.col(ORIGIN).is_in(list(self._taken_since(run))))
        source = KeptSource(own, run.home.blobs)
        matched = self._matcher()
        matching = [file for file in source.listing(self.recursive) if matched(file.name) is not None]
        taken = list(self._taken(matching, source, context))
        return taken, dict(own.select("name", ORIGIN).iter_rows()), listing.height - len(taken)

    def _taken_since(self, run: RunContext) -> Collection[str]:
        """Where the run that first read its files did not take them: the origins that other runs have taken since."""
        if not self.only_new:
            return ()
        key, since = run.key_of(self.name), run.home.operations.runs(run.pipeline, executions.c.number >= run.arrival)
        takers = (row for row in reversed(since) if key in (row["committed"] or ()))
        if not (ids := {row["id"] for row in takewhile(lambda row: row["arrival"] != run.arrival, takers)}):
            return ()
        origins = {entry.origin for entry in self.detector(run).entries.values() if entry.run_id in ids}
        for folder in (run.home.run_folder(run.pipeline, run_id) for run_id in ids):
            if folder.has_records(listing := folder.name_of(key) + LISTING):
                origins.update(folder.records(listing)[ORIGIN])
        return origins

    def is_outdated(self, run: RunContext) -> bool:
        taken = self._taken_since(run)
        return bool(
            taken and run.earlier and any(each in taken for each in run.earlier.records(self.name + LISTING)[ORIGIN])
        )

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        key, replaces = run.key_of(self.name), not self.only_new if self.snapshot is None else self.snapshot
        listing = run.folder.records(self.name + LISTING).select(ORIGIN, "name")
        return {origin: SourceFile(key, name, replaces) for origin, name in listing.iter_rows()}

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        if delivered:
            listing = run.folder.records(self.name + LISTING)
            run.home.blobs.flush(listing["sha256"].drop_nulls())
            run.folder.flush(self.name)
            files = listing.drop("modified").rename({ORIGIN: "origin"}).to_dicts()
            Ledger(operations, run.pipeline, run.key_of(self.name)).take(files, run.folder.run_id, run.arrival)

    def _taken(self, files: list[ListedFile], source: Source, context: StepContext) -> Iterator[_Taken]:
        blobs = context.run.home.blobs
        for done, taken in enumerate(map_ahead(lambda file: self._take(file, source, blobs), files, source.at_once)):
            if not isinstance(taken, FileChanged):
                yield taken
            else:
                context.warn(f"{files[done].name} {taken}")
            context.progress(done + 1, len(files))

    def _take(self, file: ListedFile, source: Source, blobs: Blobs) -> _Taken | FileChanged:
        limit, size = byte_count(self.max_size), file.size or 0

        def within_limit() -> Iterator[bytes]:
            nonlocal size
            size = 0
            chunks = source.chunks(file)
            for chunk in chunks:
                if (size := size + len(chunk)) > limit:
                    chunks.close()
                    raise _TooLarge
                yield chunk

        try:
            sha256 = blobs.keep(within_limit()).sha256 if size <= limit else None
        except _TooLarge:
            sha256 = None
        except FileChanged as changed:
            return changed
        return _Taken(file, size, sha256)
