"""What both databases do alike. Rows are frames whose columns are named as the table's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import polars as pl

from noeva_dagster.clients.tables.columns import Column, Refusals, RowRefusal
from noeva_dagster.model.errors import StepError
from noeva_dagster.security.quoting.sql import identifier

STAGE = "noeva_stage"  # a temporary table: each row's position as `n`, and its values as `c0`, `c1`…
_BEFORE = "noeva_before"
_POSITION = "\0"  # a name that no column has


class DatabaseTable:
    mark: ClassVar[str]  # before the number of a parameter
    equals: ClassVar[str]  # compares two values, either of which may be null
    temporary: ClassVar[str]  # the schema of temporary tables

    def __init__(self, driver: Any, schema: str, name: str) -> None:
        self.driver, self.schema, self.name = driver, schema, name
        self.sql = f"{identifier(schema)}.{identifier(name)}"
        self.stage = f"{self.temporary}.{STAGE}"
        self.columns: dict[str, Column] = {}  # none while there is no such table
        self.unique_keys: list[set[str]] = []
        self.refers_to_itself = False
        self._staged: list[str] = []

    @property
    def identity(self) -> str:
        """The same however its name is written."""
        return self.name

    def execute(self, sql: str, *values: Any) -> Any:
        return self.driver.execute(sql, values)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.driver.cursor().executemany(sql, rows)

    def create_beside(self, name: str, columns: str) -> str:
        """A table of Noeva's beside this one, and its name in SQL."""
        self.execute(f"create table if not exists {(own := f'{identifier(self.schema)}.{name}')} ({columns})")
        return own

    def inspect(self) -> None:
        """Finds out its columns and keys, and has every constraint refuse a row at once."""
        raise NotImplementedError

    def type_for(self, dtype: pl.DataType) -> str:
        raise NotImplementedError

    def check_deferred(self) -> None:
        """Raises what the commit would."""

    def _insert(self, table: str, names: Sequence[str], rows: pl.DataFrame) -> Refusals:
        raise NotImplementedError

    def _update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        raise NotImplementedError

    def _comparable(self, columns: Iterable[str]) -> list[str]:
        """Expressions that are equal only where these columns hold the very same."""
        raise NotImplementedError

    def _readable(self, column: str) -> str:
        """So that the value can be kept as JSON, and be put back."""
        return column

    @property
    def _row_id(self) -> list[str]:
        raise NotImplementedError

    def create(self, types: Mapping[str, pl.DataType], key: Sequence[str]) -> None:
        parts = [f"{identifier(name)} {self.type_for(dtype)}" for name, dtype in types.items()]
        parts += [f"primary key ({listed(key)})"] if key else []
        self.execute(f"create table {self.sql} ({', '.join(parts)})")
        self.inspect()

    def column_for(self, name: str) -> str | None:
        """Case counts only where it tells two columns apart."""
        alike = [each for each in self.columns if each.lower() == name.lower()]
        return name if name in self.columns else alike[0] if len(alike) == 1 else None

    def is_empty(self) -> bool:
        return not self.columns or self.execute(f"select 1 from {self.sql} limit 1").fetchone() is None

    def clear(self) -> int:
        return int(self.execute(f"delete from {self.sql}").rowcount) if self.columns else 0

    def insert(self, rows: pl.DataFrame) -> Refusals:
        return self._until_settled(rows, partial(self._insert, self.sql, rows.columns))

    def update(self, rows: pl.DataFrame, key: Sequence[str]) -> Refusals:
        return self._until_settled(rows, partial(self._update, key=key))

    def _until_settled(self, rows: pl.DataFrame, send: Callable[[pl.DataFrame], Refusals]) -> Refusals:
        """A row's parent may come after it, so those that lack one are tried again while that helps."""
        refused = self._exactly(rows, send)
        orphans = [at for at in sorted(refused) if refused[at].lacks_parent]
        while self.refers_to_itself and orphans:
            again = {orphans[at]: why for at, why in send(rows[orphans]).items()}
            refused = {at: why for at, why in refused.items() if not why.lacks_parent} | again
            orphans = [at for at in sorted(again) if again[at].lacks_parent] if len(again) < len(orphans) else []
        return refused

    def _exactly(self, rows: pl.DataFrame, send: Callable[[pl.DataFrame], Refusals]) -> Refusals:
        columns = (values for values in rows if values.name != _POSITION)
        refused = {at: why for values in columns for at, why in self.columns[values.name].refusals(values).items()}
        if not refused:
            return send(rows) if rows.height else {}
        others = pl.repeat(True, rows.height, eager=True).scatter(list(refused), False).arg_true()
        return refused | {others[at]: why for at, why in (send(rows[others]) if len(others) else {}).items()}

    def _require_sent(self, refusals: Iterable[RowRefusal], names: Sequence[str]) -> None:
        """Every row would be refused for that, and no fix of one would help."""
        for why in (why for why in refusals if why.column and why.column not in names):
            raise StepError(f"{self.name} needs a value for `{why.column}`, which the rows lack: {why.cause}")

    def existing(self, rows: pl.DataFrame, key: Sequence[str]) -> tuple[pl.Series, pl.Series]:
        """The positions of the rows whose key the table has, and of those among them that differ from its own."""
        if self.is_empty():
            return pl.Series(dtype=pl.UInt32), pl.Series(dtype=pl.UInt32)
        self.put_on_stage(rows)
        query = f"select s.n, {self._same(rows.columns)} from {self.stage} s join {self.sql} t on {self._keyed(key)}"
        found = pl.DataFrame(self.execute(query).fetchall(), {"n": pl.UInt32, "same": pl.Int8}, orient="row").sort("n")
        return found["n"], found.filter(same=0)["n"]

    def read(self, keys: pl.DataFrame, names: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
        """These columns of the rows with these keys, each with the position of its key."""
        self.put_on_stage(keys)
        values = ", ".join(self._readable(f"t.{identifier(name)}") for name in names)
        query = f"select s.n, {values} from {self.stage} s join {self.sql} t on {self._keyed(keys.columns)}"
        return ((at, row) for at, *row in self.execute(query))

    def put_back(self, rows: Iterable[Sequence[Any]], names: Sequence[str], key: Sequence[str]) -> None:
        """What `read` gave."""
        marks = {name: f"{identifier(name)} = {self.mark}{n}" for n, name in enumerate(names, 1)}
        where = " and ".join(marks[name] for name in key)
        self.execute_many(f"update {self.sql} set {', '.join(marks.values())} where {where}", rows)

    def delete_keys(self, keys: pl.DataFrame) -> int:
        self.put_on_stage(keys)
        staged = f"select {', '.join(self.on_stage(keys.columns))} from {self.stage} s"
        return int(self.execute(f"delete from {self.sql} where ({listed(keys.columns)}) in ({staged})").rowcount)

    def delete(self, rows: pl.DataFrame) -> int:
        """One row of the table for each of these, so that a twin stays. Says how many it found."""
        self.put_on_stage(rows)
        ours, theirs = self._comparable(self.on_stage(rows.columns)), self._comparable(qualified("t", rows.columns))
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
        """The positions of the rows that the table has. Of twins, as many as it has."""
        self.put_on_stage(rows)
        ours, theirs = self._comparable(self.on_stage(rows.columns)), self._comparable(qualified("t", rows.columns))
        twin = f"row_number() over (partition by {', '.join(ours)} order by n)"
        wanted = f"select n, {_aliased(ours, 'v')}, {twin} as nth from {self.stage} s"
        held = f"select {_aliased(theirs, 'v')}, count(*) as times from {self.sql} t group by {', '.join(theirs)}"
        same = " and ".join(f"w.v{n} {self.equals} h.v{n}" for n in range(len(ours)))
        found = self.execute(f"select w.n from ({wanted}) w join ({held}) h on {same} where nth <= times order by w.n")
        return pl.Series([row[0] for row in found], dtype=pl.UInt32)

    @contextmanager
    def watching(self, names: Sequence[str]) -> Iterator[list[tuple[int, list[str | None]]]]:
        """Once the block has ended, the list has each row that went or came: how often, and its values as text."""
        texts = _aliased((f"cast({identifier(name)} as text)" for name in names), "v")
        values, changes = ", ".join(f"v{n}" for n in range(len(names))), list[tuple[int, list[str | None]]]()
        self.execute(f"create temporary table {_BEFORE} as select {texts}, -1 as sign from {self.sql}")
        yield changes
        both = f"select * from {self.temporary}.{_BEFORE} union all select {texts}, 1 from {self.sql}"
        query = f"select sum(sign), {values} from ({both}) b group by {values} having sum(sign) != 0"
        changes += ((int(times), row) for times, *row in self.execute(f"{query} order by v0, 1, {values}"))

    def put_on_stage(self, rows: pl.DataFrame) -> Refusals:
        """There they have the types of the table's columns. Those that the types refuse or change are left out."""
        self._staged = rows.columns
        self.execute(f"drop table if exists {self.stage}")
        like = f"select cast(0 as bigint) as n, {_aliased(qualified('t', rows.columns), 'c')} from {self.sql} t limit 0"
        self.execute(f"create temporary table {STAGE} as {like}")
        position = pl.int_range(rows.height, eager=True).alias(_POSITION)
        names = [*(f"c{n}" for n in range(rows.width)), "n"]
        refused = self._exactly(rows.with_columns(position), partial(self._insert, self.stage, names))
        self.execute(f"analyze {self.stage}")
        return refused

    def on_stage(self, names: Iterable[str]) -> list[str]:
        return [f"s.c{self._staged.index(name)}" for name in names]

    def _keyed(self, key: Sequence[str]) -> str:
        return f"({', '.join(qualified('t', key))}) = ({', '.join(self.on_stage(key))})"

    def _same(self, names: Sequence[str]) -> str:
        pairs = zip(self._comparable(self.on_stage(names)), self._comparable(qualified("t", names)), strict=True)
        return f"cast({' and '.join(f'{ours} {self.equals} {theirs}' for ours, theirs in pairs)} as integer)"


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


def qualified(alias: str, names: Iterable[str]) -> list[str]:
    return [f"{alias}.{identifier(name)}" for name in names]


def _aliased(expressions: Iterable[str], prefix: str) -> str:
    return ", ".join(f"{expression} as {prefix}{n}" for n, expression in enumerate(expressions))
