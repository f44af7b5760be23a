"""Finds the row of each correction among those that a step makes from files. Only files with corrections pay for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import (
    BRANCH,
    FILE,
    LINE,
    ORIGIN,
    ROW,
    TEXT,
    Record,
    column,
    file_id_of,
    file_origin,
    member_of,
)
from noeva_dagster.state.contents import values_of
from noeva_dagster.state.corrections import Content, Correction

LOCATED = pl.Schema({"correction": pl.Int64(), ORIGIN: pl.Categorical(), ROW: pl.UInt32()})
_Values = tuple[tuple[str, str], ...]


class Place(NamedTuple):
    """Where the row of a correction is in this run. Its fields are the columns of `LOCATED`."""

    correction: int
    origin: str
    row: int


class _Sought(NamedTuple):
    correction: Correction
    content: Content


class CorrectionLocator:
    """It is given one step's rows in their order, a batch at a time."""

    def __init__(self, context: StepContext, part: str, file_fields: Collection[str], wording: frozenset[str]) -> None:
        """`file_fields` say something of the file, such as its date, and a new version of it may change them.

        `wording` are fields that another release may have read otherwise from the same bytes.
        """
        self._wording = wording
        self._context = context
        self._file_fields = file_fields
        self._by_file_id: dict[str, list[_Sought]] = defaultdict(list)
        for correction in context.run.decisions.corrections():
            content = correction.said
            if content and content.part in (part, None):
                self._by_file_id[file_id_of(correction.origin)].append(_Sought(correction, content))
        self._sought: dict[str, list[_Sought]] = {}  # by origin, those that are not yet found in their old place
        self._twins: Counter[tuple[str, str | None, _Values]] = Counter()
        self.found: list[Place] = []

    def look_in(self, rows: pl.DataFrame) -> list[Place]:
        """Returns the places that it finds among these rows."""
        if not self._by_file_id or rows.is_empty():
            return []
        start = len(self.found)
        files = rows.select(ORIGIN, FILE).filter(pl.col(ORIGIN).is_first_distinct())
        for origin, name in files.iter_rows():
            if origin not in self._sought:
                self._sought[origin] = self._reaching(origin, name)
        origins = [origin for origin in files[ORIGIN] if self._sought[origin]]
        if origins:
            self._find_by_position(rows, origins)
        for origin in origins:
            if self._sought[origin]:
                self._find_by_content(rows.filter(pl.col(ORIGIN) == origin), origin)
        return self.found[start:]

    def _reaching(self, origin: str, name: str) -> list[_Sought]:
        """Lists the corrections that may be about a row of this file."""
        candidates = self._by_file_id.get(file_id_of(origin))
        if not candidates:
            return []
        source = self._context.source_files.get(file_origin(origin))
        since = source.since if source and source.replaces else None
        arrival = self._context.run.arrival
        verdicts: dict[tuple[str, int, str | None], bool] = {}  # thousands of corrections may share one
        reaching = []
        for sought in candidates:
            correction = sought.correction
            file = (correction.origin, correction.arrival, correction.file)
            if file not in verdicts:
                is_same_member = member_of(origin) == member_of(correction.origin) or name == correction.file
                verdicts[file] = is_same_member and correction.reaches(origin, arrival, since)
            if verdicts[file]:
                reaching.append(sought)
        return reaching

    def _find_by_position(self, rows: pl.DataFrame, origins: Sequence[str]) -> None:
        """In the same bytes, a row is in its old place and says nothing else, though it may now have other fields."""
        in_old_places = self._rows_in_old_places(rows, origins)
        for origin in origins:
            old_origins = {sought.correction.origin for sought in self._sought[origin]}
            with_same_bytes = {old for old in old_origins if file_origin(old) == file_origin(origin)}
            left = []
            for sought in self._sought[origin]:
                correction = sought.correction
                row = in_old_places.get((origin, correction.row))
                if row and correction.origin in with_same_bytes and self._agrees(row, sought):
                    self.found.append(Place(correction.first, origin, row[ROW]))
                else:
                    left.append(sought)
            self._sought[origin] = left

    def _rows_in_old_places(self, rows: pl.DataFrame, origins: Sequence[str]) -> dict[tuple[str, int | None], Record]:
        wanted = [(origin, sought.correction.row) for origin in origins for sought in self._sought[origin]]
        places = pl.DataFrame(wanted, {ORIGIN: pl.Categorical, ROW: pl.UInt32}, orient="row")
        near = rows.filter(pl.col(ROW).is_in(places[ROW].implode()))
        there = near.join(places, on=[ORIGIN, ROW], how="semi")
        return {(row[ORIGIN], row[ROW]): row for row in there.to_dicts()}

    def _agrees(self, row: Record, sought: _Sought) -> bool:
        if row[LINE] != sought.correction.line:
            return False
        values, old_values = values_of(row), sought.content.values
        common = [name for name in values if name in old_values and name not in self._file_fields]
        if row.keys() >= self._wording:
            common = [name for name in common if name not in self._wording]
        return bool(common) and all(values[name] == old_values[name] for name in common)

    def _find_by_content(self, rows: pl.DataFrame, origin: str) -> None:
        are_unreadable = TEXT in rows.columns
        candidates = [each for each in self._sought[origin] if (TEXT in each.content.values) == are_unreadable]
        if not candidates:
            return
        numbers = defaultdict(list)  # of the corrections, by what their row said and how many twins were before it
        for correction, content in candidates:
            numbers[self._own_values(content.values), content.occurrence].append(correction.first)
        likely = self._likely_rows(rows, [each.content for each in candidates])
        for row in likely.iter_rows(named=True):
            values = self._own_values(values_of(row))
            # A file that came by several branches has all its rows on each, and those are no twins of each other.
            twins = (origin, row.get(BRANCH), values)
            for number in numbers.get((values, self._twins[twins]), ()):
                self.found.append(Place(number, origin, row[ROW]))
            self._twins[twins] += 1

    def _likely_rows(self, rows: pl.DataFrame, contents: Sequence[Content]) -> pl.DataFrame:
        """Spares Python the rows with a text that none of the sought rows had."""
        names = set.intersection(*(set(content.values) for content in contents)).difference(self._file_fields)
        conditions = [pl.lit(True)]
        for name in names:
            if rows.schema.get(name) == pl.String:
                conditions.append(column(name).is_in({content.values[name] for content in contents}))
        return rows.filter(*conditions)

    def _own_values(self, values: dict[str, str]) -> _Values:
        return tuple(sorted((name, value) for name, value in values.items() if name not in self._file_fields))
