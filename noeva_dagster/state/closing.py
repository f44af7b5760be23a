"""After a run that took files all the way, its own dead letters are the only open ones for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.model.records import file_origin, slot_of, variant_of, without_table
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import dead_letter_batches, executions, taken_files


class SourceFile(NamedTuple):
    """A file with which records began in a run."""

    step: str  # its key
    name: str
    replaces: bool  # the earlier file of its name


@dataclass(frozen=True)
class TakenFiles:
    """What one run took all the way."""

    run_id: str
    arrival: int
    files: Mapping[str, SourceFile]  # by origin
    variants: Mapping[str, Collection[str]]  # by a source's key, the marks of the tables that params chose
    steps_left_out: Collection[str]


def close_dead_letters(operations: Operations, pipeline: str, taken: TakenFiles) -> None:
    """Before the ledger has the run's files."""
    batches = operations.find(dead_letter_batches, pipeline=pipeline, state="open")
    current = {slot_of(origin): origin for origin in taken.files}
    ledger = operations.find(taken_files, pipeline=pipeline) if batches and current else []
    later = {slot_of(row["origin"]): row["origin"] for row in ledger if row["arrival"] > taken.arrival}
    names = {(file.step, file.name) for file in taken.files.values() if file.replaces}
    overwritten = {  # by a file that was renamed to their name
        slot_of(row["origin"])
        for row in ledger
        if (row["step"], row["name"]) in names and row["arrival"] < taken.arrival
    } - current.keys()
    since = operations.runs(pipeline, executions.c.arrival > taken.arrival)
    taken_since = {(run["id"], step) for run in since for step in run["committed"] or ()}
    unread = {without_table(each["origin"]) for each in batches if each["run_id"] == taken.run_id and each["of_a_file"]}

    def state_of(batch: sa.RowMapping) -> str | None:
        if (origin := current.get(slot := slot_of(batch["origin"]))) is None:
            return "superseded" if slot in overwritten and batch["arrival"] < taken.arrival else None
        replaces = taken.files[origin].replaces
        if batch["run_id"] == taken.run_id:
            return "superseded" if replaces and later.get(slot, origin) != origin else None
        is_later = batch["arrival"] > taken.arrival
        if file_origin(batch["origin"]) != origin:
            return "superseded" if replaces and not is_later else None
        if is_later and (batch["run_id"], taken.files[origin].step) in taken_since:
            return None
        was_looked_at = (
            batch["step"] not in taken.steps_left_out
            and variant_of(batch["origin"]) in taken.variants[taken.files[origin].step]
            and (batch["of_a_file"] or not {origin, without_table(batch["origin"])} & unread)
        )
        return "resolved" if was_looked_at else None

    operations.set_batch_states({batch["id"]: state for batch in batches if (state := state_of(batch))})
