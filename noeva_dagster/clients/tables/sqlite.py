"""SQLite undoes only the statement that a constraint refuses, so the others simply go on."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedForeignKeyConstraint

from noeva_dagster.clients.tables.columns import DOUBLE_DIGITS, Column, Refusals, RowRefusal, as_number
from noeva_dagster.clients.tables.table import DROPPED, DatabaseTable, listed, qualified
from noeva_dagster.security.quoting.sql import identifier

_SLICE = 20_000  # rows that are Python's objects at one time
_TOGETHER = 40  # rows in a statement
_MOST_PARAMETERS = 999  # the least limit that SQLite has had
_NO_PARENT = "FOREIGN KEY constraint failed"


class SqliteTable(DatabaseTable):
    mark = "?"
    equals = "is"
    temporary = "temp"

    def __init__(self, connection: sa.Connection, name: str) -> None:
        super().__init__(connection, "main", name.removeprefix("main."))
        self._undoes_by_hand = False
        self._may_drop_rows = False
        self.execute("pragma foreign_keys = on")
        self.execute("begin immediate")
        self.inspect()

    @property
    def identity(self) -> str:
        return self.name.lower()

    def inspect(self) -> None:
        stored_name = self._stored_name(self.name)
        if stored_name is None:
            return
        # Reflection replaces a declared type with its own, and a refusal quotes the declared one.
        declared = self.execute("select name, type from pragma_table_info(?, 'main')", self.name)
        self.columns = {name: _column(name, kind) for name, kind in declared}
        self.unique_keys = [set(self._primary_key(self.name)), *self._unique_indexes()]
        with self._inspector() as inspector:
            foreign_keys = inspector.get_foreign_keys(stored_name, self.schema)
        self.refers_to_itself = any(key["referred_table"].lower() == self.identity for key in foreign_keys)
        # A trigger's `raise(fail)` refuses a row, and leaves what its statement has done. `raise(ignore)` does so in
        # silence, which only the count of changes shows. A view has no such count.
        raised = re.findall(r"\bRAISE\s*\(\s*(FAIL|IGNORE)\b", self._definition("trigger").upper())
        self._undoes_by_hand = bool(raised)
        self._may_drop_rows = "IGNORE" in raised and self._definition("table") != ""
        if re.search(r"(?i)\bDEFERRED\b", self._definition("table")):
            for number, key in enumerate(foreign_keys):
                self._check_parent_at_once(key, number)

    def _stored_name(self, table: str) -> str | None:
        """SQLite finds a table whatever the case of its name, and reflection does not."""
        query = "select name from main.sqlite_master where type in ('table', 'view') and name = ? collate nocase"
        row = self.execute(query, table).fetchone()
        return row[0] if row else None

    def _primary_key(self, table: str) -> list[str]:
        stored_name = self._stored_name(table)
        if stored_name is None:
            return []
        with self._inspector() as inspector:
            return inspector.get_pk_constraint(stored_name, self.schema)["constrained_columns"]

    def _unique_indexes(self) -> Iterator[set[str]]:
        """Reflection finds an index's `where` by a pattern, and where that fails takes the index for a whole one."""
        query = """select name from pragma_index_list(?, 'main') where "unique" and not partial"""
        for (index,) in self.execute(query, self.name).fetchall():
            yield {name for (name,) in self.execute("select name from pragma_index_info(?, 'main')", index)}

    def _definition(self, kind: str) -> str:
        query = "select sql from main.sqlite_master where type = ? and tbl_name = ? collate nocase"
        return "".join(sql for (sql,) in self.execute(query, kind, self.name))

    def _check_parent_at_once(self, key: ReflectedForeignKeyConstraint, number: int) -> None:
        """A deferred foreign key would fail the commit, and not say for which row."""
        parent = key["referred_table"]
        parent_key = qualified("p", key["referred_columns"] or self._primary_key(parent))
        values = qualified("new", key["constrained_columns"])
        parent_row = f"select 1 from {identifier(parent)} p where ({', '.join(parent_key)}) = ({', '.join(values)})"
        conditions = [f"{value} is not null" for value in values]
        conditions.append(f"not exists ({parent_row})")
        for event in ("insert", "update"):
            self.execute(
                f"create temporary trigger noeva_{event}_{number} after {event} on {self.sql} "
                f"when {' and '.join(conditions)} begin select raise(abort, '{_NO_PARENT}'); end"
            )

    def type_for(self, dtype: pl.DataType) -> sa.types.TypeEngine[Any]:
        """Amounts are text, since SQLite's only other way to keep them is a float."""
        if dtype.is_integer() or dtype == pl.Boolean:
            return sa.Integer()
        return sa.REAL() if dtype.is_float() else sa.Text()

    @property
    def _row_id(self) -> list[str]:
        if re.search(r"(?i)\bWITHOUT\s+ROWID\b[^)]*\Z", self._definition("table")):
            return self._primary_key(self.name)
        unused = [name for name in ("_rowid_", "rowid", "oid") if not self.column_for(name)]
        return unused[:1]

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        return list(columns)  # the stage stands on the left, so no collation of the table's applies

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        """Several rows to a statement are much quicker. Those of one that is refused go again, one by one."""
        marks = f"({', '.join('?' * len(names))})"
        # `or abort`, since a table may say that a conflict drops a row in silence.
        insert_one = f"insert or abort into {table} ({listed(names)}) values {marks}"
        group_size = max(1, min(_TOGETHER, _MOST_PARAMETERS // rows.width))
        insert_group = insert_one + f", {marks}" * (group_size - 1)
        refused: Refusals = {}
        for first, columns in self._slices(rows):
            for start in self._send_groups(insert_group, columns, group_size):
                group = [column[start : start + group_size] for column in columns]
                failed = dict(self._execute_each(insert_one, list(zip(*group, strict=True))))
                refused |= {first + start + at: why for at, why in failed.items()}
                self._require_sent((why for why in failed.values() if why.cause.startswith("NOT NULL")), names)
        return refused

    def _send_groups(self, sql: str, columns: Sequence[list[Any]], group_size: int) -> Iterator[int]:
        """Yields the position of each group that did not go in: those that are refused, and the incomplete last."""
        width = len(columns)
        height = len(columns[0])
        row_by_row = [None] * (height * width)
        for number, column in enumerate(columns):
            row_by_row[number::width] = column
        full_groups = height // group_size
        length = group_size * width
        groups = [row_by_row[number * length : (number + 1) * length] for number in range(full_groups)]
        for number, _ in self._execute_each(sql, groups, rows_each=group_size):
            yield number * group_size
        yield full_groups * group_size

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        marks = {name: f"{identifier(name)} = ?{n}" for n, name in enumerate(rows.columns, 1)}
        where = " and ".join(marks[name] for name in key)
        sql = f"update or abort {self.sql} set {', '.join(marks.values())} where {where}"
        refused: Refusals = {}
        for first, columns in self._slices(rows):
            for at, why in self._execute_each(sql, list(zip(*columns, strict=True))):
                refused[first + at] = why
        return refused

    def _slices(self, rows: pl.DataFrame) -> Iterator[tuple[int, list[list[Any]]]]:
        """Yields, for each slice, the position of its first row and its columns as lists."""
        for number, part in enumerate(rows.iter_slices(_SLICE)):
            yield number * _SLICE, list(map(self._bindable, part))

    def _execute_each(
        self, sql: str, parameters: Sequence[Sequence[Any]], rows_each: int = 1
    ) -> Iterator[tuple[int, RowRefusal]]:
        """Yields each refusal before it goes on, so that the caller can keep the rows in their order."""
        waiting = iter(parameters)
        while length_hint(waiting):
            try:
                if self._undoes_by_hand:
                    self._execute_or_undo(sql, next(waiting), rows_each)
                else:
                    self.driver.executemany(sql, waiting)
            except sqlite3.IntegrityError as error:
                if not self.driver.in_transaction:  # a trigger has rolled everything back
                    raise
                taken = len(parameters) - length_hint(waiting)
                yield taken - 1, self._refusal(str(error))

    def _execute_or_undo(self, sql: str, values: Sequence[Any], row_count: int) -> None:
        self.execute("savepoint noeva")
        try:
            changed = self.driver.execute(sql, values).rowcount
            if self._may_drop_rows and changed < row_count:
                raise sqlite3.IntegrityError(DROPPED)
        except sqlite3.IntegrityError:
            self.execute("rollback to noeva")
            self.execute("release noeva")
            raise
        self.execute("release noeva")

    def _refusal(self, message: str) -> RowRefusal:
        named = (name for name in self.columns if message.lower().endswith(f"failed: {self.name}.{name}".lower()))
        return RowRefusal(message, column=next(named, None), lacks_parent=message == _NO_PARENT)

    def _bindable(self, values: pl.Series) -> list[Any]:
        """Numbers go as numbers: SQLite's own reading of their text can be off in the last digit."""
        dtype = values.dtype
        column = self.columns.get(values.name)
        if dtype.is_float() or dtype == pl.Boolean or dtype in (pl.Int64, pl.Int32, pl.UInt32):
            return values.to_list()
        texts = values.cast(pl.String)
        if not (column and column.is_number):
            return texts.to_list()
        numbers = texts.cast(pl.Float64, strict=False)
        if not numbers.count():  # such as dates, whose columns SQLite takes for numeric
            return texts.to_list()
        if numbers.null_count() == texts.null_count() and (numbers.abs() < 10**DOUBLE_DIGITS).all():
            return numbers.to_list()
        return [text and as_number(text) for text in texts]


def _column(name: str, declared: str) -> Column:
    """Follows the rules of affinity, in their order: https://sqlite.org/datatype3.html"""
    kind = declared.upper()
    if "INT" not in kind and (not kind or re.search("CHAR|CLOB|TEXT|BLOB", kind)):
        return Column(name, declared)
    is_real = "INT" not in kind and re.search("REAL|FLOA|DOUB", kind)
    return Column(name, declared.lower(), is_number=True, digits=DOUBLE_DIGITS, keeps_integers=not is_real)
