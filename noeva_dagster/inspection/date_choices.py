"""The formats that a column of dates may have, from the shape of its values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from noeva_dagster.contracts.months import month_of
from noeva_dagster.inspection.vocabulary import HEADINGS

_PART, _GAP = r"(\d{1,4}|[^\W\d_]{3,})", r"( de |[-/.,] ?| )"
_DATE = re.compile(rf"(?:([^\W\d_]{{2,}})\.?(,? ))??{_PART}{_GAP}{_PART}(?:(?<=\D)\.)?{_GAP}(\d{{1,4}})(.*)")
_TIME = re.compile(
    r"(T|,? | - )\d\d?([:.])\d\d(\2\d\d)?(\.\d{1,6})?( ?[AaPp][Mm])?( ?(?:Z|[-+]\d\d:?\d\d))?( ?(?:UTC|GMT))?"
)
_COMPACT = {
    r"(19|20)\d{6}": ["%Y%m%d"],
    r"\d{4}(19|20)\d\d": ["%d%m%Y", "%m%d%Y"],
    r"(19|20)\d{12}": ["%Y%m%d%H%M%S"],
}


def date_choices(values: Sequence[str], language: str) -> Iterator[dict[str, Any]]:
    yield {"type": "date"}
    for shape, compact in _COMPACT.items():
        if sum(bool(re.fullmatch(shape, value)) for value in values) * 2 > len(values):
            yield from ({"type": "datetime" if "%H" in each else "date", "format": each} for each in compact)
    dates = [found for value in values if (found := _DATE.fullmatch(value))]
    for formats, _ in Counter(filter(None, map(_formats, dates))).most_common(1):
        names = [part for found in dates for part in found.group(3, 5) if part.isalpha()]
        locale = _locale(set(names), language) if "%b" in formats[0] else "en"
        has_time = any(re.search("[1-9]", re.sub(r"[-+]\d\d:?\d\d$", "", found[8])) for found in dates)
        for written in formats:
            yield {"type": "datetime" if has_time else "date", "format": written} | (
                {"locale": locale} if locale != "en" else {}
            )
    yield {"type": "datetime"}


def _formats(date: re.Match[str]) -> tuple[str, ...]:
    weekday, after_weekday, first, gap, second, other_gap, last, rest = date.groups()
    if (time := _time_format(rest)) is None or (first.isalpha() and second.isalpha()):
        return ()
    year = "Y" if len(last) == 4 else "y"
    if first.isalpha():
        orders = [f"bd{year}"]
    elif len(first) == 4:
        orders = ["Ybd" if second.isalpha() else "Ymd"]
    elif second.isalpha():
        orders = [f"db{year}"]
    else:
        orders = [f"dm{year}", f"md{year}", *(["ymd"] if year == "y" else [])]
    start = f"%a{after_weekday}" if weekday else ""
    return tuple(f"{start}%{a}{gap}%{b}{other_gap}%{c}{time}" for a, b, c in map(tuple, orders))


def _time_format(rest: str) -> str | None:
    if rest in ("", "."):
        return rest
    if not (found := _TIME.fullmatch(rest)):
        return None
    gap, mark, seconds, fraction, half, offset, zone = found.groups()
    clock = f"{'%I' if half else '%H'}{mark}%M{f'{mark}%S' if seconds else ''}{'.%f' if fraction else ''}"
    return gap + clock + re.sub(r"\S+", "%p", half or "") + re.sub(r"\S+", "%z", offset or "") + (zone or "")


def _locale(names: set[str], language: str) -> str:
    """The header's language if it has these months, since next month's file may have one that differs."""
    return max((language, *HEADINGS), key=lambda locale: sum(month_of(name, locale) is not None for name in names))
