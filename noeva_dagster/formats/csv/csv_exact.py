"""The CSV grammar, record by record. It reads whatever `csv_fast` declines, and is the measure of that path."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import polars as pl

from noeva_dagster.formats.limits import LONG_FIELD, MAX_FIELD
from noeva_dagster.formats.tables.grid import grid_of
from noeva_dagster.model.errors import UnreadableFile

LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_NO_QUOTES = "; if this file's quotes are only text, set `quoting: none`"

Quoting = Literal["double", "backslash", "none"]


class Scan(NamedTuple):
    grid: pl.DataFrame
    next_line: int
    rest: bytes = b""  # a last record whose quote is still open, and which the text that follows may close
    problem: UnreadableFile | None = None  # where the file breaks, after the records in `grid`


class OpenQuote(UnreadableFile):
    def __init__(self, line: int | None = None) -> None:
        super().__init__(f"a quote opens and never closes{_NO_QUOTES}", line)


class _Grammar(NamedTuple):
    bare: re.Pattern[str]  # a field without quotes
    quoted: re.Pattern[str]
    padded: re.Pattern[str]  # a blank, then a quoted field that closes on its line
    field_end: re.Pattern[str]
    undoubled: re.Pattern[str]  # a quoted field whose inner quotes are written once
    escape: re.Pattern[str] | None  # only with `quoting: backslash`


@cache
def _grammar(delimiter: str, quoting: Quoting) -> _Grammar:
    gap = re.escape(delimiter)
    blanks = " \t".replace(delimiter, "")
    field_end = rf"[{blanks}]*+(?={gap}|[\r\n]|\Z)"
    if quoting == "backslash":
        bare = rf"(?:\\[\\{gap}]|[^{gap}\r\n])*+"
        inside = r'(?:[^"\\]++|\\["\\]?|"")*+'
        inside_on_one_line = r'(?:[^"\\\r\n]++|\\["\\]?|"")*+'
        escape = re.compile(rf'\\(["\\{gap}])|"(")')
    else:
        bare = rf"[^{gap}\r\n]*"
        inside = r'[^"]*+(?:""[^"]*+)*+'
        inside_on_one_line = r'[^"\r\n]*+(?:""[^"\r\n]*+)*+'
        escape = None
    return _Grammar(
        bare=re.compile(bare),
        quoted=re.compile(f'"({inside})"'),
        padded=re.compile(f'[{blanks}]++"({inside_on_one_line})"{field_end}'),
        field_end=re.compile(field_end),
        undoubled=re.compile(rf'"([^\r\n]*?)"{field_end}'),
        escape=escape,
    )


def split_record(text: str, start: int, delimiter: str, quoting: Quoting = "double") -> tuple[list[str], int]:
    """Returns the cells of the record at `start`, and where it ends, before its line end."""
    grammar = _grammar(delimiter, quoting)
    has_quotes = quoting != "none"
    cells = []
    at = start
    while True:
        if has_quotes and text.startswith('"', at):
            cell, at = _quoted_field(text, at, grammar)
        elif has_quotes and text.startswith((" ", "\t"), at) and (padded := grammar.padded.match(text, at)):
            cell = _unescaped(padded[1], grammar)
            at = padded.end()
        elif bare := grammar.bare.match(text, at):  # which matches anywhere
            cell = bare[0]
            if grammar.escape and "\\" in cell:
                cell = _unescaped(cell, grammar)
            at = bare.end()
        cells.append(cell)
        if not text.startswith(delimiter, at):
            return cells, at
        at += 1


def after_line_end(text: str, line_end: int) -> int:
    return line_end + (2 if text.startswith("\r\n", line_end) else 1)


def _unescaped(inside: str, grammar: _Grammar) -> str:
    return grammar.escape.sub(r"\1\2", inside) if grammar.escape else inside.replace('""', '"')


def _quoted_field(text: str, start: int, grammar: _Grammar) -> tuple[str, int]:
    """Returns the value of the field whose opening quote is at `start`, and where the field ends."""
    quoted = grammar.quoted.match(text, start)
    if not quoted:
        raise OpenQuote
    if end := grammar.field_end.match(text, quoted.end()):
        return _unescaped(quoted[1], grammar), end.end()
    if quoted[1].endswith("\\") and not grammar.escape:
        raise UnreadableFile("a quote inside a field has a backslash before it; set `quoting: backslash`")
    # A lone quote with more text after it: this writer does not double its quotes, so they are all text.
    undoubled = grammar.undoubled.match(text, start)
    if undoubled and not LINE_END.search(quoted[1]):
        return undoubled[1], undoubled.end()
    raise UnreadableFile(
        f"a quote opens and is not closed properly, so it is not clear where its field ends{_NO_QUOTES}"
    )


def _needs_grammar(line: str, quoting: Quoting) -> bool:
    if quoting == "none":
        return False
    return '"' in line or (quoting == "backslash" and "\\" in line)


def scan(
    text: str, line: int, delimiter: str, width: int, positions: Sequence[int], quoting: Quoting = "double"
) -> Scan:
    """Reads the records of `text`, which starts with one on the physical line `line`."""
    lines, texts, rows = [], [], []
    rest = b""
    problem = None
    at = 0
    try:
        while at < len(text):
            physical = _LINE.match(text, at)
            assert physical
            written = physical[1]
            if _needs_grammar(written, quoting):
                cells, end = split_record(text, at, delimiter, quoting)
                written, breaks = LINE_END.subn("\n", text[at:end])
                end = after_line_end(text, end)
            else:
                cells = written.split(delimiter)
                breaks = 0
                end = physical.end()
            if end - at > MAX_FIELD and max(map(len, cells)) > MAX_FIELD:
                raise UnreadableFile(LONG_FIELD)
            lines.append(line)
            texts.append(written)
            rows.append(cells)
            at = end
            line += 1 + breaks
    except OpenQuote:
        rest = text[at:].encode()
    except UnreadableFile as error:
        error.line = line
        problem = error
    return Scan(grid_of(lines, texts, rows, width, positions), line, rest, problem)
