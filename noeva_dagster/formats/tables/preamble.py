"""A field whose value stands above the header, and may be given anew further down."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plainly_quoted
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import TEXT


class NewValue(NamedTuple):
    """What a preamble line gives where it comes again among the rows."""

    value: str
    is_no_row: bool  # the line says nothing else


class PreambleLine:
    """The line above the header that gives one field its value."""

    def __init__(self, field: str, pattern: str, above: Sequence[Line], delimiter: str, width: int) -> None:
        self._pattern = pattern
        self._search = Pattern(pattern, "`preamble`").search
        self._delimiter = delimiter
        self._width = width
        # Where no line matches as it is written, lines are searched without their needless quotes.
        self._is_as_written = any(self._search(line.text) for line in above)
        searched = [(line, self._search(self._text_of(line))) for line in above]
        matches = [(line, match) for line, match in searched if match]
        values = list(dict.fromkeys(match[1] or "" for _, match in matches))
        if not values:
            raise UnreadableFile(f"no line above the header matches the `preamble` pattern of `{field}`")
        if len(values) > 1:
            cause = f"lines above the header give different values for `{field}`; narrow its `preamble` pattern"
            raise UnreadableFile(cause, found=cut(", ".join(map(repr, values))))
        line, match = matches[0]
        self.value = values[0]
        self._label = match.string[: max(match.start(1), 0)]  # what stands before the value
        self._has_label = re.search(r"[^\W\d]", self._label) is not None
        self._cells = line.readings.get(delimiter, [line.text])

    def _text_of(self, line: Line) -> str:
        if self._is_as_written:
            return line.text
        return plainly_quoted(line.readings[self._delimiter], self._delimiter)

    def is_in(self, line: Line) -> bool:
        return self._search(self._text_of(line)) is not None

    def candidates(self, grid: pl.DataFrame, is_skipped: pl.Series) -> pl.Series:
        """Returns the indices of the records that `new_value` should see."""
        try:
            matching = self._searched_texts(grid).str.contains(self._pattern).arg_true()
        except pl.exceptions.ComputeError:  # look-around, which polars lacks
            matching = pl.int_range(grid.height, dtype=pl.UInt32, eager=True)
        if not self._is_as_written:
            return matching
        texts = grid[TEXT].gather(matching)
        gap = rf"\x{ord(self._delimiter):02x}"
        is_full = texts.str.contains(rf'^(?:(?:"[^"]*"|[^"{gap}])*{gap}){{{min(self._width - 1, 50)}}}.*[^{gap}\s"]')
        has_label = texts.str.starts_with(self._label) & self._has_label
        return matching.filter(is_skipped.gather(matching) | ~is_full | has_label)

    def _searched_texts(self, grid: pl.DataFrame) -> pl.Series:
        """Does to all records at once what `plainly_quoted` does to one."""
        if self._is_as_written:
            return grid[TEXT]
        gap = rf"\x{ord(self._delimiter):02x}"
        needless_or_needed = rf'"((?:[^"{gap}]|"")*)"|("(?:[^"]|"")*")'
        unquoted = grid[TEXT].str.replace_all(needless_or_needed, "${1}${2}")
        return unquoted.str.strip_chars_end(self._delimiter + " ")

    def new_value(self, text: str, cells: Sequence[str], is_skipped: bool) -> NewValue | None:
        """Gives None unless the value stands as it did in the first line. A row may quote the same words."""
        if not self._is_as_written:
            text = plainly_quoted(cells, self._delimiter)
        match = self._search(text)
        if not match:
            return None
        label = text[: max(match.start(1), 0)]
        is_in_same_column = label.count(self._delimiter) == self._label.count(self._delimiter)
        if not is_in_same_column:
            return None
        has_label = self._has_label and label == self._label
        filled = filled_width(cells)
        is_like_first = _figures(cells) == _figures(self._cells) and (has_label or filled < self._width)
        if not (is_skipped or is_like_first):
            return None
        return NewValue(match[1] or "", is_no_row=has_label and filled <= filled_width(self._cells))


def _figures(cells: Sequence[str]) -> list[int]:
    return [position for position, cell in enumerate(cells) if looks_like_data(cell)]
