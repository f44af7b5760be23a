"""Sorts the files that a `read` step has into those that go on, those that wait and those that are left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import BLOB, ORIGIN, WHY, Record
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.file_versions import FileVersion, FileVersions, Standing, Succession
from noeva_dagster.steps.read.questions import questions_about
from noeva_dagster.steps.read.succession import Policy

_WHY = {
    Standing.SKIPPED: "being a copy",
    Standing.REPLACED: "a later version of it",
    Standing.HELD: "the open question about an earlier version of it",
}
_STANDS_FOR = (Succession.REPLACE, Succession.SUPERSEDE)


@dataclass
class SortedFiles:
    given: pl.DataFrame
    questions: list[pl.DataFrame] = field(default_factory=list)
    dropped: list[pl.DataFrame] = field(default_factory=list)
    stand_ins: int = 0  # earlier versions that are given in place of one that waits


class FileSorter:
    def __init__(self, versions: FileVersions, policy: Policy, origins: set[str], context: StepContext) -> None:
        self._versions = versions
        self._policy = policy
        self._context = context
        self._standings = versions.standings(arriving=origins)
        self._predecessors = versions.predecessors()

    def sorted(self, files: pl.DataFrame) -> SortedFiles:
        result = SortedFiles(files)
        withdrawn = {}
        for at, origin in enumerate(files[ORIGIN]):
            if origin not in self._versions:
                continue
            question = self._open_question(self._versions[origin], files, at)
            standing = self._standings[origin]
            if question is not None:
                result.questions.append(question)
            elif standing.is_withdrawn:
                result.dropped.append(files[at].with_columns(pl.lit(_WHY[standing]).alias(WHY)))
            else:
                continue
            withdrawn[at] = self._stand_in(self._versions[origin], files.row(at, named=True))
        if withdrawn:
            records = (withdrawn.get(at, record) for at, record in enumerate(files.iter_rows(named=True)))
            result.given = pl.DataFrame([record for record in records if record], files.schema)
            result.stand_ins = sum(record is not None for record in withdrawn.values())
        return result

    def _open_question(self, version: FileVersion, files: pl.DataFrame, at: int) -> pl.DataFrame | None:
        predecessors = self._predecessors.get(version.origin, ())
        for question in questions_about(version, predecessors, self._versions):
            if self._context.answers.to(question, files.row(at, named=True)) is None:
                return question.as_refused(files[at])
        return None

    def _stand_in(self, version: FileVersion, record: Record) -> Record | None:
        """Where every run reads every file, the last version that counts is read while the next one waits."""
        if self._policy.only_new:
            return None
        while self._standings[version.origin] is Standing.HELD:
            earlier = [each for each in self._predecessors.get(version.origin, ()) if each.has_arrived]
            if not earlier or self._versions.succession(earlier[0]) == Succession.ADD:
                return None
            version = earlier[0]
        if self._standings[version.origin] is not Standing.LIVE or version.sha256 is None:
            return None
        if not self._context.run.home.blobs.holds(version.sha256, version.size or 0):
            return None
        return record | {"size": version.size, "sha256": version.sha256, BLOB: version.sha256, ORIGIN: version.origin}

    def source_files(self, names: Mapping[str, str], given: set[str]) -> dict[str, SourceFile]:
        """`names` has the name of each of the step's files, by origin."""
        since = self._first_arrivals()
        found = {}
        for origin, name in names.items():
            successions = [self._versions.succession(each) for each in self._predecessors.get(origin, ())]
            replaces = any(each in _STANDS_FOR for each in successions)
            found[origin] = SourceFile(self._context.key, name, replaces, since.get(origin, 0), origin in given)
        return found

    def _first_arrivals(self) -> dict[str, int]:
        """For a version that follows another: the arrival of the first in the line that it stands for."""
        since: dict[str, int] = {}
        for version in self._versions:
            earlier = self._predecessors.get(version.origin, ())
            replaced = [each for each in earlier if self._versions.succession(each) in _STANDS_FOR]
            if earlier:
                since[version.origin] = min((since.get(each.origin, 0) for each in replaced), default=version.arrival)
        return since
