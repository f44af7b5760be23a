"""JSON and JSON Lines as rows of text. A number keeps every digit that it was written with."""

import io
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.dead_ends import DeadEnd, add_dead_ends
from noeva_dagster.formats.documents.json_rows import BrokenRecord, JsonRows, levels_up
from noeva_dagster.formats.documents.paths import json_path
from noeva_dagster.formats.field_checks import check_none_absent
from noeva_dagster.formats.limits import MAX_JSON_DOCUMENT, MAX_LINE
from noeva_dagster.formats.options import DocumentOptions, PathOptions
from noeva_dagster.formats.rows import FormatReader, Rows
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, other_format
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import OptionError, StepError, UnreadableFile, cut
from noeva_dagster.model.options import about

_BATCH = 50_000


def _check(options: DocumentOptions) -> None:
    with about("records"):
        json_path(options.records or "@")
    options.check_paths(lambda path: json_path(levels_up(path)[1]))


def _check_lines(options: PathOptions) -> None:
    def syntax(path: str) -> None:
        if levels_up(path)[0]:
            raise OptionError("in JSON Lines nothing is around a record")
        json_path(path)

    options.check_paths(syntax)


def _read(stream: BinaryIO, options: DocumentOptions, rows: Rows, as_lines: bool = False) -> Rows:
    start = stream.read(SIGNATURE_BYTES)
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if what := other_format(start):
        return Rows(problem=UnreadableFile(f"the file is not JSON but {what}"))
    if not start.strip():
        return Rows(problem=UnreadableFile("the file is empty"))
    builder = JsonRows(options, rows)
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


def _add_document(document: Any, builder: "JsonRows", options: DocumentOptions) -> None:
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


def _add_lines(text: io.TextIOBase, builder: "JsonRows") -> None:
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
                records.append((number, BrokenRecord(line.strip(), str(error).partition(" at line")[0])))
        builder.add(records)


JSON = FormatReader(DocumentOptions, _check, _read)
JSON_LINES = FormatReader(PathOptions, _check_lines, partial(_read, as_lines=True), has_lines=True)
