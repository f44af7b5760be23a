"""JSON and JSON Lines as rows of text. A number keeps every digit that it was written with."""

import io
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.formats.documents.dead_ends import DeadEnd, add_dead_ends
from noeva_dagster.formats.documents.paths import json_path
from noeva_dagster.formats.limits import MAX_JSON_DOCUMENT, MAX_LINE
from noeva_dagster.formats.options import DocumentOptions, PathOptions
from noeva_dagster.formats.rows import (
    Block,
    Cell,
    FormatReader,
    Rows,
    cells,
    check_found_names,
    check_none_absent,
    check_none_replaced,
)
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, other_format, wrong_encoding
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import OptionError, StepError, UnreadableFile, cut
from noeva_dagster.model.options import about
from noeva_dagster.model.records import LINE, ROW, TEXT, TYPED
from noeva_dagster.model.refusals import one_fault, refuse_each

_BATCH = 50_000
_ABSENT = object()


def _check(options: DocumentOptions) -> None:
    with about("records"):
        json_path(options.records or "@")
    options.check_paths(lambda path: json_path(_levels_up(path)[1]))


def _check_lines(options: PathOptions) -> None:
    def syntax(path: str) -> None:
        if _levels_up(path)[0]:
            raise OptionError("in JSON Lines nothing is around a record")
        json_path(path)

    options.check_paths(syntax)


def _levels_up(path: str) -> tuple[int, str]:
    inner = re.sub(r"^(\.\./)+", "", path)
    return (len(path) - len(inner)) // 3, inner


def _read(stream: BinaryIO, options: DocumentOptions, rows: Rows, as_lines: bool = False) -> Rows:
    start = stream.read(SIGNATURE_BYTES)
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if what := other_format(start):
        return Rows(problem=UnreadableFile(f"the file is not JSON but {what}"))
    if not start.strip():
        return Rows(problem=UnreadableFile("the file is empty"))
    builder = _Builder(options, rows)
    text = io.TextIOWrapper(stream, "utf-8-sig" if options.encoding == "utf-8" else options.encoding)
    try:
        if as_lines:
            _add_lines(text, builder)
        elif size > MAX_JSON_DOCUMENT:
            raise UnreadableFile(f"the document is over the limit of {MAX_JSON_DOCUMENT:,} bytes; JSON Lines has none")
        else:
            _add_document(_document(text.read()), builder, options)
        check_none_absent(builder.absent if builder.has_records else (), options)
    except UnicodeError:
        return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))
    except UnreadableFile as problem:
        return builder.rows.broken_by(problem, options) if problem.line else Rows(problem=problem)
    except StepError as error:
        return Rows(problem=UnreadableFile("a path does not fit the file", found=str(error)))
    finally:
        text.detach()
    return builder.rows


def _document(text: str) -> Any:
    try:
        return read_json(text, unique_keys=True)
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        hint = "; for one document a line, set `format: jsonl`" if "Extra data" in str(error) else ""
        raise UnreadableFile(
            f"the file is not JSON, or is cut short{hint}", line and int(line[1]), str(error)
        ) from None


def _add_document(document: Any, builder: "_Builder", options: DocumentOptions) -> None:
    passed_over: list[Any] = []
    records = _records(document, options.records, passed_over.append)
    builder.note_surroundings(document, records)
    for at in range(0, len(records), _BATCH):
        builder.add([(None, record) for record in records[at : at + _BATCH]])
    add_dead_ends(builder.rows, [DeadEnd(json_text(item)) for item in passed_over], options)


def _records(document: Any, path: str | None, on_dead_end: Callable[[Any], None]) -> list[Any]:
    records = json_path(path, on_dead_end)(document) if path else document
    if not isinstance(records, list):
        lists = (
            [key for key, value in document.items() if isinstance(value, list)] if isinstance(document, dict) else []
        )
        cause = f"`records` finds no list at `{path}`" if path else "the document is not a list; set `records`"
        raise UnreadableFile(cause, found=f"lists at {cut(', '.join(lists), 80)}" if lists else None)
    return records


def _add_lines(text: io.TextIOBase, builder: "_Builder") -> None:
    lines = ((number, line) for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1) if line.strip())
    while batch := list(islice(lines, _BATCH)):
        records: list[tuple[int | None, Any]] = []
        for number, line in batch:
            try:
                records.append((number, read_json(line, unique_keys=True)))
            except ValueError as error:
                if not line.endswith("\n"):
                    builder.add(records)
                    too_long = f"a line is longer than the limit of {MAX_LINE:,} characters"
                    raise UnreadableFile(
                        too_long if len(line) == MAX_LINE else "the file is cut short", number
                    ) from None
                records.append((number, _Broken(line.strip(), str(error).partition(" at line")[0])))
        builder.add(records)


class _Broken(NamedTuple):
    text: str
    reason: str


class _Builder:
    def __init__(self, options: PathOptions, rows: Rows) -> None:
        self.rows, self._options, self.has_records = rows, options, False
        self.absent = set(options.sources)
        is_mapped = isinstance(options.columns, dict)
        self._enclosing: dict[int, Any] = {}  # by the id of an object or a list, the object that it lies in
        self._getters = {
            name: self._path(str(path)) if is_mapped else _key(name) for name, path in options.sources.items()
        }

    def note_surroundings(self, document: Any, records: list[Any]) -> None:
        if not any(_levels_up(str(path))[0] for path in self._options.sources.values()):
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
        levels, inner = _levels_up(path)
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


def _as_broken(record: Any) -> _Broken:
    return record if isinstance(record, _Broken) else _Broken(json_text(record), "it is another kind of value")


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


JSON = FormatReader(DocumentOptions, _check, _read)
JSON_LINES = FormatReader(PathOptions, _check_lines, partial(_read, as_lines=True), has_lines=True)
