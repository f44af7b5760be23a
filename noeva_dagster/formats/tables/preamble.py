"""A field whose value stands above the header, and may be given anew further down."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.lines import Line, filled_width, looks_like_data
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import TEXT


class Again(NamedTuple):
    value: str
    is_no_row: bool


class PreambleLine:
    def __init__(self, field: str, pattern: str, above: Sequence[Line], delimiter: str, width: int) -> None:
        self._written, self._search = pattern, Pattern(pattern, "`preamble`").search
        self._delimiter, self._width = delimiter, width
        matches = [(line, found) for line in above if (found := self._search(line.text))]
        values = list(dict.fromkeys(found[1] or "" for _, found in matches))
        if not values:
            raise UnreadableFile(f"no line above the header matches the `preamble` pattern of `{field}`")
        if len(values) > 1:
            cause = f"lines above the header give different values for `{field}`; narrow its `preamble` pattern"
            raise UnreadableFile(cause, found=cut(", ".join(map(repr, values))))
        line, found = matches[0]
        self.value = values[0]
        self._label, self._cells = line.text[: max(found.start(1), 0)], line.readings.get(delimiter, [line.text])

    def candidates(self, grid: pl.DataFrame, is_skipped: pl.Series) -> pl.Series:
        """The indices of the records that `again` should see."""
        try:
            at = grid[TEXT].str.contains(self._written).arg_true()
        except pl.exceptions.ComputeError:  # look-around, which polars lacks
            at = pl.int_range(grid.height, dtype=pl.UInt32, eager=True)
        texts = grid[TEXT].gather(at)
        gap = rf"\x{ord(self._delimiter):02x}"
        is_full = texts.str.contains(rf'^(?:(?:"[^"]*"|[^"{gap}])*{gap}){{{min(self._width - 1, 50)}}}.*[^{gap}\s"]')
        return at.filter(is_skipped.gather(at) | ~is_full | (texts.str.starts_with(self._label) & self._has_label))

    def again(self, text: str, cells: Sequence[str], is_skipped: bool) -> Again | None:
        """A row whose description holds the same words is no such line: the value must stand as it did in the first."""
        if not (found := self._search(text)):
            return None
        label = text[: max(found.start(1), 0)]
        if label.count(self._delimiter) != self._label.count(self._delimiter):
            return None
        has_label, filled = self._has_label and label == self._label, filled_width(cells)
        if not is_skipped and not (_figures(cells) == _figures(self._cells) and (has_label or filled < self._width)):
            return None
        return Again(found[1] or "", has_label and filled <= filled_width(self._cells))

    @property
    def _has_label(self) -> bool:
        return re.search(r"[^\W\d]", self._label) is not None


def _figures(cells: Sequence[str]) -> list[int]:
    return [position for position, cell in enumerate(cells) if looks_like_data(cell)]
