"""Decides which of the records in one place a correction is about, where a row or a file has several branches."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import BRANCH, ORIGIN, Record, file_origin
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.dead_letters import record_json
from noeva_dagster.state.refused_records import refused_records


@dataclass(frozen=True, slots=True)
class Candidate:
    """A record of a frame that is in the place of a correction's record, on whichever branch."""

    at: int
    correction: Correction


@dataclass
class _Search:
    """How far the search for a correction's record has got in one file."""

    wanted: list[Record]  # what the records that are still sought said
    branches: set[str | None] = field(default_factory=set)  # those on which one was found


class BranchMatcher:
    """A correction is about the record on the branch that it names.

    That branch may be gone, as after a step was renamed, added or removed, or the correction may name none. It is then
    about the record that says all that its dead letter said. If several do, it takes only one, since the others may be
    good. If none does, it is left unused, and a record that is still bad becomes a dead letter again.
    """

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._searches: dict[tuple[int, str], _Search] = {}  # by correction and origin

    def matches(self, records: pl.DataFrame, candidates: Sequence[Candidate], due: Collection[int]) -> list[Candidate]:
        """The candidates that are their correction's record. Only the corrections in `due` are looked for by what
        their records said. The others wait for a refusal, and must not settle on a good record before that."""
        branches: list[str | None] = [None] * len(candidates)
        if BRANCH in records.columns:
            branches = records[BRANCH].gather(_positions(candidates)).to_list()

        found, strays = [], []
        for candidate, branch in zip(candidates, branches, strict=True):
            correction = candidate.correction
            if correction.branch == branch:
                found.append(candidate)
            elif correction.branch not in self._context.position.branches.possible and correction.first in due:
                strays.append(candidate)
        if not strays:
            return found
        found += self._by_values(records, strays)
        return sorted(found, key=lambda candidate: candidate.at)

    def _by_values(self, records: pl.DataFrame, candidates: Sequence[Candidate]) -> list[Candidate]:
        rows = records[_positions(candidates)]
        # A dead letter is masked, so what is compared with it must be too.
        masked = self._context.masks.frame(rows)
        texts = masked.with_columns(record=record_json(masked))["record"]
        branches = rows.get_column(BRANCH, default=[None] * rows.height)

        found = []
        for candidate, origin, branch, text in zip(candidates, rows[ORIGIN], branches, texts, strict=True):
            if self._is_its_record(candidate.correction, origin, branch, json.loads(text, parse_float=str)):
                found.append(candidate)
        return found

    def _is_its_record(self, correction: Correction, origin: str, branch: str | None, values: Record) -> bool:
        if (correction.first, origin) not in self._searches:
            self._searches[correction.first, origin] = _Search(self._said(correction))
        search = self._searches[correction.first, origin]
        if branch in search.branches:
            return True

        is_new_version = file_origin(origin) != file_origin(correction.origin)
        ignored = self._file_fields - correction.changes.keys() if is_new_version else set()
        for said in search.wanted:
            if all(values.get(name) == said[name] for name in said.keys() - ignored):
                search.wanted.remove(said)
                search.branches.add(branch)
                return True
        return False

    def _said(self, correction: Correction) -> list[Record]:
        if correction.first in self._refused:
            return [json.loads(record, parse_float=str) for record in self._refused[correction.first]]
        # Its run was gone when the home was migrated, so only the values that it replaced are known.
        return [{name: change["old"] for name, change in correction.changes.items()}]

    @cached_property
    def _refused(self) -> dict[int, list[str]]:
        run = self._context.run
        return refused_records(run.home.operations, run.pipeline, run.decisions.last_entry)

    @cached_property
    def _file_fields(self) -> set[str]:
        """The fields that say something of the file, such as its date, and that a new version of it may change."""
        notes = (self._context.run.folder.note(parser) for parser in self._context.position.parsers)
        return {name for note in notes for name in note.get("file_fields", ())}


def _positions(candidates: Sequence[Candidate]) -> pl.Series:
    return pl.Series([candidate.at for candidate in candidates], dtype=pl.UInt32)
