"""Makes rows of text from JSON records. A number keeps every digit that it was written with."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.formats.documents.paths import json_path
from noeva_dagster.formats.field_checks import check_found_names, check_none_replaced
from noeva_dagster.formats.options import PathOptions
from noeva_dagster.formats.rows import Block, Cell, Rows, cells
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, ROW, TEXT, TYPED
from noeva_dagster.model.refusals import one_fault, refuse_each

_ABSENT = object()


def levels_up(path: str) -> tuple[int, str]:
    inner = re.sub(r"^(\.\./)+", "", path)
    return (len(path) - len(inner)) // 3, inner


class BrokenRecord(NamedTuple):
    text: str
    reason: str


class JsonRows:
    def __init__(self, options: PathOptions, rows: Rows) -> None:
        self.rows, self._options, self.has_records = rows, options, False
        self.absent = set(options.sources)
        is_mapped = isinstance(options.columns, dict)
        self._enclosing: dict[int, Any] = {}  # by the id of an object or a list, the object that it lies in
        self._getters = {
            name: self._path(str(path)) if is_mapped else _key(name) for name, path in options.sources.items()
        }

    def note_surroundings(self, document: Any, records: list[Any]) -> None:
        if not any(levels_up(str(path))[0] for path in self._options.sources.values()):
            return
        waiting: list[tuple[Any, Any]] = [(document, None)]
        while waiting:
            value, outer = waiting.pop()
            self._enclosing[id(value)] = outer
            outer, inner = (value, value.values()) if isinstance(value, dict) else (outer, value)
            waiting += ((each, outer) for each in inner if isinstance(each, dict | list))
        if any(isinstance(record, dict | list) and id(record) not in self._enclosing for record in records):
            raise UnreadableFile("`records` builds new objects, so `../` leads nowhere; let it only select them")

    def _path(self, path: str) -> Callable[[Any], Any]:
        levels, inner = levels_up(path)
        get = _getter(inner)

        def from_around(value: Any) -> Any:
            for _ in range(levels):
                if (value := self._enclosing[id(value)]) is None:
                    return _ABSENT
            return get(value)

        return from_around if levels else get

    def add(self, numbered: Sequence[tuple[int | None, Any]]) -> None:
        lines, records = [line for line, _ in numbered], [record for _, record in numbered]
        places = pl.DataFrame([pl.Series(LINE, lines, pl.UInt32)]).with_row_index(ROW, self.rows.found + 1)
        self.rows.found += len(records)
        kinds = (dict, list) if isinstance(self._options.columns, dict) else (dict,)
        refused = []
        if broken := {at: _as_broken(record) for at, record in enumerate(records) if not isinstance(record, kinds)}:
            faults = {
                at: one_fault("invalid_record", f"not a JSON object: {each.reason}", repr(cut(each.text, 80)))
                for at, each in broken.items()
            }
            texts = cells(TEXT, [each.text for each in broken.values()])
            refused.append(refuse_each(places, faults).with_columns(texts))
            sound = [at for at in range(len(records)) if at not in broken]
            places, records = places[pl.Series(sound, dtype=pl.UInt32)], [records[at] for at in sound]
        self.has_records |= bool(records)
        self.rows.add(Block([self._frame(records).hstack(places)] if records else [], refused))

    def _frame(self, records: list[Any]) -> pl.DataFrame:
        own_names = (name for record in records if isinstance(record, dict) for name in record)
        check_none_replaced(own_names, self._options)
        getters = self._getters
        if not getters:
            getters = {name: _key(name) for name in dict.fromkeys(name for record in records for name in record)}
            check_found_names(getters)
        columns, numbers = [], []
        for name, get in getters.items():
            values = list(map(get, records))
            kinds = set(map(type, values))
            if kinds != {object}:
                self.absent.discard(name)
            columns.append(cells(name, values if kinds == {str} else list(map(_cell, values))))
            if kinds & {int, Decimal}:
                numbers.append(
                    pl.when(pl.Series([type(value) in (int, Decimal) for value in values])).then(pl.lit(name))
                )
        # A JSON number has one reading, whatever marks a contract declares.
        typed = [pl.concat_list(numbers).list.drop_nulls().alias(TYPED)] if numbers else []
        frame = pl.DataFrame(columns or {TYPED: pl.Series([[]] * len(records), dtype=pl.List(pl.String))})
        return frame.with_columns(*self._options.constant_columns, *typed)


def _as_broken(record: Any) -> BrokenRecord:
    return (
        record if isinstance(record, BrokenRecord) else BrokenRecord(json_text(record), "it is another kind of value")
    )


def _key(name: str) -> Callable[[Any], Any]:
    return lambda record: record.get(name, _ABSENT)


def _getter(path: str) -> Callable[[Any], Any]:
    """Plain keys are followed directly, which is faster and tells a null from a key that is not there."""
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", path, re.ASCII):
        search = json_path(path)
        return lambda record: _ABSENT if (found := search(record)) is None else found
    keys = path.split(".")

    def follow(value: Any) -> Any:
        for key in keys:
            if not isinstance(value, dict):
                return None if value is None else _ABSENT
            value = value.get(key, _ABSENT)
        return value

    return follow


def _cell(value: Any) -> Cell:
    if value is None or value is _ABSENT:
        return None
    return [_text(item) for item in value if item is not None] if isinstance(value, list) else _text(value)


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 50:
        return format(value, "f")
    return value if isinstance(value, str) else json_text(value)
