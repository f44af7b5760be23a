"""Does the moves that a commit noted. Doing them a second time, after a crash at any point, changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import cast

from noeva_dagster.engine.context import StepContext
from noeva_dagster.locations.location import numbered_names
from noeva_dagster.locations.registry import LOCAL, LOCATIONS, address, scheme_of
from noeva_dagster.locations.source import FileChanged, ListedFile, MovableSource, sha256_of
from noeva_dagster.locations.urls import server_of
from noeva_dagster.model.errors import NoevaError, TransientError, counted, describe
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.security.concealed import OtherIdentity, is_concealed, revealed
from noeva_dagster.state.moves import Move, Moves
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.read.after import as_location
from noeva_dagster.steps.read.stored_folders import restate_folders

_LATER = "the next run tries again"


def move_due_files(step: LocationStep, context: StepContext) -> None:
    run = context.run
    restate_folders(run)
    moves = Moves(run.home.operations, run.pipeline, context.key)
    all_due = moves.due()
    _mask_folders(all_due, context)
    for folder, group in groupby(sorted(all_due, key=attrgetter("folder")), attrgetter("folder")):
        try:
            location = as_location(folder, run)
        except OtherIdentity:  # the run finds these files in the source, and notes their moves anew
            continue
        # The credentials are for the server that the step names now.
        if server_of(location) != server_of(step.location) and not names_in(step.location):
            continue
        due = list(group)
        site = replace(step.site(run), location=location, address=address(location, run.paths.working))
        connect = LOCATIONS.get(scheme_of(location) or "", LOCAL).source
        assert connect
        try:
            with connect(site) as source:
                _Mover(cast(MovableSource, source), moves, context).move(due)
        except (NoevaError, OSError) as error:
            _warn(f"{counted(len(due), 'file')} may not have been moved; {_LATER}: {describe(error)}", context)


def _mask_folders(due: Sequence[Move], context: StepContext) -> None:
    """A sealed pipeline's move may name a folder that today's definition no longer does."""
    folders = {folder for move in due for folder in (move.folder, move.next_folder) if folder}
    for folder in filter(is_concealed, folders):
        with suppress(OtherIdentity):
            context.masks.add_parts_of(revealed(folder))


def _warn(message: str, context: StepContext) -> None:
    """Warns only once, though a run tries to move files both before its steps and after them."""
    if not any(said.endswith(context.masks.text(message)) for said in context.run.folder.warnings()):
        context.warn(message)


class _Mover:
    def __init__(self, source: MovableSource, moves: Moves, context: StepContext) -> None:
        self._source = source
        self._moves = moves
        self._context = context
        self._reserved: set[tuple[str, str]] = set()
        self._location_of = cache(partial(as_location, run=context.run))

    def move(self, due: Sequence[Move]) -> None:
        listed = {file.name: file for file in self._source.listing(any("/" in move.name_there for move in due))}
        planned = list(self._planned(due, listed))
        self._moves.put(move for move, _ in planned)
        self._context.run.require_lock()
        changed: list[Move] = []
        try:
            for move, file in planned:
                after = self._attempt(move, file)
                if after:
                    changed.append(after)
            self._source.flush()
        finally:
            self._moves.put(changed)

    def _planned(self, due: Sequence[Move], listed: dict[str, ListedFile]) -> Iterator[tuple[Move, ListedFile]]:
        """Yields each move that can be made, with its new name, and settles the others."""
        self._reserved = {(self._target(move), move.next_name) for move in due if move.next_name}
        gone = []
        for move in due:
            file = listed.get(move.name_there)
            try:
                is_there = move.next_name and self._source.has(self._target(move), move.next_name)
                if file is None or (is_there and file.modified != move.modified):  # or another has come since
                    gone.append(move.done())
                    continue
                self._require_same(move, file)
                name = move.next_name or self._free_name(move)
                yield move._replace(next_name=name, modified=file.modified), file
            except (FileChanged, NoevaError, OSError) as error:
                self._not_moved(move, error)
        self._moves.put(gone)

    def _attempt(self, move: Move, file: ListedFile) -> Move | None:
        """Tries the move, and returns it as it should be noted now, or None if nothing is to be noted."""
        try:
            self._source.move(file, self._target(move), move.next_name or move.name)
        except FileExistsError:
            _warn(f"{move.name} was not moved; {_LATER}: another file has taken its new name", self._context)
            return move._replace(next_name=None)
        except (FileChanged, NoevaError, OSError) as error:
            self._not_moved(move, error)
            return None
        return move.done()

    def _not_moved(self, move: Move, error: Exception) -> None:
        if isinstance(error, TransientError | TimeoutError):  # each further file would wait as long
            raise error
        if isinstance(error, FileChanged):
            self._moves.forget([move])
            _warn(f"{move.name} has changed since it was read, so it was not moved", self._context)
        else:
            target = "" if is_concealed(move.next_folder or "") else f" to {move.next_folder}"
            _warn(f"{move.name} was not moved{target}; {_LATER}: {describe(error)}", self._context)

    def _require_same(self, move: Move, file: ListedFile) -> None:
        if file.size not in (move.size, None):
            raise FileChanged
        if move.sha256 is None:
            is_same = file.modified == move.modified
        else:
            is_same = bool(file.version and file.version == move.version)
            is_same = is_same or sha256_of(self._source.chunks(file)) == move.sha256
        if not is_same:
            raise FileChanged

    def _free_name(self, move: Move) -> str:
        """Reserves and returns the first free name of `a.csv`, `a.1.csv`, `a.2.csv`…"""
        folder = self._target(move)
        name = move.name
        numbered = numbered_names(name)
        while (folder, name) in self._reserved or self._source.has(folder, name):
            name = next(numbered)
        self._reserved.add((folder, name))
        return name

    def _target(self, move: Move) -> str:
        return self._location_of(move.next_folder or move.folder)
