"""What PostgreSQL's dates and times keep. It drops any part of a value for which the column has no room."""

import re
from dataclasses import dataclass

import polars as pl

from noeva_dagster.clients.tables.columns import Column

_TYPE = re.compile(r"(?P<base>date|timestamp|time)(?P<zone>tz)?(?:\((?P<decimals>[0-6])\))?(?P<words> with time zone)?")
_MOST_DECIMALS = 6  # of a second
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_UTC = r"(?i:Z|UTC|GMT|[+-]00(?::?00)?)"
_PARTS = re.compile(
    rf"(?P<day>{_DAY})?[T\s]*(?P<clock>[0-9:]*)(?:\.(?P<fraction>[0-9]*))?\s*(?:[AP]M\b)?\s*(?P<zone>.*)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class TimeColumn(Column):
    has_day: bool = True
    has_clock: bool = True
    has_zone: bool = False
    decimals: int = _MOST_DECIMALS

    def _keeps_all(self, values: pl.Series) -> bool:
        return values.dtype not in (pl.String, pl.Datetime)

    def _may_change(self, texts: pl.Series) -> pl.Series:
        clock = "[0-9]{2}:[0-9]{2}(:[0-9]{2})?" if self.has_clock else "00:00(:00)?"
        fraction = rf"(\.[0-9]{{0,{self.decimals}}}0*)?"
        zone = "(Z|[+-][0-9:]+)?" if self.has_zone else f"{_UTC}?"
        time = clock + fraction + zone
        return ~texts.str.contains(f"^{_DAY}([T ]{time})?$" if self.has_day else f"^{time}$")

    def _cause(self, text: str) -> str | None:
        parts = _PARTS.fullmatch(text.strip())
        assert parts  # each of them may be empty
        if self.has_day and not parts["day"]:
            return f"a column of type {self.type} would guess how this is written; `validate` it as a date"
        lost = self._lost_part(parts)
        return f"a column of type {self.type} would drop {lost}" if lost else None

    def _lost_part(self, parts: re.Match[str]) -> str | None:
        fraction = (parts["fraction"] or "").rstrip("0")
        if parts["day"] and not self.has_day:
            return "the date"
        if not self.has_clock and (parts["clock"].strip("0:") or fraction):
            return "the time of day"
        if parts["zone"] and not self.has_zone and not re.fullmatch(_UTC, parts["zone"]):
            return "the offset or time zone"
        if len(fraction) > self.decimals:
            return "a fraction of a second"
        return None


def time_column(name: str, kind: str) -> TimeColumn | None:
    """Returns None if the type is no date or time."""
    parts = _TYPE.fullmatch(kind)
    if not parts:
        return None
    is_date = parts["base"] == "date"
    return TimeColumn(
        name,
        kind,
        has_day=parts["base"] != "time",
        has_clock=not is_date,
        has_zone=bool(parts["zone"] or parts["words"]),
        decimals=0 if is_date else int(parts["decimals"] or _MOST_DECIMALS),
    )
