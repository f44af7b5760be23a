"""Values that stand on lines of their own, such as an account or a balance, each with the pattern that finds it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.lines import filled_width
from noeva_dagster.inspection.table import Cells
from noeva_dagster.inspection.words import Label, label_of

_NEAR_THE_ENDS = 10  # lines
_LABELLED = re.compile(r"\s*([^\W\d]\D*?[\s:])\s*([-+]?[A-Z]{0,2}\d.*)")  # in one cell, as in `Account: 1234`


class FactLine(NamedTuple):
    label: str
    value: str
    pattern: str

    @property
    def is_balance(self) -> bool:
        return label_of(self.label) >= Label.BALANCE


def fact_lines(above: Sequence[Cells], rows: pl.DataFrame, delimiter: str, has_quotes: bool) -> list[FactLine]:
    """From the lines above the table, and from those at its ends that are no movements."""
    ends = [*rows.head(_NEAR_THE_ENDS).rows(), *rows[_NEAR_THE_ENDS:].tail(_NEAR_THE_ENDS).rows()]
    texts = ([cell or "" for cell in row] for row in ends)
    odd = (cells for cells in texts if sum(map(bool, cells)) < min(3, rows.width) or any(map(label_of, cells)))
    found = [each for cells in (*above[-_NEAR_THE_ENDS * 3 :], *odd) for each in _in_line(cells, delimiter, has_quotes)]
    counts = Counter(each.pattern for each in set(found))
    return [each for each in dict.fromkeys(found) if counts[each.pattern] == 1]


def _in_line(cells: Cells, delimiter: str, has_quotes: bool) -> Iterator[FactLine]:
    gap, quote = r"\t" if delimiter == "\t" else pl.escape_regex(delimiter), '"?' * has_quotes
    any_cell = f'(?:"[^"]*"|[^{gap}]*)' if has_quotes else f"[^{gap}]*"
    start, label = "^", ""
    for at, cell in enumerate(cells := cells[: filled_width(cells)], 1):
        is_last = at == len(cells)
        value = f"([^{gap}]+)" if not has_quotes else f'"?([^"]+?)"?[{gap}]*$' if is_last else f'("[^"]*"|[^{gap}]+)'
        if label and cell.strip():
            yield FactLine(label, cell.strip(), start + value)
        elif is_last and (found := _LABELLED.fullmatch(cell)):
            yield FactLine(
                found[1].strip(), found[2], rf"{start}{quote}\s*{pl.escape_regex(found[1].strip())}\s*{value}"
            )
        if not label and re.match(r"\s*[^\W\d]", cell):
            label, start = cell.strip(), start + quote + re.sub(r"\d+", r"\\d+", pl.escape_regex(cell)) + quote + gap
        else:
            start += any_cell + gap
