"""What every action has: the common options, what it takes and gives, and `run`."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import polars as pl
from pydantic import Field, PlainValidator

from noeva_dagster.engine.context import OnError, RunContext, StepContext, StepPosition
from noeva_dagster.locations.access import address
from noeva_dagster.model.errors import OptionError, StepError, TransientError, describe
from noeva_dagster.model.options import Duration, Name, Options, Positive, seconds
from noeva_dagster.model.records import Kind, Record, same_record
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder, Selection

Result = TypeVar("Result")
_LONGEST_WAIT = 900  # seconds that a server may ask for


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
    dropped: Sequence[pl.DataFrame] = ()  # for a trace: filtered records, or their identity, with `_why`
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


def with_retries(
    attempt: Callable[[], Result], retry: Retry | None, context: StepContext, retryable: type[Exception] = Exception
) -> Result:
    for number, pause in enumerate(pauses(retry), 1):
        try:
            return attempt()
        except retryable as error:
            asked = error.wait if isinstance(error, TransientError) else 0
            if asked > _LONGEST_WAIT:
                raise StepError(f"{error}, and asks for a wait of {asked:,.0f} s, over {_LONGEST_WAIT}") from error
            context.warn(f"attempt {number} of {retry and retry.attempts} failed: {describe(error)}")
            time.sleep(max(pause, asked))
    return attempt()


def _depends(written: Any) -> Any:
    if written is None:
        raise OptionError("write `none` to follow nothing, or leave `depends` out to follow the step above")
    if isinstance(written, str):
        return written if written == "none" else [written]
    if not isinstance(written, list | tuple) or not all(type(name) in (str, int) for name in written):
        raise OptionError("expected a list of step names, or `none`")
    return [str(name) for name in written]


def _limit(written: Any) -> int | str:
    text = str(written).strip()
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", text) and float(text[:-1]) <= 100:
        return text
    raise OptionError("expected a count, or a share such as 5%")


class Step(Options):
    """The keys that every step has."""

    name: Name
    """Letters, digits, `_` and `-`. The step's asset is `<pipeline>/<name>`."""
    action: str
    """What the step does."""
    description: str | None = None
    """Shown in the UI."""
    renamed_from: Name | None = None
    """The step's former name. What it remembers, its dead letters and its corrections carry over. After one run the
    key may go."""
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

    fixed = frozenset({"name", "action", "depends", "renamed_from"})
    prose = Options.prose | {"renamed_from"}
    takes: ClassVar[Kind]
    gives: ClassVar[Kind]
    refuses: ClassVar[Kind] = Kind.NOTHING
    """What its refused records are."""
    locations: ClassVar[frozenset[str]] = frozenset()
    """Options that hold a path."""
    launches: ClassVar[bool] = False
    """Whether it starts a program."""
    remembers: ClassVar[bool] = False
    """Whether it also gives the records of earlier runs. It then takes its inputs apart, and can do without any."""
    one_process: ClassVar[bool] = False
    """Whether it shares something in memory with other steps, and so cannot run in parallel."""
    example: ClassVar[str] = ""
    """For the reference, in YAML."""

    @property
    def may_warn(self) -> bool:
        """Whether it can make a run `partial`."""
        return self.refuses is not Kind.NOTHING or self.continue_on_error is not False

    @property
    def keeps_state(self) -> bool:
        """Whether starting empty would change what it does."""
        return self.remembers

    @property
    def delivers(self) -> bool:
        return False

    @property
    def makes_rows(self) -> bool:
        return self.takes is Kind.FILES and self.gives is Kind.ROWS

    @property
    def part(self) -> str:
        """Of a step that makes rows: which table of each file it takes."""
        return ""

    @property
    def file_fields(self) -> Collection[str]:
        """Of a step that makes rows: the fields that it takes from outside the row."""
        return ()

    @property
    def captures(self) -> str | None:
        """The placeholder that it gives later steps."""
        return None

    @property
    def is_row_by_row(self) -> bool:
        """Whether it does the same to a row whichever others it is given with."""
        return False

    @property
    def shard_count(self) -> int:
        return 1

    @property
    def takes_only_new(self) -> bool:
        return False

    @property
    def pools_files(self) -> bool:
        """Whether it makes files whose names stay the same whichever input files they come from."""
        return False

    @property
    def replaces_deliveries(self) -> bool:
        """Whether it would replace what it delivered before, without having been told to."""
        return False

    def attachments(self) -> list[str]:
        """The files and folders beside the definition that are part of it, and are sealed with it."""
        return []

    def places(self, working_dir: Path) -> dict[str, str]:
        """Its `source` or `destination`, with no credentials."""
        roles = {"from_": "source", "to": "destination"}
        written = {roles[option]: getattr(self, option) for option in self.locations}
        return {role: address(location, working_dir) for role, location in written.items() if location}

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        """How the whole step is tried again, and after which errors."""
        return self.retry, Exception

    def verify(self, folder: Path) -> None:
        """Raise `OptionError` for what is wrong beyond the options themselves, such as code that cannot be imported."""

    def plan(self, folder: Path) -> dict[str, Any]:
        """What this step does, as plain data. A change to it needs a new version of a locked pipeline."""
        return {"name": self.name, "action": self.action} | self.as_written()

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        raise NotImplementedError

    def outcomes(self, batches: Batches, context: StepContext) -> Iterator[Outcome]:
        """One for each batch that it gives. An action that needs more than a batch at a time has its own way here."""
        if not self.is_row_by_row:
            yield self.run(context.all_of(batches), context)
            return
        for records in batches:
            yield self.run(records, context)
            context.batch_done(records)

    def work_ahead(self, records: pl.DataFrame, context: StepContext) -> None:
        """For a step with several shards: the slow work on these records, kept in the run's folder for `run`."""

    def require_room(self, sources: Sequence["Step"], run: RunContext) -> None:
        """Before the first step, raise if what these steps will give it clearly cannot fit in memory."""

    def expected_size(self, run: RunContext) -> int:
        """The bytes of the files that it will give, as far as that is known before the run."""
        return 0

    def check_state(self, position: StepPosition, run: RunContext) -> None:
        """Before the first step, raise if a part of what it remembers would be left behind."""

    def is_outdated(self, run: RunContext) -> bool:
        """Whether runs since have changed what it remembers, so that what it gave in the earlier run cannot be used."""
        return False

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        """By origin, the files with which records began at this step."""
        return {}

    def foresee(self, given: pl.DataFrame, position: StepPosition, run: RunContext) -> None:
        """Before a run that goes on from an earlier one changes anything, raise if this step would refuse what it was
        given then."""

    def clean_up(self, run: RunContext) -> None:
        """Remove what it left outside the home when that run's worker died."""

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        """For a trace: what became of one record of its input in that run, by stream."""
        if folder.has_records(self.name):
            yield self.name, same_record(folder.scan(self.name), record)

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        """Remember what later runs must know. It is called after a run that did not fail, in one transaction for all
        steps. `delivered` says that its records have gone all the way."""
