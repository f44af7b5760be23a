"""Month names in any language, from Babel's copy of the Unicode CLDR."""

import re
import unicodedata
from functools import cache
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import PlainValidator

from noeva_dagster.model.errors import OptionError

_NOT_IN_CLDR = {"de": {"jänner": 1, "maerz": 3, "mrz": 3}, "es": {"setiembre": 9}}


def _locale(written: Any) -> str:
    if written != "en":
        _spellings(str(written))
    return str(written)


_Suggested = Literal["en", "it", "de", "fr", "es", "pt", "nl"]
Locale = Annotated[str, PlainValidator(_locale, json_schema_input_type=_Suggested | str)]


def month_of(name: str, locale: str) -> int | None:
    return _months(locale).get(_folded(name))


@cache
def name_pattern(locale: str) -> str:
    """Returns a pattern for a month's name.

    It matches any word, so that a name in another language gets its own message, and the locale's names that are
    more than letters.
    """
    word = r"[^\W\d_]+"
    if locale == "en":
        return word
    irregular = [name for name in _spellings(locale) if not name.isalpha()]
    irregular.sort(key=lambda name: (-len(name), name))
    return "|".join([*map(re.escape, irregular), word])


@cache
def _spellings(locale: str) -> dict[str, int]:
    import babel

    try:
        found = babel.Locale.parse(locale.replace("-", "_"))
    except (ValueError, babel.UnknownLocaleError):
        raise OptionError(f"unknown locale `{locale}`; write a language's code, such as sv or pt_BR") from None
    names = {}
    for use, width in product(("format", "stand-alone"), ("wide", "abbreviated")):
        for number, name in found.months[use][width].items():
            names[name.rstrip(".")] = number
    return names | _NOT_IN_CLDR.get(found.language, {})


@cache
def _months(locale: str) -> dict[str, int]:
    """Gives the month for each name, and for each start of one, from three letters up, that fits a single month."""
    whole: dict[str, set[int]] = {}
    starts: dict[str, set[int]] = {}
    for written, number in _spellings(locale).items():
        name = _folded(written)
        whole.setdefault(name, set()).add(number)
        for length in range(3, len(name)):
            starts.setdefault(name[:length], set()).add(number)
    return {name: min(numbers) for name, numbers in (starts | whole).items() if len(numbers) == 1}


def _folded(name: str) -> str:
    """Drops the accents, as exports often do. Gives capitals, since the Turkish dotless i has no other common form."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name.upper()))
