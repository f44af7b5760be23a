"""Compares two versions of a file by their rows, so that fewer questions need be asked."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from noeva_dagster.engine.onward import Onward, RowHashes
from noeva_dagster.model.records import Record, file_record
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.file_versions import FileVersion
from noeva_dagster.steps.read.relatives import MOST_FILES


class Overlap(Enum):
    GREW = auto()  # the later one has all that the earlier one had
    APART = auto()  # they have no row in common, and no column of ids
    UNCLEAR = auto()
    UNREAD = auto()  # the later one will be refused as a whole


class _Content(NamedTuple):
    name: str
    size: int | None
    sha256: str | None
    origin: str

    @classmethod
    def of(cls, version: FileVersion) -> "_Content":
        return cls(version.name, version.size, version.sha256, version.origin)


class Evidence:
    def __init__(self, onward: Onward, blobs: Blobs, fields: Mapping[str, Record]) -> None:
        """`fields` has, by name, what the source says of a file besides its bytes."""
        self._readers = onward.readers
        self._blobs = blobs
        self._fields = fields
        self._tables = lru_cache(MOST_FILES + 2)(self._read_tables)  # a new file is compared with one after another

    def has_rows(self, version: FileVersion) -> bool:
        """Says whether the file has any row, or may have, where that cannot be told."""
        tables = self._tables(_Content.of(version))
        return not tables or any(len(table.whole) for table in tables)

    def overlap(self, earlier: FileVersion, later: FileVersion) -> Overlap:
        after = self._tables(_Content.of(later))
        if after is None:
            return Overlap.UNREAD
        before = self._tables(_Content.of(earlier))
        if not before:
            return Overlap.GREW if self._only_has_more_lines(earlier, later) else Overlap.UNCLEAR
        pairs = list(zip(before, after, strict=True))
        if all(_is_within(old.whole, new.whole) for old, new in pairs):
            return Overlap.GREW
        if all(_are_apart(old, new) for old, new in pairs):
            return Overlap.APART
        return Overlap.UNCLEAR

    def share_in(self, earlier: FileVersion, later: FileVersion) -> float:
        """Returns the share of the earlier one's rows that the later one has, or 0 if either cannot be read."""
        after = self._tables(_Content.of(later))
        before = self._tables(_Content.of(earlier))
        if not (before and after):
            return 0
        found = sum(int(old.own.is_in(new.own.implode()).sum()) for old, new in zip(before, after, strict=True))
        return found / max(1, sum(len(old.own) for old in before))

    def _read_tables(self, version: _Content) -> Sequence[RowHashes] | None:
        """Returns the rows as each step after this one reads them, or None if the file is unreadable or gone."""
        file = self._stored(version)
        if file is None:
            return None
        tables = [read(file) for read in self._readers]
        readable = [table for table in tables if table is not None]
        return readable if len(readable) == len(tables) else None

    def _stored(self, version: _Content) -> Record | None:
        if version.sha256 is None or version.size is None or not self._blobs.holds(version.sha256, version.size):
            return None
        fields = self._fields.get(version.name, {})
        return file_record(version.name, version.size, version.sha256, version.origin, **fields)

    def _only_has_more_lines(self, earlier: FileVersion, later: FileVersion) -> bool:
        """This needs only the hash of the earlier one. `1` that became `12` has not grown, so a line must end there."""
        file = self._stored(_Content.of(later))
        if file is None or earlier.size is None:
            return False
        start = hashlib.sha256()
        with self._blobs.open(file) as stream:
            last = b"\n"
            left = earlier.size
            while left and (chunk := stream.read(min(left, 1 << 20))):
                start.update(chunk)
                last = chunk[-1:]
                left -= len(chunk)
            ends_a_line = last == b"\n" or stream.read(1) in (b"\r", b"\n")
        return ends_a_line and start.hexdigest() == earlier.sha256


def _is_within(some: pl.Series, others: pl.Series) -> bool:
    """Says whether `others` has each of these rows at least as often."""
    needed = some.alias("row").value_counts(name="needed")
    there = others.alias("row").value_counts(name="there")
    both = needed.join(there, on="row", how="left")
    return bool((both["needed"] <= both["there"].fill_null(0)).all())


def _are_apart(old: RowHashes, new: RowHashes) -> bool:
    """With other fields, the same rows would look different."""
    if new.own.is_empty():
        return True
    if old.fields != new.fields or new.own.is_in(old.own.implode()).any():
        return False
    keys = old.keys.keys() & new.keys.keys()
    return not any(_are_mostly_shared(old.keys[name], new.keys[name]) for name in keys)


def _are_mostly_shared(old: pl.Series, new: pl.Series) -> bool:
    return 2 * int(old.is_in(new.implode()).sum()) > len(old)
