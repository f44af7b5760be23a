"""XML as rows of text, streamed: each record is dropped from the tree once it is read."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

import polars as pl
from lxml import etree

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.dead_ends import add_dead_ends
from noeva_dagster.formats.documents.paths import RECORD_PATH, Element, xml_syntax
from noeva_dagster.formats.documents.xml_dead_ends import DeadEndFinder
from noeva_dagster.formats.documents.xml_fields import Values, everything, fields_reader, local_name, own_names
from noeva_dagster.formats.documents.xml_records import (
    XmlOptions,
    broken_xml,
    ended_elements,
    is_at,
    record_elements,
    record_steps,
)
from noeva_dagster.formats.documents.xml_surroundings import Surroundings
from noeva_dagster.formats.field_checks import check_found_names, check_none_absent, check_none_replaced
from noeva_dagster.formats.rows import Block, FormatReader, Rows, cells
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, is_html
from noeva_dagster.model.errors import OptionError, UnreadableFile, cut
from noeva_dagster.model.records import LINE, ROW

_BATCH = 50_000
_LARGE = 50_000_000  # bytes
_HELD_WHOLE = "`{}` may lead anywhere, so the file is held in memory whole; a plain path such as `../brand` streams"


def _check(options: XmlOptions) -> None:
    if not RECORD_PATH.fullmatch(options.records or ""):
        raise OptionError("needs the path of the repeated element, such as `item` or `/rss/channel/item`", "records")
    options.check_paths(xml_syntax)


def _read(stream: BinaryIO, options: XmlOptions, rows: Rows) -> Rows:
    start = stream.read(SIGNATURE_BYTES)
    stream.seek(0)
    if (what := is_html(start)) and b"html" in start.lower():  # a root named `table` or `body` may well be data
        return Rows(problem=UnreadableFile(f"the file is not XML but {what}"))
    if not start.strip():
        return Rows(problem=UnreadableFile("the file is empty"))
    absent = set(options.sources)
    problems: list[UnreadableFile] = []
    dead_ends = _dead_end_finder(options)
    records = _until_broken(_records(stream, options, dead_ends, rows.warnings), problems)
    try:
        while batch := list(islice(records, _BATCH)):
            names = options.sources or dict.fromkeys(name for _, values in batch for name in values)
            check_found_names(names)
            check_none_replaced(names, options)
            columns = [cells(name, [values.get(name) for _, values in batch]) for name in names]
            absent -= {column.name for column in columns if column.count()}
            frame = pl.DataFrame([*columns, pl.Series(LINE, [line for line, _ in batch], pl.UInt32)])
            rows.add(Block([frame.with_columns(options.constant_columns).with_row_index(ROW, rows.found + 1)]))
            rows.found += len(batch)
        if problems:
            add_dead_ends(rows, dead_ends.found, options)
            return rows.broken_by(problems[0], options)
        if rows.found:
            check_none_absent(absent, options)
        else:
            _check_has_none(stream, options, dead_ends)
        add_dead_ends(rows, dead_ends.found, options)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    except UnicodeError:
        return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))
    return rows


def _dead_end_finder(options: XmlOptions) -> DeadEndFinder:
    steps, from_root = record_steps(options)
    above = steps[:-1]

    def is_named(element: Element) -> bool:
        beginnings = (above[:length] for length in range(1, len(steps)))
        return any(is_at(element, beginning, from_root, options.namespaces) for beginning in beginnings)

    return DeadEndFinder(above, is_named)


def _check_has_none(stream: BinaryIO, options: XmlOptions, dead_ends: DeadEndFinder) -> None:
    """Refuse a file that gave no record, unless it has the place for them. It may be of another kind altogether."""
    for _, element in ended_elements(stream, options):
        root = element
    dead_ends.look_in_file_without_records(root)
    if not (dead_ends.found or dead_ends.has_seen_empty_list):
        cause = f"no element is at `{options.records}`; correct `records`, and let it name the element around them too"
        raise UnreadableFile(cause, found=f"a root named {cut(local_name(root), 80)!r}")


def _until_broken(
    records: Iterator[tuple[int, Values]], problems: list[UnreadableFile]
) -> Iterator[tuple[int, Values]]:
    try:
        yield from records
    except etree.XMLSyntaxError as error:
        problems.append(broken_xml(error))


def _records(
    stream: BinaryIO, options: XmlOptions, dead_ends: DeadEndFinder, warnings: list[str]
) -> Iterator[tuple[int, Values]]:
    read: Callable[[Element], Values] = everything
    if options.columns and (first := next(record_elements(stream, options), None)) is not None:
        paths = {name: str(path) for name, path in options.sources.items()}
        around = Surroundings(paths, first, options.namespaces)
        if around.needs_whole_file:
            if stream.seek(0, io.SEEK_END) > _LARGE:
                warnings.append(_HELD_WHOLE.format(around.needs_whole_file[0]))
            read = fields_reader(paths, first, options.namespaces)
            elements = list(record_elements(stream, options))
            yield from ((element.sourceline, read(element)) for element in elements)
            for element in elements:
                element.clear()
                dead_ends.note_holder(element.getparent())
            dead_ends.look_in(elements[0].getroottree().getroot())
            return
        around.collect(record_elements(stream, options))
        read = around.added_to(fields_reader(around.own, first, options.namespaces))
        if options.reserved_fields:
            read = partial(_checked, read, options)
    parent = record = None
    for element in record_elements(stream, options):
        yield element.sourceline, read(element)
        element.clear()
        if element.getparent() is not parent:
            parent = element.getparent()
            dead_ends.note_holder(parent)
            for ancestor in reversed(list(element.iterancestors())):
                _drop_before(ancestor, dead_ends)
        _drop_before(element, dead_ends, record)
        record = element
    if record is not None:
        dead_ends.look_in(record.getroottree().getroot())


def _checked(read: Callable[[Element], Values], options: XmlOptions, record: Element) -> Values:
    """Read a record, unless a field that its paths leave unread would be replaced."""
    check_none_replaced(own_names(record), options)
    return read(record)


def _drop_before(element: Element, dead_ends: DeadEndFinder, last_record: Element | None = None) -> None:
    while element.getprevious() is not None:
        parent = element.getparent()
        first = parent[0]
        if first is not last_record:
            dead_ends.look_in(first)
        parent.remove(first)


XML = FormatReader(XmlOptions, _check, _read)
