"""Ordered rows that wait in memory, in a form that is small and quick to read in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

_LONGEST_INLINE = 12  # bytes of a text that polars keeps in its column itself
_SAMPLE = 20_000  # rows
_LEAST_REPEATS = 10


@dataclass(frozen=True)
class HeldRows:
    _rows: pl.DataFrame
    _coded: Sequence[str]  # the text columns that are held as numbers

    @classmethod
    def of(cls, records: pl.DataFrame, order: pl.Series) -> Self:
        coded = [values.name for values in records if _is_repeating_text(values)]
        unordered = _with_changed(records, coded, _as_codes)
        rows = unordered.rechunk()[order]
        # polars reorders only the pointers to long texts. A copy in the new order is written three times as fast.
        scattered = [values.name for values in rows if _is_long_text(values)]
        return cls(_with_changed(rows, scattered, lambda values: values + ""), coded)

    @property
    def height(self) -> int:
        return self._rows.height

    def slice(self, start: int, length: int) -> pl.DataFrame:
        return self._decoded(self._rows.slice(start, length))

    def every(self, step: int) -> pl.DataFrame:
        return self._decoded(self._rows.gather_every(step))

    def _decoded(self, rows: pl.DataFrame) -> pl.DataFrame:
        return _with_changed(rows, self._coded, lambda values: values.cast(pl.String))


def _with_changed(rows: pl.DataFrame, names: Sequence[str], change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    if not names:
        return rows
    columns = {values.name: values for values in rows}
    for name in names:
        columns[name] = change(_plainly_named(columns[name]))
    return pl.DataFrame(columns)


def _plainly_named(values: pl.Series) -> pl.Series:
    """polars would take a name such as `*` for a pattern."""
    return values.alias("values")


def _is_repeating_text(values: pl.Series) -> bool:
    if values.dtype != pl.String or len(values) < _SAMPLE:
        return False
    return values.head(_SAMPLE).n_unique() * _LEAST_REPEATS < _SAMPLE


def _is_long_text(values: pl.Series) -> bool:
    if values.dtype != pl.String:
        return False
    return (_plainly_named(values).str.len_bytes() > _LONGEST_INLINE).any()


def _as_codes(values: pl.Series) -> pl.Series:
    return values.cast(pl.Enum(values.unique().drop_nulls()))
