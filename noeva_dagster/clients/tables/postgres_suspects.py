"""Finds, in one query, the rows that a constraint is likely to refuse. It is only a guess, to keep them apart."""

from typing import NamedTuple

import polars as pl
import psycopg

from noeva_dagster.clients.tables.postgres_windows import is_of_a_row
from noeva_dagster.clients.tables.table import DatabaseTable, qualified
from noeva_dagster.model.records import pick
from noeva_dagster.security.quoting.sql import identifier

_NAMES = (
    "array(select attname::text from unnest({1}) with ordinality k(number, nth) "
    "join pg_attribute on (attrelid, attnum) = ({0}, number) order by nth)"
)
_CONSTRAINT = f"""
    select {_NAMES.format("conrelid", "conkey")}, pg_get_expr(conbin, conrelid),
        nullif(confrelid, 0)::regclass::text, {_NAMES.format("confrelid", "confkey")}
    from pg_constraint where conrelid = to_regclass($1) and conname = $2 and contype in ('c', 'f')
    union all
    select {_NAMES.format("indrelid", "indkey[:indnkeyatts - 1]")}, null, null, null
    from pg_index join pg_class on oid = indexrelid
    where indrelid = to_regclass($1) and relname = $2 and indisunique and indpred is null and indexprs is null
"""


class _Constraint(NamedTuple):
    """A check, a foreign key, or with neither of those a unique index."""

    columns: list[str]
    check: str | None
    parent: str | None
    parent_columns: list[str]

    def condition_for_breach(self, table: DatabaseTable) -> str:
        """Returns SQL that is true for a staged row that would be refused."""
        values = table.on_stage(self.columns)
        row = ", ".join(values)
        if self.check:
            pairs = zip(values, self.columns, strict=True)
            named = ", ".join(f"{value} as {identifier(name)}" for value, name in pairs)
            return f"(select not ({self.check}) from (select {named}) r)"
        if self.parent:
            parent_key = ", ".join(qualified("p", self.parent_columns))
            return f"({row}) is not null and not exists (select from {self.parent} p where ({parent_key}) = ({row}))"
        key = ", ".join(qualified("t", self.columns))
        return f"exists (select from {table.sql} t where ({key}) = ({row}))"


def suspects(table: DatabaseTable, rows: pl.DataFrame, error: psycopg.Error) -> list[int]:
    """Returns the positions of the rows that would meet with the same error."""
    column = error.diag.column_name
    if isinstance(error, psycopg.errors.NotNullViolation) and column in rows.columns:
        return rows[column].is_null().arg_true().to_list()
    found = table.execute(_CONSTRAINT, table.sql, error.diag.constraint_name).fetchone()
    if found is None:
        return []
    constraint = _Constraint(*found)
    if not constraint.columns or not set(constraint.columns) <= set(rows.columns):
        return []
    values = pick(rows, constraint.columns)
    table.put_on_stage(values)
    repeats = []
    if not (constraint.check or constraint.parent):
        repeats = (~values.to_struct().is_first_distinct()).arg_true().to_list()
    return repeats + _staged_where(table, constraint.condition_for_breach(table))


def _staged_where(table: DatabaseTable, condition: str) -> list[int]:
    table.execute("savepoint guess")
    try:
        return [at for (at,) in table.execute(f"select s.n from {table.stage} s where {condition}")]
    except psycopg.Error as failure:  # such as a check that divides by zero
        if not is_of_a_row(failure):
            raise
        return []
    finally:
        table.execute("rollback to guess; release guess")
