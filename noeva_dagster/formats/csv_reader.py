"""A CSV file as a table, read in blocks so that memory follows the rows and not the file."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO

import polars as pl

from noeva_dagster.errors import Unreadable
from noeva_dagster.formats import csv_exact, csv_fast
from noeva_dagster.formats.csv_exact import LINE_END, OpenQuote, split_record
from noeva_dagster.formats.grid import Table
from noeva_dagster.formats.header import Header, Line, find_header
from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS, MAX_LINE, MAX_LINES_TO_HEADER
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, other_format
from noeva_dagster.formats.table_options import TableOptions

DELIMITERS = ";,\t|"
_BLOCK = 8_000_000  # characters
_CELLS_IN_BLOCK = 50_000_000  # at worst, when every line is blank
_HEAD = 1_000_000  # characters in which the header must start
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or what stands for a byte that could not be decoded


def read_csv(stream: BinaryIO, options: TableOptions) -> Table:
    text = _Text(stream, options.encoding)
    head = text.block(_HEAD)[0].removeprefix("\ufeff")
    try:
        header, start = _find_header(head, options)
    except Unreadable:
        if text.problem:
            text.problem.line = len(LINE_END.findall(head)) + 1
            raise text.problem from None
        raise
    line = len(LINE_END.findall(head, 0, start)) + 1
    return Table(header, _grids(text, head[start:], line, header))


def first_lines(stream: BinaryIO, encoding: str) -> list[Line]:
    """What the header is looked for in, split by each usual delimiter."""
    text = _Text(stream, encoding)
    head = text.block(_HEAD)[0].removeprefix("\ufeff")
    if text.problem:
        raise text.problem
    return [line for line, _ in _lines(head, None)]


class _Text:
    """Decoded text up to the first line that is not text, where `problem` is set."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        start = stream.read(SIGNATURE_BYTES)
        stream.seek(0)
        if what := other_format(start):
            raise Unreadable(f"the file is not CSV but {what}")
        self._undecodable = f"the file is not {encoding} text; set `encoding` to the one it has, such as cp1252"
        for marks, marked in (((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"), ((codecs.BOM_UTF8,), "utf-8")):
            if start.startswith(marks) and not codecs.lookup(encoding).name.startswith((marked, "utf-32")):
                raise Unreadable(f"the file is marked as {marked}, not {encoding}; set `encoding: {marked}`", 1)
        self._stream = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
        self.problem: Unreadable | None = None

    def block(self, size: int) -> tuple[str, bytes]:
        """Whole lines, as text and as UTF-8."""
        if self.problem:
            return "", b""
        try:
            text, tail = self._stream.read(size), self._stream.readline(MAX_LINE)
        except UnicodeError:
            raise Unreadable(self._undecodable) from None
        text += tail
        if len(tail) == MAX_LINE:
            return self._stop(text, len(text) - 1, f"a line is longer than the limit of {MAX_LINE:,} characters")
        with suppress(UnicodeEncodeError):
            if "\0" not in text:
                return text, text.encode()
        bad = next(_NOT_TEXT.finditer(text))
        if bad[0] == "\0":
            cause = "the file holds NUL bytes: it is damaged, or needs another `encoding`, such as utf-16-le"
            return self._stop(text, bad.start(), cause)
        return self._stop(text, bad.start(), self._undecodable, f"the byte 0x{ord(bad[0]) - 0xDC00:02X}")

    def _stop(self, text: str, at: int, cause: str, found: str | None = None) -> tuple[str, bytes]:
        self.problem = Unreadable(cause, found=found)
        text = text[: max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1]
        return text, text.encode()


def _lines(head: str, delimiter: str | None) -> Iterator[tuple[Line, int]]:
    """Each physical line and where it starts. Lines above a header need not be valid CSV."""
    delimiters, start = delimiter or DELIMITERS, 0
    for number, end in enumerate(islice(LINE_END.finditer(head + "\n"), MAX_LINES_TO_HEADER), 1):
        text, readings = head[start : end.start()], {}
        if number == 1 and (hint := _EXCEL_HINT.fullmatch(text)):
            text, delimiters = "", delimiter or (hint[1] if hint[1].isascii() else DELIMITERS)
        for by in delimiters:
            if by not in text and '"' not in text:
                readings[by] = [text]
            elif text.count(by) > 100 * MAX_COLUMNS:
                raise Unreadable(MANY_COLUMNS, number)
            else:
                try:
                    # Only an odd number of quotes can leave a field open past the line's end.
                    readings[by] = split_record(*((head, start) if text.count('"') % 2 else (text, 0)), by)[0]
                except Unreadable:
                    readings[by] = [text]
        yield Line(number, text, readings), start
        start = end.end()


def _find_header(head: str, options: TableOptions) -> tuple[Header, int]:
    """The header, and where the rows start."""
    starts: dict[int, int] = {}

    def lines() -> Iterator[Line]:
        for line, start in _lines(head, options.delimiter):
            starts[line.number] = start
            yield line

    header = find_header(lines(), options)
    start = starts[header.line.number]
    if options.header is False:
        return header, start
    try:
        end = split_record(head, start, header.delimiter)[1]
    except Unreadable as error:
        error.line = header.line.number
        raise
    return header, end + (2 if head.startswith("\r\n", end) else 1)


def _grids(text: _Text, body: str, line: int, header: Header) -> Iterator[pl.DataFrame]:
    layout = header.delimiter, header.width, header.positions
    size = min(_BLOCK, _CELLS_IN_BLOCK // len(header.positions))
    blocks = chain([(body, body.encode())], iter(lambda: text.block(size), ("", b"")), [None])
    rest = ""
    for block in blocks:
        if block is None:  # `csv_fast` leaves an odd last quote to the grammar, which may find it harmless
            scan = csv_exact.scan(rest, line, *layout)
        else:
            data = rest.encode() + block[1]
            scan = csv_fast.scan(data, line, *layout) or csv_exact.scan(rest + block[0], line, *layout)
        yield scan.grid
        line, rest = scan.next_line, scan.rest
        if scan.problem:
            raise scan.problem
        if len(rest) > _BLOCK + MAX_LINE:
            break
    if text.problem:
        text.problem.line = line + len(LINE_END.findall(rest))
        raise text.problem
    if rest:
        unclosed = OpenQuote()
        unclosed.line = line
        raise unclosed
