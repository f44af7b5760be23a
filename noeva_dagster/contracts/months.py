"""Month names in any language, from Babel's copy of the Unicode CLDR."""

import re
import unicodedata
from functools import cache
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
    """Any word, so that one in another language gets its own message, and the names that are more than letters."""
    others = (name for name in _spellings(locale) if not name.isalpha()) if locale != "en" else ()
    return "|".join([*map(re.escape, sorted(others, key=lambda name: (-len(name), name))), r"[^\W\d_]+"])


@cache
def _spellings(locale: str) -> dict[str, int]:
    import babel

    try:
        found = babel.Locale.parse(locale.replace("-", "_"))
    except (ValueError, babel.UnknownLocaleError):
        raise OptionError(f"unknown locale `{locale}`; write a language's code, such as sv or pt_BR") from None
    lists = (found.months[use][width] for use in ("format", "stand-alone") for width in ("wide", "abbreviated"))
    names = {name.rstrip("."): number for each in lists for number, name in each.items()}
    return names | _NOT_IN_CLDR.get(found.language, {})


@cache
def _months(locale: str) -> dict[str, int]:
    """Each name, and each start of one, from three letters up, that fits a single month."""
    whole: dict[str, set[int]] = {}
    starts: dict[str, set[int]] = {}
    for written, number in _spellings(locale).items():
        whole.setdefault(name := _folded(written), set()).add(number)
        for length in range(3, len(name)):
            starts.setdefault(name[:length], set()).add(number)
    return {name: min(numbers) for name, numbers in (starts | whole).items() if len(numbers) == 1}


def _folded(name: str) -> str:
    """Exports often drop the accents. Capitals, since the Turkish dotless i has no other common form."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name.upper()))
