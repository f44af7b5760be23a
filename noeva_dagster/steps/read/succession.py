"""Settles what a copy or a new version of a file means, by the definition and the evidence, or leaves a question."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from noeva_dagster.engine.onward import Keeping, Onward
from noeva_dagster.model.records import file_id_of
from noeva_dagster.state.arriving_files import ArrivingFile, Novelty
from noeva_dagster.state.file_versions import (
    COPY,
    KEEP,
    NEW_VERSION,
    SKIP,
    FileVersion,
    FileVersions,
    Progress,
    Standing,
    Succession,
)
from noeva_dagster.steps.read.evidence import Evidence, Overlap
from noeva_dagster.steps.read.relatives import Relatives, within_limits


@dataclass(frozen=True)
class Policy:
    """What the definition says of one `read` step."""

    only_new: bool
    leaves_copies: bool
    snapshot: bool | None
    standing_answers: Mapping[str, str]
    onward: Onward

    @property
    def is_mirrored(self) -> bool:
        """Says whether the destinations show what is in the source now, and no more."""
        return not (self.only_new or self.onward.keeps_versions)

    @property
    def takes_snapshots(self) -> bool:
        return self.is_mirrored if self.snapshot is None else self.snapshot

    @property
    def asks_about_versions(self) -> bool:
        return self.snapshot is None and self.onward.keeps_versions


class Successions:
    """What is settled here is stored with the versions, so a later change of the definition rewrites no history."""

    def __init__(self, versions: FileVersions, step: str, policy: Policy, evidence: Evidence) -> None:
        self._versions = versions
        self._policy = policy
        self._evidence = evidence
        self._of_step = versions.of_step(step)
        took_snapshots = not policy.only_new if policy.snapshot is None else policy.snapshot
        for version in self._of_step:
            if version.succession == Succession.AS_DEFINED:
                version.succession = Succession.SUPERSEDE if took_snapshots else Succession.ADD
        self._standings = versions.standings()

    def link(self, files: Iterable[ArrivingFile]) -> None:
        """Makes each new version the successor of the one whose name it has taken."""
        predecessors = self._versions.predecessors()
        for file in files:
            earlier = file.displaced
            if earlier is None:
                continue
            if file.novelty is Novelty.RENAMED:
                earlier.succession = Succession.OVERWRITTEN if self._policy.takes_snapshots else None
                continue
            earlier.successor = file.version.origin
            if self._was_delivered(earlier):
                earlier.succession = Succession.UNREAD
                continue
            earlier.succession = self._after_undelivered(earlier, file.version)
            # What the destinations have is the version before it.
            for before in predecessors.get(earlier.origin, ()):
                if self._was_delivered(before):
                    before.successor = file.version.origin
                    before.succession = Succession.UNREAD

    def settle(self, origins: Collection[str]) -> None:
        """Decides what is still open about the versions that a run has."""
        predecessors = self._versions.predecessors()
        for version in self._of_step:
            if version.origin not in origins:
                continue
            if version.copy_of:
                self._settle_copy(version, self._versions[version.copy_of], origins)
            self._settle_predecessors(version, predecessors.get(version.origin, []), origins)
            if self._versions.succession(version) == Succession.EARLIER_WAITS:
                version.succession = self._policy.standing_answers.get(NEW_VERSION, Succession.EARLIER_WAITS)

    def _settle_predecessors(self, later: FileVersion, linked: list[FileVersion], origins: Collection[str]) -> None:
        is_compared = not later.has_arrived or any(earlier.succession == Succession.UNREAD for earlier in linked)
        resembled = self._resembled_by(later, linked, origins) if is_compared else []
        # One that is itself in doubt cannot be given another successor, so the last under the name is asked about.
        free = [earlier for earlier in resembled if self._versions.succession(earlier) in (None, Succession.ADD)]
        for earlier in free:
            earlier.successor = later.origin
            earlier.succession = Succession.UNREAD
        linked = [*linked, *free]
        for earlier in linked:
            if self._is_open(earlier, later):
                earlier.succession = self._after_delivered(earlier, later, has_other_kin=len(linked) > 1)
                if len(free) < len(resembled):
                    earlier.succession = self._asked

    def _resembled_by(
        self, later: FileVersion, linked: Collection[FileVersion], origins: Collection[str]
    ) -> list[FileVersion]:
        """Returns the other files of whose rows `later` has over half, or else the one of which it has the most."""
        if not self._policy.asks_about_versions or later.copy_of:
            return []
        others = (earlier for earlier in self._relatives.before(later) if earlier not in linked)
        candidates = list(within_limits(earlier for earlier in others if self._counts(earlier, origins)))
        if not candidates:
            return []
        shares = {earlier.origin: self._evidence.share_in(earlier, later) for earlier in candidates}
        over_half = [earlier for earlier in candidates if shares[earlier.origin] > 0.5]
        if over_half:
            return over_half
        best = max(candidates, key=lambda earlier: shares[earlier.origin])
        best_of_linked = max((self._evidence.share_in(earlier, later) for earlier in linked), default=0)
        return [best] if shares[best.origin] > best_of_linked else []

    def _counts(self, version: FileVersion, origins: Collection[str]) -> bool:
        """Says whether the version's rows are at the destinations, or on their way there in this run."""
        if self._standings[version.origin] is not Standing.LIVE:
            return False
        return self._was_delivered(version) or version.origin in origins

    @cached_property
    def _relatives(self) -> Relatives:
        return Relatives(self._of_step)

    @property
    def _asked(self) -> str:
        return self._policy.standing_answers.get(NEW_VERSION, Succession.LATER_WAITS)

    def drop_questions_about_gone_copies(self, present: Collection[str]) -> None:
        """In a mirror, deleting the copy is an answer."""
        if not self._policy.is_mirrored:
            return
        for version in self._of_step:
            if version.origin not in present and self._versions.copy_choice(version) is None:
                version.copy_choice = SKIP

    def _was_delivered(self, version: FileVersion) -> bool:
        """A version that waits for an answer counts as delivered, since it may yet be."""
        is_skipped = self._standings.get(version.origin) is Standing.SKIPPED
        return version.has_arrived and not version.is_refused and not is_skipped

    def _is_open(self, earlier: FileVersion, later: FileVersion) -> bool:
        if earlier.succession == Succession.LATER_WAITS:
            return self._versions.succession(earlier) == Succession.LATER_WAITS
        return earlier.succession == Succession.UNREAD or (not later.has_arrived and self._was_delivered(earlier))

    def _settle_copy(self, copy: FileVersion, original: FileVersion, origins: Collection[str]) -> None:
        is_answered = copy.copy_choice is None and self._versions.copy_choice(copy) is not None
        if is_answered or (copy.copy_choice and copy.has_arrived):
            return
        is_original_here = original.origin in origins
        if is_original_here or original.has_arrived:
            copy.copy_choice = self._choice_for_copy(copy, original, is_original_here)
        else:  # the original never came to anything, so this is no copy
            copy.copy_of = None
            copy.copy_choice = None

    def _choice_for_copy(self, copy: FileVersion, original: FileVersion, is_original_here: bool) -> str | None:
        """Gives None if someone must be asked."""
        is_own_past = file_id_of(copy.origin) == file_id_of(original.origin)
        if self._policy.leaves_copies and not is_own_past:
            return SKIP
        still_counts = self._standings[original.origin] in (Standing.LIVE, Standing.HELD)
        comes_twice = is_original_here or (still_counts and not self._policy.is_mirrored)
        if comes_twice and self._policy.onward.counts_copies and self._evidence.has_rows(copy):
            return self._policy.standing_answers.get(COPY)
        return KEEP

    def _after_delivered(self, earlier: FileVersion, later: FileVersion, has_other_kin: bool) -> str:
        policy = self._policy
        if not policy.asks_about_versions:
            return Succession.SUPERSEDE if policy.takes_snapshots else Succession.ADD
        if later.content == earlier.content:  # `copy` asks whether its rows count again
            return Succession.ADD if policy.onward.counts_copies else Succession.SUPERSEDE
        overlap = self._evidence.overlap(earlier, later)
        if overlap is Overlap.UNREAD:
            return Succession.UNREAD
        is_same_file = file_id_of(earlier.origin) == file_id_of(later.origin)  # so that its corrections carry over
        if overlap is Overlap.GREW and is_same_file and policy.onward.can_take_back(earlier.origin):
            return Succession.REPLACE
        if overlap is Overlap.APART and (self._is_further_data or has_other_kin):
            return Succession.ADD
        return self._asked

    def _after_undelivered(self, earlier: FileVersion, later: FileVersion) -> str:
        """The later one goes on at once. The earlier one matters only if a replay should bring it back."""
        policy = self._policy
        is_stranded = earlier.progress == Progress.STRANDED
        would_have_stayed = is_stranded and policy.onward.is_remembered and policy.snapshot is None
        if policy.takes_snapshots and not would_have_stayed:
            return Succession.SUPERSEDE
        if not policy.only_new and policy.snapshot is None and not is_stranded:
            return Succession.SUPERSEDE
        if not (policy.asks_about_versions or is_stranded):
            return Succession.ADD
        overlap = self._evidence.overlap(earlier, later)
        if overlap is Overlap.GREW:
            return Succession.SUPERSEDE
        return Succession.EARLIER_WAITS if policy.asks_about_versions else Succession.ADD

    @property
    def _is_further_data(self) -> bool:
        """`only_new` says that a file with other rows is further data, unless its output would take an old name."""
        return self._policy.only_new and Keeping.BY_NAME not in self._policy.onward.keeping
