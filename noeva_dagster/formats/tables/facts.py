"""Fields whose values stand on lines of their own anywhere in a table, such as its opening and closing balance."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.formats.rows import Section
from noeva_dagster.formats.tables.grid import CELLS, KINDS, TYPED_CELL, WIDTH, FileTable, Grids
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, TEXT

FACT = "fact"  # true for such a line
_TYPED = "typed"  # for a line above the header, its cells that are numbers or dates
_UNQUOTED = "unquoted"  # the line without needless quotes, where that may match
_RECORDS_BEFORE = "records before"
_ROWS_BEFORE = "rows before"


class _Fact(NamedTuple):
    field: str
    value: str
    line: int
    records_before: int  # counting the lines of facts, as row numbers do
    rows_before: int  # not counting them
    is_typed: bool


_Statement = dict[str, _Fact]  # by field


class Facts:
    """Collects the facts of one file as its grids pass, and then tells its statements from them."""

    def __init__(self, patterns: Mapping[str, str], table: FileTable) -> None:
        header = table.header
        self._table = table
        self._patterns = patterns
        # A spreadsheet pads a short line with delimiters.
        self._unpadded_text = pl.col(TEXT).str.strip_chars_end(header.delimiter + " ")
        self._found: list[_Fact] = []
        self._record_count = 0
        self._row_count = 0
        above = [(line.number, line.text, list(line.typed)) for line in header.above]
        lines = pl.DataFrame(above, {LINE: pl.UInt32, TEXT: pl.String, _TYPED: pl.List(pl.String)}, orient="row")
        counts = [pl.lit(0).alias(_RECORDS_BEFORE), pl.lit(0).alias(_ROWS_BEFORE)]
        self._note(self._with_marks(lines).with_columns(counts))

    def marked(self, grids: Grids) -> Grids:
        """Passes the grids on, with the column FACT."""
        for grid in grids:
            grid = self._with_marks(grid)
            is_record = grid[WIDTH] > 0
            is_row = is_record & ~grid[FACT]
            records_before = (is_record.cum_sum() + self._record_count - 1).alias(_RECORDS_BEFORE)
            rows_before = (is_row.cum_sum() + self._row_count).alias(_ROWS_BEFORE)
            self._note(grid.with_columns(records_before, rows_before))
            self._record_count += int(is_record.sum())
            self._row_count += int(is_row.sum())
            yield grid.drop(_UNQUOTED)

    def _with_marks(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Adds the columns FACT and _UNQUOTED."""
        unquoted = self._unquoted(lines[TEXT])
        is_fact = self._matches(lines.select(self._unpadded_text).to_series())
        if unquoted.count():
            is_fact |= self._matches(unquoted)
        return lines.with_columns(is_fact.alias(FACT), unquoted.alias(_UNQUOTED))

    def _matches(self, texts: pl.Series) -> pl.Series:
        matches = pl.any_horizontal(pl.first().str.contains(pattern) for pattern in self._patterns.values())
        return texts.to_frame().select(matches.fill_null(False)).to_series()

    def _unquoted(self, texts: pl.Series) -> pl.Series:
        """Splits only the few lines that would match if they had no quotes at all. The others are null."""
        delimiter = self._table.header.delimiter
        unquoted = texts.clear(len(texts))
        quoted = texts.str.contains('"', literal=True).arg_true()
        if quoted.is_empty():
            return unquoted
        bare = texts.gather(quoted).str.replace_all('"', "", literal=True).str.strip_chars_end(delimiter + " ")
        likely = quoted.filter(self._matches(bare))
        rewritten = pl.Series(map(self._table.unquoted, texts.gather(likely)), dtype=pl.String)
        return unquoted.scatter(likely, rewritten)

    def _note(self, lines: pl.DataFrame) -> None:
        values = []
        for name, pattern in self._patterns.items():
            value = pl.coalesce(self._unpadded_text.str.extract(pattern), pl.col(_UNQUOTED).str.extract(pattern))
            values.append(value.str.strip_chars(' "').alias(f"value {name}"))
        for line in lines.filter(FACT).with_columns(values).iter_rows(named=True):
            typed = _typed_cells(line)
            for name in self._patterns:
                value = line[f"value {name}"]
                if value is not None:
                    fact = _Fact(name, value, line[LINE], line[_RECORDS_BEFORE], line[_ROWS_BEFORE], value in typed)
                    self._found.append(fact)

    def sections(self) -> list[Section]:
        constant = self._constant_facts()
        statements = self._statements()
        return [self._section(statement, constant, is_first=statement is statements[0]) for statement in statements]

    def _statements(self) -> list[_Statement]:
        """A fact that comes with another value, or again after a whole statement, starts the next one."""
        statements: list[_Statement] = [{}]
        repeated: list[_Fact] = []  # as on each page, unless a new statement turns out to start with them
        for fact in self._found:
            statement = statements[-1]
            repeated = [earlier for earlier in repeated if earlier.rows_before == fact.rows_before]
            if fact.field not in statement:
                statement[fact.field] = fact
            elif statement[fact.field].value == fact.value and not self._is_whole(statement):
                repeated.append(fact)
            else:
                statements.append({opening.field: opening for opening in (*repeated, fact)})
                repeated = []
        return statements

    def _is_whole(self, statement: _Statement) -> bool:
        """Says whether it has every fact, and rows between them."""
        places = {fact.rows_before for fact in statement.values()}
        return len(statement) == len(self._patterns) and len(places) > 1

    def _constant_facts(self) -> dict[str, _Fact]:
        """Returns the facts that have one value in the whole file, and so hold for a statement that lacks them."""
        last = {fact.field: fact for fact in self._found}
        changing = {fact.field for fact in self._found if fact.value != last[fact.field].value}
        return {name: fact for name, fact in last.items() if name not in changing}

    def _section(self, statement: _Statement, constant: dict[str, _Fact], is_first: bool) -> Section:
        facts = constant | statement
        missing = [name for name in self._patterns if name not in facts]
        if missing:
            cause = f"no line matches the `facts` pattern of `{missing[0]}`; check it, and that the file is whole"
            raise UnreadableFile(cause, None if is_first else _first_fact(statement).line)
        start = _first_fact(statement)
        return Section(
            row=1 if is_first else start.records_before + 1,
            line=start.line,
            values={name: facts[name].value for name in self._patterns},
            typed=[name for name, fact in facts.items() if fact.is_typed],
        )


def _first_fact(statement: _Statement) -> _Fact:
    return min(statement.values(), key=lambda fact: fact.line)


def _typed_cells(line: Mapping[str, Any]) -> list[str]:
    if _TYPED in line:
        return list(line[_TYPED])
    if KINDS not in line:
        return []
    return [cell for cell, kind in zip(line[CELLS].split("\0"), line[KINDS], strict=False) if kind == TYPED_CELL]
