"""Ordered rows that wait in memory, in a form that is small and quick to read in order."""

from collections.abc import Sequence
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
        texts = [values for values in records if values.dtype == pl.String]
        coded = [_as_codes(values) for values in texts if _repeats(values)]
        rows = records.with_columns(coded).rechunk()[order]
        # polars reorders only the pointers to long texts. A copy in the new order is written three times as fast.
        copies = [values + "" for values in rows if values.dtype == pl.String and _has_long_text(values)]
        return cls(rows.with_columns(copies), [values.name for values in coded])

    @property
    def height(self) -> int:
        return self._rows.height

    def slice(self, start: int, length: int) -> pl.DataFrame:
        return self._decoded(self._rows.slice(start, length))

    def every(self, step: int) -> pl.DataFrame:
        return self._decoded(self._rows.gather_every(step))

    def _decoded(self, rows: pl.DataFrame) -> pl.DataFrame:
        texts = [rows.get_column(name).cast(pl.String) for name in self._coded]
        return rows.with_columns(texts) if texts else rows


def _repeats(values: pl.Series) -> bool:
    if len(values) < _SAMPLE:
        return False
    return values.head(_SAMPLE).n_unique() * _LEAST_REPEATS < _SAMPLE


def _as_codes(values: pl.Series) -> pl.Series:
    return values.cast(pl.Enum(values.unique().drop_nulls()))


def _has_long_text(values: pl.Series) -> bool:
    return (values.str.len_bytes() > _LONGEST_INLINE).any()
