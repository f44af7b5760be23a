"""XML as rows of text, streamed: each record is dropped from the tree once it is read."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO

import polars as pl
from lxml import etree

from noeva_dagster.formats import signatures
from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.documents.dead_ends import add_dead_ends
from noeva_dagster.formats.documents.paths import RECORD_PATH, Element, xml_syntax
from noeva_dagster.formats.documents.xml_dead_ends import DeadEndFinder
from noeva_dagster.formats.documents.xml_fields import Values, everything, fields_reader, local_name, own_names
from noeva_dagster.formats.documents.xml_records import (
    RecordPath,
    XmlOptions,
    broken_xml,
    ended_elements,
    record_elements,
)
from noeva_dagster.formats.documents.xml_surroundings import Surroundings, leads_outward
from noeva_dagster.formats.field_checks import check_found_names, check_none_absent, check_none_replaced
from noeva_dagster.formats.limits import CELL_SIZE, SizeLimit
from noeva_dagster.formats.rows import Block, FormatReader, Rows, cells
from noeva_dagster.model.errors import OptionError, UnreadableFile, cut
from noeva_dagster.model.records import LINE

_BATCH = 50_000
_LARGE = 50_000_000  # bytes
_HELD_WHOLE = "`{}` may lead anywhere, so the file is held in memory whole; a plain path such as `../brand` streams"


def _check(options: XmlOptions) -> None:
    if not RECORD_PATH.fullmatch(options.records or ""):
        raise OptionError("needs the path of the repeated element, such as `item` or `/rss/channel/item`", "records")
    options.check_paths(xml_syntax)


@dataclass(slots=True)
class _XmlRecord:
    line: int
    values: Values


def _read(stream: BinaryIO, options: XmlOptions, rows: Rows) -> Rows:
    try:
        _require_xml(signatures.start_of(stream))
        return _XmlFile(stream, options, rows).read()
    except UnreadableFile as problem:
        return Rows(problem=problem)
    except UnicodeError:
        return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))


def _require_xml(start: bytes) -> None:
    if signatures.is_html(start) and b"html" in start.lower():  # a root named `table` or `body` may well be data
        raise UnreadableFile(f"the file is not XML but {signatures.HTML.description}")
    if not start.strip():
        raise UnreadableFile("the file is empty")


class _XmlFile:
    """Reads one file into `rows`."""

    def __init__(self, stream: BinaryIO, options: XmlOptions, rows: Rows) -> None:
        self._stream = stream
        self._options = options
        self._rows = rows
        path = RecordPath.of(options)
        self._dead_ends = DeadEndFinder(path.names[:-1], path.passes_through)
        self._absent = set(options.sources)  # the fields that no record has had so far
        self._damage: UnreadableFile | None = None

    def read(self) -> Rows:
        records = self._within_limit(self._records_before_damage())
        while batch := list(islice(records, _BATCH)):
            self._add(batch)
        if self._damage:
            add_dead_ends(self._rows, self._dead_ends.found, self._options)
            return self._rows.broken_by(self._damage, self._options)
        if self._rows.found:
            check_none_absent(self._absent, self._options)
        else:
            self._check_has_place_for_records()
        add_dead_ends(self._rows, self._dead_ends.found, self._options)
        return self._rows

    def _within_limit(self, records: Iterator[_XmlRecord]) -> Iterator[_XmlRecord]:
        """Counts the values from around the records as they come, since each record gets a copy of them."""
        outward = [name for name, path in self._options.sources.items() if leads_outward(str(path))]
        repeated = SizeLimit(self._rows.limit.most)
        for record in records:
            for name in outward:
                repeated.count(len(str(record.values.get(name))))
            yield record

    def _add(self, records: list[_XmlRecord]) -> None:
        names = self._options.sources or dict.fromkeys(name for record in records for name in record.values)
        check_found_names(names)
        check_none_replaced(names, self._options)
        self._rows.limit.check(CELL_SIZE * len(records) * len(names))
        columns = [cells(name, [record.values.get(name) for record in records]) for name in names]
        self._absent -= {column.name for column in columns if column.count()}
        lines = pl.Series(LINE, [record.line for record in records], pl.UInt32)
        frame = pl.DataFrame([*columns, lines]).with_columns(self._options.constant_columns)
        self._rows.add(Block([self._rows.number(frame)]))

    def _check_has_place_for_records(self) -> None:
        """Refuses a file that gave no record, unless it has the place for them. It may be of another kind."""
        for element in ended_elements(self._stream, self._options):
            root = element  # which is the last to end
        self._dead_ends.look_in_file_without_records(root)
        if not (self._dead_ends.found or self._dead_ends.has_seen_empty_list):
            path = self._options.records
            cause = f"no element is at `{path}`; correct `records`, and let it name the element around them too"
            raise UnreadableFile(cause, found=f"a root named {cut(local_name(root), 80)!r}")

    def _records_before_damage(self) -> Iterator[_XmlRecord]:
        try:
            yield from self._records()
        except etree.XMLSyntaxError as error:
            self._damage = broken_xml(error)

    def _elements(self) -> Iterator[Element]:
        return record_elements(self._stream, self._options)

    def _records(self) -> Iterator[_XmlRecord]:
        options = self._options
        first = next(self._elements(), None) if options.columns else None
        if first is None:
            return self._streamed(everything)
        paths = {name: str(path) for name, path in options.sources.items()}
        surroundings = Surroundings(paths, first, options.namespaces)
        if surroundings.needs_whole_file:
            if self._stream.seek(0, io.SEEK_END) > _LARGE:
                self._rows.warnings.append(_HELD_WHOLE.format(surroundings.needs_whole_file[0]))
            return self._held_whole(fields_reader(paths, first, options.namespaces))
        surroundings.collect(self._elements())
        read = surroundings.added_to(fields_reader(surroundings.read_at_record, first, options.namespaces))
        if options.reserved_fields:
            read = partial(_checked, read, options)
        return self._streamed(read)

    def _held_whole(self, read: Callable[[Element], Values]) -> Iterator[_XmlRecord]:
        elements = list(self._elements())
        for element in elements:
            yield _XmlRecord(element.sourceline, read(element))
        for element in elements:
            element.clear()
            self._dead_ends.note_holder(element.getparent())
        self._dead_ends.look_in(elements[0].getroottree().getroot())

    def _streamed(self, read: Callable[[Element], Values]) -> Iterator[_XmlRecord]:
        parent = None
        last_record = None
        for element in self._elements():
            yield _XmlRecord(element.sourceline, read(element))
            element.clear()
            if element.getparent() is not parent:
                parent = element.getparent()
                self._dead_ends.note_holder(parent)
                for ancestor in reversed(list(element.iterancestors())):
                    self._drop_before(ancestor)
            self._drop_before(element, last_record)
            last_record = element
        if last_record is not None:
            self._dead_ends.look_in(last_record.getroottree().getroot())

    def _drop_before(self, element: Element, last_record: Element | None = None) -> None:
        """Removes the element's earlier siblings from the tree, once they have been searched for dead ends."""
        while element.getprevious() is not None:
            parent = element.getparent()
            first = parent[0]
            if first is not last_record:
                self._dead_ends.look_in(first)
            parent.remove(first)


def _checked(read: Callable[[Element], Values], options: XmlOptions, record: Element) -> Values:
    """Reads a record, unless a field that its paths leave unread would be replaced."""
    check_none_replaced(own_names(record), options)
    return read(record)


XML = FormatReader(XmlOptions, _check, _read)
