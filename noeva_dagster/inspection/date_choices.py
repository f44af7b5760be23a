"""The formats that a column of dates may have, from the shape of its values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from noeva_dagster.contracts.months import month_of
from noeva_dagster.inspection.vocabulary import HEADINGS

_PART = r"\d{1,4}|[^\W\d_]{3,}"
_GAP = r" de |[-/.,] ?| "
_DATE = re.compile(
    r"(?:(?P<weekday>[^\W\d_]{2,})\.?(?P<after_weekday>,? ))??"
    rf"(?P<first>{_PART})(?P<first_gap>{_GAP})(?P<second>{_PART})(?:(?<=\D)\.)?(?P<second_gap>{_GAP})"
    r"(?P<third>\d{1,4})(?P<rest>.*)"
)
_TIME = re.compile(
    r"(?P<gap>T|,? | - )\d\d?(?P<mark>[:.])\d\d(?P<seconds>(?P=mark)\d\d)?(?P<fraction>\.\d{1,6})?"
    r"(?P<half> ?[AaPp][Mm])?(?P<offset> ?(?:Z|[-+]\d\d:?\d\d))?(?P<zone> ?(?:UTC|GMT))?"
)
_COMPACT = {
    r"(19|20)\d{6}": ["%Y%m%d"],
    r"\d{4}(19|20)\d\d": ["%d%m%Y", "%m%d%Y"],
    r"(19|20)\d{12}": ["%Y%m%d%H%M%S"],
    r"(19|20)\d{12}\[0:GMT\]": ["%Y%m%d%H%M%S[0:GMT]"],  # as in OFX
}


def date_choices(values: Sequence[str], language: str) -> Iterator[dict[str, Any]]:
    yield {"type": "date"}
    yield from _compact_choices(values)
    yield from _separated_choices(values, language)
    yield {"type": "datetime"}


def _compact_choices(values: Sequence[str]) -> Iterator[dict[str, Any]]:
    for shape, formats in _COMPACT.items():
        fitting = sum(bool(re.fullmatch(shape, value)) for value in values)
        if 2 * fitting <= len(values):
            continue
        for written in formats:
            yield {"type": "datetime" if "%H" in written else "date", "format": written}


def _separated_choices(values: Sequence[str], language: str) -> Iterator[dict[str, Any]]:
    """Yields the formats that the commonest shape of date may have."""
    dates = list(filter(None, map(_DATE.fullmatch, values)))
    shapes = Counter(filter(None, map(_formats, dates)))
    if not shapes:
        return
    formats = max(shapes, key=lambda shape: shapes[shape])
    locale = _locale(dates, language) if "%b" in formats[0] else "en"
    field_type = "datetime" if any(map(_has_time_of_day, dates)) else "date"
    for written in formats:
        choice = {"type": field_type, "format": written}
        if locale != "en":
            choice["locale"] = locale
        yield choice


def _has_time_of_day(date: re.Match[str]) -> bool:
    without_offset = re.sub(r"[-+]\d\d:?\d\d$", "", date["rest"])
    return re.search("[1-9]", without_offset) is not None


def _formats(date: re.Match[str]) -> tuple[str, ...]:
    time = _time_format(date["rest"])
    if time is None:
        return ()
    weekday = f"%a{date['after_weekday']}" if date["weekday"] else ""
    return tuple(
        f"{weekday}{first}{date['first_gap']}{second}{date['second_gap']}{third}{time}"
        for first, second, third in _orders(date)
    )


def _orders(date: re.Match[str]) -> list[tuple[str, str, str]]:
    """Lists what the three parts of a date may be."""
    year = "%Y" if len(date["third"]) == 4 else "%y"
    has_name_second = date["second"].isalpha()
    if date["first"].isalpha():
        return [] if has_name_second else [("%b", "%d", year)]
    if len(date["first"]) == 4:
        return [("%Y", "%b" if has_name_second else "%m", "%d")]
    if has_name_second:
        return [("%d", "%b", year)]
    orders = [("%d", "%m", year), ("%m", "%d", year)]
    if year == "%y":
        orders.append(("%y", "%m", "%d"))
    return orders


def _time_format(rest: str) -> str | None:
    """Returns the format of what follows a date. Gives None if that is no time."""
    if rest in ("", "."):
        return rest
    time = _TIME.fullmatch(rest)
    if not time:
        return None
    hour = "%I" if time["half"] else "%H"
    written = f"{time['gap']}{hour}{time['mark']}%M"
    if time["seconds"]:
        written += f"{time['mark']}%S"
    if time["fraction"]:
        written += ".%f"
    if time["half"]:
        written += re.sub(r"\S+", "%p", time["half"])
    if time["offset"]:
        written += re.sub(r"\S+", "%z", time["offset"])
    return written + (time["zone"] or "")


def _locale(dates: Sequence[re.Match[str]], language: str) -> str:
    """Prefers the header's language if it has these months, since next month's file may have one that differs."""
    names = {part for date in dates for part in date.group("first", "second") if part.isalpha()}

    def months_known(locale: str) -> int:
        return sum(month_of(name, locale) is not None for name in names)

    return max((language, *HEADINGS), key=months_known)
