"""The columns that the rows of all files have while the book is made from them."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import FILE, LINE, ROW, WHY, Record, alike, pick
from noeva_dagster.steps.accumulate.fields import BookFields

AT = "_at"  # the row's position among them all, in the order in which their files came
ENTRY = "_entry"  # the same for all rows that tell of one thing: the position of the first of them
STANDS = "_stands"  # whether this is the row that the book has for its entry
WORKING = (AT, ENTRY, STANDS, WHY)


def with_fields(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Adds an empty column for each of these fields that the rows lack, as earlier ones may."""
    return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in names if name not in rows.columns)


def identifying_values(parts: Sequence[pl.DataFrame], fields: BookFields) -> pl.DataFrame:
    """Joins these rows into one table, with only the fields by which a stored row is found again."""
    names = fields.identifying
    return pl.concat(alike([pick(with_fields(rows, names), names) for rows in parts]))


def as_comparable(values: pl.Series) -> pl.Series:
    """Turns values into text, in which 1.2 is 1.20 whatever the scale, and a missing value is one like any other."""
    if values.dtype.is_nested():
        return values.to_frame().to_struct(values.name).struct.json_encode()
    text = values.cast(pl.String)
    if getattr(values.dtype, "scale", 0):
        text = text.str.strip_chars_end("0").str.strip_suffix(".")
    return text.str.strip_chars().replace("", None).fill_null("\0")


def keys_of(rows: pl.DataFrame, same: Sequence[str]) -> pl.Series:
    return key_of([as_comparable(rows[name]) for name in same])


def with_values(rows: pl.DataFrame, name: str, values: Mapping[int, object]) -> pl.DataFrame:
    """Changes one column in some rows. `values` has the new value of that column for some positions."""
    if not values:
        return rows
    dtype = rows.schema[name]
    changed = pl.col(AT).replace_strict(list(values), list(values.values()), default=pl.col(name), return_dtype=dtype)
    return rows.with_columns(changed.alias(name))


def place_of(row: Record) -> str:
    """Says in words where the row is in its file."""
    return f"{row[FILE]}, line {row[LINE]}" if row[LINE] else f"{row[FILE]}, row {row[ROW]}"
