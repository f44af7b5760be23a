"""`query`, `migrate` and `backup`."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import Field, WrapValidator

from noeva_dagster.clients.database_options import DatabaseOptions
from noeva_dagster.clients.databases import Database, back_up
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Addressed
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.documents import Numeral, json_text
from noeva_dagster.model.options import Text, about
from noeva_dagster.model.placeholders import as_text, fill, names_in
from noeva_dagster.security.quoting.sql import Parameter, with_parameters
from noeva_dagster.tasks.task import OUTPUT_LIMIT, Task

Scalar = str | int | float | bool | None


def _numerals_kept(value: Any, validate: Callable[[Any], Any]) -> Any:
    return value if isinstance(value, Numeral) else validate(value)


class OnDatabase(DatabaseOptions, Task, Addressed):
    def places(self, working_dir: Path) -> dict[str, str]:
        return {} if names_in(self.url) else {"database": self.address(working_dir)}

    def database(self, context: StepContext) -> Database:
        return Database(self.revealed_url(context.run.secrets, context.run.paths.working), self.limit_ms)


class Query(OnDatabase):
    """Runs SQL, in one transaction.

    Its output comes from the last statement: one value as it is, rows as a JSON list of maps, nothing for no rows, and
    for a change the number of rows changed.
    """

    action: Literal["query"] = "query"
    sql: Text
    """A placeholder is a bound parameter. Inside a literal it is text. Bare, it is a number if its param's default is
    one, or if it is an output that reads as one."""
    params: dict[str, Annotated[Scalar, WrapValidator(_numerals_kept)]] = Field(default_factory=dict)
    """The value of each `:name` in the SQL."""

    quoted = frozenset({"sql"})
    example = "{name: open, action: query, url: 'sqlite:///erp.db', sql: 'select count(*) from orders', output: ORDERS}"

    def check(self) -> None:
        super().check()
        with about("sql"):
            with_parameters(self.sql)

    def holds(self, context: StepContext) -> bool:
        return bool(self._rows(context, 1))

    def _rows(self, context: StepContext, most: int) -> Sequence[Mapping[Any, Any]] | int:
        """Returns at most this many rows of the last statement, or the number of rows that it changed."""
        sql, placeholders = with_parameters(self.sql)
        database = self.database(context)
        values = dict(self.params)
        for name, value in self.params.items():
            if database.is_sqlite and isinstance(value, Numeral):
                values[name] = float(value)
        for name, parameter in placeholders.items():
            values[name] = _bound(parameter, database.is_sqlite, context.run)
        return database.query(sql, values, most)

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        rows = self._rows(context, OUTPUT_LIMIT // 5 if self.output else 1)  # more rows than that cannot fit
        if isinstance(rows, int):
            return str(rows)
        if len(rows) == 1 and len(rows[0]) == 1:
            [only_value] = rows[0].values()
            return as_text(only_value)
        return json_text(list(rows)) if rows else ""


def _bound(parameter: Parameter, is_sqlite: bool, run: RunContext) -> str | int | float:
    """PostgreSQL gives a text the type that its place needs. To SQLite, any text is greater than any number."""
    text = fill(parameter.template, run.values)
    if not (is_sqlite and parameter.is_bare):
        return text
    [name] = names_in(parameter.template)
    value = run.values[name]
    if isinstance(value, bool):
        return value
    may_be_number = isinstance(value, int | float | Numeral) or name in run.tasks.task_env  # an output has no type
    if may_be_number and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return text


class Migrate(OnDatabase):
    """Applies each `.sql` file of a folder once, in the order of their numbers, each in a transaction.

    The table `noeva_migrations` remembers them, and a file that changed after it was applied fails the step. Its output
    is the names applied, one a line.
    """

    action: Literal["migrate"] = "migrate"
    from_: Text = Field(validation_alias="from", serialization_alias="from")
    """The folder."""

    locations = frozenset({"from_"})
    example = "{name: schema, action: migrate, url: 'sqlite:///erp.db', from: migrations}"

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        applied = self.database(context).migrate(context.path(self.from_))
        context.say(f"applied {', '.join(applied) or 'nothing'}")
        return "\n".join(applied)


class Backup(Task, Addressed):
    """Copies a SQLite database as it is at one moment, even while another process writes. Its output is the path."""

    action: Literal["backup"] = "backup"
    from_: Text = Field(validation_alias="from", serialization_alias="from")
    """The database's file, or its `sqlite:///` URL."""
    to: Text
    """The copy's file. An earlier one is replaced only by a whole copy."""

    locations = frozenset({"from_", "to"})
    example = "{name: copy, action: backup, from: erp.db, to: 'backups/erp-{{run_date}}.db'}"

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        source = context.path(self.from_.removeprefix("sqlite:///"))
        target = context.path(self.to)
        back_up(source, target, self.limit_ms, context.run.owner_of(self.name))
        return str(target)
