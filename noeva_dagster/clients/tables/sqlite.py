"""SQLite undoes only the statement that a constraint refuses, so the others simply go on."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, groupby
from operator import itemgetter, length_hint
from typing import Any

import polars as pl

from noeva_dagster.clients.tables.columns import DOUBLE_DIGITS, Column, Refusals, RowRefusal, as_number
from noeva_dagster.clients.tables.table import DatabaseTable, listed, qualified
from noeva_dagster.security.quoting.sql import identifier

_SLICE = 20_000  # rows that are Python's objects at one time
_TOGETHER, _MOST_PARAMETERS = 40, 999  # rows in a statement, and the least limit that SQLite has had
_NO_PARENT = "FOREIGN KEY constraint failed"


class SqliteTable(DatabaseTable):
    mark, equals, temporary = "?", "is", "temp"

    def __init__(self, driver: sqlite3.Connection, name: str) -> None:
        super().__init__(driver, "main", name.removeprefix("main."))
        self.execute("pragma foreign_keys = on")
        self.execute("begin immediate")
        self.inspect()

    @property
    def identity(self) -> str:
        return self.name.lower()

    def _pragma(self, name: str, about: str) -> list[Any]:
        return list(self.execute(f"select * from pragma_{name}(?, 'main')", about))

    def _primary_key(self, table: str) -> list[str]:
        return [row[1] for row in sorted(self._pragma("table_info", table), key=itemgetter(5)) if row[5]]

    def inspect(self) -> None:
        self.columns = {
            name: _column(name, declared) for _, name, declared, *_ in self._pragma("table_info", self.name)
        }
        indexes = (name for _, name, unique, _, partial in self._pragma("index_list", self.name) if unique > partial)
        self.unique_keys = [{*self._primary_key(self.name)}]
        self.unique_keys += ({name for _, _, name in self._pragma("index_info", index)} for index in indexes)
        parents = {parent.lower() for _, _, parent, *_ in self._pragma("foreign_key_list", self.name)}
        self.refers_to_itself = self.identity in parents
        # A trigger's `raise(fail)` refuses a row, and leaves what its statement has done.
        self._undoes_by_hand = re.search(r"(?i)\bRAISE\s*\(\s*FAIL\b", self._definition("trigger")) is not None
        if re.search(r"(?i)\bDEFERRED\b", self._definition()):
            self._check_parents_at_once()

    def _definition(self, kind: str = "table") -> str:
        query = "select sql from main.sqlite_master where type = ? and tbl_name = ? collate nocase"
        return "".join(sql for (sql,) in self.execute(query, kind, self.name))

    def _check_parents_at_once(self) -> None:
        """A deferred foreign key would fail the commit, and not say for which row."""
        for number, parts in groupby(self._pragma("foreign_key_list", self.name), itemgetter(0)):
            _, _, (parent, *_), own, named, *_ = zip(*parts, strict=True)
            values, theirs = qualified("new", own), qualified("p", named if all(named) else self._primary_key(parent))
            found = f"select 1 from {identifier(parent)} p where ({', '.join(theirs)}) = ({', '.join(values)})"
            when = " and ".join([*(f"{value} is not null" for value in values), f"not exists ({found})"])
            for event in ("insert", "update"):
                self.execute(
                    f"create temporary trigger noeva_{event}_{number} after {event} on {self.sql} when {when} "
                    f"begin select raise(abort, '{_NO_PARENT}'); end"
                )

    def type_for(self, dtype: pl.DataType) -> str:
        """Amounts are text, since SQLite's only other way to keep them is a float."""
        return "integer" if dtype.is_integer() or dtype == pl.Boolean else "real" if dtype.is_float() else "text"

    @property
    def _row_id(self) -> list[str]:
        has_none = re.search(r"(?i)\bWITHOUT\s+ROWID\b[^)]*\Z", self._definition())
        unused = [name for name in ("_rowid_", "rowid", "oid") if not self.column_for(name)]
        return self._primary_key(self.name) if has_none else unused[:1]

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        return list(columns)  # the stage stands on the left, so no collation of the table's applies

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        """Several rows to a statement are much quicker. Those of one that is refused go again, one by one."""
        # `or abort`, since a table may say that a conflict drops a row in silence.
        start, row = f"insert or abort into {table} ({listed(names)}) values ", f"({', '.join('?' * len(names))})"
        together = max(1, min(_TOGETHER, _MOST_PARAMETERS // rows.width))
        refused: Refusals = {}
        for first, columns in self._slices(rows):
            values, size = [None] * (len(columns[0]) * rows.width), together * rows.width
            for n, column in enumerate(columns):
                values[n :: rows.width] = column
            whole = len(columns[0]) // together
            groups = [values[n * size : (n + 1) * size] for n in range(whole)]
            for group in chain((n for n, _ in self._each(start + ", ".join([row] * together), groups)), [whole]):
                alone = list(
                    zip(*(column[group * together : (group + 1) * together] for column in columns), strict=True)
                )
                failed = dict(self._each(start + row, alone))
                refused |= {first + group * together + at: why for at, why in failed.items()}
                self._require_sent((why for why in failed.values() if why.cause.startswith("NOT NULL")), names)
        return refused

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        marks = {name: f"{identifier(name)} = ?{n}" for n, name in enumerate(rows.columns, 1)}
        where = " and ".join(marks[name] for name in key)
        sql = f"update or abort {self.sql} set {', '.join(marks.values())} where {where}"
        slices = ((first, list(zip(*columns, strict=True))) for first, columns in self._slices(rows))
        return {first + at: why for first, values in slices for at, why in self._each(sql, values)}

    def _slices(self, rows: pl.DataFrame) -> Iterator[tuple[int, list[list[Any]]]]:
        """The position of each one's first row, and its columns."""
        for n, part in enumerate(rows.iter_slices(_SLICE)):
            yield n * _SLICE, list(map(self._bindable, part))

    def _each(self, sql: str, parameters: Sequence[Sequence[Any]]) -> Iterator[tuple[int, RowRefusal]]:
        """It pauses at each refusal, so that the caller can keep the rows in their order."""
        waiting = iter(parameters)
        while length_hint(waiting):
            try:
                with self._savepoint() if self._undoes_by_hand else nullcontext():
                    self.driver.executemany(sql, [next(waiting)] if self._undoes_by_hand else waiting)
            except sqlite3.IntegrityError as error:
                if not self.driver.in_transaction:  # a trigger has rolled everything back
                    raise
                yield len(parameters) - length_hint(waiting) - 1, self._refusal(str(error))

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        self.execute("savepoint noeva")
        try:
            yield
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
        dtype, column = values.dtype, self.columns.get(values.name)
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
    """By the rules of affinity, in their order: https://sqlite.org/datatype3.html"""
    kind = declared.upper()
    if "INT" not in kind and (not kind or re.search("CHAR|CLOB|TEXT|BLOB", kind)):
        return Column(name, declared)
    is_real = "INT" not in kind and re.search("REAL|FLOA|DOUB", kind)
    return Column(name, declared.lower(), is_number=True, digits=DOUBLE_DIGITS, keeps_integers=not is_real)
