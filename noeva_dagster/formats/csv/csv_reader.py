"""A CSV file as a table, read in blocks so that memory follows the rows and not the file."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

import polars as pl

from noeva_dagster.formats.csv import csv_exact, csv_fast
from noeva_dagster.formats.csv.csv_exact import LINE_END, OpenQuote, Quoting, Scan, after_line_end, split_record
from noeva_dagster.formats.csv.text_blocks import TextBlocks
from noeva_dagster.formats.limits import CELL_SIZE, MANY_COLUMNS, MAX_COLUMNS, MAX_LINE, MAX_LINES_TO_HEADER, SizeLimit
from noeva_dagster.formats.lines import Line
from noeva_dagster.formats.options import TextTableOptions
from noeva_dagster.formats.tables.grid import FileTable
from noeva_dagster.formats.tables.header import Header, find_header
from noeva_dagster.formats.tables.table import table_reader
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.options import Delimiter

DELIMITERS = ";,\t|"
_BLOCK = 8_000_000  # bytes
_CELLS_IN_BLOCK = 20_000_000  # a blank line has them all too
_HEAD = 500_000  # bytes in which the header must lie
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_AS_TEXT = re.compile(r'^="([^"]*)"$')  # a formula by which exports keep Excel from dropping leading zeros


class CsvOptions(TextTableOptions):
    delimiter: Delimiter | None = None
    """CSV. By default the one of `;` `,` tab `|` that gives the header. A file with none is one column, unless it
    seems to have another."""
    quoting: Quoting = "double"
    """CSV: how a quote inside a quoted field is written. `double` is `""`, `backslash` also `\\"`. With `none`, every
    quote is text."""


@dataclass(frozen=True)
class _Head:
    """The start of a file, in which the header is looked for."""

    data: bytes
    text: str  # as much of `data` as is text
    problem: UnreadableFile | None  # what is wrong with the rest


def read_csv(stream: BinaryIO, options: CsvOptions) -> FileTable:
    blocks = TextBlocks(stream, options.encoding)
    head = _read_head(blocks)
    try:
        header, rows_start = _find_header(head.text, options)
    except UnreadableFile as error:
        raise head.problem or error from None

    def split(record: str) -> list[str]:
        return _cells(record, 0, header.delimiter, options.quoting)

    above_rows = head.text[:rows_start]
    first_block = head.data[len(above_rows.encode()) :]
    body = _Body(blocks, header, options.quoting, SizeLimit.of(stream), line=_line_count(above_rows) + 1)
    return FileTable(header, body.grids(first_block), split)


def first_lines(stream: BinaryIO, encoding: str, quoting: Quoting = "double") -> list[Line]:
    """Returns the lines that the header is looked for in, split by each usual delimiter."""
    head = _read_head(TextBlocks(stream, encoding))
    if head.problem:
        raise head.problem
    return [line for line, _ in _lines(head.text, None, quoting)]


def _read_head(blocks: TextBlocks) -> _Head:
    data = (blocks.read(_HEAD) + blocks.read(_HEAD // 10)).removeprefix(codecs.BOM_UTF8)
    text, problem = blocks.decoded(data)
    if problem:
        problem.line = _line_count(text) + 1
    return _Head(data, text, problem)


def _line_count(text: str) -> int:
    return len(LINE_END.findall(text))


def _lines(head: str, delimiter: str | None, quoting: Quoting) -> Iterator[tuple[Line, int]]:
    """Yields each physical line, and where it starts."""
    delimiters = delimiter or DELIMITERS
    start = 0
    line_ends = islice(LINE_END.finditer(head + "\n"), MAX_LINES_TO_HEADER)
    for number, line_end in enumerate(line_ends, 1):
        text = head[start : line_end.start()]
        hint = _EXCEL_HINT.fullmatch(text) if number == 1 else None
        if hint:
            text = ""
            if not delimiter and hint[1].isascii():
                delimiters = hint[1]
        if any(text.count(candidate) > 100 * MAX_COLUMNS for candidate in delimiters):
            raise UnreadableFile(MANY_COLUMNS, number)
        readings = {candidate: _cells_of_line(text, head, start, candidate, quoting) for candidate in delimiters}
        yield Line(number, text, readings), start
        start = line_end.end()


def _cells_of_line(line: str, head: str, start: int, delimiter: str, quoting: Quoting) -> list[str]:
    """Splits the line that is at `start` in `head`. One that is not valid CSV, such as a title, is one cell."""
    if delimiter not in line and '"' not in line:
        return [line]
    try:
        if line.count('"') % 2:  # only an odd number of quotes can leave a field open past the line's end
            return _cells(head, start, delimiter, quoting)
        return _cells(line, 0, delimiter, quoting)
    except UnreadableFile:
        return [line]


def _cells(text: str, start: int, delimiter: str, quoting: Quoting) -> list[str]:
    cells, _ = split_record(text, start, delimiter, quoting)
    if "=" not in text:
        return cells
    return list(map(_unwrapped, cells))


def _unwrapped(cell: str) -> str:
    wrapped = _AS_TEXT.fullmatch(cell)
    return wrapped[1] if wrapped else cell


def _find_header(head: str, options: CsvOptions) -> tuple[Header, int]:
    """Returns the header, and where the rows start."""
    starts: dict[int, int] = {}  # by line number

    def lines() -> Iterator[Line]:
        for line, start in _lines(head, options.delimiter, options.quoting):
            starts[line.number] = start
            yield line

    header = find_header(lines(), options)
    start = starts[header.line.number]
    if options.header is False:
        return header, start
    try:
        _, end = split_record(head, start, header.delimiter, options.quoting)
    except UnreadableFile as error:
        error.line = header.line.number
        raise
    return header, after_line_end(head, end)


class _Body:
    """Reads the records below the header: through polars where that is safe, and by the grammar elsewhere."""

    def __init__(self, blocks: TextBlocks, header: Header, quoting: Quoting, limit: SizeLimit, line: int) -> None:
        self._blocks = blocks
        self._header = header
        self._quoting = quoting
        self._limit = limit
        self._line = line  # on which the next record starts
        self._open_record = b""  # its quote is still open, and the next block may close it

    def grids(self, first_block: bytes) -> Iterator[pl.DataFrame]:
        most_lines = _CELLS_IN_BLOCK // len(self._header.positions)
        for block in chain([first_block], self._blocks.blocks(_BLOCK)):
            for part in _parts(block, most_lines):
                data = self._open_record + part
                yield from self._take(data, self._scan_fast(data) or self._scan_exactly(data))
                if len(self._open_record) > _BLOCK + MAX_LINE:
                    raise OpenQuote(self._line)
        if self._open_record:  # `csv_fast` leaves an odd last quote over, which the grammar may find harmless
            yield from self._take(self._open_record, self._scan_exactly(self._open_record))
        if self._open_record:
            raise OpenQuote(self._line)

    def _scan_fast(self, data: bytes) -> Scan | None:
        # polars knows doubled quotes alone.
        if self._quoting == "none" and b'"' in data:
            return None
        if self._quoting == "backslash" and b"\\" in data:
            return None
        header = self._header
        return csv_fast.scan(data, self._line, header.delimiter, header.width, header.positions)

    def _scan_exactly(self, data: bytes) -> Scan:
        header = self._header
        text, problem = self._blocks.decoded(data)
        scan = csv_exact.scan(text, self._line, header.delimiter, header.width, header.positions, self._quoting)
        if problem and not scan.problem:
            problem.line = scan.next_line + _line_count(scan.rest.decode())
            return scan._replace(problem=problem)
        return scan

    def _take(self, data: bytes, scan: Scan) -> Iterator[pl.DataFrame]:
        """Yields the grid that was scanned from `data`, and moves on to what follows it."""
        grid = scan.grid
        self._limit.count(CELL_SIZE * grid.height * len(self._header.positions))  # blank lines too
        if b"=" in data and b'="' in data:  # a search for one byte is ten times faster
            cells = pl.col([str(position) for position in self._header.positions])
            grid = grid.with_columns(cells.str.replace(_AS_TEXT.pattern, "$1"))
        yield grid
        if scan.problem:
            raise scan.problem
        self._line = scan.next_line
        self._open_record = scan.rest


def _parts(block: bytes, most_lines: int) -> Iterator[bytes]:
    """Halves a block at line ends, until no part has too many lines."""
    mark = b"\n" if block.find(b"\n", 0, -1) >= 0 else b"\r"
    line_end = block.rfind(mark, 0, len(block) // 2)
    if line_end < 0:
        line_end = block.find(mark, 0, -2)  # the last two bytes may be one CRLF
    has_too_many = len(block) > 2 * most_lines and block.count(mark) > most_lines
    if line_end >= 0 and has_too_many:
        yield from _parts(block[: line_end + 1], most_lines)
        yield from _parts(block[line_end + 1 :], most_lines)
    else:
        yield block


CSV = table_reader(CsvOptions, read_csv, has_lines=True)
