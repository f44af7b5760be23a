"""The rows of a file as hashes, by which `read` tells whether a new version has the rows of an earlier one."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import polars as pl

from noeva_dagster.engine.onward import RowHashes
from noeva_dagster.model.records import TEXT, fields_of
from noeva_dagster.steps.parse.reading import OneFile

_NONE = pl.Series(dtype=pl.UInt64)


def hashes_of(members: Sequence[OneFile], file_fields: Collection[str]) -> RowHashes | None:
    """`members` are the file itself, or those of an archive. Rows that are refused count as rows."""
    if any(member.rows.problem for member in members):
        return None
    whole, own = [_NONE], [_NONE]
    fields: set[str] = set()
    by_field: dict[str, list[pl.Series]] = defaultdict(list)
    for member in members:
        for block in member.rows.blocks():
            for rows in (*block.passed, *block.refused):
                names = [*fields_of(rows), *({TEXT} & {*rows.columns})]
                # polars would take a name such as `*` for a pattern.
                values = {name: rows.get_column(name).alias("value") for name in names}
                plain = {name: _hashed(name, _plain(values[name])) for name in names if name not in file_fields}
                whole.append(_combined((_hashed(name, values[name]) for name in names), rows.height))
                own.append(_combined(plain.values(), rows.height))
                fields.update(fields_of(rows))
                for name in filter(plain.__contains__, fields_of(rows)):
                    by_field[name].append(plain[name])
    in_order = {name: pl.concat(parts) for name, parts in by_field.items()}
    return RowHashes(frozenset(fields), pl.concat(whole), pl.concat(own), _keys_among(in_order))


def _keys_among(fields: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """In a single row every field is unique, so there only the first counts."""
    unique = {name: values for name, values in fields.items() if values.n_unique() == len(values)}
    first = next(iter(fields), None)
    return {name: values for name, values in unique.items() if len(values) > 1 or name == first}


def _plain(values: pl.Series) -> pl.Series:
    """A spreadsheet program that saves a file again writes `010.50` as `10.5`."""
    if values.dtype != pl.String:
        return values
    trimmed = values.str.strip_chars()
    without_end = trimmed.str.replace(r"^([+-]?\d+)(?:[.,]0+|([.,]\d*[1-9])0+)$", "${1}${2}")
    return without_end.str.replace(r"^0+(\d)", "${1}")


def _hashed(name: str, values: pl.Series) -> pl.Series:
    """A missing value is 0, so that a field which a row lacks does not count."""
    return values.hash(zlib.crc32(name.encode())).hash() * values.is_not_null().cast(pl.UInt64)


def _combined(fields: Iterable[pl.Series], height: int) -> pl.Series:
    """The order of the fields does not count."""
    total = pl.zeros(height, pl.UInt64, eager=True)
    for hashes in fields:
        total ^= hashes
    return total
