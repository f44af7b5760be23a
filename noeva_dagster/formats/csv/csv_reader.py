"""A CSV file as a table, read in blocks so that memory follows the rows and not the file."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

import polars as pl

from noeva_dagster.formats.csv import csv_exact, csv_fast
from noeva_dagster.formats.csv.csv_exact import LINE_END, OpenQuote, Quoting, Scan, split_record
from noeva_dagster.formats.csv.text_blocks import TextBlocks
from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS, MAX_LINE, MAX_LINES_TO_HEADER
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
    """CSV. By default the one of `;` `,` tab `|` that gives the header."""
    quoting: Quoting = "double"
    """CSV: how a quote inside a quoted field is written. `double` is `""`, `backslash` also `\\"`. With `none`, every
    quote is text."""


def read_csv(stream: BinaryIO, options: CsvOptions) -> FileTable:
    text = TextBlocks(stream, options.encoding)
    data, head, problem = _head(text)
    try:
        header, start = _find_header(head, options)
    except UnreadableFile as error:
        raise problem or error from None
    line = len(LINE_END.findall(head, 0, start)) + 1
    grids = _grids(text, data[len(head[:start].encode()) :], line, header, options.quoting)
    return FileTable(
        header, grids, lambda record: _unwrapped(split_record(record, 0, header.delimiter, options.quoting)[0])
    )


def first_lines(stream: BinaryIO, encoding: str, quoting: Quoting = "double") -> list[Line]:
    """What the header is looked for in, split by each usual delimiter."""
    _, head, problem = _head(TextBlocks(stream, encoding))
    if problem:
        raise problem
    return [line for line, _ in _lines(head, None, quoting)]


def _head(text: TextBlocks) -> tuple[bytes, str, UnreadableFile | None]:
    """The file's start, as much of that as is text, and what is wrong with the rest."""
    data = (text.read(_HEAD) + text.read(_HEAD // 10)).removeprefix(codecs.BOM_UTF8)
    head, problem = text.decoded(data)
    if problem:
        problem.line = len(LINE_END.findall(head)) + 1
    return data, head, problem


def _lines(head: str, delimiter: str | None, quoting: Quoting) -> Iterator[tuple[Line, int]]:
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
                raise UnreadableFile(MANY_COLUMNS, number)
            else:
                try:
                    # Only an odd number of quotes can leave a field open past the line's end.
                    source = (head, start) if text.count('"') % 2 else (text, 0)
                    readings[by] = _unwrapped(split_record(*source, by, quoting)[0])
                except UnreadableFile:
                    readings[by] = [text]
        yield Line(number, text, readings), start
        start = end.end()


def _find_header(head: str, options: CsvOptions) -> tuple[Header, int]:
    """The header, and where the rows start."""
    starts: dict[int, int] = {}

    def lines() -> Iterator[Line]:
        for line, start in _lines(head, options.delimiter, options.quoting):
            starts[line.number] = start
            yield line

    header = find_header(lines(), options)
    start = starts[header.line.number]
    if options.header is False:
        return header, start
    try:
        end = split_record(head, start, header.delimiter, options.quoting)[1]
    except UnreadableFile as error:
        error.line = header.line.number
        raise
    return header, end + (2 if head.startswith("\r\n", end) else 1)


def _grids(text: TextBlocks, body: bytes, line: int, header: Header, quoting: Quoting) -> Iterator[pl.DataFrame]:
    layout = header.delimiter, header.width, header.positions

    def exactly(data: bytes) -> Scan:
        decoded, problem = text.decoded(data)
        scan = csv_exact.scan(decoded, line, *layout, quoting)
        if problem and not scan.problem:
            problem.line = scan.next_line + len(LINE_END.findall(scan.rest.decode()))
            return scan._replace(problem=problem)
        return scan

    rest = b""
    most_lines = _CELLS_IN_BLOCK // len(header.positions)
    blocks = (part for block in chain([body], text.blocks(_BLOCK)) for part in _parts(block, most_lines))
    for block in chain(blocks, [b""]):
        # At the end, an odd last quote that `csv_fast` left over goes to the grammar, which may find it harmless.
        if not (data := rest + block) and block is not body:
            break
        is_usual = quoting == "double" or (b'"' if quoting == "none" else b"\\") not in data
        scan = (block and is_usual and csv_fast.scan(data, line, *layout)) or exactly(data)
        has_wrappers = b"=" in data and b'="' in data  # a search for one byte is ten times faster
        cells = pl.col(list(map(str, header.positions)))
        yield scan.grid.with_columns(cells.str.replace(_AS_TEXT.pattern, "$1")) if has_wrappers else scan.grid
        line, rest = scan.next_line, scan.rest
        if scan.problem:
            raise scan.problem
        if len(rest) > _BLOCK + MAX_LINE:
            break
    if rest:
        raise OpenQuote(line)


def _parts(block: bytes, most_lines: int) -> Iterator[bytes]:
    """Halved at line ends."""
    middle = block.rfind(b"\n", 0, len(block) // 2) + 1 or block.find(b"\n", 0, -1) + 1
    if len(block) > 2 * most_lines and middle and block.count(b"\n") > most_lines:
        yield from (*_parts(block[:middle], most_lines), *_parts(block[middle:], most_lines))
    else:
        yield block


def _unwrapped(cells: list[str]) -> list[str]:
    return [found[1] if cell.startswith("=") and (found := _AS_TEXT.fullmatch(cell)) else cell for cell in cells]


CSV = table_reader(CsvOptions, read_csv, has_lines=True)
