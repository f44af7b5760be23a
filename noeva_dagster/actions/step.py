"""What every action has: the common options, what it takes and gives, and `run`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import polars as pl
from pydantic import Field, PlainValidator

from noeva_dagster.actions.context import StepContext
from noeva_dagster.errors import Mistake
from noeva_dagster.options import Duration, Name, Options, Positive, seconds
from noeva_dagster.records import Kind
from noeva_dagster.state.run_folder import Selection

OnError = Literal["dead_letter", "fail", "catch"]


@dataclass(frozen=True)
class Outcome:
    """What an action made of its input. Every count comes from the data, so that the balance proves something."""

    records: pl.DataFrame
    refused: Sequence[pl.DataFrame] = ()
    filtered: int = 0
    merged: int = 0
    records_in: int | None = None  # where that is not the number of input records
    records_out: int | None = None  # where that is not the number of `records`
    files: pl.DataFrame | None = None  # of an action that gives both rows and files
    unreached: int = 0  # left alone, because a refusal had already failed the step
    selection: Selection | None = None
    figures: dict[str, Any] = field(default_factory=dict)


class Retry(Options):
    """How a failure is tried again."""

    attempts: Positive
    """Tries in all, the first included."""
    delay: Duration = "1s"
    """The pause before the second try. It doubles each time."""


def pauses(retry: Retry | None) -> Iterator[float]:
    """The seconds to wait before each further attempt."""
    if retry:
        yield from (seconds(retry.delay) * 2**attempt for attempt in range(retry.attempts - 1))


def _depends(written: Any) -> Any:
    if written is None:
        raise Mistake("write `none` to follow nothing, or leave `depends` out to follow the step above")
    if isinstance(written, str):
        return written if written == "none" else [written]
    if not isinstance(written, list | tuple) or not all(type(name) in (str, int) for name in written):
        raise Mistake("expected a list of step names, or `none`")
    return [str(name) for name in written]


def _limit(written: Any) -> int | str:
    text = str(written).strip()
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", text) and float(text[:-1]) <= 100:
        return text
    raise Mistake("expected a count, or a share such as 5%")


class Step(Options):
    """The keys that every step has."""

    name: Name
    """Letters, digits, `_` and `-`. The step's asset is `<pipeline>/<name>`."""
    action: str
    """What the step does."""
    description: str | None = None
    """Shown in the UI."""
    depends: Annotated[
        list[str] | Literal["none"], PlainValidator(_depends, json_schema_input_type=list[str] | str)
    ] = Field(default_factory=list)
    """Missing or `[]`: follows the step above. A list: follows those, and reads their records one after the other.
    `none`: follows nothing. `<step>.catch` names the records that a step caught."""
    enabled: bool = True
    """False leaves out this step and every step that needs its records."""
    continue_on_error: bool = False
    """True: if this step fails, the steps that need its records are skipped, the others run, and the run is
    `partial`. False: no further step starts."""
    retry: Retry | None = None
    """Tries a failing step again. Refused records are not a failure of this kind."""
    on_error: OnError | None = None
    """For a bad record. The default is `dead_letter` where the pipeline has `dead_letters`, else `fail`. `catch`
    hands it, with an `error` field, to the steps that depend on `<step>.catch`."""
    max_dead_letters: Annotated[int | str, PlainValidator(_limit, json_schema_input_type=int | str)] | None = None
    """A count, or a share of the records such as `5%`. Above it the step fails, and its dead letters are kept."""

    fixed = frozenset({"name", "action", "depends"})
    takes: ClassVar[Kind]
    gives: ClassVar[Kind]
    refuses: ClassVar[Kind] = Kind.NOTHING
    """What its refused records are."""
    locations: ClassVar[frozenset[str]] = frozenset()
    """Options that hold a path."""
    launches: ClassVar[bool] = False
    """Whether it starts a program."""
    retries_itself: ClassVar[bool] = False
    """Whether it applies `retry` in its own way, such as record by record."""
    example: ClassVar[str]
    """For the reference, in YAML."""

    @property
    def purpose(self) -> str:
        return self.description or (type(self).__doc__ or "").partition("\n")[0]

    def verify(self, folder: Path) -> None:
        """Raise `Mistake` for what is wrong beyond the options themselves, such as code that cannot be imported."""

    def plan(self, folder: Path) -> dict[str, Any]:
        """What this step does, as plain data. A change to it needs a new version of a locked pipeline."""
        return {"name": self.name, "action": self.action} | self.as_written()

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        raise NotImplementedError
