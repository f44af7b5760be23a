"""SQL through SQLAlchemy. Work that times out is interrupted, and is never committed."""

import hashlib
import os
import re
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from noeva_dagster.model.errors import MissingExtra, OptionError, StepError, cut
from noeva_dagster.model.threads import within
from noeva_dagster.security.quoting.sql import statements, without_comments
from noeva_dagster.state.staging import staged

Result = TypeVar("Result")

_APPLIED = sa.Table(
    "noeva_migrations",
    sa.MetaData(),
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("sha256", sa.String(64), nullable=False),
    sa.Column("applied_at", sa.DateTime(timezone=True), nullable=False),
)
_ENDS_TRANSACTION = re.compile(r"(?i)(BEGIN|START\s+TRANSACTION|COMMIT|END|ROLLBACK(?!.*\bTO\b))\b")


def parsed_url(url: str, folder: Path | None = None) -> sa.URL:
    """A relative SQLite path starts from `folder`."""
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise OptionError("not a SQLAlchemy URL, such as sqlite:///erp.db or postgresql://user@host/name") from None
    is_file = parsed.get_backend_name() == "sqlite" and not re.match("$|:memory:|file:", parsed.database or "")
    if folder and is_file:
        return parsed.set(database=os.path.normpath(folder / str(parsed.database)))
    return parsed


def engine_for(url: sa.URL, timeout_ms: int) -> sa.Engine:
    """Makes an engine with no pool. With SQLite, the caller must begin each transaction itself."""
    sqlite = {"timeout": timeout_ms / 1000 or 86400, "isolation_level": None, "check_same_thread": False}
    options = sqlite if url.get_backend_name() == "sqlite" else {}
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options, hide_parameters=True)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        if url.drivername in ("postgresql", "postgresql+psycopg"):
            raise MissingExtra("PostgreSQL", "postgres") from None
        raise StepError(f"no driver for {url.drivername}: {error}") from None


class Database:
    def __init__(self, url: sa.URL, timeout_ms: int) -> None:
        self._url = url
        self._timeout_ms = timeout_ms
        self._given_up = threading.Event()
        self._driver: Any = None
        self.is_sqlite = url.get_backend_name() == "sqlite"

    def query(self, sql: str, parameters: Mapping[str, Any], most: int) -> Sequence[sa.RowMapping] | int:
        """Runs all statements in one transaction. Returns the last one's first rows, or how many rows it changed."""
        path = self._url.database if self.is_sqlite else None
        if path and Path(path).is_absolute() and not Path(path).exists() and not re.search(r"(?i)\bCREATE\b", sql):
            raise StepError(f"{path}: no such database")  # SQLite would make an empty one

        def work(connection: sa.Connection) -> Sequence[sa.RowMapping] | int:
            answer: Sequence[sa.RowMapping] | int = 0
            with self._transaction(connection):
                for statement in statements(sql):
                    with connection.execute(sa.text(statement), parameters) as result:
                        answer = result.mappings().fetchmany(most) if result.returns_rows else max(result.rowcount, 0)
            return answer

        return self._connected(work)

    def migrate(self, folder: Path) -> list[str]:
        """Applies the folder's files that have not been applied, and returns their names."""
        paths = [path for path in folder.iterdir() if path.suffix.lower() == ".sql" and not path.name.startswith(".")]
        scripts = {path.name: _migration(path) for path in sorted(paths, key=_by_number)}

        def work(connection: sa.Connection) -> list[str]:
            pending = self._pending(connection, scripts)
            for name in pending:
                self._apply(connection, name, scripts[name])
            return pending

        return self._connected(work)

    def _pending(self, connection: sa.Connection, scripts: Mapping[str, str]) -> list[str]:
        with self._transaction(connection, writes=True):
            _APPLIED.create(connection, checkfirst=True)
            applied = {row.name: row.sha256 for row in connection.execute(_APPLIED.select())}
        for name, script in scripts.items():
            if name in applied and _sha256(script) != applied[name]:
                raise StepError(f"{name} changed after it was applied. Restore it, and put the change in a new file")
        return [name for name in scripts if name not in applied]

    def _apply(self, connection: sa.Connection, name: str, script: str) -> None:
        with _errors_translated(name), self._transaction(connection, writes=True):
            # First, so that whoever else applies this file waits here and then fails.
            row = {"name": name, "sha256": _sha256(script), "applied_at": datetime.now(UTC)}
            connection.execute(_APPLIED.insert(), row)
            for statement in statements(script):
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def _connected(self, work: Callable[[sa.Connection], Result]) -> Result:
        engine = engine_for(self._url, self._timeout_ms)

        def connected() -> Result:
            with _errors_translated(str(self._url.set(query={}))), engine.connect() as connection:
                self._driver = connection.connection.driver_connection
                return work(connection)

        return within(self._timeout_ms, connected, self._give_up)

    @contextmanager
    def _transaction(self, connection: sa.Connection, writes: bool = False) -> Iterator[None]:
        with connection.begin():
            if connection.dialect.name == "sqlite":  # its driver would leave CREATE and DROP outside
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield
            if self._given_up.is_set():
                raise StepError("given up")

    def _give_up(self) -> None:
        self._given_up.set()
        with suppress(Exception):  # not connected yet, closed already, or a driver with neither
            if hasattr(self._driver, "interrupt"):
                self._driver.interrupt()
            else:
                self._driver.cancel()


@contextmanager
def _errors_translated(what: str) -> Iterator[None]:
    try:
        yield
    except (sa.exc.StatementError, sqlite3.Error) as error:
        cause = getattr(error, "orig", error)
        reason = cause.args[0] if isinstance(cause, sa.exc.SQLAlchemyError) else str(cause)
        first_line = reason.strip().partition("\n")[0]
        raise StepError(f"{what}: {cut(first_line, 500)}") from error


def _sha256(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()


def _by_number(path: Path) -> list[int | str]:
    """Returns a key that sorts 2_b.sql before 10_a.sql."""
    parts = re.split(r"([0-9]+)", path.name)
    key: list[int | str] = list(parts)
    key[1::2] = map(int, parts[1::2])
    return key


def _migration(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")  # a change of line ends is then no change
    except UnicodeDecodeError:
        raise StepError(f"{path.name} is not UTF-8 text") from None
    for statement in statements(text):
        if found := _ENDS_TRANSACTION.match(without_comments(statement)):
            raise StepError(f"{path.name} has its own {found[1].upper()}; remove it, as each file is one transaction")
    return text


def back_up(source: Path, target: Path, timeout_ms: int, owner: str) -> None:
    """One step of SQLite's backup holds one read transaction, so the copy is of one moment whoever writes."""
    if not source.is_file():
        raise StepError(f"{source}: no such database")
    if target.is_dir() or (target.exists() and target.samefile(source)):
        raise StepError(f"{target} is {'a folder' if target.is_dir() else 'the database itself'}; name the copy's file")
    given_up = threading.Event()

    def stop_if_given_up(*_: int) -> None:
        if given_up.is_set():
            raise StepError("given up")

    def copy(path: Path) -> None:
        with _errors_translated(str(source)), closing(sqlite3.connect(source, timeout=0.1)) as live:
            path.touch(source.stat().st_mode & 0o777 | 0o600)
            with closing(sqlite3.connect(path)) as made:
                live.backup(made, progress=stop_if_given_up, sleep=0.01)
                made.execute("PRAGMA journal_mode = DELETE")  # one file, whatever the original uses

    with staged(target, owner=owner) as path:
        within(timeout_ms, lambda: copy(path), given_up.set)
