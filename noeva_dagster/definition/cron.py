"""Checks a cron line without Dagster, which would refuse it only with the whole code location.

Dagster's scheduler runs on its own copy of croniter. We ask the release that agrees with that copy.
"""

from noeva_dagster.model.errors import OptionError

_FIELDS = ("minute", "hour", "day", "month", "weekday")


def check_cron(line: str) -> None:
    """Raises `OptionError` unless Dagster can tell when this line is next due."""
    from croniter import CroniterBadDateError, croniter  # type: ignore[import-untyped]

    is_alias = line.startswith("@") and croniter.is_valid(line)
    if is_alias:
        return
    parts = line.lower().split()
    if len(parts) != len(_FIELDS):
        raise OptionError(f"a cron line has five fields: {', '.join(_FIELDS)}")
    for field, part in zip(_FIELDS, parts, strict=True):
        # Each item is tried alone first, so that the message names the wrong one.
        for text in [*part.split(","), part]:
            if _is_random(text) or not croniter.is_valid(_line_with_only(field, text)):
                raise OptionError(f"`{text}` is not a {field} in a cron line")
    try:
        croniter(line).get_next()
    except CroniterBadDateError:
        raise OptionError("names a day that never comes. For the last day of a month, write `L` as the day") from None


def _is_random(item: str) -> bool:
    """croniter reads `r` as a random value, which each of Dagster's processes would draw anew."""
    return item.startswith("r")


def _line_with_only(field: str, text: str) -> str:
    """Returns a cron line that has this text in one field, and `*` in the others."""
    parts = dict.fromkeys(_FIELDS, "*") | {field: text}
    return " ".join(parts.values())
