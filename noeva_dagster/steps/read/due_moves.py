"""Decides, in a run's commit, where each file is to go."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.locations.source import ListedFile
from noeva_dagster.model.records import LISTING_STREAM, ORIGIN
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.moves import Move, Moves
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.refused_files import refused_files
from noeva_dagster.state.step_keys import with_same_location
from noeva_dagster.state.tables import executions
from noeva_dagster.steps.read.after import Folders
from noeva_dagster.steps.read.scan import SourceScan

_MOVABLE = ".movable"  # the files that the step took, and those that it left because it had taken them before
_SCHEMA = {
    "name": pl.String,
    "size": pl.Int64,
    "sha256": pl.String,
    "modified": pl.Float64,
    "version": pl.String,
    "mail": pl.String,
}


def save_movable(files: Iterable[tuple[ListedFile, int, str | None]], context: StepContext) -> None:
    rows = [
        (file.name, size, sha256, file.modified, file.version, file.attached and file.attached.mail)
        for file, size, sha256 in files
    ]
    context.run.folder.save_records(context.report.name + _MOVABLE, pl.DataFrame(rows, _SCHEMA, orient="row"))


def looked_at(scan: SourceScan, finished: Collection[str], context: StepContext) -> dict[str, list[str]]:
    """For the step's note: what it still waits for, and, if another step reads the same place, what it does not."""
    wanted = [*scan.ready, *(file for file, _ in scan.young)]
    waiting = {file.unit for file in wanted if file.attached and file.name not in finished}
    if not with_same_location(context.run.home.operations, context.run.pipeline, context.key):
        return {"waiting": sorted(waiting)} if waiting else {}
    units = {file.unit for file in wanted if file.name in finished}
    units.update((file.unit for file in scan.unmatched), (mail.uid for mail in scan.ignored_mails))
    return {"waiting": sorted(waiting), "finished": sorted(units - waiting)}


class DueMoves:
    """Once the ledger has the run's files."""

    def __init__(self, step: str, run: RunContext, operations: Operations) -> None:
        self._step, self._run, self._operations, self._note = step, run, operations, run.folder.note(step)
        self._moves = Moves(operations, run.pipeline, run.key_of(step))
        self._folders = Folders(*self._note["folders"]).as_stored(run)  # the note may be an earlier run's
        self._refused: dict[str, set[str]] = {}

    def note(self) -> None:
        run, moves, source = self._run, self._moves, self._folders.source
        entries = Ledger(self._operations, run.pipeline, moves.step).entries()
        read_now = set(run.folder.records(self._step + LISTING_STREAM)["name"])
        own = {move.name: move for move in moves.of_arrival(run.arrival)}  # which only a replay has
        unsettled = moves.unsettled()
        unmoved = {move.name: move for move in unsettled if move.folder == move.source == source}
        refused_now = {sha256 for sha256, _ in self._refused_contents}
        found = []
        for name, size, sha256, modified, version, mail in run.folder.records(self._step + _MOVABLE).iter_rows():
            is_refused = (sha256, name) in self._refused_contents or (name not in read_now and sha256 in refused_now)
            move = Move(run.arrival, name, size, sha256, modified, version, mail, is_refused, source, source, name)
            before, entry = unmoved.get(name), entries.get(name)
            if name in own:
                has_arrived = own[name].has_left and not own[name].is_refused
                found += [] if has_arrived else [own[name]._replace(is_refused=is_refused)]
            elif name in read_now:
                found += [move] if entry and entry.arrival == run.arrival else []
            elif before and before.sha256 == sha256:
                found.append(before._replace(version=version, mail=mail, is_refused=is_refused or before.is_refused))
            else:
                was_refused = entry and entry.sha256 == sha256 and entry.origin in self._refused_in(entry.run_id)
                found.append(move._replace(is_refused=is_refused or bool(was_refused)))
        newer = {move.name: move for move in found if move.arrival == run.arrival and move.name not in own}
        moves.forget(move for move in unmoved.values() if move.name in newer)
        returned = (
            each
            for each in unsettled
            if each.has_left and (back := newer.get(each.name)) and back.sha256 == each.sha256
        )
        moves.put(move._replace(is_refused=False) for move in returned if not move.next_folder)
        moves.put(self._directed(found, [move for move in own.values() if move.name not in read_now]))

    def _directed(self, found: Sequence[Move], others: Sequence[Move]) -> Iterator[Move]:
        """A mail is refused if any of its attachments is. `others` came with them, and are not being replayed."""
        refused, held = {move.unit for move in (*found, *others) if move.is_refused}, self._held(found)
        for move in found:
            folder = self._folders.refused if move.unit in refused else self._folders.taken
            if folder == move.folder or (move.unit in refused if move.has_left else move.unit in held):
                folder = None
            if folder or self._folders.taken or move.unit in refused or move.has_left or move.next_folder:
                yield move._replace(
                    next_folder=folder, next_name=move.next_name if folder == move.next_folder else None
                )

    def _held(self, found: Sequence[Move]) -> set[str]:
        """What this step, or another that reads the same place, has not finished with."""
        run, units = self._run, {move.unit for move in found}
        held = set(self._note.get("waiting", ()))
        (row,) = self._operations.runs(run.pipeline, executions.c.id == run.folder.run_id)
        for other in self._other_readers:
            note: dict[str, Any] = run.folder.note(other)
            finished = note.get("finished", ()) if run.key_of(other) in row["committed"] else ()
            held |= {unit for unit in units if "/" not in unit or note.get("recursive", True)}.difference(finished)
        return held

    @cached_property
    def _other_readers(self) -> list[str]:
        run = self._run
        keys = with_same_location(self._operations, run.pipeline, self._moves.step)
        return [name for name, key in run.keys.items() if key in keys and run.folder.report(name)]

    @cached_property
    def _refused_contents(self) -> set[tuple[str | None, str]]:
        """The SHA-256 and name of each file that this run refused, whichever step read it from this place."""
        folder, origins = self._run.folder, list(self._refused_in(self._run.folder.run_id))
        listings = (
            folder.records(step + LISTING_STREAM) for step in (self._step, *self._other_readers) if folder.is_ok(step)
        )
        refused = (each.filter(pl.col(ORIGIN).is_in(origins)).select("sha256", "name") for each in listings)
        return {row for each in refused for row in each.iter_rows()}

    def _refused_in(self, run_id: str) -> set[str]:
        if run_id not in self._refused:
            folder = self._run.home.run_folder(self._run.pipeline, run_id)
            self._refused[run_id] = refused_files(self._operations, self._run.pipeline, folder)
        return self._refused[run_id]
