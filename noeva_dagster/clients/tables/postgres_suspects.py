"""Finds, in one query, the rows that a constraint is likely to refuse. It is only a guess, to keep them apart."""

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


def suspects(table: DatabaseTable, rows: pl.DataFrame, error: psycopg.Error) -> list[int]:
    """The positions of those that would meet with the same error."""
    if isinstance(error, psycopg.errors.NotNullViolation) and (name := error.diag.column_name) in rows.columns:
        return rows[name].is_null().arg_true().to_list()
    found = table.execute(_CONSTRAINT, table.sql, error.diag.constraint_name).fetchone()
    if not (found and found[0] and {*found[0]} <= {*rows.columns}):
        return []
    names, check, parent, its_names = found
    values = pick(rows, names)
    table.put_on_stage(values)
    own = ", ".join(table.on_stage(names))
    if check:
        named = ", ".join(
            f"{value} as {identifier(name)}" for value, name in zip(table.on_stage(names), names, strict=True)
        )
        where = f"(select not ({check}) from (select {named}) r)"
    elif parent:
        theirs = ", ".join(qualified("p", its_names))
        where = f"({own}) is not null and not exists (select from {parent} p where ({theirs}) = ({own}))"
    else:
        where = f"exists (select from {table.sql} t where ({', '.join(qualified('t', names))}) = ({own}))"
    repeats = [] if check or parent else (~values.to_struct().is_first_distinct()).arg_true().to_list()
    table.execute("savepoint guess")
    try:
        return repeats + [at for (at,) in table.execute(f"select s.n from {table.stage} s where {where}")]
    except psycopg.Error as failure:  # such as a check that divides by zero
        if not is_of_a_row(failure):
            raise
        return repeats
    finally:
        table.execute("rollback to guess; release guess")
