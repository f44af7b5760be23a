"""Dates and times. Day and month are never guessed."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from noeva_dagster.contracts.date_formats import DateFormat, compile_format
from noeva_dagster.contracts.months import month_of
from noeva_dagster.contracts.reading import Refusal

_Parts = dict[str, str | None]  # the named groups of a date's pattern

_YEAR = "(?P<year>[0-9]{4})"
_MONTH = "(?P<month>[0-9]{1,2})"
_DAY = "(?P<day>[0-9]{1,2})"
_NAME = r"(?P<month_name>[^\W\d_]{3,})\.?"
_NTH = "(?:st|nd|rd|th)?"
_GAP = r"(?:[-/]|[.,]?\s*)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,6})0*)?)?\s*(?P<half>[AP]M)?"
    r"\s*(?P<offset>Z|[-+][0-9]{2}:?[0-5][0-9])?)?"
)
_ONE_READING = [
    re.compile(day + _TIME, re.IGNORECASE)
    for day in (
        rf"{_YEAR}(?P<gap>[-/.]){_MONTH}(?P=gap){_DAY}",
        rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",
        rf"{_WEEKDAY}{_DAY}{_NTH}{_GAP}{_NAME}{_GAP}{_YEAR}",
        rf"{_WEEKDAY}{_NAME}{_GAP}{_DAY}{_NTH}(?:[-/]|,\s*|\s+){_YEAR}",
        rf"{_YEAR}{_GAP}{_NAME}{_GAP}{_DAY}",
    )
]
_NEEDS_FORMAT = [
    (re.compile(pattern), cause)
    for pattern, cause in (
        (
            r"\d\d?\W\d\d?\W\d{4}\b.*",
            "day and month may be in either order; set `format`, such as %d/%m/%Y or %m/%d/%Y",
        ),
        (r"\d\d?\W\w+\W\d\d\b.*", "the year has two digits, so any part may be it; set `format`, such as %d/%m/%y"),
        (r"\d{6}|\d{8}", "a date without separators has several readings; set `format`, such as %Y%m%d"),
        (r"\d{5}(\.\d+)?", "not a date but a number, perhaps a spreadsheet's; give the cell a date format there"),
    )
]


@dataclass(frozen=True)
class DateReader:
    with_time: bool
    format: str | None = None
    locale: str = "en"
    cells: bool = False  # reads a workbook's date cells, which are ISO whatever `format` says
    timezone: str | None = None

    @property
    def _zone(self) -> str | None:
        has_offset = self.format and "%z" in compile_format(self.format).written
        return "UTC" if self.timezone or has_offset else None

    def quick(self, text: pl.Expr) -> list[pl.Expr]:
        formats = map(compile_format, self._quick_formats())
        readings = [self._quick_reading(text, date_format) for date_format in formats if date_format.padded]
        reads_nothing = self.typed(text.str.head(0))
        return readings or [reads_nothing]

    def _quick_formats(self) -> list[str]:
        if self.format:
            return [] if self.cells else [self.format]
        return ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"] if self.with_time else ["%Y-%m-%d"]

    def _quick_reading(self, text: pl.Expr, date_format: DateFormat) -> pl.Expr:
        written = date_format.written
        if self.with_time or "%H" in written:
            moment = text.str.to_datetime(written, time_unit="us", strict=False, cache=False)
            parsed = self._as_utc(moment) if self.with_time else moment.dt.date()
        else:
            parsed = text.str.to_date(written, strict=False, cache=False)
        return pl.when(text.str.contains(f"^{date_format.padded}$")).then(parsed)

    def _as_utc(self, local: pl.Expr) -> pl.Expr:
        if not self.timezone:
            return local
        placed = local.dt.replace_time_zone(self.timezone, ambiguous="null", non_existent="null")
        # Outside these years, polars' table of zones and Python's differ.
        return pl.when(local.dt.year().is_between(1996, 2037)).then(placed.dt.convert_time_zone("UTC"))

    def exact(self, text: str) -> str:
        parts = self._parts(text)
        moment = self._moment(parts)
        if not self.with_time:
            if not self.format and moment.time() != time():
                raise Refusal("a date with a time; to drop the time set `format`, such as %Y-%m-%d %H:%M:%S")
            return moment.date().isoformat()
        if self.timezone and not moment.tzinfo:
            moment = _in_zone(moment, self.timezone, parts.get("zone"))
        if moment.tzinfo and not self._zone:
            raise Refusal("a time with an offset; to turn it into UTC set `format`, such as %Y-%m-%dT%H:%M:%S%z")
        if self._zone and not moment.tzinfo:
            raise Refusal("a time without the offset that `format` asks for")
        return moment.replace(tzinfo=None).isoformat(timespec="microseconds")

    def _parts(self, text: str) -> _Parts:
        if self.format and not self.cells:
            found = compile_format(self.format, self.locale).pattern.fullmatch(text)
            if not found:
                raise Refusal(f"not a date in the `format` {self.format}")
            return found.groupdict()
        for pattern in _ONE_READING:
            if found := pattern.fullmatch(text):
                return found.groupdict()
        for pattern, cause in _NEEDS_FORMAT:
            if pattern.fullmatch(text):
                raise Refusal(cause)
        raise Refusal("not a date; if it is one, set `format`")

    def _moment(self, parts: _Parts) -> datetime:
        month = self._month(parts)
        try:
            day = date(_year(parts), month, _number(parts, "day"))
            moment = datetime.combine(day, _time_of_day(parts))
            if offset := parts.get("offset"):
                moment = moment.replace(tzinfo=datetime.strptime(offset.upper(), "%z").tzinfo)
                return moment.astimezone(UTC) if self.with_time else moment
        except (ValueError, OverflowError):
            hint = f" in the `format` {self.format}" if self.format and not self.cells else ""
            raise Refusal(f"no such day or time{hint}") from None
        return moment

    def _month(self, parts: _Parts) -> int:
        name = parts.get("month_name")
        if not name:
            return _number(parts, "month")
        month = month_of(name, self.locale)
        if month is None:
            raise Refusal(f"not the name of a month in `{self.locale}`; set `locale` to the file's language")
        return month

    def typed(self, canonical: pl.Expr) -> pl.Expr:
        if not self.with_time:
            return canonical.str.to_date("%Y-%m-%d", strict=False)
        moment = canonical.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
        return moment.dt.replace_time_zone(self._zone)


def _number(parts: _Parts, name: str) -> int:
    return int(parts.get(name) or 0)


def _year(parts: _Parts) -> int:
    if not parts.get("short_year"):
        return _number(parts, "year")
    short_year = _number(parts, "short_year")
    century = 1900 if short_year > 68 else 2000  # as POSIX has it
    return century + short_year


def _time_of_day(parts: _Parts) -> time:
    hour = _number(parts, "hour") + _number(parts, "hour12")
    if half := parts.get("half"):
        hour = datetime.strptime(str(hour), "%I").hour
        if half.upper() == "PM":
            hour += 12
    microsecond = int((parts.get("fraction") or "").ljust(6, "0"))
    return time(hour, _number(parts, "minute"), _number(parts, "second"), microsecond)


def _in_zone(local: datetime, timezone: str, name: str | None) -> datetime:
    """Converts a local time to UTC. `name`, such as CEST, tells the two apart where the clocks went back."""
    if name and name.upper() in ("UTC", "GMT", "Z"):
        return local.replace(tzinfo=UTC)
    zone = ZoneInfo(timezone)
    try:
        moments = {local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    except OverflowError:
        raise Refusal("no such day or time") from None
    real = [moment for moment in moments if moment.astimezone(zone).replace(tzinfo=None) == local]
    if not real:
        raise Refusal(f"no such time in {timezone}, where the clocks went forward over it")
    named = [moment for moment in real if not name or moment.astimezone(zone).tzname() == name.upper()]
    if not named:
        raise Refusal(f"the zone's name is not the one that {timezone} had at that time")
    if len(named) > 1:
        raise Refusal(f"this time came twice in {timezone}; it needs its offset, or its zone's name with %Z")
    return named[0]
