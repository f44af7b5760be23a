"""What every action has: the common options, what it takes and gives, and `run`. See also `protocols`."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import polars as pl
from pydantic import Field, PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.identity_check import require_same_records
from noeva_dagster.engine.position import OnError
from noeva_dagster.model.errors import OptionError, StepError, TransientError, describe
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Duration, Name, Names, Options, Positive, seconds
from noeva_dagster.model.records import Kind
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.selections import Selection

Result = TypeVar("Result")
Prepared = TypeVar("Prepared")
STEP_FAILURES = (Exception, pl.exceptions.PanicException)  # a cancellation is neither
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
    unreached: int = 0  # left alone, because the step had already failed
    selection: Selection | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None  # why the step fails, though these counts and refusals stand
    is_typed_by_values: bool = False  # a field took its type from these rows, so other rows could have changed it

    @property
    def counts_itself(self) -> bool:
        """Its records are then not simply some of the input's, and only the counts can be checked."""
        return self.records_in is not None or self.records_out is not None

    @property
    def named_records(self) -> list[pl.DataFrame]:
        """The records that passed, were refused, or were filtered with a reason."""
        return [self.records, *self.refused, *self.dropped]


class BatchWork(Generic[Prepared]):
    """A step's work on its input, a batch at a time, so that the input need never be whole."""

    is_parallel = True  # whether `prepare` may run for several batches at once

    def prepare(self, records: pl.DataFrame) -> Prepared:
        """Does the work that needs only this batch."""
        raise NotImplementedError

    def add(self, prepared: Prepared) -> Iterable[Outcome]:
        """Is called for each batch in order."""
        raise NotImplementedError

    def finish(self) -> Iterable[Outcome]:
        """Is called once the steps before this one have ended well."""
        return ()

    def close(self) -> None:
        """Removes temporary files, however the step ends."""


class NeedsAllRecords(Exception):
    """The step would give another result in batches than for all its records at once, so it must start anew."""


class RowByRow(BatchWork[tuple[pl.DataFrame, Outcome]]):
    """The work of a step that treats each row alone: one outcome for each batch."""

    def __init__(self, run: Callable[[pl.DataFrame], Outcome], runs_users_code: bool = False) -> None:
        self._run = run
        self._runs_users_code = runs_users_code
        self._rows_before = 0
        self._batches = 0
        self._is_typed_by_values = False
        self._types: dict[str, pl.DataType] = {}

    def prepare(self, records: pl.DataFrame) -> tuple[pl.DataFrame, Outcome]:
        outcome = self._run(records)
        if not outcome.counts_itself:
            require_same_records(records, outcome.named_records)
        return records, outcome

    def add(self, prepared: tuple[pl.DataFrame, Outcome]) -> Iterable[Outcome]:
        records, outcome = prepared
        self._batches += 1
        if self._runs_users_code:
            self._require_one_kind(outcome.records)
        else:
            self._require_same_types(outcome)
        selection = outcome.selection and outcome.selection.after(self._rows_before)
        self._rows_before += records.height
        return [replace(outcome, selection=selection)]

    def _require_same_types(self, outcome: Outcome) -> None:
        """A type decides how numbers are rounded and written, so it must not depend on where a batch ends."""
        self._is_typed_by_values |= outcome.is_typed_by_values
        types = outcome.records.schema
        has_other_type = any(self._types.setdefault(name, dtype) != dtype for name, dtype in types.items())
        if self._batches > 1 and (has_other_type or self._is_typed_by_values):
            raise NeedsAllRecords

    def _require_one_kind(self, records: pl.DataFrame) -> None:
        """A user's code is not run twice. What would fail within one batch fails between two as well."""
        for values in records:
            if values.count() == 0:
                continue
            first = self._types.setdefault(values.name, values.dtype)
            if first.base_type() != values.dtype.base_type():
                kinds = sorted(dtype.to_python().__name__ for dtype in (first, values.dtype))
                raise StepError(f"field `{values.name}` holds values of several types: {', '.join(kinds)}")


class Retry(Options):
    """How a failure is tried again."""

    attempts: Positive
    """Tries in all, the first included."""
    delay: Duration = "1s"
    """The pause before the second try. It doubles each time."""


def pauses(retry: Retry | None) -> Iterator[float]:
    """Yields the seconds to wait before each further attempt."""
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
    upstream: Names = Field(default_factory=list)
    """Dagster assets that this step comes after, by key, such as `warehouse/orders`. It orders a Dagster run that has
    both. `noeva run` does not make them."""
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

    fixed = frozenset({"name", "action", "depends", "upstream", "renamed_from"})
    prose = Options.prose | {"renamed_from"}
    takes: ClassVar[Kind]
    gives: ClassVar[Kind]
    refuses: ClassVar[Kind] = Kind.NOTHING
    """What its refused records are."""
    example: ClassVar[str] = ""
    """For the reference, in YAML."""
    field_references: ClassVar[Mapping[str, Reference] | None] = None
    """The options that name fields of its input. It is None where code may use any field."""
    fields_passed_on: ClassVar[str | None] = None
    """The option that lists the only fields of its input that its records still have."""

    @property
    def makes_rows(self) -> bool:
        return self.takes is Kind.FILES and self.gives is Kind.ROWS

    @property
    def is_row_by_row(self) -> bool:
        """Says whether it does the same to a row whichever others it is given with."""
        return False

    @property
    def runs_users_code(self) -> bool:
        """Only a `Pure` step can say that it does not."""
        return True

    def attachments(self) -> list[str]:
        """Lists the files and folders beside the definition that are part of it, and are sealed with it."""
        return []

    def verify(self, folder: Path) -> None:
        """Raise `OptionError` for what is wrong beyond the options themselves, such as code that cannot be imported."""

    def check_inflow(self, inflow: "Inflow") -> None:
        """Raise `OptionError` if the step cannot work after these others."""

    def why_name_is_fixed(self, field_name: str) -> str | None:
        """Says why a field of its input cannot be renamed, as the end of a sentence about the step."""
        return None

    def plan(self, folder: Path) -> dict[str, Any]:
        """Describes what this step does, as plain data. A change to it needs a new version of a locked pipeline."""
        return {"name": self.name, "action": self.action} | self.as_written()

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        raise NotImplementedError

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> BatchWork[Any] | None:
        """Gives None if the step cannot take one batch at a time. `empty` has the columns of its input."""
        if self.is_row_by_row:
            return RowByRow(partial(self.run, context=context), self.runs_users_code)
        return None

    def outcomes(self, batches: Batches, context: StepContext) -> Iterator[Outcome]:
        """Does the work of a step that has no `batch_work`. By default `run` gets the whole input."""
        yield self.run(context.all_of(batches), context)


@dataclass(frozen=True)
class Inflow:
    """Where a step's records come from, as far as the definition shows."""

    steps: Sequence[Step]  # all that they come through
    why_only_new: str | None  # which step leaves out the records of earlier runs, in words
