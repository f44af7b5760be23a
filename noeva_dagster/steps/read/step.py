from collections.abc import Callable, Collection, Iterator, Mapping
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
        return self.kind.source(
            replace(self.site(run), remembered=partial(self._remembered, run), skipped=self._archives(run))
        )

    def _archives(self, run: RunContext) -> Collection[str]:
        """The subfolders that files are moved to, or once were: a name such as `done/{{run_date}}` changes."""
        if not (self.after and self.recursive):
            return ()
        source, *folders = self.after.folders(self, run)
        return subfolders(source, [*folders, *self._moves(run).folders(source)], run)

    def _remembered(self, run: RunContext, name: str) -> tuple[str, Callable[[], Iterator[bytes]]] | None:
        entry = self.detector(run).ledger.get(name)
        if entry and entry.version and entry.sha256 and run.home.blobs.holds(entry.sha256, entry.size):
            return entry.version, partial(run.home.blobs.chunks, file_record(name, entry.size, entry.sha256, ""))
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
        """The files of which it leaves every copy."""
        return taken_versions(run.file_versions(), run.key_of(self.name)) if self.only_new == "content" else []

    def _moves(self, run: RunContext) -> Moves:
        return Moves(run.home.operations, run.pipeline, run.key_of(self.name))

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run = context.run
        detector, versions = self.detector(run), run.file_versions()
        policy = Policy(
            only_new=self.takes_only_new,
            leaves_copies=self.only_new == "content",
            snapshot=self.snapshot,
            standing_answers=run.decisions.standing_answers,
            onward=context.position.onward(),
        )
        note = {"folders": self.after.folders(self, run)} if self.after else {}
        finder = Finder(self, policy, detector, versions, context)
        found = finder.in_earlier_run() if self.name in run.rerun.kept_input else self._in_source(finder, context)
        versions.save()
        if note or found.note:
            run.folder.save_note(self.name, {**found.note, **note, "recursive": self.recursive})

        matches = list(map(self.matcher(), (one.file for one in found.taken)))
        files = self._listed(found, matches, detector, context)
        faults = {}
        for at, (taken, match) in enumerate(zip(found.taken, matches, strict=True)):
            if fault := self._fault(taken, match):
                faults[at] = fault
        sorter = FileSorter(versions, policy, set(files[ORIGIN]), self._stood_in(context), context)
        sound = sorter.sorted(files.filter(~pl.int_range(pl.len()).is_in(list(faults))))

        names = dict(pl.concat([files, sound.passed_on]).select(ORIGIN, "name").iter_rows())
        given = {*sound.passed_on[ORIGIN], *files[ORIGIN].gather(list(faults))}
        sources = [(origin, *file) for origin, file in sorter.source_files(names, given).items()]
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

    def _stood_in(self, context: StepContext) -> set[str]:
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
                context.warn(f"{where} holds no file{f' that matches {self.match}' if self.match else ''}")
            return finder.in_source(source, scan)

    def _listed(
        self,
        found: FoundFiles,
        matches: list[Record | SlowPattern | None],
        detector: NewFileDetector,
        context: StepContext,
    ) -> pl.DataFrame:
        """The files as records. Their listing is stored, so that a replay can take them again."""
        taken = found.taken
        groups = (match if isinstance(match, dict) else {} for match in matches)
        is_mail = self.kind.is_mailbox or any(one.file.attached for one in taken)
        told = [DIALECT] if any(one.file.dialect for one in taken) else []
        files = file_frame(
            [one.record(found.origins[one.file.name]) | own for one, own in zip(taken, groups, strict=True)],
            {**(MAIL_FIELDS if is_mail else {}), **dict.fromkeys([*self._pattern().names, *told], pl.String())},
        )
        stamps = pl.Series("version", [detector.version(file, not sha256) for file, _, sha256 in taken], pl.String)
        listing = files.select("name", "size", "sha256", "modified", stamps, pl.col(ORIGIN).cast(pl.String), *told)
        of_mails = attached_columns([one.file for one in taken])
        context.run.folder.save_records(self.name + LISTING_STREAM, listing.hstack(of_mails))
        if self.after:
            save_movable([*taken, *found.left], context)
        return files

    def _fault(self, taken: TakenFile, match: Record | SlowPattern | None) -> Record | None:
        if isinstance(match, SlowPattern):
            return one_fault("unreadable_file", match.cause, match.found)
        if not taken.sha256:
            too_large = f"the file is larger than the limit of {self.max_size}; raise `max_size` to take it"
            return one_fault("unreadable_file", too_large, f"{taken.size:,} bytes")
        damage = taken.file.attached and taken.file.attached.damage
        return one_fault("unreadable_file", damage) if damage else None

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
        if delivered:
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
