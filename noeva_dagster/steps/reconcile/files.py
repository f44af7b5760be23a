"""What `reconcile` needs of each file besides its rows: its sections, and the rows that were refused on the way."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from operator import attrgetter

import polars as pl

from noeva_dagster.contracts.contract import as_far_as_typed
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import ORIGIN, ROW, SECTIONS_STREAM, Record
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.rules import Rules

_END = 2**32


def whole_files(batches: Batches, context: StepContext) -> Iterator[pl.DataFrame]:
    """Gives the rows in their order, cut only where no file has rows on both sides."""
    if len(batches) == 1:
        yield batches.whole()
        return
    last_batch_of: dict[str, int] = {}
    for number, load in enumerate(batches.loaders):
        last_batch_of |= dict.fromkeys(load()[ORIGIN].unique(), number)
    waiting = batches.empty
    for number, records in enumerate(batches):
        waiting = pl.concat([waiting, records], how="diagonal")
        context.run.memory.require_room_for_all(waiting.height, waiting.estimated_size())
        unfinished = [origin for origin in waiting[ORIGIN].unique() if last_batch_of[origin] > number]
        end = _end_of_whole_files(waiting[ORIGIN], unfinished)
        if end:
            yield waiting[:end]
            waiting = waiting[end:]
    yield waiting


def _end_of_whole_files(origins: pl.Series, unfinished: list[str]) -> int:
    if not unfinished:
        return len(origins)
    end: int = origins.is_in(unfinished).arg_true()[0]
    is_mixed = origins[:end].is_in(origins[end:].unique().implode()).any()
    return 0 if is_mixed else end


@dataclass(frozen=True)
class RefusedRow:
    step: str
    row: int
    line: int | None
    record: str  # JSON


class FileFacts:
    def __init__(self, context: StepContext) -> None:
        folder = context.run.folder
        position = context.position
        self._steps_before = position.neighbours.before
        self._code = context.run.paths.code
        self._contracts = [
            step.fields for step in position.neighbours.before if isinstance(step, Contract) and step.fields
        ]
        self.sections: dict[str, list[Record]] = defaultdict(list)  # by origin, in order
        for stream in filter(folder.has_records, (name + SECTIONS_STREAM for name in position.parsers)):
            table = folder.records(stream)
            for fields in self._contracts:
                table = as_far_as_typed(table, fields)
            for section in table.iter_rows(named=True):
                self.sections[section[ORIGIN]].append(section)
        self._starts = {origin: [section[ROW] for section in self.sections[origin]] for origin in self.sections}
        self._letters = context.letters_upstream()
        self._refused_by_origin: dict[str, list[RefusedRow]] = {}  # of the last file that was asked for

    def section_at(self, origin: str, row: int | None) -> Record | None:
        started = bisect_right(self._starts.get(origin, ()), row or 0)
        return self.sections[origin][started - 1] if started else None

    def refused_in(self, origin: str, row: int | None) -> list[RefusedRow]:
        """Lists the refused rows of the section that has this row."""
        if origin not in self._flawed:
            return []
        starts = self._starts.get(origin, [])
        started = bisect_right(starts, row or 0)
        first_row = starts[started - 1] if started else 0
        end_row = starts[started] if started < len(starts) else _END
        refused = self._refused(origin)
        start = bisect_left(refused, first_row, key=attrgetter("row"))
        stop = bisect_left(refused, end_row, key=attrgetter("row"))
        return refused[start:stop]

    @cached_property
    def _flawed(self) -> set[str]:
        origins: set[str] = set()
        for letters in self._letters.values():
            origins.update(letters.select(pl.col(ORIGIN).unique()).collect()[ORIGIN])
        return origins

    def _refused(self, origin: str) -> list[RefusedRow]:
        if origin not in self._refused_by_origin:
            wanted = (pl.col(ORIGIN) == origin) & pl.col("row").is_not_null() & (pl.col("code") != UNREADABLE)
            found = [
                RefusedRow(step, *values)
                for step, letters in self._letters.items()
                for values in letters.filter(wanted).select("row", "line", "record").collect().iter_rows()
            ]
            self._refused_by_origin = {origin: sorted(found, key=attrgetter("row"))}
        return self._refused_by_origin[origin]

    def formula_fields(self, refused: RefusedRow) -> set[str]:
        """Lists the fields that a `set` changes on the way here. A refused row may have them as its file does."""
        layout = read_json(refused.record).get(LAYOUT)
        names: set[str] = set()
        for step in self._steps_before:
            if isinstance(step, Parse):
                names.update(step.formula_fields(layout, self._code))
            elif isinstance(step, Rules):
                names.update(name for rule in step.rules or () for name in rule.results)
        return names

    def number_in(self, refused: RefusedRow, field: str) -> Decimal | None:
        """Reads this field of a refused row as a number. Gives None if that cannot be done."""
        values = {name: as_text(value) for name, value in read_json(refused.record).items()}
        table = pl.DataFrame([values])
        for fields in self._contracts:
            if field in fields and table.width:
                table = as_far_as_typed(table, {field: fields[field]})
        value = table[field][0] if field in table.columns else None
        if isinstance(value, str):
            return Decimal(value) if re.fullmatch(r"-?\d+\.\d\d", value) else None
        return Decimal(value) if isinstance(value, Decimal | int) else None
