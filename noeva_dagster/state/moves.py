"""The files that `read.after` has moved, or is to move. For a sealed pipeline, their folders are concealed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.state.operations import Condition, Operations
from noeva_dagster.state.tables import moves


class Move(NamedTuple):
    arrival: int
    name: str
    size: int
    sha256: str | None  # None if it was too large to read
    modified: float | None
    version: str | None
    mail: str | None  # the same for the attachments of one mail
    is_refused: bool
    source: str  # the folder that it was read from
    folder: str  # where it is now
    name_there: str
    next_folder: str | None = None  # None unless a move is due
    next_name: str | None = None  # noted before the move, so that one which was cut short is finished and not repeated

    @property
    def has_left(self) -> bool:
        return self.folder != self.source

    @property
    def unit(self) -> str:
        return self.mail or self.name

    def done(self) -> "Move":
        folder = self.next_folder or self.folder
        name = self.next_name or self.name
        return self._replace(folder=folder, name_there=name, next_folder=None, next_name=None)


@dataclass(frozen=True)
class Moves:
    operations: Operations
    pipeline: str
    step: str

    def due(self) -> list[Move]:
        return self._where(moves.c.next_folder.is_not(None))

    def unsettled(self) -> list[Move]:
        """Lists the files that are still in their source, or were refused."""
        return self._where((moves.c.folder == moves.c.source) | moves.c.is_refused)

    def of_arrival(self, arrival: int) -> list[Move]:
        return self._where(moves.c.arrival == arrival)

    def folders(self, source: str) -> set[str]:
        """Returns all the folders that files of this source went to."""
        query = sa.select(moves.c.folder, moves.c.next_folder).filter_by(pipeline=self.pipeline, source=source)
        with self.operations.connected() as connection:
            return {folder for row in connection.execute(query.distinct()) for folder in row if folder}

    def put(self, changed: Iterable[Move]) -> None:
        rows = [move._asdict() | {"pipeline": self.pipeline, "step": self.step} for move in changed]
        if rows:
            self.operations.put(moves, *rows)

    def forget(self, gone: Iterable[Move]) -> None:
        for move in gone:
            self.operations.delete(moves, pipeline=self.pipeline, step=self.step, arrival=move.arrival, name=move.name)

    def _where(self, condition: Condition) -> list[Move]:
        query = sa.select(*moves.c[Move._fields]).filter_by(pipeline=self.pipeline, step=self.step).where(condition)
        with self.operations.connected() as connection:
            return [Move(*row) for row in connection.execute(query.order_by(moves.c.arrival, moves.c.name))]


@dataclass(frozen=True)
class Route:
    """Some file was read from `source`, and is in `target` or is to go there."""

    source: str
    target: str


def routes(operations: Operations, pipeline: str) -> set[Route]:
    query = sa.select(moves.c.source, moves.c.folder, moves.c.next_folder).filter_by(pipeline=pipeline).distinct()
    found = set()
    with operations.connected() as connection:
        for row in connection.execute(query):
            found.add(Route(row.source, row.folder))
            if row.next_folder:
                found.add(Route(row.source, row.next_folder))
    return found


def rename_folder(operations: Operations, pipeline: str, old: str, new: str) -> None:
    """Renames it in one transaction, since whether a file has left is told by comparing the columns."""
    with operations.transaction() as transaction:
        for column in (moves.c.source, moves.c.folder, moves.c.next_folder):
            transaction.update(moves, {column.name: new}, column == old, pipeline=pipeline)


def forget_moved_to(operations: Operations, pipeline: str, folder: str) -> None:
    """A file that is still in its source stays known, or it would be taken again."""
    operations.delete(moves, moves.c.folder != moves.c.source, pipeline=pipeline, folder=folder)
    operations.update(moves, {"next_folder": None, "next_name": None}, pipeline=pipeline, next_folder=folder)


def erase_former_values(operations: Operations) -> None:
    """SQLite leaves what was changed or deleted in the unused parts of its file."""
    with operations.session() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("VACUUM")
