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
    bare: re.Pattern[str]
    quoted: re.Pattern[str]
    padded: re.Pattern[str]  # a blank, then a quoted field that closes on its line
    field_end: re.Pattern[str]
    undoubled: re.Pattern[str]
    escape: re.Pattern[str] | None


@cache
def _grammar(delimiter: str, quoting: Quoting) -> _Grammar:
    gap, blanks = re.escape(delimiter), " \t".replace(delimiter, "")
    field_end = rf"[{blanks}]*+(?={gap}|[\r\n]|\Z)"
    bare, inside, escape = rf"[^{gap}\r\n]*", '[^"{0}]*+(?:""[^"{0}]*+)*+', None
    if quoting == "backslash":
        bare, inside = rf"(?:\\[\\{gap}]|[^{gap}\r\n])*+", r'(?:[^"\\{0}]++|\\["\\]?|"")*+'
        escape = re.compile(rf'\\(["\\{gap}])|"(")')
    on_one_line = inside.format(r"\r\n")
    patterns = [bare, f'"({inside.format("")})"', f'[{blanks}]++"({on_one_line})"{field_end}', field_end]
    return _Grammar(*map(re.compile, [*patterns, rf'"([^\r\n]*?)"{field_end}']), escape)  # type: ignore[call-arg]


def split_record(text: str, start: int, delimiter: str, quoting: Quoting = "double") -> tuple[list[str], int]:
    """The cells of the record at `start`, and where it ends, before its line end."""
    grammar, cells, at = _grammar(delimiter, quoting), [], start
    while True:
        if quoting != "none" and text.startswith('"', at):
            cell, at = _quoted_field(text, at, grammar)
        elif quoting != "none" and text.startswith((" ", "\t"), at) and (padded := grammar.padded.match(text, at)):
            cell, at = _unescaped(padded[1], grammar), padded.end()
        elif bare := grammar.bare.match(text, at):
            cell, at = _unescaped(bare[0], grammar) if grammar.escape and "\\" in bare[0] else bare[0], bare.end()
        cells.append(cell)
        if not text.startswith(delimiter, at):
            return cells, at
        at += 1


def _unescaped(inside: str, grammar: _Grammar) -> str:
    return grammar.escape.sub(r"\1\2", inside) if grammar.escape else inside.replace('""', '"')


def _quoted_field(text: str, start: int, grammar: _Grammar) -> tuple[str, int]:
    if not (quoted := grammar.quoted.match(text, start)):
        raise OpenQuote
    if end := grammar.field_end.match(text, quoted.end()):
        return _unescaped(quoted[1], grammar), end.end()
    if quoted[1].endswith("\\") and not grammar.escape:
        raise UnreadableFile("a quote inside a field has a backslash before it; set `quoting: backslash`")
    # A lone quote with more text after it: this writer does not double its quotes, so they are all text.
    if not LINE_END.search(quoted[1]) and (undoubled := grammar.undoubled.match(text, start)):
        return undoubled[1], undoubled.end()
    raise UnreadableFile(
        f"a quote opens and is not closed properly, so it is not clear where its field ends{_NO_QUOTES}"
    )


def needs_grammar(line: str, quoting: Quoting) -> bool:
    return quoting != "none" and ('"' in line or (quoting == "backslash" and "\\" in line))


def scan(
    text: str, line: int, delimiter: str, width: int, positions: Sequence[int], quoting: Quoting = "double"
) -> Scan:
    """`text` starts at a record, on physical line `line`."""
    lines, texts, rows = [], [], []
    at, rest, problem = 0, b"", None
    try:
        while at < len(text) and (physical := _LINE.match(text, at)):
            written, end, breaks = physical[1], physical.end(), 0
            if needs_grammar(written, quoting):
                cells, end = split_record(text, at, delimiter, quoting)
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
