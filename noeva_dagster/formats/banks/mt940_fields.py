"""Cuts the text of SWIFT messages into their fields, each of which starts a line with a tag such as `:61:`."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from noeva_dagster.formats.limits import MAX_LINE

END_OF_MESSAGE = ""  # the tag of the field that stands for it

_TAG = re.compile(r"(?:[-{].*\{4:)?:(2[015]|25P|28C?|13D?|34F|6[02][FM]?|6[145]|86|90[CD]|NS):")
_MINUTES = ("13", "20", "21", "25", "28")  # the tags that a time may have too, as in 14:25:09
_AFTER_DESCRIPTION = (":61:", ":62", ":86:", ":90", ":20:")  # none of which follows those tags in a header
_END = re.compile(r"-(\}.*|XXX)?\s*")
_FRAMING = "\r\n\x01\x03\x1a\ufeff"  # characters around a line that are no part of it


class SwiftField(NamedTuple):
    tag: str
    lines: list[str]
    line_number: int


def swift_fields(text: io.TextIOBase) -> Iterator[SwiftField]:
    lines = (line.strip(_FRAMING) for line in iter(partial(text.readline, MAX_LINE), ""))
    filled = ((number, line) for number, line in enumerate(lines, 1) if line)
    current = SwiftField(END_OF_MESSAGE, [], 0)
    # The last line counts as followed by a tag.
    for (number, line), (_, following) in pairwise(chain(filled, [(0, ":")])):
        in_description = current.tag == "86"
        start = _TAG.match(line)
        if start and not (in_description and _is_wrapped_time(start[1], following)):
            yield current
            current = SwiftField(start[1], [line[start.end() :]], number)
        elif line.startswith("-") and _ends_message(line, following, in_description):
            yield current
            current = SwiftField(END_OF_MESSAGE, [], number)
        elif current.tag != END_OF_MESSAGE:
            current.lines.append(line)
    yield current


def _is_wrapped_time(tag: str, following: str) -> bool:
    """Says whether a description was wrapped just before the minutes of a time, such as `:20:15`."""
    is_followed_by_header = following.startswith(":") and not following.startswith(_AFTER_DESCRIPTION)
    return tag in _MINUTES and not is_followed_by_header


def _ends_message(line: str, following: str, in_description: bool) -> bool:
    is_wrapped_dash = in_description and following.startswith((":6", ":9"))  # more entries or the totals follow
    return _END.fullmatch(line) is not None and not is_wrapped_dash
