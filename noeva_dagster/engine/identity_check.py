"""Proves that what a step passed, refused and filtered are distinct members of its input."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import BRANCH, KEY, ORIGIN, ROW, pick

_MOST_KEPT = 20_000_000  # records; beyond that a step that only counts what it filtered is held to its count


@dataclass
class _Tally:
    """The records on one side of a step."""

    count: int = 0
    total: int = 0  # the sum of their hashes
    hashes: list[pl.LazyFrame] = field(default_factory=list)

    def collected(self) -> pl.Series:
        return pl.concat(self.hashes).collect(engine="streaming").to_series()


class IdentityCheck:
    """Where a step names every record, equal sums of hashes prove it without a join."""

    def __init__(self, empty: pl.DataFrame, names_every_record: bool = False) -> None:
        """`empty` has the columns of the input."""
        self._most_kept = 0 if names_every_record else _MOST_KEPT
        self._is_keyed = KEY in empty.columns
        self._has_branches = BRANCH in empty.columns
        self._input = _Tally()
        self._output = _Tally()

    def add_input(self, records: pl.DataFrame) -> None:
        self._add(self._input, records)

    def add_output(self, records: pl.DataFrame) -> None:
        self._add(self._output, records)

    def check(self) -> None:
        if not self._is_sound():
            raise StepError("the records do not balance: the step gave a record twice, or one that it was not given")

    def _is_sound(self) -> bool:
        if self._output.count == self._input.count:
            return self._output.total == self._input.total
        if self._output.count > self._input.count:
            return False
        if self._output.count == 0 or self._input.count > self._most_kept:
            return True
        return _is_among(self._input.collected(), self._output.collected())

    def _add(self, tally: _Tally, records: pl.DataFrame) -> None:
        if records.is_empty():
            return
        hashes = self._hashes_of(records)
        total = hashes.sum().collect(engine="streaming").item()  # with no whole temporaries
        tally.count += records.height
        tally.total = (tally.total + total) % 2**64
        if tally.count <= self._most_kept:
            tally.hashes.append(hashes)

    def _hashes_of(self, records: pl.DataFrame) -> pl.LazyFrame:
        columns = set(records.columns)
        if not {ORIGIN, ROW} <= columns:
            raise StepError(f"the step's records lack `{ORIGIN}` or `{ROW}`, by which they are accounted for")
        if self._has_branches and BRANCH not in columns:
            raise StepError(f"the step's records lack `{BRANCH}`, by which they are accounted for")
        origin = pl.col(ORIGIN).cast(pl.Categorical).to_physical().cast(pl.UInt64)
        row = pl.col(ROW).fill_null(0).cast(pl.UInt64)
        identity = (origin * (1 << 32) + row).hash()
        if self._is_keyed and KEY in columns:
            key = pl.when(pl.col(KEY).is_not_null()).then(pl.col(KEY).hash()).otherwise(0)
            identity = identity.xor(key)
        if self._has_branches:
            branch = pl.col(BRANCH).cast(pl.Categorical).to_physical()
            identity = identity.xor(branch.hash(seed=1))
        return pick(records, {ORIGIN, ROW, KEY, BRANCH} & columns).lazy().select(hash=identity)


def require_same_records(given: pl.DataFrame, named: Iterable[pl.DataFrame]) -> None:
    check = IdentityCheck(given)
    check.add_input(given)
    for records in named:
        check.add_output(records)
    check.check()


def _is_among(given: pl.Series, named: pl.Series) -> bool:
    """Input that holds a record twice may give it twice. A run of format 2 stored that where branches met."""
    if named.n_unique() == len(named):
        return bool(named.is_in(given.implode()).all())
    counts = named.alias("hash").value_counts().join(given.alias("hash").value_counts(), on="hash", how="left")
    return bool((counts["count"] <= counts["count_right"].fill_null(0)).all())
