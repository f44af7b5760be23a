"""After a run that took files all the way, its own dead letters are the only open ones for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.model.records import file_id_of, file_origin, variant_of, without_table
from noeva_dagster.state.file_versions import Standing
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import dead_letter_batches, executions

RESOLVED = "resolved"
SUPERSEDED = "superseded"


class SourceFile(NamedTuple):
    """A file with which records began in a run."""

    step: str  # its key
    name: str
    replaces: bool  # it stands for the version before it, and takes over that one's corrections
    since: int = 0  # the arrival of the first version that it stands for
    is_given: bool = True  # false if it waits for an answer, or was left out


@dataclass(frozen=True)
class TakenFiles:
    """What one run took all the way."""

    run_id: str
    arrival: int
    files: Mapping[str, SourceFile]  # by origin
    variants: Mapping[str, Collection[str]]  # by a source's key, the marks of the tables that params chose
    steps_left_out: Collection[str]
    sources: Collection[str]  # the names, and former names, of the steps that read files
    undelivered: Collection[int]  # batches with a fix that has reached no destination


def close_dead_letters(
    operations: Operations, pipeline: str, taken: TakenFiles, standings: Mapping[str, Standing]
) -> None:
    batches = operations.find(dead_letter_batches, pipeline=pipeline, state="open")
    if not batches:
        return
    closing = _Closing(operations, pipeline, taken, standings)
    of_this_run = [batch for batch in batches if batch["run_id"] == taken.run_id]
    met_again = {(batch["step"], batch["origin"]) for batch in of_this_run}
    unread = {without_table(batch["origin"]) for batch in of_this_run if batch["of_a_file"]}
    states = {batch["id"]: closing.state_of(batch, unread, met_again) for batch in batches}
    operations.set_batch_states({number: state for number, state in states.items() if state})


class _Closing:
    def __init__(
        self, operations: Operations, pipeline: str, taken: TakenFiles, standings: Mapping[str, Standing]
    ) -> None:
        self._taken = taken
        self._standings = standings
        # Such as a book, or a file that `serialize` made. Each has one version at a time.
        self._made = {file_id_of(origin) for origin in taken.files if origin not in standings}
        later_runs = operations.runs(pipeline, executions.c.arrival > taken.arrival)
        self._taken_since = {(run["id"], step) for run in later_runs for step in run["committed"] or ()}

    def state_of(
        self, batch: sa.RowMapping, unread: Collection[str], met_again: Collection[tuple[str, str]]
    ) -> str | None:
        """Gives the batch's new state, or None if it stays open. `met_again` has the run's own steps and origins."""
        taken = self._taken
        origin = file_origin(batch["origin"])
        if origin in taken.files and batch["run_id"] != taken.run_id and self._was_looked_at(batch, origin, unread):
            return None if batch["id"] in taken.undelivered else RESOLVED
        if origin not in self._standings:
            return self._state_of_made(batch, origin, (batch["step"], batch["origin"]) in met_again)
        if self._standings[origin] in (Standing.LIVE, Standing.HELD):
            return None
        holds_only_answers = batch["step"] in taken.sources and not batch["letters"]  # which can still be undone
        return None if holds_only_answers else SUPERSEDED

    def _state_of_made(self, batch: sa.RowMapping, origin: str, is_met_again: bool) -> str | None:
        taken = self._taken
        is_remade = origin not in taken.files and file_id_of(origin) in self._made
        if not is_remade or batch["run_id"] == taken.run_id or batch["arrival"] > taken.arrival:
            return None
        # A question about what one arrival made is not settled by what another makes.
        is_still_open = batch["questions"] and batch["arrival"] < taken.arrival and not is_met_again
        return None if is_still_open else SUPERSEDED

    def _was_looked_at(self, batch: sa.RowMapping, origin: str, unread: Collection[str]) -> bool:
        taken = self._taken
        file = taken.files[origin]
        if (batch["run_id"], file.step) in self._taken_since or batch["step"] in taken.steps_left_out:
            return False
        if batch["step"] in taken.sources:
            return True
        is_read = batch["of_a_file"] or not {origin, without_table(batch["origin"])}.intersection(unread)
        return file.is_given and is_read and variant_of(batch["origin"]) in taken.variants[file.step]
