"""Values that stand on lines of their own, such as an account or a balance, each with the pattern that finds it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.lines import filled_width
from noeva_dagster.inspection.patterns import generalised
from noeva_dagster.inspection.table import Cells
from noeva_dagster.inspection.words import Label, label_of

_ROWS_AT_EACH_END = 10
_LINES_ABOVE = 30
_CELLS_OF_A_MOVEMENT = 3  # a row with fewer values is taken for something else
_LABEL_AND_VALUE = re.compile(r"\s*([^\W\d]\D*?[\s:])\s*([-+]?[A-Z]{0,2}\d.*)")  # in one cell: `Account: 1234`
_STARTS_WITH_A_LETTER = re.compile(r"\s*[^\W\d]")


@dataclass(frozen=True)
class FactLine:
    label: str
    value: str
    pattern: str

    @property
    def is_balance(self) -> bool:
        return label_of(self.label) >= Label.BALANCE


def fact_lines(above: Sequence[Cells], rows: pl.DataFrame, delimiter: str, has_quotes: bool) -> list[FactLine]:
    """Finds facts in the lines above the table, and in those at its ends that are no movements."""
    first_rows = rows.head(_ROWS_AT_EACH_END).rows()
    last_rows = rows[_ROWS_AT_EACH_END:].tail(_ROWS_AT_EACH_END).rows()
    lines = list(above[-_LINES_ABOVE:])
    for row in first_rows + last_rows:
        cells = [cell or "" for cell in row]
        is_sparse = sum(map(bool, cells)) < min(_CELLS_OF_A_MOVEMENT, rows.width)
        if is_sparse or any(map(label_of, cells)):
            lines.append(cells)
    patterns = _CellPatterns(delimiter, has_quotes)
    facts = dict.fromkeys(fact for cells in lines for fact in _facts_in_line(cells, patterns))
    # A pattern that finds two values is of no use.
    counts = Counter(fact.pattern for fact in facts)
    return [fact for fact in facts if counts[fact.pattern] == 1]


class _CellPatterns:
    """Gives the regular expressions for the cells of a line as its file writes them."""

    def __init__(self, delimiter: str, has_quotes: bool) -> None:
        self._has_quotes = has_quotes
        self.delimiter = r"\t" if delimiter == "\t" else pl.escape_regex(delimiter)
        self.quote = '"?' if has_quotes else ""
        self.any_cell = f'(?:"[^"]*"|[^{self.delimiter}]*)' if has_quotes else f"[^{self.delimiter}]*"

    def label(self, cell: str) -> str:
        """Matches this cell with any numbers and months in it, since a date in a label changes from file to file."""
        return self.quote + generalised(cell) + self.quote

    def value(self, is_last: bool) -> str:
        """Captures a cell."""
        if not self._has_quotes:
            return f"([^{self.delimiter}]+)"
        if is_last:
            return f'"?([^"]+?)"?[{self.delimiter}]*$'
        return f'("[^"]*"|[^{self.delimiter}]+)'


def _facts_in_line(cells: Cells, patterns: _CellPatterns) -> Iterator[FactLine]:
    """The first cell that starts with a letter is the label of each value after it."""
    cells = cells[: filled_width(cells)]
    before = "^"  # matches the cells so far
    label = ""
    for position, cell in enumerate(cells, 1):
        is_last = position == len(cells)
        if label and cell.strip():
            yield FactLine(label, cell.strip(), before + patterns.value(is_last))
        elif is_last and (match := _LABEL_AND_VALUE.fullmatch(cell)):
            inner_label = match[1].strip()
            pattern = rf"{before}{patterns.quote}\s*{pl.escape_regex(inner_label)}\s*{patterns.value(is_last)}"
            yield FactLine(inner_label, match[2], pattern)
        if not label and _STARTS_WITH_A_LETTER.match(cell):
            label = cell.strip()
            before += patterns.label(cell) + patterns.delimiter
        else:
            before += patterns.any_cell + patterns.delimiter
