"""Whether a cell differs only because a spreadsheet opened and saved it."""

import re
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple
from unicodedata import normalize

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SERIAL_START = date(1899, 12, 30)
_EXPONENT = re.compile(r"(?i)-?[0-9](?:[.,]([0-9]+))?e[+-]?[0-9]{1,3}")
_TWO_DATE_PARTS = re.compile(r"([0-9]{1,4}|[a-z]{3,9})(?:[-/. ]|(?<=[a-z]))([0-9]{1,4}|[a-z]{3,9})")
_DATE_AND_TIME = re.compile(r"(\w+)[-/. ]+(\w+)[-/., ]+([0-9]+)(?:[T ]0?(?P<time>[0-9]{1,2}:[0-9]{2})(?::[0-9.]+)?)?")
_DIGITS_KEPT = 15  # of a number, by a spreadsheet


class _DateReading(NamedTuple):
    year: int  # within its century
    month: int
    day: int
    time: str  # to the minute; empty at midnight

    @classmethod
    def of(cls, day: date, time: str = "") -> "_DateReading":
        return cls(day.year % 100, day.month, day.day, time)


def is_same_text(old: str, new: str) -> bool:
    """Compares apart from padding, line ends, the mark before a formula, and characters that an encoding lacks."""
    old = _normalized(old)
    new = _normalized(new)
    if old.lower() in ("true", "false") and old.lower() == new.lower():
        return True
    if len(old) != len(new):
        return False
    return all(was == now or (now == "?" and not was.isascii()) for was, now in zip(old, new, strict=True))


def _normalized(text: str) -> str:
    return normalize("NFC", text).replace("\r\n", "\n").strip().removeprefix("'").strip()


def is_reformatted(old: str, new: str) -> bool:
    """Tells whether a spreadsheet in some language could have read `old` as a number or a date, and written `new`."""
    old = old.strip()
    new = new.strip()
    if re.match(r"-?0[0-9]+$", new):  # no spreadsheet adds zeros in front
        return False
    with_exponent = _EXPONENT.fullmatch(new)
    if with_exponent:
        decimals = len(with_exponent[1] or "")
        shown = Decimal(new.replace(",", "."))
        last_digit = Decimal(10) ** (shown.adjusted() - decimals)
        return any(abs(number - shown) <= last_digit for number in _numbers(old))
    return _is_same_number(old, new) or _is_same_date(old, new)


def _is_same_number(old: str, new: str) -> bool:
    may_be_rounded = len(old) > _DIGITS_KEPT
    for was in _numbers(old):
        for now in _numbers(new):
            if was == now or (may_be_rounded and abs(was - now) < abs(was) / 10 ** (_DIGITS_KEPT - 1)):
                return True
    return False


def _is_same_date(old: str, new: str) -> bool:
    readings = _dates(new)
    if re.fullmatch(r"[0-9]{5}", new):  # a date that is shown as the spreadsheet's count of days
        readings.add(_DateReading.of(_SERIAL_START + timedelta(int(new))))
    if readings & _dates(old):
        return True
    return any(_is_completed_to(old, reading) for reading in readings)


def _is_completed_to(text: str, reading: _DateReading) -> bool:
    """A spreadsheet completes `1/2` or `MARCH1` with this year, and `2026-03` with the first of the month."""
    found = _TWO_DATE_PARTS.fullmatch(text.lower())
    if not found:
        return False
    parts = {_date_part(part) for part in found.groups()}
    for month in (reading.month, _MONTHS[reading.month - 1]):
        if parts == {month, reading.day}:
            return True
        if reading.day == 1 and parts == {month, reading.year}:
            return True
    return False


def _date_part(text: str) -> int | str:
    """Returns a number without any century, or a month's name as its first three letters."""
    return int(text) % 100 if text.isdecimal() else text[:3]


def is_written_by_hand(new: str) -> bool:
    """Recognises forms that a spreadsheet does not choose by itself: an ISO date, and a zero as the last decimal."""
    return re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|-?[0-9]+[.,][0-9]?0", new.strip()) is not None


def _numbers(text: str) -> set[Decimal]:
    """Returns each number that the text can mean, with a point or a comma before its decimals."""
    if _EXPONENT.fullmatch(text) or re.fullmatch(r"(?i)[0-9]+e[0-9]{1,3}", text):
        return {Decimal(text.replace(",", "."))}
    sign_first = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # from (12) or 12-
    bare = re.sub(r"[\s€$£']", "", sign_first)
    numbers = set()
    for decimal, thousands in ((".", ","), (",", ".")):
        if _is_number(bare, decimal, thousands):
            numbers.add(Decimal(bare.replace(thousands, "").replace(decimal, ".")))
    return numbers


def _is_number(text: str, decimal: str, thousands: str) -> bool:
    whole_part = rf"[0-9]*|[0-9]{{1,3}}(\{thousands}[0-9]{{3}})+"
    return re.fullmatch(rf"[+-]?(?=.?[0-9])({whole_part})(\{decimal}[0-9]*)?", text) is not None


def _dates(text: str) -> set[_DateReading]:
    """Returns each date that the text can mean."""
    found = _DATE_AND_TIME.fullmatch(text.lower())
    if not found:
        return set()
    first, second, third = (_month_as_number(part) for part in found.group(1, 2, 3))
    starts_with_year = re.match("[0-9]{4}", text)
    orders = [(first, second, third)] if starts_with_year else [(third, second, first), (third, first, second)]
    time = "" if found["time"] in (None, "0:00") else found["time"]
    readings = set()
    for year, month, day in orders:
        with suppress(ValueError, OverflowError):
            readings.add(_DateReading.of(date(2000 + int(year) % 100, int(month), int(day)), time))
    return readings


def _month_as_number(part: str) -> str:
    """Replaces a month's name by its number, and leaves any other text as it is."""
    if part[:3] in _MONTHS:
        return str(_MONTHS.index(part[:3]) + 1)
    return part
