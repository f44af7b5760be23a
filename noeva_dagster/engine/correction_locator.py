"""Finds the row of each correction among those that a step makes from files. Only files with corrections pay for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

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
_Said = tuple[tuple[str, str], ...]


class CorrectionLocator:
    """It is given one step's rows in their order, a batch at a time."""

    def __init__(self, context: StepContext, part: str, file_fields: Collection[str]) -> None:
        """`file_fields` say something of the file, such as its date, and a new version of it may change them."""
        self._context, self._file_fields = context, file_fields
        self._by_file_id: dict[str, list[Correction]] = defaultdict(list)
        for each in context.run.decisions.corrections():
            if each.said:
                self._by_file_id[file_id_of(each.origin)].append(each)
        self._part = part
        self._sought: dict[str, list[tuple[Correction, Content]]] = {}
        self._twins: Counter[tuple[str, str | None, _Said]] = Counter()
        self.found: list[tuple[int, str, int]] = []

    def look_in(self, rows: pl.DataFrame) -> list[tuple[int, str, int]]:
        """Each correction's number, with the origin and row of its record."""
        if not self._by_file_id or rows.is_empty():
            return []
        start = len(self.found)
        files = rows.select(ORIGIN, FILE).filter(pl.col(ORIGIN).is_first_distinct()).iter_rows()
        if origins := [origin for origin, name in files if self._sought_in(origin, name)]:
            self._by_position(rows, origins)
            for origin in (origin for origin in origins if self._sought[origin]):
                self._by_content(rows.filter(pl.col(ORIGIN) == origin), origin)
        return self.found[start:]

    def _sought_in(self, origin: str, name: str) -> list[tuple[Correction, Content]]:
        if origin not in self._sought and (corrections := self._by_file_id.get(file_id_of(origin))):
            source = self._context.source_files.get(file_origin(origin))
            reaches = self._context.run.arrival, source.since if source and source.replaces else None
            is_its_own: dict[tuple[str, int, str | None], bool] = {}
            for each in corrections:
                if (place := (each.origin, each.arrival, each.file)) not in is_its_own:
                    is_same_member = member_of(origin) == member_of(each.origin) or name == each.file
                    is_its_own[place] = is_same_member and each.reaches(origin, *reaches)
            self._sought[origin] = [
                (each, each.said)
                for each in corrections
                if is_its_own[each.origin, each.arrival, each.file]
                and each.said
                and each.said.part in (self._part, None)
            ]
        return self._sought.get(origin, [])

    def _by_position(self, rows: pl.DataFrame, origins: Sequence[str]) -> None:
        """In the same bytes, a row in its old place that says nothing else, though it may now have other fields."""
        numbers = {each.row for origin in origins for each, _ in self._sought[origin]}
        near = rows.filter(pl.col(ROW).is_in(numbers))
        wanted = [(origin, each.row) for origin in origins for each, _ in self._sought[origin]]
        places = pl.DataFrame(wanted, {ORIGIN: pl.Categorical, ROW: pl.UInt32}, orient="row")
        there = {(row[ORIGIN], row[ROW]): row for row in near.join(places, on=[ORIGIN, ROW], how="semi").to_dicts()}
        for origin in origins:
            same_bytes = {
                each
                for each in {each.origin for each, _ in self._sought[origin]}
                if file_origin(each) == file_origin(origin)
            }
            left = []
            for each, content in self._sought[origin]:
                row = there.get((origin, each.row)) if each.origin in same_bytes else None
                if row and row[LINE] == each.line and self._agrees(row, content):
                    self.found.append((each.first, origin, row[ROW]))
                else:
                    left.append((each, content))
            self._sought[origin] = left

    def _agrees(self, row: Record, content: Content) -> bool:
        values = values_of(row)
        common = [name for name in values if name in content.values and name not in self._file_fields]
        return bool(common) and all(values[name] == content.values[name] for name in common)

    def _by_content(self, rows: pl.DataFrame, origin: str) -> None:
        contents = [
            (each, said) for each, said in self._sought[origin] if (TEXT in said.values) == (TEXT in rows.columns)
        ]
        if not contents:
            return
        wanted = defaultdict(list)
        for each, content in contents:
            wanted[self._said(content.values), content.occurrence].append(each.first)
        texts = (name for name in set.intersection(*({*said.values} for _, said in contents)) - {*self._file_fields})
        likely = [
            column(name).is_in({said.values[name] for _, said in contents})
            for name in texts
            if rows.schema.get(name) == pl.String
        ]
        for row in rows.filter(*likely or [pl.lit(True)]).iter_rows(named=True):
            said = self._said(values_of(row))
            # A file that came by several branches has all its rows on each, and those are no twins of each other.
            twins = (origin, row.get(BRANCH), said)
            self.found += [(number, origin, row[ROW]) for number in wanted.get((said, self._twins[twins]), ())]
            self._twins[twins] += 1

    def _said(self, values: dict[str, str]) -> _Said:
        return tuple(sorted(item for item in values.items() if item[0] not in self._file_fields))
