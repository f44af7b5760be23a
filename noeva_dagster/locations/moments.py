"""A point in time, as the options of a source give it."""

from datetime import UTC, datetime, timedelta

from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import seconds


def moment_of(written: str) -> datetime:
    """Reads a date, a date and a time (UTC unless it says), or how long ago."""
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=seconds(written))
        except (OptionError, OverflowError):
            raise OptionError("expected a date such as 2026-03-01, or a duration such as 30d") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
