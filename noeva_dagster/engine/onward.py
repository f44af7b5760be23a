"""What a step that reads files must know of the steps that its files go on to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import polars as pl

from noeva_dagster.model.records import Record


class Keeping(Enum):
    """What a destination does with the records of a file, when a later one comes."""

    LATEST = auto()  # the later ones stand for them, as in a mirror or an upsert
    BESIDE = auto()  # it keeps both, as an append does
    BY_NAME = auto()  # it keeps both, but under the names of their files, which may be the same


@dataclass(frozen=True)
class RowHashes:
    """The rows of one file, for comparing it with another."""

    fields: frozenset[str]
    whole: pl.Series
    own: pl.Series  # however its numbers are written, and without what the file says of itself, such as its balance
    keys: Mapping[str, pl.Series]  # each field that could be an id, since no two rows share a value


@dataclass(frozen=True)
class Onward:
    keeping: Collection[Keeping] = ()  # of the destinations that get its records with no remembering step between
    counts_copies: bool = False  # whether the rows of a second identical file would count again
    is_remembered: bool = False  # a step keeps its records after the file has gone
    readers: Sequence[Callable[[Record], RowHashes | None]] = ()  # each gives None for a file that it cannot read
    can_take_back: Callable[[str], bool] = lambda origin: True  # from every destination, leaving other files' records

    @property
    def keeps_versions(self) -> bool:
        return Keeping.BESIDE in self.keeping or Keeping.BY_NAME in self.keeping
