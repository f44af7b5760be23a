"""Lets one run use its connections to Dagster's SQLite files again.

For each event, Dagster makes an engine, compiles its statements, opens the file, and checkpoints it on closing. That is
a third of the time of a small run. Each event is still committed by itself.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import dagster as dg
import sqlalchemy as sa

from noeva_dagster.orchestration.dagster_internals import connect_to_sqlite_with

_BUSY_TIMEOUT = 30  # seconds, as Dagster waits for its event log


class _Connections:
    def __init__(self) -> None:
        self._engines: dict[str, sa.Engine] = {}
        self.stay_open = False

    @contextmanager
    def engine(self, url: str) -> Iterator[sa.Engine]:
        if url not in self._engines:
            self._engines[url] = sa.create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT})
            sa.event.listen(self._engines[url], "connect", _flush_on_closing)
        try:
            yield self._engines[url]
        finally:
            if not self.stay_open:
                self._engines[url].dispose()

    def set_stay_open(self, stay_open: bool) -> None:
        self.stay_open = stay_open
        if not stay_open:
            for engine in list(self._engines.values()):
                engine.dispose()  # it keeps its compiled statements


def _flush_on_closing(connection: sqlite3.Connection, _: object) -> None:
    """A commit then outlasts a kill at once, and a loss of power from the next checkpoint on, which closing makes."""
    connection.execute("PRAGMA synchronous = NORMAL")


_OF_INSTANCE: WeakKeyDictionary[dg.DagsterInstance, _Connections] = WeakKeyDictionary()


@contextmanager
def connections_reused(instance: dg.DagsterInstance) -> Iterator[None]:
    """Surrounds a run whose steps are all in this process."""
    connections = _OF_INSTANCE[instance] = _Connections()
    connect_to_sqlite_with(instance, connections.engine)
    with connections_open(instance, True):
        yield


@contextmanager
def connections_open(instance: dg.DagsterInstance, stay_open: bool) -> Iterator[None]:
    """Says whether they stay open meanwhile. They must not while the run waits or works, for two reasons.

    The UI looks for new events when the file changes, which it does on closing. And a user's code that reads such a
    file, say for a backup, would take SQLite's locks from a connection that is open.
    """
    connections = _OF_INSTANCE.get(instance)
    if connections is None:
        yield
        return
    before = connections.stay_open
    connections.set_stay_open(stay_open)
    try:
        yield
    finally:
        connections.set_stay_open(before)
