"""Where the destinations are behind the files and the corrections. Replays, runs and `noeva status` all ask here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from noeva_dagster.model.errors import counted
from noeva_dagster.model.records import file_id_of, file_origin
from noeva_dagster.state.closing import SUPERSEDED
from noeva_dagster.state.corrections import ANSWERED, FIXED, Correction
from noeva_dagster.state.file_versions import (
    COPY,
    NEW_VERSION,
    SKIP,
    FileVersion,
    FileVersions,
    Progress,
    Standing,
    Succession,
)
from noeva_dagster.state.gaps import ACCEPT, GAP
from noeva_dagster.state.home import Home
from noeva_dagster.state.manifest import all_outputs
from noeva_dagster.state.shares import Shares, latest_shares
from noeva_dagster.state.tables import dead_letter_batches, shares

_LEAVING_AS_IT_IS = {(GAP, ACCEPT), (COPY, SKIP)}  # answers that change no destination


@dataclass(frozen=True)
class Due:
    """One reason to take an arrival again."""

    arrival: int
    run_id: str | None  # whose input a replay would take; None if none is kept
    reason: str  # in words
    corrections: Sequence[Correction] = ()
    is_pressing: bool = True  # false where a replay would only close dead letters
    was_tried: bool = False  # a replay has had these corrections, and a delivery held them back

    def __str__(self) -> str:
        """Gives the reason, and what to do."""
        if self.run_id is None:
            return f"{self.reason}, and its input is no longer kept. `noeva replay --force` accepts that"
        if self.was_tried:
            return (
                f"{self.reason}, which a replay has held back, since a later run replaced that delivery. Put the file "
                f"back and run; or go back with `noeva replay --run {self.run_id[:8]} --force`; or discard the record"
            )
        return f"{self.reason}. Run `noeva replay`"


class Dues:
    def __init__(
        self, home: Home, pipeline: str, corrections: Sequence[Correction], after_state: Collection[str] = ()
    ) -> None:
        """`after_state` are the steps that work on what is remembered, so that no share holds their corrections."""
        self._after_state = after_state
        self._home = home
        self._pipeline = pipeline
        self._corrections = corrections

    def all(self, once_only: Collection[str], remembering: Collection[str]) -> list[Due]:
        """Lists everything that is due.

        `once_only` are the keys of the `read` steps for whose files no later run makes up.
        """
        return [*self.of_corrections(), *self.of_files(once_only), *self._of_shares(remembering)]

    def of_corrections(self) -> list[Due]:
        """Lists the runs that have not applied a correction as it now stands.

        A run is passed over where a later one has made all that a new correction would change in it.
        """
        if not self._corrections:  # spares reading every batch
            return []
        unapplied = _Unapplied(self._corrections, self._versions)
        by_run: dict[str, dict[int, Correction]] = defaultdict(dict)
        pressing: dict[str, set[int]] = defaultdict(set)
        for batch, is_repeated in self._standing_batches():
            for correction in unapplied.of(batch):
                was_applied = bool(batch["corrected"]) and correction.first <= batch["corrections_seen"]
                # What an earlier form of the correction delivered may have no counterpart in the later run.
                if (is_repeated or batch["state"] == SUPERSEDED) and not was_applied:
                    continue
                by_run[batch["run_id"]][correction.first] = correction
                if self._changes_a_destination(correction, batch, was_applied):
                    pressing[batch["run_id"]].add(correction.first)
        return [self._of_run(run_id, list(found.values()), len(pressing[run_id])) for run_id, found in by_run.items()]

    def _of_run(self, run_id: str, corrections: list[Correction], pressing: int) -> Due:
        reason = f"{counted(pressing or len(corrections), 'correction')} for run {run_id[:8]} to deliver"
        arrival = self._runs[run_id]["arrival"]
        last_entry = max(correction.last for correction in corrections)
        replays = (run for run in self._runs.values() if run["arrival"] == arrival and run["committed"])
        was_tried = any(run["corrections_seen"] >= last_entry for run in replays)
        return Due(arrival, run_id, reason, corrections, is_pressing=pressing > 0, was_tried=was_tried)

    def _changes_a_destination(self, correction: Correction, batch: sa.RowMapping, was_applied: bool) -> bool:
        if batch["state"] == "open":
            is_answer = correction.state == ANSWERED and (correction.code, correction.choice) not in _LEAVING_AS_IT_IS
            return was_applied or correction.state == FIXED or is_answer
        is_delivered = batch["arrival"] in self._delivered_arrivals
        is_remembered = batch["arrival"] in self._remembered_arrivals and batch["step"] not in self._after_state
        return was_applied and (is_delivered or is_remembered)

    def _standing_batches(self) -> Iterator[tuple[sa.RowMapping, bool]]:
        """Yields the batches that are open or whose results stand, each with whether a later arrival redid it."""
        runs = self._runs
        committed = (run for run in reversed(runs.values()) if run["committed"] is not None)
        last_commit = {run["arrival"]: run["number"] for run in committed}
        batches = self._home.operations.find(dead_letter_batches, pipeline=self._pipeline)
        last_arrival: dict[tuple[str, ...], int] = defaultdict(int)
        for batch in batches:
            run = runs[batch["run_id"]]
            if run["committed"]:
                last_arrival[_work(batch, run)] = max(last_arrival[_work(batch, run)], run["arrival"])

        for batch in batches:
            run = runs[batch["run_id"]]
            has_results = run["committed"] is not None or run["delivered"]
            if batch["state"] == "open":
                yield batch, False
            elif has_results and run["number"] >= last_commit.get(run["arrival"], 0):
                yield batch, last_arrival[_work(batch, run)] > run["arrival"]

    def of_files(self, steps: Collection[str]) -> list[Due]:
        if not steps:
            return []
        versions = self._versions
        standings = versions.standings()
        names: dict[tuple[int, str], list[str]] = defaultdict(list)
        for version in versions:
            if version.step not in steps:
                continue
            problem = _problem_with(version, standings[version.origin])
            if problem:
                names[version.arrival, problem].append(version.name)
        return [
            Due(arrival, self.run_with_input(arrival), f"{_listed(files)} {problem}")
            for (arrival, problem), files in names.items()
        ]

    def _of_shares(self, steps: Collection[str]) -> list[Due]:
        latest = latest_shares(self._home.operations, self._pipeline)
        outdated = (row for row in latest if row["step"] in steps and not row["has_snapshot"])
        return [Due(row["arrival"], row["run_id"], f"what `{row['step']}` gives has changed") for row in outdated]

    def of_damage(self, steps: Collection[str]) -> list[Due]:
        """Finds damaged shares. It reads all that these steps remember, so an ordinary run does not ask."""
        return [
            Due(arrival, self.run_with_input(arrival), f"what `{step}` kept of run {run_id[:8]} is damaged or gone")
            for step in steps
            for arrival, run_id in Shares(self._home, self._pipeline, step).damaged().items()
        ]

    def run_with_input(self, arrival: int) -> str | None:
        """Returns the last run of the arrival that got as far as keeping its files."""
        for run in self._runs.values():
            if run["arrival"] == arrival and _has_read(run["id"], self._home, self._pipeline):
                return str(run["id"])
        return None

    @cached_property
    def _versions(self) -> FileVersions:
        return FileVersions(self._home.operations, self._pipeline, self._corrections)

    @cached_property
    def _runs(self) -> dict[str, sa.RowMapping]:
        """Gives the runs by id, newest first."""
        return {run["id"]: run for run in self._home.operations.runs(self._pipeline)}

    @cached_property
    def _delivered_arrivals(self) -> set[int]:
        return {output.arrival for output in all_outputs(self._home, self._pipeline)}

    @cached_property
    def _remembered_arrivals(self) -> set[int]:
        return {row["arrival"] for row in self._home.operations.find(shares, pipeline=self._pipeline)}


def _problem_with(version: FileVersion, standing: Standing) -> str | None:
    if version.progress == Progress.DELIVERED:
        return "went only part of the way, in a run that failed"
    if version.progress == Progress.STRANDED:
        is_lost = version.successor is not None and version.succession != Succession.SUPERSEDE
        return "was overwritten before it could be delivered" if is_lost else None
    if version.progress != Progress.TAKEN or standing is Standing.SUPERSEDED or version.is_refused:
        return None
    if standing.is_withdrawn and not version.is_out:
        return "no longer counts, and is still delivered"
    if not standing.is_withdrawn and version.is_out:
        return "counts now, and is not delivered"
    return None


def _has_read(run_id: str, home: Home, pipeline: str) -> bool:
    folder = home.replayable_folder(pipeline, run_id)
    sources = folder.sources()
    return bool(sources) and all(map(folder.is_ok, sources))


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]}, with {counted(len(names) - 1, 'other file')},"


def _work(batch: sa.RowMapping, run: sa.RowMapping) -> tuple[str, ...]:
    """Returns what is the same for two batches if the later one's run did the earlier one's work again."""
    return file_origin(batch["origin"]), batch["file"], run["placeholders"]


class _Unapplied:
    """The corrections that were made, changed or taken back after a run had begun, and may concern its records."""

    def __init__(self, corrections: Iterable[Correction], versions: FileVersions) -> None:
        self._versions = versions
        self._since = versions.stand_for_since()
        self._by_file_id: dict[str, list[Correction]] = defaultdict(list)
        for correction in corrections:
            self._by_file_id[file_id_of(correction.origin)].append(correction)

    def of(self, batch: sa.RowMapping) -> list[Correction]:
        file = file_origin(batch["origin"])
        since = self._since.get(file) if file in self._versions else 0  # what a step makes has one version at a time
        found = []
        for correction in self._by_file_id.get(file_id_of(file), ()):
            is_of_a_question = correction.code in (COPY, NEW_VERSION)  # which is about one version alone
            reaches = correction.reaches(batch["origin"], batch["arrival"], None if is_of_a_question else since)
            if reaches and correction.last > batch["corrections_seen"]:
                found.append(correction)
        return found
