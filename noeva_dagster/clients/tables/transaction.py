"""One transaction on one table, within a time limit. What is not committed is undone."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from noeva_dagster.clients.databases import engine_for
from noeva_dagster.clients.tables.sqlite import SqliteTable
from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.model.errors import OptionError, StepError, TimedOut, cut
from noeva_dagster.model.threads import within

Result = TypeVar("Result")


def require_supported(url: sa.URL) -> None:
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise OptionError("`load` works with SQLite and PostgreSQL", "url")
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise OptionError("names no file, so the rows would be gone when the step ends", "url")


class Transaction:
    def __init__(self, url: sa.URL, table: str, timeout_ms: int, makes_file: bool) -> None:
        self._shown = str(url.set(query={}))
        self._name = table
        self._timeout_ms = timeout_ms
        self._deadline = time.monotonic() + timeout_ms / 1000
        self._is_sqlite = url.get_backend_name() == "sqlite"
        if not self._is_sqlite:
            url = url.set(drivername="postgresql+psycopg")
        elif not makes_file and _is_missing_file(url):
            url = sa.make_url("sqlite://")  # as empty as that file would be
        self._engine = engine_for(url, timeout_ms)
        self._connection: sa.Connection | None = None
        self._driver: Any = None
        self._table: DatabaseTable | None = None
        self._given_up = threading.Event()
        self._idle = threading.Lock()

    def do(self, work: Callable[[DatabaseTable], Result]) -> Result:
        def attempt() -> Result:
            with self._idle:
                try:
                    return work(self._table or self._begin())
                except (sa.exc.DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
                    reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
                    raise StepError(f"{self._shown}: {cut(reason, 500)}") from error
                finally:
                    if self._given_up.is_set():
                        self._disconnect()

        left = max(1, round((self._deadline - time.monotonic()) * 1000)) if self._timeout_ms else 0
        try:
            return within(left, attempt, self._give_up)
        except TimedOut:
            raise TimedOut(self._timeout_ms) from None

    def commit(self) -> None:
        self.do(lambda table: table.execute("commit"))

    def close(self) -> None:
        if self._idle.acquire(blocking=False):  # else the work that was given up does it
            self._disconnect()

    def _begin(self) -> DatabaseTable:
        self._connection = self._engine.connect()
        self._driver = self._connection.connection.driver_connection
        if self._is_sqlite:
            self._driver.set_progress_handler(self._given_up.is_set, 100_000)
            self._table = SqliteTable(self._connection, self._name)
        else:
            from noeva_dagster.clients.tables.postgres import PostgresTable  # its driver is an extra

            self._table = PostgresTable(self._connection, self._name)
        return self._table

    def _give_up(self) -> None:
        self._given_up.set()
        with suppress(Exception):  # not connected yet, or closed already
            if self._is_sqlite:
                self._driver.interrupt()
            else:
                self._driver.cancel_safe(timeout=5)

    def _disconnect(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            with suppress(sa.exc.DBAPIError):  # a lost connection cannot roll back, and the server does it
                connection.close()


def _is_missing_file(url: sa.URL) -> bool:
    path = Path(url.database or "")
    return path.is_absolute() and not path.exists()
