"""Every version of every file that was read, and whether its records belong in the destinations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum

import sqlalchemy as sa

from noeva_dagster.model.questions import question_key
from noeva_dagster.model.records import content_of
from noeva_dagster.state.corrections import Correction, answers_among
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import file_versions

NEW_VERSION, COPY = "new_version", "copy"  # the codes of the two questions about a file
KEEP, SKIP = "keep", "skip"  # the answers about a copy


class Progress(StrEnum):
    READ = "read"
    STRANDED = "stranded"  # its run failed before any delivery, and not because of what the files say
    DELIVERED = "delivered"  # some of its run's records may have reached a destination, and the run has not committed
    TAKEN = "taken"


class Succession(StrEnum):
    """What the next file under its name means for a version. The first two are also the answers to `new_version`."""

    ADD = "add"  # both count
    REPLACE = "replace"  # the earlier one is taken out of every destination
    SUPERSEDE = "supersede"  # the later one is a newer snapshot; what was delivered beside it, as by date, stays
    OVERWRITTEN = "overwritten"  # likewise, by another file that was renamed to its name
    LATER_WAITS = "later_waits"  # someone must answer, and the later one is held until then
    EARLIER_WAITS = "earlier_waits"  # likewise, but the earlier one is held, since nothing of it was delivered
    UNREAD = "unread"  # the later one cannot be read, so the two have not been compared
    AS_DEFINED = "as_defined"  # from a home of format 2, until its `read` step says whether it takes snapshots


class Standing(StrEnum):
    LIVE = "live"
    SUPERSEDED = "superseded"
    REPLACED = "replaced"
    HELD = "held"
    SKIPPED = "skipped"

    @property
    def is_withdrawn(self) -> bool:
        """Says whether no destination should have the version's records."""
        return self in (Standing.REPLACED, Standing.HELD, Standing.SKIPPED)


@dataclass(slots=True)
class FileVersion:
    origin: str
    step: str  # the key of the step that read it
    number: int  # versions are numbered as they are first seen
    name: str  # the last that it had
    sha256: str | None  # None if it was too large to read
    size: int | None
    modified: float | None
    arrival: int  # that took it, or that last tried to
    progress: str = Progress.READ
    has_name: bool = True  # no other version has come under its name since
    is_refused: bool = False  # as a whole
    is_out: bool = False  # it was withdrawn, and the destinations have followed
    copy_of: str | None = None
    copy_choice: str | None = None  # None where it takes someone's answer
    successor: str | None = None
    succession: str | None = None

    @property
    def content(self) -> str:
        return bytes_of(self.origin)

    @property
    def has_arrived(self) -> bool:
        """Says whether it belongs to its arrival for good."""
        return self.progress in (Progress.DELIVERED, Progress.TAKEN)


def bytes_of(origin: str) -> str:
    """Returns what is the same in the origins of files with the same bytes, without the `.2` of a repeat."""
    return content_of(origin).partition(".")[0]


_IS_NOT_LEFT = file_versions.c.copy_choice.is_distinct_from(SKIP)
_COLUMNS = [field.name for field in fields(FileVersion)]


class FileVersions:
    """The versions of one pipeline, by origin. One that is changed is stored by `save`."""

    def __init__(self, operations: Operations, pipeline: str, corrections: Iterable[Correction] = ()) -> None:
        self._operations = operations
        self._pipeline = pipeline
        self._answers = answers_among(corrections)
        query = sa.select(*file_versions.c[tuple(_COLUMNS)]).filter_by(pipeline=pipeline)
        with operations.connected() as connection:
            rows = connection.execute(query.order_by(file_versions.c.number)).all()
        self._stored = {row.origin: tuple(row) for row in rows}
        self._versions = {row.origin: FileVersion(*row) for row in rows}

    def __iter__(self) -> Iterator[FileVersion]:
        """Yields the versions in the order of their numbers."""
        return iter(self._versions.values())

    def __getitem__(self, origin: str) -> FileVersion:
        return self._versions[origin]

    def __contains__(self, origin: object) -> bool:
        return origin in self._versions

    def of_step(self, step: str) -> list[FileVersion]:
        return [version for version in self if version.step == step]

    def add(self, version: FileVersion) -> None:
        last = next(reversed(self._versions.values()), None)
        version.number = last.number + 1 if last else 1
        self._versions[version.origin] = version

    def save(self) -> None:
        now = {version.origin: tuple(getattr(version, name) for name in _COLUMNS) for version in self}
        changed = [values for origin, values in now.items() if values != self._stored.get(origin)]
        if changed:
            rows = (dict(zip(_COLUMNS, values, strict=True), pipeline=self._pipeline) for values in changed)
            self._operations.put(file_versions, *rows)
        self._stored = now

    def predecessors(self) -> dict[str, list[FileVersion]]:
        """Gives by origin the versions that came just before it under its name."""
        found = defaultdict(list)
        for version in self:
            if version.successor:
                found[version.successor].append(version)
        return dict(found)

    def stand_for_since(self) -> dict[str, int]:
        """Gives, for each version that takes the place and corrections of others, the arrival of the first."""
        since: dict[str, int] = {}
        for version in self:
            if version.successor and self.succession(version) in (Succession.REPLACE, Succession.SUPERSEDE):
                first = since.get(version.origin, version.arrival)
                since[version.successor] = min(first, since.get(version.successor, first))
        return since

    def copy_choice(self, version: FileVersion) -> str | None:
        """Says whether to keep or skip the version, or None while that is open. One that is no copy is kept."""
        if version.copy_of is None:
            return KEEP
        return version.copy_choice or self._answer(COPY, version.origin)

    def succession(self, earlier: FileVersion) -> str | None:
        """Says what the next version means for this one, with someone's answer in place of a question."""
        if earlier.succession == Succession.LATER_WAITS:
            return self._answer(NEW_VERSION, str(earlier.successor)) or earlier.succession
        if earlier.succession == Succession.EARLIER_WAITS:
            return self._answer(NEW_VERSION, late_question(earlier)) or earlier.succession
        return earlier.succession

    def standings(self, arriving: Collection[str] = (), refused: Collection[str] = ()) -> dict[str, Standing]:
        """Gives each standing by origin. A run names the versions that it has, and those that it refused whole."""
        found = self._held_and_skipped()
        # Newest first, since a version gives way only to one that counts in its turn.
        for version in reversed(self._versions.values()):
            if version.origin not in found:
                found[version.origin] = self._beside_successor(version, found, arriving, refused)
        return found

    def _held_and_skipped(self) -> dict[str, Standing]:
        found: dict[str, Standing] = {}
        waiting: set[str | None] = set()  # for the answer about an earlier version
        for version in self:
            choice = self.copy_choice(version)
            succession = self.succession(version)
            is_in_doubt = choice is None or version.origin in waiting
            if choice == SKIP:
                found[version.origin] = Standing.SKIPPED
            elif is_in_doubt or succession == Succession.EARLIER_WAITS:
                found[version.origin] = Standing.HELD
            passes_doubt_on = choice != SKIP and is_in_doubt and succession == Succession.REPLACE
            if succession == Succession.LATER_WAITS or passes_doubt_on:
                waiting.add(version.successor)
        return found

    def _beside_successor(
        self, version: FileVersion, later: Mapping[str, Standing], arriving: Collection[str], refused: Collection[str]
    ) -> Standing:
        succession = self.succession(version)
        if succession == Succession.OVERWRITTEN:
            return Standing.SUPERSEDED
        if succession not in (Succession.REPLACE, Succession.SUPERSEDE):
            return Standing.LIVE
        successor = self[str(version.successor)]
        if succession != version.succession:  # someone has said so of this very file, whatever becomes of its rows
            is_sound = successor.has_arrived or successor.origin in arriving
        elif successor.origin in arriving:
            is_sound = successor.origin not in refused
        else:
            is_sound = successor.has_arrived and not successor.is_refused
        standing = later[successor.origin]
        counts = standing in (Standing.REPLACED, Standing.SUPERSEDED) or (standing is Standing.LIVE and is_sound)
        if not counts:
            return Standing.LIVE
        return Standing.REPLACED if succession == Succession.REPLACE else Standing.SUPERSEDED

    def _answer(self, code: str, about: str) -> str | None:
        answer = self._answers.get(question_key(code, about))
        return answer.choice if answer else None


def late_question(earlier: FileVersion) -> str:
    """Returns what the question is about, where it is the earlier version that waits."""
    return f"{earlier.origin} {earlier.successor}"


def mark_delivered(operations: Operations, pipeline: str, arrival: int, steps: Collection[str]) -> list[str]:
    """Marks the versions that these steps read in this arrival, and returns those that had no such mark before."""
    progress = file_versions.c.progress
    conditions = (file_versions.c.step.in_(steps), progress.in_([Progress.READ, Progress.STRANDED]), _IS_NOT_LEFT)
    change = file_versions.update().filter_by(pipeline=pipeline, arrival=arrival).where(*conditions)
    with operations.connected() as connection:
        return list(connection.scalars(change.values(progress=Progress.DELIVERED).returning(file_versions.c.origin)))


def unmark_delivered(operations: Operations, pipeline: str, origins: Collection[str]) -> None:
    if origins:
        is_named = file_versions.c.origin == sa.bindparam("its_origin")
        change = file_versions.update().filter_by(pipeline=pipeline).where(is_named).values(progress=Progress.READ)
        with operations.connected() as connection:
            connection.execute(change, [{"its_origin": origin} for origin in origins])


def mark_stranded(operations: Operations, pipeline: str, arrival: int) -> None:
    values = {"progress": Progress.STRANDED}
    operations.update(file_versions, values, _IS_NOT_LEFT, pipeline=pipeline, arrival=arrival, progress=Progress.READ)


def give_up(operations: Operations, pipeline: str, arrival: int) -> None:
    """Makes the arrival's files new again, though some of their records may have been delivered."""
    values = {"progress": Progress.READ}
    operations.update(file_versions, values, pipeline=pipeline, arrival=arrival, progress=Progress.DELIVERED)


def unfinished_arrivals(operations: Operations, pipeline: str, steps: Collection[str]) -> list[int]:
    """Lists the arrivals that were partly delivered, and whose files no run has committed for one of these steps."""
    query = sa.select(file_versions.c.arrival).filter_by(pipeline=pipeline, progress=Progress.DELIVERED)
    with operations.connected() as connection:
        return sorted(connection.scalars(query.where(file_versions.c.step.in_(steps)).distinct()))
