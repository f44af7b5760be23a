from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Asking, FileSource
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.locations.local_source import InlineSource
from noeva_dagster.locations.location import Remembered
from noeva_dagster.locations.source import Source
from noeva_dagster.locations.stored_source import attached_columns
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.patterns import SlowPattern
from noeva_dagster.model.records import DIALECT, LISTING_STREAM, ORIGIN, Kind, Record, file_frame, file_record
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.file_versions import FileVersion, FileVersions, Progress
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.moves import Moves
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.refused_files import refused_files
from noeva_dagster.steps.read import questions
from noeva_dagster.steps.read.after import subfolders
from noeva_dagster.steps.read.detector import NewFileDetector, taken_versions
from noeva_dagster.steps.read.due_moves import DueMoves, save_movable
from noeva_dagster.steps.read.finding import Finder, FoundFiles, taken_by_others
from noeva_dagster.steps.read.moving import move_due_files
from noeva_dagster.steps.read.options import ReadOptions
from noeva_dagster.steps.read.scan import SourceScan
from noeva_dagster.steps.read.sorting import FileSorter
from noeva_dagster.steps.read.succession import Policy
from noeva_dagster.steps.read.taking import MAIL_FIELDS, TakenFile

_SOURCES = ".sources"  # what later steps must know of each file
_SOURCES_SCHEMA = {
    ORIGIN: pl.String,
    "step": pl.String,
    "name": pl.String,
    "replaces": pl.Boolean,
    "since": pl.Int64,
    "is_given": pl.Boolean,
}


class Read(ReadOptions, FileSource, Asking):
    """Takes files, in name order, and keeps their bytes.

    In a folder it passes over hidden and temporary names (`.part`, `.filepart`, `.tmp`, `.crdownload`, `~$…`), and
    leaves a file that changes while it is read for the next run. A missing source fails; an empty one gives a warning.
    Each file is a record with `name`, `stem`, `size`, `sha256` and `modified`. A [mailbox](guides/inboxes.md#a-mailbox)
    gives its attachments in the order of receipt, and they also have `sender`, `subject` and `received`.
    """

    action: Literal["read"] = "read"

    takes, gives, refuses = Kind.NOTHING, Kind.FILES, Kind.FILES
    questions = questions.CHOICES
    example = r"{name: statements, action: read, from: inbox, match: '_(?P<account>\w+)\.csv$'}"

    @property
    def takes_only_new(self) -> bool:
        return self.remembers_files or self.clears_source

    @property
    def keeps_state(self) -> bool:
        return self.takes_only_new

    def source(self, context: StepContext) -> AbstractContextManager[Source]:
        if self.from_ is None or self.kind.source is None:
            return nullcontext(InlineSource(self.files or {}))
        run = context.run
        site = replace(self.site(run), remembered=partial(self._remembered, run), skipped=self._archives(run))
        return self.kind.source(site)

    def _archives(self, run: RunContext) -> Collection[str]:
        """Returns the subfolders that files are moved to, or once were: a name such as `done/{{run_date}}` changes."""
        if not (self.after and self.recursive):
            return ()
        folders = self.after.folders(self, run)
        in_use = self._moves(run).folders(folders.source)
        return subfolders(folders.source, [folders.taken, folders.refused, *in_use], run)

    def _remembered(self, run: RunContext, name: str) -> Remembered | None:
        entry = self.detector(run).ledger.get(name)
        if entry and entry.version and entry.sha256 and run.home.blobs.holds(entry.sha256, entry.size):
            record = file_record(name, entry.size, entry.sha256, "")
            return Remembered(entry.version, partial(run.home.blobs.chunks, record))
        return None

    def scan(self, source: Source) -> SourceScan:
        return SourceScan.of(source, self.matcher(), self.recursive, self.min_age)

    def detector(self, run: RunContext) -> NewFileDetector:
        return NewFileDetector(
            Ledger(run.home.operations, run.pipeline, run.key_of(self.name)),
            self.max_size,
            self._moves(run).unsettled() if self.after else (),
            forgets_moved=self.clears_source and not self.remembers_files,
            clears_source=self.clears_source,
        )

    def originals(self, run: RunContext) -> list[FileVersion]:
        """Returns the files of which the step leaves every copy."""
        return taken_versions(run.file_versions(), run.key_of(self.name)) if self.only_new == "content" else []

    def _moves(self, run: RunContext) -> Moves:
        return Moves(run.home.operations, run.pipeline, run.key_of(self.name))

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run = context.run
        detector = self.detector(run)
        versions = run.file_versions()
        policy = self._policy(context)
        note = {"folders": self.after.folders(self, run)} if self.after else {}
        finder = Finder(self, policy, detector, versions, context)
        found = finder.in_earlier_run() if self.name in run.rerun.kept_input else self._in_source(finder, context)
        versions.save()
        if note or found.note:
            run.folder.save_note(self.name, {**found.note, **note, "recursive": self.recursive})

        matched = self.matcher()
        matches = [matched(taken.file) for taken in found.taken]
        files = self._as_records(found, matches)
        self._save_listing(files, found, detector, context)
        faults = self._faults(found.taken, matches)
        sorter = FileSorter(versions, policy, set(files[ORIGIN]), self._stood_in(context), context)
        sound = sorter.sorted(files.filter(~pl.int_range(pl.len()).is_in(list(faults))))

        names = dict(pl.concat([files, sound.passed_on]).select(ORIGIN, "name").iter_rows())
        counted = {*sound.passed_on[ORIGIN], *files[ORIGIN].gather(list(faults))}
        sources = [(origin, *file) for origin, file in sorter.source_files(names, counted).items()]
        run.folder.save_records(self.name + _SOURCES, pl.DataFrame(sources, _SOURCES_SCHEMA, orient="row"))
        counts = {"files_left": found.untaken, "copies_left": found.copies}
        return Outcome(
            sound.passed_on,
            [refuse_each(files, faults), *sound.questions],
            filtered=len(sound.dropped),
            records_in=files.height + sound.stand_ins,
            dropped=sound.dropped,
            figures={name: count for name, count in counts.items() if count},
        )

    def _policy(self, context: StepContext) -> Policy:
        return Policy(
            only_new=self.takes_only_new,
            leaves_copies=self.only_new == "content",
            snapshot=self.snapshot,
            standing_answers=context.run.decisions.standing_answers,
            onward=context.position.onward(),
        )

    def _stood_in(self, context: StepContext) -> set[str]:
        """Returns the versions that the replayed run passed on, though they were no longer in its source."""
        earlier = context.run.rerun.earlier
        if earlier is None or self.name not in context.run.rerun.kept_input:
            return set()
        name = earlier.name_of(context.key)
        if not earlier.has_records(name + _SOURCES):
            return set()
        return set(earlier.records(name + _SOURCES)[ORIGIN]) - set(earlier.records(name + LISTING_STREAM)[ORIGIN])

    def _in_source(self, finder: Finder, context: StepContext) -> FoundFiles:
        with self.source(context) as source:
            scan = self.scan(source)
            if self.after and not (source.is_folder or self.kind.is_mailbox):
                raise StepError("with `after`, `from` is a folder; name the file in `match`")
            is_cleared = self.clears_source and not scan.unmatched
            if not (scan.ready or scan.young or self.files or is_cleared):
                where = self.places(context.run.paths.working).get("source", "`files`")
                which = f" that matches {self.match}" if self.match else ""
                context.warn(f"{where} holds no file{which}")
            return finder.in_source(source, scan)

    def _as_records(self, found: FoundFiles, matches: Sequence[Record | SlowPattern | None]) -> pl.DataFrame:
        records = []
        for taken, groups in zip(found.taken, matches, strict=True):
            record = taken.record(found.origins[taken.file.name])
            if isinstance(groups, dict):
                record |= groups
            records.append(record)
        fields: dict[str, pl.DataType] = {}
        if self.kind.is_mailbox or any(taken.file.attached for taken in found.taken):
            fields |= MAIL_FIELDS
        fields |= dict.fromkeys(self._pattern().names, pl.String())
        if found.has_dialects:
            fields[DIALECT] = pl.String()
        return file_frame(records, fields)

    def _save_listing(
        self, files: pl.DataFrame, found: FoundFiles, detector: NewFileDetector, context: StepContext
    ) -> None:
        """A replay takes the files again by this listing."""
        versions = [detector.version(taken.file, too_large=not taken.sha256) for taken in found.taken]
        version = pl.Series("version", versions, pl.String)
        listing = files.select("name", "size", "sha256", "modified", version, pl.col(ORIGIN).cast(pl.String))
        if found.has_dialects:
            listing = listing.with_columns(files[DIALECT])
        listing = listing.hstack(attached_columns([taken.file for taken in found.taken]))
        context.run.folder.save_records(self.name + LISTING_STREAM, listing)
        if self.after:
            save_movable([*found.taken, *found.left], context)

    def _faults(self, files: Sequence[TakenFile], matches: Sequence[Record | SlowPattern | None]) -> dict[int, Record]:
        """Returns, by position, why each file that cannot go on is refused."""
        faults = {}
        for at, (taken, match) in enumerate(zip(files, matches, strict=True)):
            attached = taken.file.attached
            if isinstance(match, SlowPattern):
                faults[at] = one_fault("unreadable_file", match.cause, match.found)
            elif not taken.sha256:
                too_large = f"the file is larger than the limit of {self.max_size}; raise `max_size` to take it"
                faults[at] = one_fault("unreadable_file", too_large, f"{taken.size:,} bytes")
            elif attached and attached.damage:
                faults[at] = one_fault("unreadable_file", attached.damage)
        return faults

    def is_outdated(self, run: RunContext) -> bool:
        """The records of a run from a home of format 2 do not say what its files are to each other."""
        assert run.rerun.earlier
        if not run.rerun.earlier.has_records(self.name + _SOURCES):
            return True
        origins = run.rerun.earlier.records(self.name + LISTING_STREAM)[ORIGIN].to_list()
        versions = run.file_versions()
        has_successor = any(origin in versions and versions[origin].successor for origin in origins)
        return has_successor or bool(taken_by_others(origins, versions, self.takes_only_new, run.arrival))

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        if run.folder.has_records(self.name + _SOURCES):
            return {origin: SourceFile(*file) for origin, *file in run.folder.records(self.name + _SOURCES).iter_rows()}
        listing = run.folder.records(self.name + LISTING_STREAM).select(ORIGIN, "name")
        return {origin: SourceFile(run.key_of(self.name), name, replaces=False) for origin, name in listing.iter_rows()}

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        if not delivered:
            return
        listing = run.folder.records(self.name + LISTING_STREAM)
        run.home.blobs.flush(listing["sha256"].drop_nulls())
        run.folder.flush(self.name)
        files = listing.select("name", "size", "sha256", "version", origin=ORIGIN).to_dicts()
        Ledger(operations, run.pipeline, run.key_of(self.name)).take(files, run.folder.run_id, run.arrival)
        self._note_taken(run, operations)
        if self.after:
            DueMoves(self.name, run, operations).note()

    def _note_taken(self, run: RunContext, operations: Operations) -> None:
        versions = FileVersions(operations, run.pipeline)
        refused = refused_files(operations, run.pipeline, run.folder)
        for origin, file in self.source_files(run).items():
            if origin in versions:
                version = versions[origin]
                version.progress = Progress.TAKEN
                version.is_out = not file.is_given
                version.is_refused = file.is_given and origin in refused
        versions.save()

    def after_commit(self, context: StepContext) -> None:
        if self.after:
            move_due_files(self, context)
