"""When a pipeline runs by itself: `schedule` and `trigger`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field

from noeva_dagster.definition.cron import check_cron
from noeva_dagster.definition.hooks import ShellHook
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Duration, Names, Options, Text, about
from noeva_dagster.tasks.function import Function
from noeva_dagster.tasks.sql import Query
from noeva_dagster.tasks.task import Task


class Schedule(Options):
    """A Dagster schedule. A cron line alone will do."""

    cron: Text
    """Minute, hour, day, month and weekday; or `@hourly`, `@daily`, `@weekly` or `@monthly`."""
    timezone: Text = "UTC"
    """Such as `Europe/Rome`. It is that of `run_date` too."""

    fixed = frozenset({"cron", "timezone"})

    def check(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise OptionError(
                f"unknown time zone `{self.timezone}`; write one such as Europe/Rome", "timezone"
            ) from None
        with about("cron"):
            check_cron(self.cron)


class Event(Options):
    """Asks for a check, and never starts work itself. `noeva serve` listens for these."""

    watch: Text | None = None
    """A folder, with its subfolders."""
    signal: Literal["SIGUSR1", "SIGUSR2", "SIGHUP"] | None = None
    """Sent to `noeva serve`."""
    queue: Text | None = None
    """A Redis URL. Each item of `list` is taken off it, and its content is ignored."""
    list: Text | None = None
    """The name of the Redis list."""
    password: Text | None = None
    """The vault name of Redis's password."""
    delay: Duration = "0s"
    """The check comes this long after the last event of a burst."""

    def check(self) -> None:
        sources = [source for source in (self.watch, self.signal, self.queue) if source is not None]
        if len(sources) != 1:
            raise OptionError("give one of `watch`, `signal` and `queue`")
        if (self.queue is None) != (self.list is None):
            raise OptionError("`queue` and `list` go together")
        if self.queue and not re.match("(rediss?|unix)://", self.queue):
            raise OptionError("must start with redis://, rediss:// or unix://", "queue")


def _named(name: str) -> BeforeValidator:
    """Returns a validator that names a check after its key. A `function` may be written as its callable alone."""

    def named(written: Any) -> Any:
        if name == "function" and not isinstance(written, dict | Task):
            written = {"function": written}
        if isinstance(written, dict):
            return {"name": name} | written
        return written

    return BeforeValidator(named, json_schema_input_type=str | dict[str, Any])


class Trigger(Options):
    """A Dagster sensor: a cheap check, repeated, that starts a run when it holds. Every check given must hold."""

    every: Duration = "1m"
    """Slow polling, which also catches what events miss. Dagster looks at most every five seconds."""
    files: Names = Field(default_factory=list)
    """A `read` step, or several. Holds when one has something new, with or without `only_new`."""
    command: ShellHook | None = None
    """Holds on exit code 0. A timeout, a signal or a program that cannot be run is an error."""
    query: Annotated[Query, _named("query")] | None = None
    """The options of a `query`. Holds on any row."""
    function: Annotated[Function, _named("function")] | None = None
    """`module:callable`, or the options of a `function`. Holds on true."""
    expect_every: Duration | None = None
    """Alerts once, through the `on_failure` hook, when no new file has come for this long. Without `files`: when the
    checks have not held."""
    events: list[Event] = Field(default_factory=list)
    """See below."""

    fixed = frozenset({"files"})

    def check(self) -> None:
        if not (self.files or any(self.tasks())):
            raise OptionError(
                "give a check: `files`, `command`, `query` or `function`. To run at set times, use `schedule`"
            )

    def tasks(self) -> Iterator[Task]:
        return (task for task in (self.command, self.query, self.function) if task)


def _as_schedule(written: Any) -> Any:
    return {"cron": written} if isinstance(written, str) else written


Scheduled = Annotated[Schedule, BeforeValidator(_as_schedule, json_schema_input_type=Schedule | str)]
