"""What both databases do alike. Rows are frames whose columns are named as the table's."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple

import polars as pl
import sqlalchemy as sa

from noeva_dagster.clients.tables.columns import Column, Refusals, RowRefusal
from noeva_dagster.model.errors import StepError
from noeva_dagster.security.quoting.sql import identifier

STAGE = "noeva_stage"  # a temporary table: each row's position as `n`, and its values as `c0`, `c1`…
DROPPED = "a trigger or a policy of the table dropped the row without an error"
_BEFORE = "noeva_before"
_POSITION = "\0"  # a name that no column has


class RowChange(NamedTuple):
    times: int  # how often the row came; negative if it went
    values: list[str | None]  # as text


class DatabaseTable:
    """SQLAlchemy reflects keys and creates tables. Rows go through the driver, on the same connection."""

    mark: ClassVar[str]  # before the number of a parameter
    equals: ClassVar[str]  # compares two values, either of which may be null
    temporary: ClassVar[str]  # the schema of temporary tables

    def __init__(self, connection: sa.Connection, schema: str, name: str) -> None:
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self.schema = schema
        self.name = name
        self.sql = f"{identifier(schema)}.{identifier(name)}"
        self.stage = f"{self.temporary}.{STAGE}"
        self.columns: dict[str, Column] = {}  # none while there is no such table
        self.unique_keys: list[set[str]] = []
        self.refers_to_itself = False
        self._staged: list[str] = []

    @property
    def identity(self) -> str:
        """Gives the name in a form that is the same however it was written."""
        return self.name

    def execute(self, sql: str, *values: Any) -> Any:
        return self.driver.execute(sql, values)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.driver.cursor().executemany(sql, rows)

    def create_beside(self, model: sa.Table) -> sa.Table:
        """Creates a table of Noeva's in this table's schema, unless it is there, and returns it."""
        table = model.to_metadata(sa.MetaData(), schema=self.schema)
        table.create(self.connection, checkfirst=True)
        return table

    @contextmanager
    def _inspector(self) -> Iterator[sa.Inspector]:
        # SQLAlchemy warns of details that it cannot reflect, such as a constraint's name. None of them is needed.
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            yield sa.inspect(self.connection)

    def inspect(self) -> None:
        """Finds out its columns and keys, and has every constraint refuse a row at once."""
        raise NotImplementedError

    def type_for(self, dtype: pl.DataType) -> sa.types.TypeEngine[Any]:
        raise NotImplementedError

    def check_deferred(self) -> None:
        """Raises what the commit would."""

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        raise NotImplementedError

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        raise NotImplementedError

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        """Returns expressions that are equal only where these columns hold the very same."""
        raise NotImplementedError

    def _readable(self, column: str) -> str:
        """Returns an expression whose value can be stored as JSON, and be put back."""
        return column

    @property
    def _row_id(self) -> list[str]:
        raise NotImplementedError

    def create(self, types: Mapping[str, pl.DataType], key: Sequence[str]) -> None:
        table = sa.Table(self.name, sa.MetaData(), schema=self.schema, quote=True, quote_schema=True)
        for name, dtype in types.items():
            identifier(name)  # refuses a name that no database takes
            table.append_column(sa.Column(name, self.type_for(dtype), quote=True, nullable=True, autoincrement=False))
        if key:
            table.append_constraint(sa.PrimaryKeyConstraint(*key))
        table.create(self.connection)
        self.inspect()

    def column_for(self, name: str) -> str | None:
        """Returns the table's name for a column. Case counts only where it tells two columns apart."""
        if name in self.columns:
            return name
        alike = [column for column in self.columns if column.lower() == name.lower()]
        return alike[0] if len(alike) == 1 else None

    def is_empty(self) -> bool:
        return not self.columns or self.execute(f"select 1 from {self.sql} limit 1").fetchone() is None

    def clear(self) -> int:
        if not self.columns:
            return 0
        deleted = int(self.execute(f"delete from {self.sql}").rowcount)
        if not self.is_empty():
            raise StepError(f"{self.name} cannot be replaced, since a trigger or a policy keeps some of its rows")
        return deleted

    def insert(self, rows: pl.DataFrame) -> Refusals:
        return self._until_settled(rows, partial(self._insert, self.sql, rows.columns))

    def update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        return self._until_settled(rows, partial(self._update, key=key))

    def _until_settled(self, rows: pl.DataFrame, send: Callable[[pl.DataFrame], Refusals]) -> Refusals:
        """A row's parent may come after it, so those that lack one are tried again while that helps."""
        refused = self._send_exact(rows, send)
        orphans = _orphans(refused)
        while self.refers_to_itself and orphans:
            refused_again = {orphans[at]: why for at, why in send(rows[orphans]).items()}
            for at in orphans:
                del refused[at]
            refused |= refused_again
            if len(refused_again) == len(orphans):
                break
            orphans = _orphans(refused_again)
        return refused

    def _send_exact(self, rows: pl.DataFrame, send: Callable[[pl.DataFrame], Refusals]) -> Refusals:
        """Sends the rows whose values the columns would keep exactly, and refuses the others."""
        refused: Refusals = {}
        for values in rows:
            if values.name != _POSITION:
                refused |= self.columns[values.name].refusals(values)
        if len(refused) == rows.height:
            return refused
        if not refused:
            return send(rows)
        exact = positions_except(list(refused), rows.height)
        return refused | {exact[at]: why for at, why in send(rows[exact]).items()}

    def _require_sent(self, refusals: Iterable[RowRefusal], names: Sequence[str]) -> None:
        """Fails if a refusal is about a column that the rows lack, since no fix of a row would help."""
        for why in refusals:
            if why.column and why.column not in names:
                raise StepError(f"{self.name} needs a value for `{why.column}`, which the rows lack: {why.cause}")

    def existing(self, rows: pl.DataFrame, key: Sequence[str]) -> tuple[pl.Series, pl.Series]:
        """Returns the positions of the rows whose key the table has, and of those among them that differ."""
        if self.is_empty():
            return pl.Series(dtype=pl.UInt32), pl.Series(dtype=pl.UInt32)
        self.put_on_stage(rows)
        query = f"select s.n, {self._same(rows.columns)} from {self.stage} s join {self.sql} t on {self._keyed(key)}"
        answer = self.execute(query).fetchall()
        found = pl.DataFrame(answer, {"n": pl.UInt32, "same": pl.Int8}, orient="row").sort("n")
        return found["n"], found.filter(same=0)["n"]

    def read(self, keys: pl.DataFrame, names: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
        """Returns these columns of the rows with these keys, each with the position of its key."""
        self.put_on_stage(keys)
        values = ", ".join(self._readable(f"t.{identifier(name)}") for name in names)
        query = f"select s.n, {values} from {self.stage} s join {self.sql} t on {self._keyed(keys.columns)}"
        return ((at, row) for at, *row in self.execute(query))

    def put_back(self, rows: Iterable[Sequence[Any]], names: Sequence[str], key: Sequence[str]) -> None:
        """Sets rows to the values that `read` returned."""
        marks = {name: f"{identifier(name)} = {self.mark}{n}" for n, name in enumerate(names, 1)}
        where = " and ".join(marks[name] for name in key)
        self.execute_many(f"update {self.sql} set {', '.join(marks.values())} where {where}", rows)

    def delete_keys(self, keys: pl.DataFrame) -> int:
        self._put_loaded_on_stage(keys)
        staged = f"select {', '.join(self.on_stage(keys.columns))} from {self.stage} s"
        return int(self.execute(f"delete from {self.sql} where ({listed(keys.columns)}) in ({staged})").rowcount)

    def delete(self, rows: pl.DataFrame) -> int:
        """Deletes one row of the table for each of these, so that a twin stays. Returns how many it found."""
        self._put_loaded_on_stage(rows)
        ours = self._comparable(self.on_stage(rows.columns))
        theirs = self._comparable(qualified("t", rows.columns))
        wanted = f"select {_aliased(ours, 'v')}, min(n) as n, count(*) as times from {self.stage} s"
        same = " and ".join(f"w.v{n} {self.equals} {value}" for n, value in enumerate(theirs))
        ids = qualified("t", self._row_id)
        found = (
            f"select {_aliased(ids, 'i')}, times, row_number() over (partition by w.n order by {ids[-1]} desc) as nth "
            f"from {self.sql} t cross join ({wanted} group by {', '.join(ours)}) w where {same}"
        )
        chosen = f"select {', '.join(f'i{n}' for n in range(len(ids)))} from ({found}) f where nth <= times"
        return int(self.execute(f"delete from {self.sql} where ({listed(self._row_id)}) in ({chosen})").rowcount)

    def holding(self, rows: pl.DataFrame) -> pl.Series:
        """Returns the positions of the rows that the table has. Twins count as often as it has them."""
        self.put_on_stage(rows)
        ours = self._comparable(self.on_stage(rows.columns))
        theirs = self._comparable(qualified("t", rows.columns))
        twin = f"row_number() over (partition by {', '.join(ours)} order by n)"
        wanted = f"select n, {_aliased(ours, 'v')}, {twin} as nth from {self.stage} s"
        held = f"select {_aliased(theirs, 'v')}, count(*) as times from {self.sql} t group by {', '.join(theirs)}"
        same = " and ".join(f"w.v{n} {self.equals} h.v{n}" for n in range(len(ours)))
        found = self.execute(f"select w.n from ({wanted}) w join ({held}) h on {same} where nth <= times order by w.n")
        return pl.Series([row[0] for row in found], dtype=pl.UInt32)

    @contextmanager
    def watching(self, names: Sequence[str]) -> Iterator[list[RowChange]]:
        """Gives a list that, once the block has ended, has each row that went or came."""
        texts = _aliased((f"cast({identifier(name)} as text)" for name in names), "v")
        values = ", ".join(f"v{n}" for n in range(len(names)))
        self.execute(f"create temporary table {_BEFORE} as select {texts}, -1 as sign from {self.sql}")
        changes: list[RowChange] = []
        yield changes
        both = f"select * from {self.temporary}.{_BEFORE} union all select {texts}, 1 from {self.sql}"
        query = f"select sum(sign), {values} from ({both}) b group by {values} having sum(sign) != 0"
        for times, *row in self.execute(f"{query} order by v0, 1, {values}"):
            changes.append(RowChange(int(times), row))

    def put_on_stage(self, rows: pl.DataFrame) -> Refusals:
        """Copies rows to a temporary table with the same types. Those that the types refuse or change are left out."""
        send = self._new_stage(rows.columns)
        refused = self._send_exact(_with_positions(rows), send)
        self.execute(f"analyze {self.stage}")
        return refused

    def _put_loaded_on_stage(self, rows: pl.DataFrame) -> None:
        """Stages rows that were loaded before. If the types changed one then, they change it in the same way now."""
        send = self._new_stage(rows.columns)
        if rows.height:
            send(_with_positions(rows))
        self.execute(f"analyze {self.stage}")

    def _new_stage(self, names: list[str]) -> Callable[[pl.DataFrame], Refusals]:
        """Creates an empty stage for these columns, and returns the function that fills it."""
        self._staged = names
        self.execute(f"drop table if exists {self.stage}")
        like = f"select cast(0 as bigint) as n, {_aliased(qualified('t', names), 'c')} from {self.sql} t limit 0"
        self.execute(f"create temporary table {STAGE} as {like}")
        return partial(self._insert, self.stage, [*(f"c{n}" for n in range(len(names))), "n"])

    def on_stage(self, names: Iterable[str]) -> list[str]:
        return [f"s.c{self._staged.index(name)}" for name in names]

    def _keyed(self, key: Sequence[str]) -> str:
        return f"({', '.join(qualified('t', key))}) = ({', '.join(self.on_stage(key))})"

    def _same(self, names: Sequence[str]) -> str:
        pairs = zip(self._comparable(self.on_stage(names)), self._comparable(qualified("t", names)), strict=True)
        return f"cast({' and '.join(f'{ours} {self.equals} {theirs}' for ours, theirs in pairs)} as integer)"


def positions_except(positions: Sequence[int] | pl.Series, count: int) -> pl.Series:
    return pl.repeat(True, count, eager=True).scatter(positions, False).arg_true()


def _with_positions(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.int_range(rows.height, eager=True).alias(_POSITION))


def _orphans(refused: Refusals) -> list[int]:
    return [at for at in sorted(refused) if refused[at].lacks_parent]


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


def qualified(alias: str, names: Iterable[str]) -> list[str]:
    return [f"{alias}.{identifier(name)}" for name in names]


def _aliased(expressions: Iterable[str], prefix: str) -> str:
    return ", ".join(f"{expression} as {prefix}{n}" for n, expression in enumerate(expressions))
