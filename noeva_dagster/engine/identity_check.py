"""Proves that what a step passed, refused and filtered are distinct members of its input."""

from collections.abc import Iterable

import polars as pl

from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import BRANCH, KEY, ORIGIN, ROW, pick

_MOST_KEPT = 20_000_000  # records; beyond that a step that only counts what it filtered is held to its count


class IdentityCheck:
    """Where a step names every record, equal sums of hashes prove it without a join."""

    def __init__(self, given: pl.DataFrame, names_every_record: bool = False) -> None:
        self._most_kept = 0 if names_every_record else _MOST_KEPT
        self._is_keyed = KEY in given.columns
        self._has_branches = BRANCH in given.columns
        self._counts, self._sums = [0, 0], [0, 0]
        self._hashes: tuple[list[pl.LazyFrame], list[pl.LazyFrame]] = [], []

    def add_input(self, records: pl.DataFrame) -> None:
        self._add(0, records)

    def add_output(self, records: pl.DataFrame) -> None:
        self._add(1, records)

    def check(self) -> None:
        (given, named), sums, hashes = self._counts, self._sums, self._hashes
        if given == named:
            is_sound = sums[0] == sums[1]
        else:
            is_sound = named < given and (given > self._most_kept or not named or _is_among(*map(_collected, hashes)))
        if not is_sound:
            raise StepError("the records do not balance: the step gave a record twice, or one that it was not given")

    def _add(self, side: int, records: pl.DataFrame) -> None:
        if records.is_empty():
            return
        if not {ORIGIN, ROW} <= {*records.columns}:
            raise StepError(f"the step's records lack `{ORIGIN}` or `{ROW}`, by which they are accounted for")
        origin = pl.col(ORIGIN).cast(pl.Categorical).to_physical().cast(pl.UInt64)
        position = (origin * (1 << 32) + pl.col(ROW).fill_null(0).cast(pl.UInt64)).hash()
        if self._is_keyed and KEY in records.columns:
            position = position.xor(pl.when(pl.col(KEY).is_not_null()).then(pl.col(KEY).hash()).otherwise(0))
        if self._has_branches:
            if BRANCH not in records.columns:
                raise StepError(f"the step's records lack `{BRANCH}`, by which they are accounted for")
            branch = pl.col(BRANCH).cast(pl.Categorical).to_physical()
            position = position.xor(branch.hash(seed=1))
        hashes = pick(records, {ORIGIN, ROW, KEY, BRANCH} & {*records.columns}).lazy().select(hash=position)
        self._counts[side] += records.height
        total = hashes.sum().collect(engine="streaming").item()  # with no whole temporaries
        self._sums[side] = (self._sums[side] + total) % 2**64
        if self._counts[side] <= self._most_kept:
            self._hashes[side].append(hashes)


def require_same_records(given: pl.DataFrame, named: Iterable[pl.DataFrame]) -> None:
    check = IdentityCheck(given)
    check.add_input(given)
    for records in named:
        check.add_output(records)
    check.check()


def _collected(hashes: list[pl.LazyFrame]) -> pl.Series:
    return pl.concat(hashes).collect(engine="streaming").to_series()


def _is_among(given: pl.Series, named: pl.Series) -> bool:
    """Input that holds a record twice may give it twice. A run of format 2 stored that where branches met."""
    if named.n_unique() == len(named):
        return bool(named.is_in(given.implode()).all())
    counts = named.alias("hash").value_counts().join(given.alias("hash").value_counts(), on="hash", how="left")
    return bool((counts["count"] <= counts["count_right"].fill_null(0)).all())
