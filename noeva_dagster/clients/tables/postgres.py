"""A table of PostgreSQL, filled by COPY."""

import io
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl
import psycopg
import sqlalchemy as sa

from noeva_dagster.clients.tables.columns import DOUBLE_DIGITS, SINGLE_DIGITS, Column, Refusals, RowRefusal
from noeva_dagster.clients.tables.postgres_suspects import suspects
from noeva_dagster.clients.tables.postgres_times import time_column
from noeva_dagster.clients.tables.postgres_windows import Errors, Windows
from noeva_dagster.clients.tables.table import DROPPED, STAGE, DatabaseTable, listed, positions_except
from noeva_dagster.model.errors import StepError, cut
from noeva_dagster.security.quoting.sql import identifier

_FIRST_SECTION = 5_000  # rows
_LARGEST_SECTION = 320_000  # rows
_SLICE = 10_000  # rows
_LONGEST_NAME = 63  # bytes
_IN_WINDOW = "s.n >= $1 and s.n < $2"
_INTEGERS = ("int2", "int4", "int8")
_TYPES: dict[type, sa.types.TypeEngine[Any]] = {pl.Boolean: sa.Boolean(), pl.Date: sa.Date(), pl.Time: sa.Time()}
_FIND = (
    "select nspname, relname from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = to_regclass($1)"
)
_HAS_TRIGGER = "select exists (select from pg_trigger where tgrelid = to_regclass($1) and not tgisinternal)"
# How many rows this transaction has put into the tables that inherit from one. Declared partitions count as the table.
_IN_CHILDREN = """
    with recursive children as (
        select inhrelid from pg_inherits where inhparent = to_regclass($1)
        union select i.inhrelid from pg_inherits i join children c on i.inhparent = c.inhrelid
    )
    select coalesce(sum(pg_stat_get_xact_tuples_inserted(oid)), 0)
    from children join pg_class on oid = inhrelid where not relispartition
"""


class _FullName(NamedTuple):
    schema: str
    table: str


class PostgresTable(DatabaseTable):
    mark = "$"
    equals = "="
    temporary = "pg_temp"

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.driver = connection.connection.driver_connection
        self.driver.rollback()
        self.driver.autocommit = True  # so that the transaction begins and ends only where we say
        self.driver.prepare_threshold = None
        self.execute("begin isolation level read committed; set local client_encoding = 'UTF8'")
        schema, _, name = name.rpartition(".")
        super().__init__(connection, schema or self._schema_for(name), name)
        self._has_trigger = False
        self._has_row_security = False
        self._take_turns(self.sql)  # also with a killed run, whose commit may still be on its way
        self.inspect()

    def execute(self, sql: str, *values: Any) -> Any:
        return self._cursor().execute(sql, values or None)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._cursor().executemany(sql, rows)

    def _cursor(self) -> "psycopg.RawCursor[Any]":
        return psycopg.RawCursor(self.driver)  # so that a `%` in a name is no parameter

    def _take_turns(self, name: str) -> None:
        self.execute("select pg_advisory_xact_lock(hashtext('noeva'), hashtext($1))", name)

    def _find(self, sql_name: str) -> _FullName | None:
        """Returns the table that a name in a statement would mean, if there is one."""
        row = self.execute(_FIND, sql_name).fetchone()
        return _FullName(*row) if row else None

    def _schema_for(self, name: str) -> str:
        existing = self._find(identifier(name))
        if existing:
            return existing.schema
        return str(self.execute("select coalesce(current_schema(), 'public')").fetchone()[0])

    def create_beside(self, model: sa.Table) -> sa.Table:
        sql_name = f"{identifier(self.schema)}.{model.name}"
        if not self._find(sql_name):
            self._take_turns(sql_name)  # of two that create it at once, one would fail
        return super().create_beside(model)

    def inspect(self) -> None:
        stored = self._find(self.sql)
        if stored is None:
            return
        # A query's description gives a domain as its base type with its scale, which reflection does not.
        described = self.execute(f"select * from {self.sql} limit 0").description
        self.columns = {column.name: _column(column.name, column.type_display) for column in described}
        with self._inspector() as inspector:
            primary_key = inspector.get_pk_constraint(stored.table, stored.schema)
            indexes = inspector.get_indexes(stored.table, stored.schema)
            foreign_keys = inspector.get_foreign_keys(stored.table, stored.schema)
        self.unique_keys = [set(primary_key["constrained_columns"])]
        for index in indexes:
            is_partial = "postgresql_where" in index.get("dialect_options", {})
            names = index["column_names"]  # None stands for an expression
            if index["unique"] and not is_partial and None not in names:
                self.unique_keys.append(set(map(str, names)))
        self.refers_to_itself = any(key["referred_table"] == stored.table for key in foreign_keys)
        self._has_trigger = self.execute(_HAS_TRIGGER, self.sql).fetchone()[0]
        self._has_row_security = self.execute("select row_security_active(to_regclass($1))", self.sql).fetchone()[0]
        self._check_constraints_at_once()

    def _check_constraints_at_once(self) -> None:
        """A deferred constraint would fail the commit, and not say for which row."""
        # Reflection tells this only of foreign keys.
        deferred = "select conname from pg_constraint where conrelid = to_regclass($1) and condeferred"
        for (name,) in self.execute(deferred, self.sql).fetchall():
            self.execute(f"set constraints {identifier(self.schema)}.{identifier(name)} immediate")

    def check_deferred(self) -> None:
        self.execute("set constraints all immediate")

    def create(self, types: Mapping[str, pl.DataType], key: Sequence[str]) -> None:
        for name in (self.name, *types):
            if len(name.encode()) > _LONGEST_NAME:
                raise StepError(f"PostgreSQL would cut the name `{name}` to {_LONGEST_NAME} bytes; give a shorter one")
        super().create(types, key)

    def type_for(self, dtype: pl.DataType) -> sa.types.TypeEngine[Any]:
        if isinstance(dtype, pl.Datetime):
            return sa.DateTime(timezone=bool(dtype.time_zone))
        if dtype.is_integer():
            return sa.BigInteger()
        if dtype.is_float():
            return sa.Double()
        if dtype.is_numeric():
            return sa.Numeric()
        return _TYPES.get(type(dtype), sa.Text())

    @property
    def _row_id(self) -> list[str]:
        return ["tableoid", "ctid"]

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        return [f"cast(row({', '.join(columns)}) as text)"]  # which every type has, and a join can hash

    def _readable(self, column: str) -> str:
        return f"cast({column} as text)"

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        if table != self.stage and self._has_row_security:
            return self._insert_from_stage(rows)
        copy = partial(self._copy, table, names)
        errors = copy(rows, rows.height) if table == self.stage else self._in_sections(copy, rows)
        return {at: self._refusal(error) for at, error in errors.items()}

    def _insert_from_stage(self, rows: pl.DataFrame) -> Refusals:
        """COPY cannot fill a table with row-level security.

        `returning` makes the policies refuse a row that they would hide from us, and that a later run would add again.
        """
        staged = ", ".join(f"s.c{n}" for n in range(rows.width))
        sql = (
            f"insert into {self.sql} ({listed(rows.columns)}) overriding system value "
            f"select {staged} from {self.stage} s where {_IN_WINDOW} order by s.n returning tableoid"
        )
        refused = self._send_from_stage(rows, sql)
        self._require_sent(refused.values(), rows.columns)
        return refused

    def _send_from_stage(self, rows: pl.DataFrame, sql: str) -> Refusals:
        """Stages the rows, and has a statement that inserts or updates take them window by window."""
        unfit = self.put_on_stage(rows)
        unfit_positions = sorted(unfit)
        self.execute(f"create index on {self.stage} (n)")

        def attempt(start: int, end: int) -> None:
            unfit_count = bisect_left(unfit_positions, end) - bisect_left(unfit_positions, start)
            self._require_taken(end - start - unfit_count, lambda: self.execute(sql, start, end).rowcount)

        errors = Windows(self.execute, attempt).send(rows.height)
        return unfit | {at: self._refusal(error) for at, error in errors.items()}

    def _require_taken(self, count: int, send: Callable[[], int]) -> None:
        """Raises as a trigger would, unless the table takes so many rows. `send` returns how many it reports.

        A row that a trigger moves to a child table is not reported, and is in the table all the same.
        """
        moved_before = self._rows_in_children()
        taken = send()
        if taken < count and taken + self._rows_in_children() - moved_before < count:
            raise psycopg.errors.RaiseException(DROPPED)

    def _rows_in_children(self) -> int:
        return int(self.execute(_IN_CHILDREN, self.sql).fetchone()[0]) if self._has_trigger else 0

    def _in_sections(self, copy: Callable[[pl.DataFrame, int], Errors], rows: pl.DataFrame) -> Errors:
        """A bad row costs the good ones before it a second trip. So once a constraint has refused some, the rows that
        it is likely to refuse go last, and one by one."""
        errors: Errors = {}
        examples: list[psycopg.Error] = []  # one error for each constraint that refused rows of the last section
        start = 0
        size = _FIRST_SECTION
        while start < rows.height:
            section = rows.slice(start, size)
            suspected = sorted({at for error in examples for at in suspects(self, section, error)})
            others = positions_except(suspected, section.height)
            found: Errors = {}
            for at, error in copy(section[others] if suspected else section, section.height).items():
                found[start + others[at]] = error
            if suspected:
                for at, error in copy(section[suspected], 1).items():
                    found[start + suspected[at]] = error
            by_constraint = {(error.diag.constraint_name, error.diag.column_name): error for error in found.values()}
            examples = list(by_constraint.values())
            self._require_sent(map(self._refusal, examples), rows.columns)
            errors |= found
            start += size
            size = min(size * 4, _LARGEST_SECTION)
        return errors

    def _copy(self, table: str, names: Sequence[str], rows: pl.DataFrame, window: int) -> Errors:
        if rows.is_empty():
            return {}
        rows = pl.DataFrame([self._sendable(values) for values in rows])
        cursor = self._cursor()

        def send(start: int, end: int) -> int:
            with cursor.copy(f"copy {table} ({listed(names)}) from stdin (format csv)") as copy:
                for part in rows.slice(start, end - start).iter_slices(_SLICE):
                    text = io.BytesIO()
                    part.write_csv(text, include_header=False, quote_style="non_numeric")
                    copy.write(text.getbuffer())
            return cursor.rowcount

        def attempt(start: int, end: int) -> None:
            self._require_taken(end - start, partial(send, start, end))

        return Windows(self.execute, attempt).send(rows.height, window)

    def _sendable(self, values: pl.Series) -> pl.Series:
        """An integer column takes 2, and not 2.00."""
        column = self.columns.get(values.name)
        if column and column.type in _INTEGERS and not values.dtype.is_integer():
            return values.cast(pl.String).str.replace(r"^(\s*[+-]?[0-9]+)\.0*\s*$", "$1")
        return values

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        changes = (f"{identifier(name)} = s.c{n}" for n, name in enumerate(rows.columns))
        sql = f"update {self.sql} t set {', '.join(changes)} from {self.stage} s where {self._keyed(key)}"
        return self._send_from_stage(rows, f"{sql} and {_IN_WINDOW}")

    def _refusal(self, error: psycopg.Error) -> RowRefusal:
        cause = error.diag.message_primary or str(error)
        found = error.diag.message_detail
        if (error.sqlstate or "").startswith("22"):
            # A message about a value ends with that value, and a cause must hold no data.
            value = re.search(r'(?s):? (".*")', cause)
            if value:
                cause = cause.replace(value[0], "")
                found = value[1]
        if found:
            found = cut(found.removeprefix("Failing row contains ").rstrip("."))
        lacks_parent = isinstance(error, psycopg.errors.ForeignKeyViolation)
        return RowRefusal(cause, found, self._column_named_in(error), lacks_parent)

    def _column_named_in(self, error: psycopg.Error) -> str | None:
        context = error.diag.context or ""
        staged = re.match(rf"COPY {STAGE}, line [0-9]+, column c([0-9]+): ", context)
        if staged:
            return self._staged[int(staged[1])]
        for name in self.columns:
            if name == error.diag.column_name or f", column {name}: " in context:
                return name
        return None


def _column(name: str, kind: str) -> Column:
    scale = _scale_of(kind)
    digits = {"float4": SINGLE_DIGITS, "float8": DOUBLE_DIGITS}.get(kind)
    is_number = kind == "numeric" or scale is not None or digits is not None
    return time_column(name, kind) or Column(name, kind, is_number, scale, digits)


def _scale_of(kind: str) -> int | None:
    fixed = re.fullmatch(r"numeric\([0-9]+(?:,(-?[0-9]+))?\)", kind)
    if fixed:
        return int(fixed[1] or 0)
    if kind in _INTEGERS:
        return 0
    return 2 if kind == "money" else None
