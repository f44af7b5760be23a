"""A table of PostgreSQL, filled by COPY."""

import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
import psycopg

from noeva_dagster.clients.tables.columns import DOUBLE_DIGITS, SINGLE_DIGITS, Column, Refusals, RowRefusal
from noeva_dagster.clients.tables.postgres_suspects import suspects
from noeva_dagster.clients.tables.postgres_windows import Errors, Windows
from noeva_dagster.clients.tables.table import DatabaseTable, listed
from noeva_dagster.model.errors import StepError, cut
from noeva_dagster.security.quoting.sql import identifier

_FIRST_SECTION, _LARGEST_SECTION, _SLICE = 5_000, 320_000, 10_000  # rows
_LONGEST_NAME = 63  # bytes
_INTEGERS = ("int2", "int4", "int8")


class PostgresTable(DatabaseTable):
    mark, equals, temporary = "$", "=", "pg_temp"

    def __init__(self, driver: "psycopg.Connection[Any]", name: str) -> None:
        driver.rollback()
        driver.autocommit, driver.prepare_threshold, self.driver = True, None, driver
        driver.cursor_factory = psycopg.RawCursor  # so that a `%` in a name is no parameter
        self.execute("begin isolation level read committed; set local client_encoding = 'UTF8'")
        schema, _, name = name.rpartition(".")
        query = (
            "select nspname from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = to_regclass($1)"
        )
        schema = (
            schema
            or self.execute(f"select coalesce(({query}), current_schema(), 'public')", identifier(name)).fetchone()[0]
        )
        super().__init__(driver, schema, name)
        self._take_turns(self.sql)  # also with a killed run, whose commit may still be on its way
        self.inspect()

    def execute(self, sql: str, *values: Any) -> Any:
        return self.driver.execute(sql, values or None)

    def _take_turns(self, name: str) -> None:
        self.execute("select pg_advisory_xact_lock(hashtext('noeva'), hashtext($1))", name)

    def _exists(self, table: str) -> bool:
        return bool(self.execute("select to_regclass($1)", table).fetchone()[0])

    def create_beside(self, name: str, columns: str) -> str:
        """`if not exists` alone needs the right to create, and fails where two do it at once."""
        if self._exists(own := f"{identifier(self.schema)}.{name}"):
            return own
        self._take_turns(own)
        return super().create_beside(name, columns)

    def inspect(self) -> None:
        if not self._exists(self.sql):
            return
        described = self.execute(f"select * from {self.sql} limit 0").description  # a domain shows as its base type
        self.columns = {each.name: _column(each.name, each.type_display) for each in described}
        indexes = self.execute(
            "select array_agg(coalesce(attname::text, '')) from pg_index cross join unnest(indkey[:indnkeyatts - 1]) n "
            "left join pg_attribute on (attrelid, attnum) = (indrelid, n) "
            "where indrelid = to_regclass($1) and indisunique and indpred is null group by indexrelid",
            self.sql,
        )
        self.unique_keys = [{*names} for (names,) in indexes]
        own = "select 1 from pg_constraint where conrelid = confrelid and conrelid = to_regclass($1)"
        self.refers_to_itself = self.execute(own, self.sql).fetchone() is not None
        deferred = "select conname from pg_constraint where conrelid = to_regclass($1) and condeferred"
        for (name,) in self.execute(deferred, self.sql).fetchall():
            self.execute(f"set constraints {identifier(self.schema)}.{identifier(name)} immediate")

    def check_deferred(self) -> None:
        self.execute("set constraints all immediate")

    def create(self, types: Mapping[str, pl.DataType], key: Sequence[str]) -> None:
        for name in (name for name in (self.name, *types) if len(name.encode()) > _LONGEST_NAME):
            raise StepError(f"PostgreSQL would cut the name `{name}` to {_LONGEST_NAME} bytes; give a shorter one")
        super().create(types, key)

    def type_for(self, dtype: pl.DataType) -> str:
        if isinstance(dtype, pl.Datetime):
            return "timestamptz" if dtype.time_zone else "timestamp"
        if dtype.is_numeric():
            return "bigint" if dtype.is_integer() else "double precision" if dtype.is_float() else "numeric"
        return {pl.Boolean: "boolean", pl.Date: "date", pl.Time: "time"}.get(type(dtype), "text")

    @property
    def _row_id(self) -> list[str]:
        return ["tableoid", "ctid"]

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        return [f"cast(row({', '.join(columns)}) as text)"]  # which every type has, and a join can hash

    def _readable(self, column: str) -> str:
        return f"cast({column} as text)"

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        copy = partial(self._copy, f"copy {table} ({listed(names)}) from stdin (format csv)")
        errors = copy(rows, rows.height) if table == self.stage else self._in_sections(copy, rows)
        return {at: self._refusal(error) for at, error in errors.items()}

    def _in_sections(self, copy: Callable[[pl.DataFrame, int], Errors], rows: pl.DataFrame) -> Errors:
        """A bad row costs the good ones before it a second trip. So once a constraint has refused some, the rows that
        it is likely to refuse go last, and one by one."""
        errors: Errors = {}
        start, size, kinds = 0, _FIRST_SECTION, list[psycopg.Error]()
        while (section := rows.slice(start, size)).height:
            apart = sorted({at for error in kinds for at in suspects(self, section, error)})
            is_apart = pl.repeat(False, section.height, eager=True).scatter(apart, True)
            found: Errors = {}
            for chosen, window in ((~is_apart, section.height), (is_apart, 1)):
                positions = chosen.arg_true()
                found |= {start + positions[at]: error for at, error in copy(section.filter(chosen), window).items()}
            kinds = list({(each.diag.constraint_name, each.diag.column_name): each for each in found.values()}.values())
            self._require_sent(map(self._refusal, kinds), rows.columns)
            start, size, errors = start + size, min(size * 4, _LARGEST_SECTION), errors | found
        return errors

    def _copy(self, sql: str, rows: pl.DataFrame, window: int) -> Errors:
        rows, cursor = pl.DataFrame([self._sendable(values) for values in rows]), self.driver.cursor()

        def attempt(start: int, end: int) -> None:
            with cursor.copy(sql) as copy:
                for part in rows.slice(start, end - start).iter_slices(_SLICE):
                    part.write_csv(text := io.BytesIO(), include_header=False, quote_style="non_numeric")
                    copy.write(text.getbuffer())

        return Windows(self.execute, attempt).send(rows.height, window) if rows.height else {}

    def _sendable(self, values: pl.Series) -> pl.Series:
        """An integer column takes 2, and not 2.00."""
        column = self.columns.get(values.name)
        if column and column.type in _INTEGERS and not values.dtype.is_integer():
            return values.cast(pl.String).str.replace(r"^(\s*[+-]?[0-9]+)\.0*\s*$", "$1")
        return values

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        unfit = self.put_on_stage(rows)
        self.execute(f"create index on {self.stage} (n)")
        changes = (f"{identifier(name)} = s.c{n}" for n, name in enumerate(rows.columns))
        sql = f"update {self.sql} t set {', '.join(changes)} from {self.stage} s where {self._keyed(key)}"
        errors = Windows(self.execute, partial(self.execute, f"{sql} and s.n >= $1 and s.n < $2")).send(rows.height)
        return unfit | {at: self._refusal(error) for at, error in errors.items()}

    def _refusal(self, error: psycopg.Error) -> RowRefusal:
        """A message about a value ends with that value."""
        cause, found = error.diag.message_primary or str(error), error.diag.message_detail
        if (error.sqlstate or "").startswith("22") and (value := re.search(r'(?s):? (".*")', cause)):
            cause, found = cause.replace(value[0], ""), value[1]
        context = error.diag.context or ""
        named = (name for name in self.columns if name == error.diag.column_name or f", column {name}: " in context)
        return RowRefusal(
            cause,
            found and cut(found.removeprefix("Failing row contains ").rstrip(".")),
            next(named, None),
            isinstance(error, psycopg.errors.ForeignKeyViolation),
        )


def _column(name: str, kind: str) -> Column:
    fixed = re.fullmatch(r"numeric\([0-9]+(?:,(-?[0-9]+))?\)", kind)
    scale = int(fixed[1] or 0) if fixed else 0 if kind in _INTEGERS else 2 if kind == "money" else None
    digits = {"float4": SINGLE_DIGITS, "float8": DOUBLE_DIGITS}.get(kind)
    is_number = kind == "numeric" or scale is not None or digits is not None
    return Column(name, kind, is_number, re.fullmatch(r"date|timestamp[^\[]*", kind) is not None, scale, digits)
