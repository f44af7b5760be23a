"""JSON and JSON Lines as rows of text. A number keeps every digit that it was written with."""

import io
import re
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.dead_ends import DeadEnd, add_dead_ends
from noeva_dagster.formats.documents.json_rows import BrokenRecord, JsonRows, split_path
from noeva_dagster.formats.documents.paths import json_path
from noeva_dagster.formats.limits import MAX_JSON_DOCUMENT, MAX_LINE
from noeva_dagster.formats.options import DocumentOptions, PathOptions
from noeva_dagster.formats.rows import FormatReader, Rows
from noeva_dagster.formats.signatures import refuse_other_formats, start_of
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import OptionError, StepError, UnreadableFile, cut
from noeva_dagster.model.options import about

_BATCH = 50_000


def _check(options: DocumentOptions) -> None:
    with about("records"):
        json_path(options.records or "@")
    options.check_paths(lambda path: json_path(split_path(path).inner))


def _check_lines(options: PathOptions) -> None:
    def check_syntax(path: str) -> None:
        if split_path(path).levels_up:
            raise OptionError("in JSON Lines nothing is around a record")
        json_path(path)

    options.check_paths(check_syntax)


def _read(stream: BinaryIO, options: DocumentOptions, rows: Rows, as_lines: bool = False) -> Rows:
    json_rows = JsonRows(options, rows)
    # A byte order mark is no part of the text.
    text = io.TextIOWrapper(stream, "utf-8-sig" if options.encoding == "utf-8" else options.encoding)
    try:
        _require_json(start_of(stream))
        if as_lines:
            _add_lines(text, json_rows)
        else:
            _check_size(stream)
            _add_document(_document(text.read()), json_rows, options)
        json_rows.check_none_absent()
    except UnicodeError:
        return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))
    except UnreadableFile as problem:
        return rows.broken_by(problem, options) if problem.line else Rows(problem=problem)
    except StepError as error:
        return Rows(problem=UnreadableFile("a path does not fit the file", found=str(error)))
    finally:
        text.detach()
    return rows


def _require_json(start: bytes) -> None:
    refuse_other_formats(start, "JSON")
    if not start.strip():
        raise UnreadableFile("the file is empty")


def _check_size(stream: BinaryIO) -> None:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if size > MAX_JSON_DOCUMENT:
        raise UnreadableFile(f"the document is over the limit of {MAX_JSON_DOCUMENT:,} bytes; JSON Lines has none")


def _document(text: str) -> Any:
    try:
        return read_json(text, unique_keys=True)
    except ValueError as error:
        reason = str(error)
        place = re.search(r"at line (\d+)", reason)
        line = int(place[1]) if place else None
        hint = "; for one document a line, set `format: jsonl`" if "Extra data" in reason else ""
        raise UnreadableFile(f"the file is not JSON, or is cut short{hint}", line, reason) from None


def _add_document(document: Any, json_rows: JsonRows, options: DocumentOptions) -> None:
    dead_ends: list[Any] = []
    records = json_path(options.records, dead_ends.append)(document) if options.records else document
    if not isinstance(records, list):
        raise _no_list(document, options.records)
    json_rows.note_surroundings(document, records)
    for start in range(0, len(records), _BATCH):
        batch = records[start : start + _BATCH]
        json_rows.add(batch, lines=[None] * len(batch))
    add_dead_ends(json_rows.rows, [DeadEnd(json_text(item)) for item in dead_ends], options)


def _no_list(document: Any, path: str | None) -> UnreadableFile:
    cause = f"`records` finds no list at `{path}`" if path else "the document is not a list; set `records`"
    members = document if isinstance(document, dict) else {}
    lists = [key for key, value in members.items() if isinstance(value, list)]
    return UnreadableFile(cause, found=f"lists at {cut(', '.join(lists), 80)}" if lists else None)


def _add_lines(text: io.TextIOBase, json_rows: JsonRows) -> None:
    all_lines = enumerate(iter(partial(text.readline, MAX_LINE), ""), 1)
    filled_lines = ((number, line) for number, line in all_lines if line.strip())
    while batch := list(islice(filled_lines, _BATCH)):
        records = []
        numbers: list[int] = []
        for number, line in batch:
            try:
                records.append(read_json(line, unique_keys=True))
            except ValueError as error:
                if not line.endswith("\n"):
                    json_rows.add(records, numbers)
                    raise _unfinished(line, number) from None
                reason = str(error).partition(" at line")[0]
                records.append(BrokenRecord(line.strip(), reason))
            numbers.append(number)
        json_rows.add(records, numbers)


def _unfinished(line: str, number: int) -> UnreadableFile:
    if len(line) == MAX_LINE:
        return UnreadableFile(f"a line is longer than the limit of {MAX_LINE:,} characters", number)
    return UnreadableFile("the file is cut short", number)


JSON = FormatReader(DocumentOptions, _check, _read)
JSON_LINES = FormatReader(PathOptions, _check_lines, partial(_read, as_lines=True), has_lines=True)
