"""The branch of a record, which tells it from the other records that came of the same row or file.

Where streams that may hold the same record meet in a step, each record's branch gains the name of its stream. So a
branch such as `fr/checked.catch` names the stream that the record took at each meeting, the earliest first. A record
that has passed no meeting has no branch, and a pipeline without meetings has no such column.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from noeva_dagster.model.records import BRANCH

_SEPARATOR = "/"
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


@dataclass(frozen=True)
class Branches:
    """The branches at one step."""

    meeting: Collection[str] = ()  # the streams that meet in this very step
    possible: Collection[str] = ()  # every branch that a record can be on here


def extended(branch: str | None, stream: str) -> str:
    """Returns the branch of a record once it has come to a meeting by this stream."""
    if branch is None:
        return stream
    return branch + _SEPARATOR + stream


def through(records: Frame, stream: str) -> Frame:
    """Returns the records as they are once they have come to a meeting by this stream."""
    if BRANCH not in records.collect_schema():
        return records.with_columns(pl.lit(stream, pl.Categorical).alias(BRANCH))
    longer = pl.concat_str(BRANCH, pl.lit(stream), separator=_SEPARATOR, ignore_nulls=True)
    return records.with_columns(longer.cast(pl.Categorical))


def branch_column(columns: Collection[str]) -> pl.Expr:
    """Selects each record's branch as text, also in a frame that has no such column."""
    if BRANCH in columns:
        return pl.col(BRANCH).cast(pl.String)
    return pl.lit(None, pl.String).alias(BRANCH)


def with_keys(branch: str, keys: Mapping[str, str]) -> str:
    """Returns the branch with each step's key in place of its name, for an id that must outlast a rename."""
    streams = []
    for stream in branch.split(_SEPARATOR):
        step, dot, ending = stream.partition(".")
        streams.append(keys.get(step, step) + dot + ending)
    return _SEPARATOR.join(streams)


def on_one_way(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """Tells whether one record can be on both of these branches, at earlier and later steps."""
    first = one + _SEPARATOR
    second = other + _SEPARATOR
    return (first.str.starts_with(second) | second.str.starts_with(first)).fill_null(True)
