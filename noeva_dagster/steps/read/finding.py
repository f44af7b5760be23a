"""Which files a `read` step has in this run: those of its source, or those that an earlier run kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from noeva_dagster.engine.context import StepContext
from noeva_dagster.locations.local_source import LocalSource
from noeva_dagster.locations.source import Source
from noeva_dagster.locations.stored_source import StoredSource
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import byte_count
from noeva_dagster.model.records import LISTING_STREAM, ORIGIN
from noeva_dagster.state.arriving_files import ArrivingFile, Inbox, SeenFile, identify
from noeva_dagster.state.file_versions import SKIP, FileVersion, FileVersions, Progress
from noeva_dagster.steps.read.detector import Left, NewFileDetector
from noeva_dagster.steps.read.due_moves import looked_at
from noeva_dagster.steps.read.evidence import Evidence
from noeva_dagster.steps.read.options import ReadOptions
from noeva_dagster.steps.read.scan import SourceScan
from noeva_dagster.steps.read.succession import Policy, Successions
from noeva_dagster.steps.read.taking import TakenFile, take_each


@dataclass
class FoundFiles:
    taken: list[TakenFile] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)  # by name
    left: list[Left] = field(default_factory=list)  # an earlier run has finished with these
    untaken: int = 0  # those, and the files that are not ready
    copies: int = 0  # that `only_new: content` leaves
    note: dict[str, Any] = field(default_factory=dict)

    @property
    def has_dialects(self) -> bool:
        return any(taken.file.dialect for taken in self.taken)

    def finished_names(self) -> set[str]:
        return {left.file.name for left in self.left} | {taken.file.name for taken in self.taken}


class Finder:
    """It notes what it finds in `versions`, which the caller saves."""

    def __init__(
        self, step: ReadOptions, policy: Policy, detector: NewFileDetector, versions: FileVersions, context: StepContext
    ) -> None:
        self._step = step
        self._policy = policy
        self._detector = detector
        self._versions = versions
        self._context = context
        self._run = context.run

    def in_source(self, source: Source, scan: SourceScan) -> FoundFiles:
        unchanged = self._unchanged(scan)
        unchanged_names = {left.file.name for left in unchanged}
        wanted = [file for file in scan.ready if file.name not in unchanged_names]
        comparable = self._detector.ledger if isinstance(source, LocalSource) else {}
        read = list(take_each(wanted, source, byte_count(self._step.max_size), self._context, comparable))

        present = {file.name for file in scan.ready} | {file.name for file, _ in scan.young}
        arriving = self._identified(unchanged, read, present)
        self._settle_successions(read, arriving)

        found = self._new_among(read, arriving) if self._policy.only_new else FoundFiles(read)
        found.left += unchanged
        found.origins = {name: file.version.origin for name, file in arriving.items()}
        found.untaken = len(present) - len(found.taken)
        found.copies = self._count_copies(found.left, unchanged_names, arriving)
        found.note = looked_at(scan, found.finished_names(), self._context)
        self._claim(found)
        return found

    def _unchanged(self, scan: SourceScan) -> list[Left]:
        """Returns the files that need not be read."""
        if not self._policy.only_new:
            return []
        return list(filter(None, map(self._detector.unchanged, scan.ready)))

    def _settle_successions(self, read: Sequence[TakenFile], arriving: dict[str, ArrivingFile]) -> None:
        successions = self._successions(read)
        successions.link(arriving.values())
        origins = {file.version.origin for file in arriving.values()}
        successions.settle(origins)
        successions.drop_questions_about_gone_copies(origins)

    def in_earlier_run(self) -> FoundFiles:
        earlier = self._run.rerun.earlier
        assert earlier is not None
        name = earlier.name_of(self._context.key)
        if earlier.report(name) is None:
            self._context.warn(f"run {earlier.run_id[:8]} did not run this step, so it has no file to give")
            return FoundFiles()
        if not earlier.is_ok(name):
            raise StepError(f"run {earlier.run_id[:8]} kept no input for this step")
        listing = earlier.records(name + LISTING_STREAM)
        others = taken_by_others(listing[ORIGIN].to_list(), self._versions, self._policy.only_new, self._run.arrival)
        of_this_arrival = listing.filter(~listing[ORIGIN].is_in(others))
        source = StoredSource(of_this_arrival, self._run.home.blobs)
        matched = self._step.matcher()
        matching = [file for file in source.listing(self._step.recursive) if matched(file) is not None]
        taken = list(take_each(matching, source, byte_count(self._step.max_size), self._context))
        origins = dict(of_this_arrival.select("name", ORIGIN).iter_rows())
        self._successions(taken).settle(set(origins.values()))
        found = FoundFiles(taken, origins, untaken=listing.height - len(taken), note=earlier.note(name))
        self._claim(found)
        return found

    def _identified(
        self, unchanged: Sequence[Left], read: Sequence[TakenFile], present: set[str]
    ) -> dict[str, ArrivingFile]:
        # Of identical files the original is the first mail's, or has the shortest name: `a.csv`, not `a (1).csv`.
        in_order = sorted(read, key=lambda taken: 0 if taken.file.attached else len(taken.file.name))
        seen = [SeenFile(file.name, sha256, size, file.modified) for file, size, sha256 in (*unchanged, *in_order)]
        # A file that was archived, or a mail that was deleted, has not been renamed.
        archived: set[str] = set()
        if self._step.clears_source or self._step.kind.is_mailbox:
            archived = self._detector.ledger.keys() - {name for name, _ in self._detector.refused} - present
        inbox = Inbox(present, archived, self._detector.forgotten, self._policy.is_mirrored)
        return identify(self._versions, self._context.key, self._run.arrival, seen, inbox)

    def _successions(self, read: Sequence[TakenFile]) -> Successions:
        fields = {taken.file.name: taken.dialect_field for taken in read if taken.file.dialect}
        evidence = Evidence(self._policy.onward, self._run.home.blobs, fields)
        return Successions(self._versions, self._context.key, self._policy, evidence)

    def _new_among(self, read: Sequence[TakenFile], arriving: dict[str, ArrivingFile]) -> FoundFiles:
        found = FoundFiles()
        again: list[Left] = []
        under_other_names: list[tuple[Left, FileVersion]] = []
        for taken in read:
            left = Left(*taken)
            version = arriving[taken.file.name].version
            if self._detector.has_taken(taken.file.name, taken.sha256) and version.progress == Progress.TAKEN:
                again.append(left)
            elif self._is_left_as_copy(version):
                original = self._versions[str(version.copy_of)]
                found.left.append(left)
                if original.progress == Progress.TAKEN:
                    under_other_names.append((left, original))
            elif not version.has_arrived or taken.sha256 is None or self._has_come_back(version):
                found.taken.append(taken)
            elif version.progress == Progress.TAKEN:
                found.left.append(left)
                under_other_names.append((left, version))
            elif self._is_finished_by_this_run(version):
                found.left.append(left)
        found.left += again
        self._detector.remember(again)
        self._detector.remember_as(under_other_names)
        return found

    def _is_left_as_copy(self, version: FileVersion) -> bool:
        return self._policy.leaves_copies and version.copy_choice == SKIP

    def _has_come_back(self, version: FileVersion) -> bool:
        """Says whether someone has put the file back from the folder for refused files."""
        if version.progress != Progress.TAKEN:
            return False
        return any(sha256 == version.sha256 for _, sha256 in self._detector.refused)

    def _is_finished_by_this_run(self, version: FileVersion) -> bool:
        return any(earlier_pass.arrival == version.arrival for earlier_pass in self._run.rerun.passes)

    def _count_copies(self, files: Sequence[Left], known: set[str], arriving: dict[str, ArrivingFile]) -> int:
        """Counts the copies, and warns of each once, or for as long as it should have left the source."""
        versions = (arriving[left.file.name].version for left in files)
        copies = list(filter(self._is_left_as_copy, versions))
        for copy in copies:
            if copy.name not in known or self._step.clears_source:
                original = self._versions[str(copy.copy_of)]
                self._context.warn(f"{copy.name} was left, as a copy of {original.name}")
        return len(copies)

    def _claim(self, found: FoundFiles) -> None:
        """The files become this arrival's. Where every run reads every file, each stays with the first that took it."""
        for taken in found.taken:
            origin = found.origins[taken.file.name]
            if origin not in self._versions:
                continue
            version = self._versions[origin]
            is_taken_again = self._policy.only_new and version.arrival != self._run.arrival
            if is_taken_again or not version.has_arrived:
                version.arrival = self._run.arrival
            if is_taken_again and version.has_arrived:
                version.progress = Progress.READ


def taken_by_others(origins: Sequence[str], versions: FileVersions, only_new: bool, arrival: int) -> list[str]:
    """With `only_new` a file belongs to one arrival: the first that gets it to a destination."""
    if not only_new:
        return []
    known = (versions[origin] for origin in origins if origin in versions)
    return [version.origin for version in known if version.has_arrived and version.arrival != arrival]
