"""Writes patterns that a sample's text fits, and that the same text in the next file will fit too."""

import re
from collections.abc import Sequence
from itertools import groupby

from noeva_dagster.inspection.words import is_calendar_word

_FIGURE = r"[\d.,:/-]+"
_PARTS = re.compile(r"(\d[\d.,:/-]*(?:(?:st|nd|rd|th|er)\b)?|[^\W\d_]+\.?)")


def escaped(text: str) -> str:
    """Escapes less than `re.escape` does, so that the pattern stays readable."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text).replace("\t", r"\t").replace("\n", r"\n")


def cells_pattern(are_filled: Sequence[bool], delimiter: str) -> str:
    """Returns a pattern for the first cells of a line, in which those that are empty here must be empty."""
    gap = escaped(delimiter)
    pattern = ""
    for is_filled, run in groupby(are_filled):
        cell = f'(?:"[^"]*"|[^{gap}"]*)' if is_filled else '"?"?'
        pattern += f"(?:{cell}{gap}){{{len(list(run))}}}"
    return pattern


def generalised(text: str) -> str:
    """Returns a pattern for the text with any figures, months and weekdays."""
    has_figures = re.search(r"\d", text) is not None
    pattern = ""
    for part in _PARTS.split(text):
        word = part.removesuffix(".")
        if part[:1].isdecimal():
            pattern += _FIGURE + ("[a-z]*" if part[-1].isalpha() else "")
        elif is_calendar_word(word) and (has_figures or len(word) > 3 or word == "May"):
            pattern += r"\w+\.?"
        else:
            pattern += escaped(part)
    return pattern
