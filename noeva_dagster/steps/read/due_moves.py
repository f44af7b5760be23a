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
    rows = []
    for file, size, sha256 in files:
        mail = file.attached.mail if file.attached else None
        rows.append((file.name, size, sha256, file.modified, file.version, mail))
    context.run.folder.save_records(context.report.name + _MOVABLE, pl.DataFrame(rows, _SCHEMA, orient="row"))


def looked_at(scan: SourceScan, finished: Collection[str], context: StepContext) -> dict[str, list[str]]:
    """Returns, for the step's note, what it still waits for and, if another step reads the same place, what not."""
    wanted = [*scan.ready, *(file for file, _ in scan.young)]
    waiting = {file.unit for file in wanted if file.attached and file.name not in finished}
    if not with_same_location(context.run.home.operations, context.run.pipeline, context.key):
        return {"waiting": sorted(waiting)} if waiting else {}
    units = {file.unit for file in wanted if file.name in finished}
    units.update((file.unit for file in scan.unmatched), (mail.uid for mail in scan.ignored_mails))
    return {"waiting": sorted(waiting), "finished": sorted(units - waiting)}


class DueMoves:
    """Notes the moves of one `read` step. The ledger must have the run's files by then."""

    def __init__(self, step: str, run: RunContext, operations: Operations) -> None:
        self._step = step
        self._run = run
        self._operations = operations
        self._note = run.folder.note(step)
        self._moves = Moves(operations, run.pipeline, run.key_of(step))
        self._folders = Folders(*self._note["folders"]).as_stored(run)  # the note may be an earlier run's
        self._refused: dict[str, set[str]] = {}  # origins, by run
        self._ledger = Ledger(operations, run.pipeline, self._moves.step).entries()
        self._read_now = set(run.folder.records(step + LISTING_STREAM)["name"])
        self._replayed = {move.name: move for move in self._moves.of_arrival(run.arrival)}  # only a replay has any
        self._unsettled = self._moves.unsettled()
        source = self._folders.source
        self._unmoved = {move.name: move for move in self._unsettled if move.folder == move.source == source}

    def note(self) -> None:
        moves = list(filter(None, map(self._move_to_note, self._movable())))
        self._close_older_moves(moves)
        not_read_again = [move for move in self._replayed.values() if move.name not in self._read_now]
        self._moves.put(self._directed(moves, not_read_again))

    def _movable(self) -> Iterator[Move]:
        """Yields each file that the step took or left, as a move that has no target yet."""
        run = self._run
        source = self._folders.source
        refused_hashes = {sha256 for sha256, _ in self._refused_contents}
        for name, size, sha256, modified, version, mail in run.folder.records(self._step + _MOVABLE).iter_rows():
            is_copy_of_refused = name not in self._read_now and sha256 in refused_hashes
            is_refused = (sha256, name) in self._refused_contents or is_copy_of_refused
            yield Move(run.arrival, name, size, sha256, modified, version, mail, is_refused, source, source, name)

    def _move_to_note(self, move: Move) -> Move | None:
        """Joins a file's move with what earlier runs noted of it. Gives None if the file is not this run's to move."""
        replayed = self._replayed.get(move.name)
        if replayed:
            is_archived = replayed.has_left and not replayed.is_refused
            return None if is_archived else replayed._replace(is_refused=move.is_refused)
        entry = self._ledger.get(move.name)
        if move.name in self._read_now:
            return move if entry and entry.arrival == self._run.arrival else None
        unmoved = self._unmoved.get(move.name)
        if unmoved and unmoved.sha256 == move.sha256:
            is_refused = move.is_refused or unmoved.is_refused
            return unmoved._replace(version=move.version, mail=move.mail, is_refused=is_refused)
        if entry and entry.sha256 == move.sha256 and entry.origin in self._refused_in(entry.run_id):
            return move._replace(is_refused=True)
        return move

    def _close_older_moves(self, moves: Iterable[Move]) -> None:
        """A new file ends the move of the one whose name it took, and the refusal of one that it brings back."""
        arrival = self._run.arrival
        new = {move.name: move for move in moves if move.arrival == arrival and move.name not in self._replayed}
        self._moves.forget(move for move in self._unmoved.values() if move.name in new)
        returned = []
        for move in self._unsettled:
            is_back = move.has_left and move.name in new and new[move.name].sha256 == move.sha256
            if is_back and not move.next_folder:
                returned.append(move._replace(is_refused=False))
        self._moves.put(returned)

    def _directed(self, moves: Sequence[Move], others: Sequence[Move]) -> Iterator[Move]:
        """A mail is refused if any of its attachments is. `others` came with them, and are not being replayed."""
        refused = {move.unit for move in (*moves, *others) if move.is_refused}
        held = self._held(moves)
        for move in moves:
            is_refused = move.unit in refused
            target = self._target(move, is_refused, is_held=move.unit in held)
            was_noted = move.has_left or move.next_folder
            if target or self._folders.taken or is_refused or was_noted:
                name = move.next_name if target == move.next_folder else None
                yield move._replace(next_folder=target, next_name=name)

    def _target(self, move: Move, is_refused: bool, is_held: bool) -> str | None:
        """Returns the folder that the file should go to, or None if it stays where it is."""
        folder = self._folders.refused if is_refused else self._folders.taken
        stays = is_refused if move.has_left else is_held
        return None if stays or folder == move.folder else folder

    def _held(self, moves: Sequence[Move]) -> set[str]:
        """Returns the files and mails that this step, or another that reads the same place, has not finished with."""
        run = self._run
        units = {move.unit for move in moves}
        held = set(self._note.get("waiting", ()))
        (execution,) = self._operations.runs(run.pipeline, executions.c.id == run.folder.run_id)
        for other in self._other_readers:
            note: dict[str, Any] = run.folder.note(other)
            finished = note.get("finished", ()) if run.key_of(other) in execution["committed"] else ()
            in_its_sight = {unit for unit in units if "/" not in unit or note.get("recursive", True)}
            held |= in_its_sight.difference(finished)
        return held

    @cached_property
    def _other_readers(self) -> list[str]:
        run = self._run
        keys = with_same_location(self._operations, run.pipeline, self._moves.step)
        return [name for name, key in run.keys.items() if key in keys and run.folder.report(name)]

    @cached_property
    def _refused_contents(self) -> set[tuple[str | None, str]]:
        """Gives the SHA-256 and name of each file that this run refused, whichever step read it from this place."""
        folder = self._run.folder
        is_refused = pl.col(ORIGIN).is_in(list(self._refused_in(folder.run_id)))
        contents: set[tuple[str | None, str]] = set()
        for step in filter(folder.is_ok, (self._step, *self._other_readers)):
            listing = folder.records(step + LISTING_STREAM)
            contents.update(listing.filter(is_refused).select("sha256", "name").iter_rows())
        return contents

    def _refused_in(self, run_id: str) -> set[str]:
        if run_id not in self._refused:
            folder = self._run.home.run_folder(self._run.pipeline, run_id)
            self._refused[run_id] = refused_files(self._operations, self._run.pipeline, folder)
        return self._refused[run_id]
