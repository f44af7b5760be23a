import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple

import polars as pl
from pydantic import Field

from noeva_dagster.actions.context import RunContext, StepContext
from noeva_dagster.actions.located import FOLDERS, Located
from noeva_dagster.actions.step import Outcome
from noeva_dagster.actions.survey import Novelty, Survey
from noeva_dagster.errors import Mistake, StepError
from noeva_dagster.locations.kept_source import KeptSource
from noeva_dagster.locations.local_source import InlineSource, LocalSource
from noeva_dagster.locations.source import Changed, Listed, Source
from noeva_dagster.options import Duration, Regex, Size, Text, byte_count
from noeva_dagster.placeholders import names_in
from noeva_dagster.records import FILE_SCHEMA, ORIGIN, Kind, Record, file_frame, file_record, origin_of, unsafe_name
from noeva_dagster.refusals import one_fault, refuse_each
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.dead_letters import settle
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.operations import Operations
from noeva_dagster.threads import map_ahead

LISTING = ".listing"  # every file that the step took, the refused ones too


class _Taken(NamedTuple):
    file: Listed
    size: int
    sha256: str | None  # None if it is too large to keep


class _TooLarge(Exception):
    pass


class Read(Located):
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
    """Leaves a file whose content is what this step last took under that name. A file counts as taken once every step
    that its records reach has ended `ok`, in a run that did not fail."""
    snapshot: bool | None = None
    """A file replaces the earlier one of its name, whose open dead letters become `superseded`. By default true, but
    false with `only_new`."""
    max_size: Size = "2GB"
    """A larger file is refused without being read."""

    takes, gives, refuses = Kind.NOTHING, Kind.FILES, Kind.FILES
    locations = frozenset({"from_"})
    example = r"{name: statements, action: read, from: inbox, match: '_(?P<account>\w+)\.csv$'}"

    def check(self) -> None:
        if (self.from_ is None) == (self.files is None):
            raise Mistake("give either `from` or `files`")
        self.check_location(self.location, "from", ("amazon",))
        for name in self.files or ():
            if unsafe_name(name):
                raise Mistake("a file's name is a relative path, with no `..`", "files", name)
        for group in self.pattern.groupindex.keys() & FILE_SCHEMA.keys():
            raise Mistake(f"every file has a field `{group}`; give the group another name", "match")

    @property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.match or "")

    @property
    def takes_only_new(self) -> bool:
        return self.only_new is not False

    def source(self, context: StepContext) -> AbstractContextManager[Source]:
        if context.run.is_replay and (earlier := context.run.earlier):
            if not earlier.is_ok(self.name):
                raise StepError(f"run {earlier.run_id[:8]} kept no input for this step")
            return nullcontext(KeptSource(earlier.records(self.name + LISTING), context.run.home.blobs))
        if self.scheme in FOLDERS:
            return self.remote_folder(context)
        if self.scheme == "amazon":
            from noeva_dagster.locations import amazon

            return amazon.connect(self.site(context), context.run.secrets)
        if self.scheme:
            from noeva_dagster.locations import web

            return web.connect(self.site(context), partial(self._remembered, context.run))
        return nullcontext(LocalSource(context.path(self.from_)) if self.from_ else InlineSource(self.files or {}))

    def _remembered(self, run: RunContext, name: str) -> tuple[str, Callable[[], Iterator[bytes]]] | None:
        entry = self.novelty(run).entries.get(name)
        if entry and entry.version and entry.sha256 and run.home.blobs.holds(entry.sha256, entry.size):
            return entry.version, partial(run.home.blobs.chunks, file_record(name, entry.size, entry.sha256, ""))
        return None

    def expected_size(self, run: RunContext) -> int:
        if self.scheme or not self.from_ or run.is_replay or names_in(self.from_):
            return 0
        if not (path := run.path(self.from_)).exists():  # a task may yet make it
            return 0
        novelty, files = self.novelty(run), Survey.of(self, LocalSource(path)).ready
        sizes = (file.size or 0 for file in files if not (self.only_new and novelty.is_unchanged(file)))
        return sum(size for size in sizes if size <= byte_count(self.max_size))

    def novelty(self, run: RunContext) -> Novelty:
        return Novelty(Ledger(run.home.operations, run.pipeline, self.name), self.max_size)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        if context.run.is_replay and (self.only_new or self.min_age):  # both were applied when the files were taken
            return self.model_copy(update={"only_new": False, "min_age": None}).run(records, context)
        novelty = self.novelty(context.run)
        with self.source(context) as source:
            survey = Survey.of(self, source)
            if not (survey.ready or survey.young or self.files or context.run.is_replay):
                where = self.places(context.run.working_dir).get("source", "`files`")
                context.warn(f"{where} holds no file{f' that matches {self.match}' if self.match else ''}")
            wanted = [file for file in survey.ready if not (self.only_new and novelty.is_unchanged(file))]
            taken = list(self._taken(wanted, source, context))
        if self.only_new:
            novelty.seen_again(
                [(file, sha256) for file, _, sha256 in taken if sha256 and novelty.is_taken(file, sha256)]
            )
            taken = [one for one in taken if not novelty.is_taken(one.file, one.sha256)]
        files = file_frame([self._record(one) for one in taken], dict.fromkeys(self.pattern.groupindex, pl.String()))
        versions = pl.Series("version", [novelty.version(file, not sha256) for file, _, sha256 in taken], pl.String)
        listing = files.select("name", "size", "sha256", "modified", versions, pl.col(ORIGIN).cast(pl.String))
        context.run.folder.save_records(self.name + LISTING, listing)

        too_large = f"the file is larger than the limit of {self.max_size}; raise `max_size` to take it"
        faults = {
            position: one_fault("unreadable_file", too_large, f"{one.size:,} bytes")
            for position, one in enumerate(taken)
            if not one.sha256
        }
        left = len(survey.ready) + len(survey.young) - len(taken)
        figures = {"files_left": left} if left else {}
        return Outcome(files.drop_nulls("sha256"), [refuse_each(files, faults)], records_in=len(taken), figures=figures)

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        if not delivered:
            return
        listing = run.folder.records(self.name + LISTING)
        run.home.blobs.flush(listing["sha256"].drop_nulls())
        run.folder.flush(self.name)
        ledger = Ledger(operations, run.pipeline, self.name)
        latest = ledger.take(listing.drop(ORIGIN, "modified").to_dicts(), run.folder.run_id, run.age.as_of.timestamp())
        replaces = not self.only_new if self.snapshot is None else self.snapshot
        origins = {origin: replaces and name in latest for name, origin in listing.select("name", ORIGIN).iter_rows()}
        settle(operations, run.pipeline, run.folder.run_id, lambda: origins)

    def _record(self, taken: _Taken) -> Record:
        file, size, sha256 = taken
        origin = origin_of(self.name, file.name, sha256 or f"{size:012x}")
        modified = None if file.modified is None else datetime.fromtimestamp(file.modified, UTC)
        groups = found.groupdict() if (found := self.pattern.search(file.name)) else {}
        return file_record(file.name, size, sha256, origin, modified=modified) | groups

    def _taken(self, files: list[Listed], source: Source, context: StepContext) -> Iterator[_Taken]:
        blobs = context.run.home.blobs
        for done, taken in enumerate(map_ahead(lambda file: self._take(file, source, blobs), files, source.at_once)):
            if not isinstance(taken, Changed):
                yield taken
            else:
                context.warn(f"{files[done].name} {taken}")
            context.progress(done + 1, len(files))

    def _take(self, file: Listed, source: Source, blobs: Blobs) -> _Taken | Changed:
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
        except Changed as changed:
            return changed
        return _Taken(file, size, sha256)
