"""Fields whose values stand on lines of their own anywhere in a table, such as its opening and closing balance."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.rows import Section
from noeva_dagster.formats.tables.grid import CELLS, KINDS, TYPED_CELL, WIDTH, Grids
from noeva_dagster.formats.tables.header import Header
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, TEXT

FACT = "fact"  # true for such a line
_TYPED = "typed"


class _Fact(NamedTuple):
    field: str
    value: str
    line: int
    rows_before: int  # counting the lines of facts, as row numbers do
    others_before: int
    is_typed: bool


class Facts:
    def __init__(self, patterns: Mapping[str, str], header: Header) -> None:
        self._patterns, self._header = patterns, header
        self._found: list[_Fact] = []
        self._rows = self._others = 0
        above = [(line.number, line.text, list(line.typed)) for line in header.above]
        lines = pl.DataFrame(above, {LINE: pl.UInt32, TEXT: pl.String, _TYPED: pl.List(pl.String)}, orient="row")
        self._note(self._with_marks(lines).with_columns(rows=0, others=0))

    def marked(self, grids: Grids) -> Grids:
        for grid in grids:
            found, is_row = self._with_marks(grid), grid[WIDTH] > 0
            is_other = is_row & ~found[FACT]
            found = found.with_columns(rows=is_row.cum_sum() + self._rows - 1, others=is_other.cum_sum() + self._others)
            self._rows, self._others = self._rows + int(is_row.sum()), self._others + int(is_other.sum())
            self._note(found)
            yield grid.with_columns(found[FACT])

    @property
    def _text(self) -> pl.Expr:
        """A spreadsheet pads a short line with delimiters."""
        return pl.col(TEXT).str.strip_chars_end(self._header.delimiter + " ")

    def _with_marks(self, lines: pl.DataFrame) -> pl.DataFrame:
        is_fact = pl.any_horizontal(pl.col(TEXT).str.contains(pattern) for pattern in self._patterns.values())
        return lines.with_columns(lines.select(self._text).select(is_fact.fill_null(False).alias(FACT)))

    def _note(self, lines: pl.DataFrame) -> None:
        values = {
            f"value {name}": self._text.str.extract(each).str.strip_chars(' "') for name, each in self._patterns.items()
        }
        for line in lines.filter(FACT).with_columns(**values).iter_rows(named=True):
            cells = zip(line.get(CELLS, "").split("\0"), line.get(KINDS, ""), strict=False)
            typed = line.get(_TYPED) or [cell for cell, kind in cells if kind == TYPED_CELL]
            for name in self._patterns:
                if (value := line[f"value {name}"]) is not None:
                    self._found.append(_Fact(name, value, line[LINE], line["rows"], line["others"], value in typed))

    def sections(self) -> list[Section]:
        """A fact that comes with another value, or again after a whole statement, starts the next one."""
        parts: list[dict[str, _Fact]] = [{}]
        repeated: list[_Fact] = []  # as on each page, unless a new statement turns out to start with them
        for fact in self._found:
            part = parts[-1]
            repeated = [each for each in repeated if each.others_before == fact.others_before]
            is_whole = len(part) == len(self._patterns) and len({each.others_before for each in part.values()}) > 1
            if fact.field not in part:
                part[fact.field] = fact
            elif part[fact.field].value == fact.value and not is_whole:
                repeated.append(fact)
            else:
                parts.append({each.field: each for each in (*repeated, fact)})
                repeated = []
        last = {fact.field: fact for fact in self._found}
        constant = {
            name: fact
            for name, fact in last.items()
            if all(each.value == fact.value for each in self._found if each.field == name)
        }
        return [self._section(part, constant, is_first=part is parts[0]) for part in parts]

    def _section(self, part: dict[str, _Fact], constant: dict[str, _Fact], is_first: bool) -> Section:
        start, facts = min(part.values(), key=lambda fact: fact.line, default=None), constant | part
        for name in (name for name in self._patterns if name not in facts):
            cause = f"no line matches the `facts` pattern of `{name}`; the file may be cut short"
            raise UnreadableFile(cause, None if is_first else start and start.line)
        assert start
        values: dict[str, str | None] = {name: facts[name].value for name in self._patterns}
        typed = [name for name, fact in facts.items() if fact.is_typed]
        return Section(1 if is_first else start.rows_before + 1, start.line, values, typed)
