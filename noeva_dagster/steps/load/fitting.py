"""Fits the fields of a load to the columns of its table."""

from collections.abc import Mapping, Sequence

from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.model.errors import StepError, nearest, printable
from noeva_dagster.steps.load.load_input import LoadInput


def fit(load_input: LoadInput, table: DatabaseTable, key: Sequence[str]) -> list[str]:
    """Creates the table if need be, and gives the input's columns the table's names. Returns those of the key."""
    if not load_input.height:
        load_input.fields = {}
        return _key_columns(table, key)
    for name in key:
        if name not in load_input.fields:
            hint = nearest(name, load_input.fields)
            raise StepError(f"`key` names `{name}`, which is not among the columns to load; {hint}")
    if not table.columns:
        table.create(load_input.types, key)
    load_input.fields = _fields_by_column(table, load_input.fields)
    columns = _key_columns(table, key)
    if columns and set(columns) not in table.unique_keys:
        raise StepError(f"`upsert` needs a primary key or a unique index of {table.name} on just {', '.join(columns)}")
    return columns


def _key_columns(table: DatabaseTable, key: Sequence[str]) -> list[str]:
    return [table.column_for(name) or name for name in key]


def _fields_by_column(table: DatabaseTable, fields: Mapping[str, str]) -> dict[str, str]:
    by_column: dict[str, str] = {}
    for name, field in fields.items():
        column = table.column_for(name)
        if column is None:
            raise StepError(
                f"{table.name} has no column `{printable(name)}`. Add it, or choose the fields to load with "
                f"`columns`; {nearest(name, table.columns)}"
            )
        if column in by_column:
            raise StepError(f"`{by_column[column]}` and `{field}` would both go into the column `{column}`")
        by_column[column] = field
    return by_column
