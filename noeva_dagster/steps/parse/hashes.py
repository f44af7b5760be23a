"""The rows of a file as hashes, by which `read` tells whether a new version has the rows of the one before."""

import zlib
from collections.abc import Collection, Sequence

import polars as pl

from noeva_dagster.engine.onward import RowHashes
from noeva_dagster.model.records import TEXT, fields_of
from noeva_dagster.steps.parse.reading import OneFile


def hashes_of(members: Sequence[OneFile], file_fields: Collection[str]) -> RowHashes | None:
    """`members` are the file itself, or those of an archive. Rows that are refused count as rows."""
    if any(member.rows.problem for member in members):
        return None
    none = pl.Series(dtype=pl.UInt64)
    whole, own = [none], [none]
    fields: set[str] = set()
    for member in members:
        for block in member.rows.blocks():
            for rows in (*block.passed, *block.refused):
                names = [*fields_of(rows), *({TEXT} & {*rows.columns})]
                fields.update(fields_of(rows))
                whole.append(_hashed(rows, names))
                own.append(_hashed(rows, [name for name in names if name not in file_fields]))
    return RowHashes(frozenset(fields), pl.concat(whole), pl.concat(own))


def _hashed(rows: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """Neither the order of the fields counts, nor one that the row lacks."""
    total = pl.zeros(rows.height, pl.UInt64, eager=True)
    for name in names:
        values = rows.get_column(name).alias("value")  # polars would take a name such as `*` for a pattern
        hashes = values.hash(zlib.crc32(name.encode())).hash()
        total ^= hashes * values.is_not_null().cast(pl.UInt64)
    return total
