"""Makes rows of text from JSON records. A number keeps every digit that it was written with."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.formats.documents.paths import json_path
from noeva_dagster.formats.field_checks import check_found_names, check_none_absent, check_none_replaced
from noeva_dagster.formats.limits import CELL_SIZE, SizeLimit
from noeva_dagster.formats.options import PathOptions
from noeva_dagster.formats.rows import Block, Cell, Rows, cells
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, TEXT, TYPED
from noeva_dagster.model.refusals import one_fault, refuse_each

_ABSENT = object()  # the value of a key that is not there, as opposed to a null
_PLAIN_KEYS = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_NUMBER_TYPES = (int, Decimal)

_Getter = Callable[[Any], Any]


class FieldPath(NamedTuple):
    levels_up: int  # how many `../` it starts with
    inner: str  # the JMESPath after those


def split_path(path: str) -> FieldPath:
    inner = re.sub(r"^(\.\./)+", "", path)
    return FieldPath((len(path) - len(inner)) // len("../"), inner)


class BrokenRecord(NamedTuple):
    text: str
    reason: str


class JsonRows:
    """Adds the records of one file to `rows`, a batch at a time."""

    def __init__(self, options: PathOptions, rows: Rows) -> None:
        self.rows = rows
        self._options = options
        self._repeated = SizeLimit(rows.limit.most)  # counts the values from around records, before they are copied
        self._has_records = False
        self._absent = set(options.sources)  # the fields that no record has had so far
        self._enclosing: dict[int, Any] = {}  # by the id of an object or a list, the object that it lies in
        self._record_types: tuple[type, ...]
        if isinstance(options.columns, dict):
            self._getters = {name: self._field_getter(str(path)) for name, path in options.columns.items()}
            self._record_types = (dict, list)
        else:
            self._getters = {name: _key_getter(name) for name in options.sources}
            self._record_types = (dict,)

    def note_surroundings(self, document: Any, records: list[Any]) -> None:
        """Notes what lies in what, if a path starts with `../`."""
        if not any(split_path(str(path)).levels_up for path in self._options.sources.values()):
            return
        self._enclosing = _enclosing_objects(document)
        if any(isinstance(record, dict | list) and id(record) not in self._enclosing for record in records):
            raise UnreadableFile("`records` builds new objects, so `../` leads nowhere; let it only select them")

    def _field_getter(self, path: str) -> _Getter:
        levels_up, inner = split_path(path)
        get = _path_getter(inner)

        def get_from_around(value: Any) -> Any:
            for _ in range(levels_up):
                value = self._enclosing[id(value)]
                if value is None:
                    return _ABSENT
            found = get(value)
            self._repeated.count(len(str(found)))
            return found

        return get_from_around if levels_up else get

    def add(self, records: list[Any], lines: Sequence[int | None]) -> None:
        places = self.rows.number(pl.DataFrame([pl.Series(LINE, lines, pl.UInt32)]))
        broken = {
            index: _as_broken(record)
            for index, record in enumerate(records)
            if not isinstance(record, self._record_types)
        }
        refused = []
        if broken:
            refused.append(_refused(places, broken))
            sound = [index for index in range(len(records)) if index not in broken]
            places = places[pl.Series(sound, dtype=pl.UInt32)]
            records = [records[index] for index in sound]
        passed = []
        if records:
            self._has_records = True
            passed.append(self._fields(records).hstack(places))
        self.rows.add(Block(passed, refused))

    def check_none_absent(self) -> None:
        if self._has_records:
            check_none_absent(self._absent, self._options)

    def _fields(self, records: list[Any]) -> pl.DataFrame:
        keys = (key for record in records if isinstance(record, dict) for key in record)
        check_none_replaced(keys, self._options)
        getters = self._getters or _getters_of_every_key(records)
        self.rows.limit.check(CELL_SIZE * len(records) * len(getters))
        columns = []
        number_marks = []
        for name, get in getters.items():
            values = list(map(get, records))
            types = set(map(type, values))
            if types != {type(_ABSENT)}:
                self._absent.discard(name)
            columns.append(cells(name, values if types == {str} else list(map(_cell, values))))
            if types.intersection(_NUMBER_TYPES):
                is_number = pl.Series([type(value) in _NUMBER_TYPES for value in values])
                number_marks.append(pl.when(is_number).then(pl.lit(name)))
        if not columns:  # a frame needs one to have a height
            columns.append(pl.Series(TYPED, [[]] * len(records), pl.List(pl.String)))
        frame = pl.DataFrame(columns).with_columns(self._options.constant_columns)
        if number_marks:  # a JSON number has one reading, whatever marks a contract declares
            frame = frame.with_columns(pl.concat_list(number_marks).list.drop_nulls().alias(TYPED))
        return frame


def _enclosing_objects(document: Any) -> dict[int, Any]:
    enclosing: dict[int, Any] = {id(document): None}
    waiting = [document]
    while waiting:
        container = waiting.pop()
        is_object = isinstance(container, dict)
        around = container if is_object else enclosing[id(container)]  # a list is no level of its own
        items = container.values() if is_object else container
        for item in items:
            if isinstance(item, dict | list):
                enclosing[id(item)] = around
                waiting.append(item)
    return enclosing


def _as_broken(record: Any) -> BrokenRecord:
    if isinstance(record, BrokenRecord):
        return record
    return BrokenRecord(json_text(record), "it is another kind of value")


def _refused(places: pl.DataFrame, broken: dict[int, BrokenRecord]) -> pl.DataFrame:
    faults = {
        index: one_fault("invalid_record", f"not a JSON object: {record.reason}", repr(cut(record.text, 80)))
        for index, record in broken.items()
    }
    texts = cells(TEXT, [record.text for record in broken.values()])
    return refuse_each(places, faults).with_columns(texts)


def _getters_of_every_key(records: list[Any]) -> dict[str, _Getter]:
    keys = dict.fromkeys(key for record in records for key in record)
    check_found_names(keys)
    return {key: _key_getter(key) for key in keys}


def _key_getter(key: str) -> _Getter:
    return lambda record: record.get(key, _ABSENT)


def _path_getter(path: str) -> _Getter:
    if _PLAIN_KEYS.fullmatch(path):  # this is faster than JMESPath, and tells a null from a key that is not there
        return partial(_follow, path.split("."))
    search = json_path(path)

    def get(record: Any) -> Any:
        found = search(record)
        return _ABSENT if found is None else found

    return get


def _follow(keys: list[str], value: Any) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None if value is None else _ABSENT
        value = value.get(key, _ABSENT)
    return value


def _cell(value: Any) -> Cell:
    if value is None or value is _ABSENT:
        return None
    if isinstance(value, list):
        return [_text(item) for item in value if item is not None]
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 50:  # written out, 1e999999 would fill a field
        return format(value, "f")
    return value if isinstance(value, str) else json_text(value)
