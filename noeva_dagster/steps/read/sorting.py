"""Sorts the files that a `read` step has into those that go on, those that wait and those that are left out."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import BLOB, ORIGIN, WHY, Record, file_id_of
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.file_versions import FileVersion, FileVersions, Standing, Succession
from noeva_dagster.steps.read.questions import questions_about
from noeva_dagster.steps.read.succession import Policy

_WHY = {
    Standing.SKIPPED: "being a copy",
    Standing.REPLACED: "a later version of it",
    Standing.HELD: "the open question about an earlier version of it",
}


@dataclass
class SortedFiles:
    passed_on: pl.DataFrame
    questions: list[pl.DataFrame] = field(default_factory=list)
    dropped: list[pl.DataFrame] = field(default_factory=list)
    stand_ins: int = 0  # earlier versions that are given in place of one that waits


class FileSorter:
    def __init__(
        self, versions: FileVersions, policy: Policy, origins: set[str], stood_in: Collection[str], context: StepContext
    ) -> None:
        """`stood_in` are the versions that the replayed run gave, though they were no longer in its source."""
        self._stood_in = stood_in
        self._versions = versions
        self._policy = policy
        self._context = context
        self._standings = versions.standings(arriving=origins)
        self._predecessors = versions.predecessors()

    def sorted(self, files: pl.DataFrame) -> SortedFiles:
        result = SortedFiles(files)
        withdrawn: dict[int, Record | None] = {}  # by position, with what stands in for each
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
        again = self._earlier_stand_ins(files, withdrawn.values())
        if withdrawn or again:
            records = (withdrawn.get(at, record) for at, record in enumerate(files.iter_rows(named=True)))
            result.passed_on = pl.DataFrame([*again, *filter(None, records)], files.schema)
            result.stand_ins = len(again) + sum(record is not None for record in withdrawn.values())
        return result

    def _earlier_stand_ins(self, files: pl.DataFrame, standing_in: Iterable[Record | None]) -> list[Record]:
        """A replay has again what stood in for a file that has since been added, or its rows would be lost."""
        wanted = set(self._stood_in) - {record[ORIGIN] for record in standing_in if record}
        if not wanted:
            return []
        by_file_id = {file_id_of(record[ORIGIN]): record for record in files.iter_rows(named=True)}
        stand_ins = []
        for origin in sorted(wanted):
            record = by_file_id.get(file_id_of(origin))
            if record:
                stand_ins.append(self._in_place_of(record, self._versions[origin]))
        return list(filter(None, stand_ins))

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
            predecessors = self._predecessors.get(version.origin, ())
            earlier = [before for before in predecessors if before.has_arrived and not before.has_name]
            if not earlier or self._versions.succession(earlier[-1]) == Succession.ADD:
                return None
            version = earlier[-1]
        return self._in_place_of(record, version)

    def _in_place_of(self, record: Record, version: FileVersion) -> Record | None:
        if self._standings[version.origin] is not Standing.LIVE or version.sha256 is None:
            return None
        if not self._context.run.home.blobs.holds(version.sha256, version.size or 0):
            return None
        return record | {"size": version.size, "sha256": version.sha256, BLOB: version.sha256, ORIGIN: version.origin}

    def source_files(self, names: Mapping[str, str], counted: set[str]) -> dict[str, SourceFile]:
        """`names` has the name of each of the step's files, by origin. `counted` were passed on or refused."""
        since = self._versions.stand_for_since()
        return {
            origin: SourceFile(self._context.key, name, origin in since, since.get(origin, 0), origin in counted)
            for origin, name in names.items()
        }
