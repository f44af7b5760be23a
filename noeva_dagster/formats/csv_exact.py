"""The CSV grammar, record by record. It reads whatever `csv_fast` declines, and is the measure of that path."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.grid import grid_of
from noeva_dagster.formats.limits import LONG_FIELD, MAX_FIELD
from noeva_dagster.model.errors import UnreadableFile

LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_QUOTED = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"')


class Scan(NamedTuple):
    grid: pl.DataFrame
    next_line: int
    rest: bytes = b""  # a last record whose quote is still open, and which the text that follows may close
    problem: UnreadableFile | None = None  # where the file breaks, after the records in `grid`


class OpenQuote(UnreadableFile):
    def __init__(self, line: int | None = None) -> None:
        super().__init__("a quote opens and never closes", line)


class _Grammar(NamedTuple):
    bare: re.Pattern[str]
    field_end: re.Pattern[str]
    undoubled: re.Pattern[str]


@cache
def _grammar(delimiter: str) -> _Grammar:
    escaped, blanks = re.escape(delimiter), " \t".replace(delimiter, "")
    field_end = rf"[{blanks}]*+(?={escaped}|[\r\n]|\Z)"
    return _Grammar(re.compile(rf"[^{escaped}\r\n]*"), re.compile(field_end), re.compile(rf'"([^\r\n]*?)"{field_end}'))


def split_record(text: str, start: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the record at `start`, and where it ends, before its line end."""
    grammar, cells, at = _grammar(delimiter), [], start
    while True:
        if text.startswith('"', at):
            cell, at = _quoted_field(text, at, grammar)
        elif bare := grammar.bare.match(text, at):
            cell, at = bare[0], bare.end()
        cells.append(cell)
        if not text.startswith(delimiter, at):
            return cells, at
        at += 1


def _quoted_field(text: str, start: int, grammar: _Grammar) -> tuple[str, int]:
    if not (quoted := _QUOTED.match(text, start)):
        raise OpenQuote
    if end := grammar.field_end.match(text, quoted.end()):
        return quoted[1].replace('""', '"'), end.end()
    # A lone quote with more text after it: this writer does not double its quotes, so they are all text.
    if not LINE_END.search(quoted[1]) and (undoubled := grammar.undoubled.match(text, start)):
        return undoubled[1], undoubled.end()
    raise UnreadableFile("a quote opens and is not closed properly, so it is not clear where its field ends")


def scan(text: str, line: int, delimiter: str, width: int, positions: Sequence[int]) -> Scan:
    """`text` starts at a record, on physical line `line`."""
    lines, texts, rows = [], [], []
    at, rest, problem = 0, b"", None
    try:
        while at < len(text) and (physical := _LINE.match(text, at)):
            written, end, breaks = physical[1], physical.end(), 0
            if '"' in written:
                cells, end = split_record(text, at, delimiter)
                written, breaks = LINE_END.subn("\n", text[at:end])
                end += 2 if text.startswith("\r\n", end) else 1
            else:
                cells = written.split(delimiter)
            if end - at > MAX_FIELD and max(map(len, cells)) > MAX_FIELD:
                raise UnreadableFile(LONG_FIELD)
            lines.append(line)
            texts.append(written)
            rows.append(cells)
            at, line = end, line + 1 + breaks
    except OpenQuote:
        rest = text[at:].encode()
    except UnreadableFile as error:
        error.line, problem = line, error
    return Scan(grid_of(lines, texts, rows, width, positions), line, rest, problem)
