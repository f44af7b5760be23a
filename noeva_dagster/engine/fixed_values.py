"""Puts the values that people have typed into the records that they fix."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from noeva_dagster.contracts.contract import read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import TYPED
from noeva_dagster.state.dead_letters import field_for

Changes = Mapping[str, Mapping[str, Any]]  # by field: its `old` and `new` value, and whether the new one is `typed`
_NAMES = pl.List(pl.String)


def with_changes(records: pl.DataFrame, changes: Mapping[int, Changes]) -> pl.DataFrame:
    """`changes` has those of each record, by its position."""
    new_texts: dict[str, dict[int, str]] = {}
    has_typed_value = False
    for at, of_record in changes.items():
        for name, change in of_record.items():
            new_texts.setdefault(name, {})[at] = change["new"]
            has_typed_value |= bool(change.get("typed"))
    for name, texts in new_texts.items():
        values = _column_or_empty(records, name, pl.String())
        new = typed(name, list(texts.values()), values.dtype)
        records = records.with_columns(_scattered(values, list(texts), new))
    if has_typed_value or TYPED in records.columns:
        records = _with_typed_marks(records, changes)
    return records


def _with_typed_marks(records: pl.DataFrame, changes: Mapping[int, Changes]) -> pl.DataFrame:
    """A changed field counts as a workbook's number or date cell only if its new value came from one."""
    marks = _column_or_empty(records, TYPED, _NAMES)
    old_marks = marks.gather(list(changes)).to_list()
    new_marks = []
    for old, of_record in zip(old_marks, changes.values(), strict=True):
        unchanged = [name for name in old or () if name not in of_record]
        changed = [name for name, change in of_record.items() if change.get("typed")]
        new_marks.append(unchanged + changed)
    return records.with_columns(_scattered(marks, list(changes), pl.Series(new_marks, dtype=_NAMES)))


def _column_or_empty(records: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Series:
    if name in records.columns:
        return records.get_column(name)
    return pl.repeat(None, records.height, dtype=dtype, eager=True).alias(name)


def _scattered(values: pl.Series, positions: list[int], new: pl.Series) -> pl.Series:
    """Does what polars' `scatter` does, for every type."""
    count = len(values)
    sources = pl.int_range(count, dtype=pl.UInt32, eager=True)
    sources.scatter(positions, range(count, count + len(positions)))
    return pl.concat([values, new.alias(values.name)], rechunk=True).gather(sources)


def typed(name: str, texts: list[str], dtype: pl.DataType) -> pl.Series:
    """A field that has its type already is corrected in plain numbers and ISO dates, and a list as JSON."""
    if dtype == pl.List:
        return pl.Series(list(map(_as_list, texts)), dtype=dtype)
    options = field_for(dtype)
    if options is None:
        return pl.Series(texts, dtype=pl.String).cast(dtype)
    values, faults = read_fixed_texts(name, texts, options)
    if faults:
        raise StepError(next(iter(faults.values())))
    return values.cast(dtype)


def _as_list(text: str) -> list[str] | None:
    if text.startswith('["'):
        return list(map(as_text, json.loads(text)))
    return [text] if text else None


def read_fixed_texts(name: str, texts: list[str], options: Mapping[str, Any]) -> tuple[pl.Series, dict[int, str]]:
    """Gives the values that a field with these options reads, and by position what is wrong with any."""
    values, faults = read_fields(pl.DataFrame({name: texts}), {name: Field(**options, required=False)})
    return values[name], {at: f"the correction of `{name}` is {why}" for at, why in faults.select(AT, CAUSE).rows()}
