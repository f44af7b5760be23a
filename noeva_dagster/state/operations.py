"""The operations database: a row for each run, and the state of dead letters."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from noeva_dagster.model.errors import MissingExtra, NoevaError
from noeva_dagster.state.summary import Summary
from noeva_dagster.state.tables import REVISION, entities, executions, logs, relations
from noeva_dagster.state.tables import dead_letter_batches as batches

Rows = Sequence[sa.RowMapping]
Condition = sa.ColumnElement[bool]
_SCHEMA = "noeva_operations"  # not `noeva`, where Dagster's tables would go if that is the user's name
# With the keepalives, the server frees the locks of a host that has died within about a minute.
_OPTIONS = f"-c search_path={_SCHEMA} -c timezone=UTC -c tcp_keepalives_idle=30 -c tcp_keepalives_interval=5"


class Link(NamedTuple):
    """A place that a step reached."""

    step: str
    role: str  # source, destination or database
    address: str
    status: str


class Operations:
    def __init__(self, engine: sa.Engine, connection: sa.Connection | None = None) -> None:
        self._engine = engine
        self._connection = connection

    @classmethod
    def open(cls, place: Path | str, store: Path) -> "Operations":
        """Opens a SQLite file or a PostgreSQL URL. A migration may need the `store` that it describes."""
        operations = cls(_sqlite(place) if isinstance(place, Path) else _postgres(place))
        with operations.connected() as connection:
            _migrate(connection, store)
        return operations

    @contextmanager
    def connected(self) -> Iterator[sa.Connection]:
        with (
            self._errors_translated(),
            nullcontext(self._connection) if self._connection else self._engine.begin() as connection,
        ):
            yield connection

    @contextmanager
    def session(self) -> Iterator[sa.Connection]:
        """Gives a connection with no transaction, which may stay open for long."""
        with (
            self._errors_translated(),
            self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection,
        ):
            try:
                yield connection
            finally:
                connection.invalidate()  # closing it in order would fail if the server has restarted

    @contextmanager
    def _errors_translated(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DatabaseError as error:
            first_line = str(error.orig).partition("\n")[0]
            raise NoevaError(f"{_name(self._engine)}: {first_line}") from error

    @contextmanager
    def transaction(self) -> Iterator["Operations"]:
        """What is done through the result is done wholly or not at all."""
        with self.connected() as connection:
            yield Operations(self._engine, connection)

    def last_number(self, table: sa.Table, **equal: str) -> int:
        with self.connected() as connection:
            return connection.scalar(sa.select(sa.func.max(table.c.number)).select_from(table).filter_by(**equal)) or 0

    def finish(self, summary: Summary, links: Sequence[Link] = (), delivered: bool = False) -> None:
        entries = _log_entries(summary)
        with self.connected() as connection:
            ended = connection.execute(
                executions.update()
                .filter_by(id=summary.run_id, pipeline=summary.name, status="running")
                .values(
                    status=summary.status,
                    ended_at=summary.ended_at,
                    duration_ms=summary.duration_ms,
                    records_in=summary.steps_total,
                    records_out=summary.steps_ok,
                    metrics=summary.as_json(),
                    delivered=delivered,
                )
            )
            if not ended.rowcount:  # it lost its lock, and the next run has finished it
                return
            if entries:
                connection.execute(logs.insert(), entries)
            _relate(connection, summary, links)

    def amend(self, summary: Summary) -> None:
        values = {"status": summary.status, "metrics": summary.as_json()}
        self.update(executions, values, id=summary.run_id, pipeline=summary.name)

    def executions(self, limit: int | None = None, **equal: str) -> Rows:
        """Lists the runs, newest first."""
        return self._rows(executions.select().filter_by(**equal).order_by(executions.c.number.desc()).limit(limit))

    def runs(self, pipeline: str, *conditions: Condition) -> Rows:
        """Lists the pipeline's runs, newest first, without their summaries."""
        query = sa.select(*(column for column in executions.c if column.name != "metrics")).where(*conditions)
        return self._rows(query.filter_by(pipeline=pipeline).order_by(executions.c.number.desc()))

    def run_ids(self, pipeline: str) -> list[str]:
        return [row["id"] for row in self.runs(pipeline)]

    def set_batch_states(self, states: Mapping[int, str]) -> None:
        if states:
            change = batches.update().where(batches.c.id == sa.bindparam("batch"))
            self._change(change, [{"batch": batch, "state": state} for batch, state in states.items()])

    def find(self, table: sa.Table, **equal: object) -> Rows:
        """Lists the rows that have these values, in the order of their keys."""
        return self._rows(table.select().filter_by(**equal).order_by(*table.primary_key))

    def add(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._change(table.insert(), rows)

    def add_frame(self, table: sa.Table, rows: pl.DataFrame, **common: object) -> None:
        """Hands the rows straight to the driver, which takes a third of the time of `add`.

        A struct becomes JSON. Other columns of `rows` must need no conversion.
        """
        names = [*common, *rows.columns]
        dialect = self._engine.dialect
        stored = {}
        for name, value in common.items():
            convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect) or str
            stored[name] = pl.lit(convert(value))
        columns = ", ".join(map(dialect.identifier_preparer.quote, names))
        marks = ", ".join(["?" if dialect.paramstyle == "qmark" else "%s"] * len(names))
        with self.connected() as connection:
            for some in rows.iter_slices():
                some = some.with_columns(pl.selectors.struct().struct.json_encode(), **stored).select(names)
                connection.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) VALUES ({marks})", some.rows())

    def put(self, table: sa.Table, *rows: Mapping[str, Any]) -> None:
        """Stores these rows, each in place of the one that has its key."""
        with self.connected() as connection:
            _upsert(connection, table, rows)

    def update(self, table: sa.Table, values: Mapping[str, Any], *where: Condition, **equal: object) -> None:
        self._change(table.update().where(*where).filter_by(**equal).values(values))

    def delete(self, table: sa.Table, *where: Condition, **equal: object) -> None:
        self._change(table.delete().where(*where).filter_by(**equal))

    def _rows(self, query: sa.Executable) -> Rows:
        with self.connected() as connection:
            return connection.execute(query).mappings().all()

    def _change(self, statement: sa.Executable, rows: Sequence[Mapping[str, Any]] | None = None) -> None:
        with self.connected() as connection:
            connection.execute(statement, rows)


def _log_entries(summary: Summary) -> list[dict[str, Any]]:
    """Makes a line for each step that this run itself went through."""
    entries = []
    for step in summary.steps:
        if step.status == "skipped" or (step.reused and summary.records_from):
            continue
        entries.append(
            {
                "execution_id": summary.run_id,
                "pipeline": summary.name,
                "step": step.name,
                "level": "error" if step.error else "info",
                "message": step.in_brief.replace("\0", ""),
            }
        )
    return entries


def _upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
        others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others), rows)


def _relate(connection: sa.Connection, summary: Summary, links: Sequence[Link]) -> None:
    things = {("pipeline", summary.name), *((link.role, link.address) for link in links)}
    _upsert(connection, entities, [{"id": f"{kind}:{name}", "kind": kind, "name": name} for kind, name in things])
    last = {"last_execution_id": summary.run_id, "last_run_at": summary.ended_at}
    rows = []
    for link in links:
        pipeline = f"pipeline:{summary.name}"
        place = f"{link.role}:{link.address}"
        from_id, to_id = (place, pipeline) if link.role == "source" else (pipeline, place)
        rows.append({"from_id": from_id, "to_id": to_id, "step": link.step, "last_status": link.status, **last})
    _upsert(connection, relations, rows)


def _sqlite(path: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(path))
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": 60})


def _postgres(url: str) -> sa.Engine:
    """Uses a schema of its own, since Dagster may share the database, and has an `alembic_version` too."""
    try:
        with_driver = sa.make_url(url).set(drivername="postgresql+psycopg")
        return sa.create_engine(
            with_driver, poolclass=sa.NullPool, connect_args={"connect_timeout": 10, "options": _OPTIONS}
        )
    except ImportError:
        raise MissingExtra("`database`", "cluster") from None


def _name(engine: sa.Engine) -> str:
    return str(engine.url.database if engine.name == "sqlite" else engine.url.set(drivername="postgresql"))


def _migrate(connection: sa.Connection, store: Path) -> None:
    current = None
    if sa.inspect(connection).has_table("alembic_version"):
        current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if current == REVISION:
        return
    if current and current > REVISION:
        raise NoevaError(f"{_name(connection.engine)} was written by a newer release of Noeva. Upgrade noeva-dagster")

    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "store": store})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    # Python's sqlite3 starts no transaction for DDL by itself.
    connection.exec_driver_sql(
        "BEGIN" if connection.dialect.name == "sqlite" else f"CREATE SCHEMA IF NOT EXISTS {_SCHEMA}"
    )
    command.upgrade(config, "head")
