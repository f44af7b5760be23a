"""Chooses the delimiter where the header's line alone does not tell: it has none of the usual ones, or several."""

import re
from collections.abc import Sequence

from noeva_dagster.formats.lines import Line
from noeva_dagster.formats.options import TableOptions
from noeva_dagster.model.errors import UnreadableFile, cut

_UNCLEAR = "the delimiter is not clear; set `delimiter`"
_MAYBE_ONE_COLUMN = f"{_UNCLEAR}, and for a file of one column choose one that its values lack"
_MAYBE_A_TITLE = "the first line may be a title; name the file's one column in `columns`, or set `header`"
_NAME = re.compile(r'"?\w[^\s:]*(?: [^\s:]+){0,3}')  # a few words, and no label or comment
_TITLE_LINES = 3
_MARK = re.compile(r"""[^\w.()'"@-]""")  # any character that could part two names, a space too
# These are seldom in values. Two spaces part columns of fixed width.
_RARE_MARK = re.compile(r"[\x00-\x1f:^~`\\\u00a6\u00a7\u00ac\u00fe\u060c\u061b\u2502\u3001\uff0c\uff1b\uff5c]|  ")
_COLON_OF_A_VALUE = re.compile(r"://|(?<=\d):(?=\d\d)")  # in a URL or a time


def delimiters_that_split(line: Line) -> list[str]:
    return [delimiter for delimiter, cells in line.readings.items() if len(cells) > 1]


def delimiter_by_rows(header: Line, rows: Sequence[Line], options: TableOptions) -> str:
    """Returns the delimiter that the first rows leave no doubt about, or raises `UnreadableFile`."""
    in_header = delimiters_that_split(header)
    in_rows = {delimiter for row in rows for delimiter in delimiters_that_split(row)}
    found = repr(cut(header.text, 80))
    if not in_header:
        if in_rows or not _is_one_column(header, rows, options):
            raise UnreadableFile(_MAYBE_ONE_COLUMN, header.number, found)
        if _may_be_a_title(header, rows, options):
            raise UnreadableFile(_MAYBE_A_TITLE, header.number, found)
        return ","
    fitting = [delimiter for delimiter in in_header if _has_width_of_header(rows, header, delimiter)]
    in_both = in_rows.intersection(in_header)
    if options.needed_names or len(in_both) != 1 or in_both != set(fitting):
        raise UnreadableFile(_UNCLEAR, header.number, found)
    return fitting[0]


def _has_width_of_header(rows: Sequence[Line], header: Line, delimiter: str) -> bool:
    width = len(header.readings[delimiter])
    return all(len(row.readings[delimiter]) == width for row in rows)


def _is_one_column(header: Line, rows: Sequence[Line], options: TableOptions) -> bool:
    """Says whether lines without a usual delimiter are single values, and have no unusual delimiter either."""
    positions = [source for source in options.sources.values() if isinstance(source, int)]
    if max(positions, default=1) > 1:
        return False
    # A line alone may be the error message of a failed download.
    is_a_list = bool(rows) and re.search(r"\w", header.text) is not None
    if not (options.needed_names or is_a_list):
        return False
    values = [_COLON_OF_A_VALUE.sub("", row.text.strip()) for row in rows]
    marks = {mark for value in values for mark in _RARE_MARK.findall(value)}
    if not options.needed_names:
        marks.update(_MARK.findall(header.text.strip()))
    return not any(_is_in_half(mark, values) for mark in marks)


def _may_be_a_title(header: Line, rows: Sequence[Line], options: TableOptions) -> bool:
    """In one column a title is as wide as the header, so only its wording or a blank line below gives it away."""
    if options.header is not True or options.needed_names:
        return False
    first_rows = rows[:_TITLE_LINES]
    has_gap = first_rows[-1].number > header.number + len(first_rows)
    return has_gap or not _NAME.fullmatch(header.text.strip())


def _is_in_half(mark: str, values: Sequence[str]) -> bool:
    return 2 * sum(mark in value for value in values) >= len(values)
