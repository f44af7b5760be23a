"""The rows of a file as hashes, by which `read` tells whether a new version has the rows of an earlier one."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import polars as pl

from noeva_dagster.engine.onward import RowHashes
from noeva_dagster.model.records import TEXT, fields_of
from noeva_dagster.steps.parse.reading import OneFile

_NONE = pl.Series(dtype=pl.UInt64)


def hashes_of(members: Sequence[OneFile], file_fields: Collection[str]) -> RowHashes | None:
    """Hashes the rows of a file, or of an archive's members. Gives None if one of those is unreadable."""
    if any(member.rows.problem for member in members):
        return None
    exact = [_NONE]  # of each row as it is
    loose = [_NONE]  # of each row without the fields of its file, and with its values in their plain form
    fields: set[str] = set()
    by_field: dict[str, list[pl.Series]] = defaultdict(list)
    for rows in _frames(members):
        fields.update(fields_of(rows))
        columns = _columns(rows)
        exact.append(_combined((_hashed(name, values) for name, values in columns.items()), rows.height))
        plain = {name: _hashed(name, _plain(values)) for name, values in columns.items() if name not in file_fields}
        loose.append(_combined(plain.values(), rows.height))
        for name in fields_of(rows):
            if name in plain:
                by_field[name].append(plain[name])
    in_order = {name: pl.concat(parts) for name, parts in by_field.items()}
    return RowHashes(frozenset(fields), pl.concat(exact), pl.concat(loose), _keys_among(in_order))


def _frames(members: Sequence[OneFile]) -> Iterator[pl.DataFrame]:
    """Yields the rows that passed and those that were refused, which count as rows too."""
    for member in members:
        for block in member.rows.blocks():
            yield from block.passed
            yield from block.refused


def _columns(rows: pl.DataFrame) -> dict[str, pl.Series]:
    names = list(fields_of(rows))
    if TEXT in rows.columns:
        names.append(TEXT)
    # polars would take a name such as `*` for a pattern.
    return {name: rows.get_column(name).alias("value") for name in names}


def _keys_among(fields: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """Returns the fields that could be a key. In a single row every field is unique, so there only the first counts."""
    unique = {name: values for name, values in fields.items() if values.n_unique() == len(values)}
    first = next(iter(fields), None)
    return {name: values for name, values in unique.items() if len(values) > 1 or name == first}


def _plain(values: pl.Series) -> pl.Series:
    """Writes `010.50` as `10.5`, as a spreadsheet program does when it saves a file again."""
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
