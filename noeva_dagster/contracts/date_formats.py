"""strptime formats as regular expressions, because strptime itself takes `1/2/26` for the year 26."""

import re
from functools import cache
from typing import NamedTuple

import polars as pl

from noeva_dagster.contracts.months import name_pattern
from noeva_dagster.model.errors import OptionError

_TWO_DIGITS = {"m": "month", "d": "day", "H": "hour", "I": "hour12", "M": "minute", "S": "second"}
_NUMBERS = {"Y", "y", "f", *_TWO_DIGITS}
_OTHERS = {
    "Y": "(?P<year>[0-9]{4})",
    "y": "(?P<short_year>[0-9]{2})",
    "f": "(?P<fraction>[0-9]{1,6})",
    "b": r"(?P<month_name>NAMES)\.?",
    "B": r"(?P<month_name>NAMES)\.?",
    "a": r"[^\W\d_]+\.?",
    "A": r"[^\W\d_]+\.?",
    "p": "(?P<half>[AP]M)",
    "z": "(?P<offset>Z|[-+][0-9]{2}:?[0-5][0-9])",
    "Z": "(?P<zone>[A-Z]{1,6}|[-+][0-9]{2,4})",
    "%": "%",
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%e": "%d", "%-d": "%d", "%-m": "%m", "%:z": "%z"}
_PADDED = {
    "%Y": "[1-9][0-9]{3}",
    "%m": "[0-9]{2}",
    "%d": "[0-9]{2}",
    "%H": "[0-9]{2}",
    "%M": "[0-9]{2}",
    "%S": "[0-5][0-9]",
}


class DateFormat(NamedTuple):
    pattern: re.Pattern[str]
    written: str
    padded: str | None  # the shape in which polars' own parser is safe, if the format has one


@cache
def compile_format(written: str, locale: str = "en") -> DateFormat:
    tokens = re.findall(r"%[-:]?.?|[^%]", written)
    tokens = re.findall(r"%.?|[^%]", "".join(_SHORTHANDS.get(token, token) for token in tokens))
    letters = [token[1:] if token.startswith("%") else None for token in tokens]
    parts = []
    for n, (token, letter) in enumerate(zip(tokens, letters, strict=True)):
        if letter in _TWO_DIGITS:
            bounded = not _NUMBERS.intersection(letters[max(n - 1, 0) : n] + letters[n + 1 : n + 2])
            parts.append(f"(?P<{_TWO_DIGITS[letter]}>[0-9]{{{'1,2' if bounded else '2'}}})")
        elif letter is None:
            parts.append(r"\s+" if token == " " else re.escape(token))
        elif letter in _OTHERS:
            parts.append(_OTHERS[letter].replace("NAMES", name_pattern(locale)))
        else:
            raise OptionError(
                f"`{token}` is not one of {' '.join(f'%{known}' for known in _TWO_DIGITS | _OTHERS)}", "format"
            )
    if any(sum(letter in kind for letter in letters) != 1 for kind in (("Y", "y"), ("m", "b", "B"), ("d",))):
        raise OptionError("needs one year, one month and one day, as in %d/%m/%Y", "format")
    if ("I" in letters) != ("p" in letters) or any(letters.count(letter) > 1 for letter in "HIMSfpzZ"):
        raise OptionError("each part of the time may appear once, and %I goes with %p", "format")
    plain = all(token in _PADDED or token in "-/.: T" for token in tokens) and ("H" in letters) == ("M" in letters)
    padded = "".join(_PADDED.get(token) or pl.escape_regex(token) for token in tokens) if plain else None
    return DateFormat(re.compile("".join(parts), re.IGNORECASE), "".join(tokens), padded)
