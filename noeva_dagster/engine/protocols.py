"""What a step may opt into, by deriving from these. The engine and the run ask nothing else of it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.onward import Keeping, RowHashes
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome, Retry, Step
from noeva_dagster.locations.registry import address
from noeva_dagster.model.records import Record
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.manifest import Output
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Shares


class Preflight(Step):
    def preflight(self, position: StepPosition, run: RunContext) -> None:
        """Before the run's first step, raise if this one is sure to fail."""


class Pure(Step):
    """Its result follows from its input and its options alone, so the last run's may be reused."""

    @property
    def runs_users_code(self) -> bool:
        return not type(self).__module__.startswith("noeva_dagster.")

    def settings(self, folder: Path) -> list[object]:
        """Gives its plan and which options are set, since even `encoding: utf-8` differs from leaving it out."""
        return [self.plan(folder), sorted(self.model_fields_set - self.prose)]


class Asking(Step):
    """It may ask questions, through `context.answers` and `Question.as_refused`."""

    questions: ClassVar[Mapping[str, Collection[str]]]
    """The choices of each code, which a definition's `answers` is checked against."""


class NamedInputs(Step):
    named_inputs: ClassVar[frozenset[str]]
    """Options that name a step whose rows it consults, through `context.named_input`, and does not pass on."""


class OwnRetries(Step):
    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        """Says how the whole step is tried again, and after which errors. By default `run` does it."""
        return None, Exception


class Sharded(Step):
    @property
    def shard_count(self) -> int:
        raise NotImplementedError

    def work_ahead(self, records: pl.DataFrame, context: StepContext) -> None:
        """Does the slow work on one shard's records, and keeps it in the run's folder for `run`."""


class Linked(Step):
    """Its records are not simply those of its input."""

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yields what became of one record of its input in that run, by stream."""
        raise NotImplementedError

    def passage(self, successor: Record) -> str:
        """Words what a trace says of one of those successors."""
        return "passed"


class Parser(Step):
    """It makes rows from files, and says what corrections need in order to find a row again."""

    wording_fields: ClassVar[frozenset[str]] = frozenset()
    """In a row that has all of these, another release may have read them in other words."""

    @property
    def part(self) -> str:
        """Names the table that it takes of each file."""
        raise NotImplementedError

    @property
    def types_rows(self) -> bool:
        """Says whether it types its rows too, so that later steps see other values than it read."""
        raise NotImplementedError

    def file_fields(self, folder: Path) -> Collection[str]:
        """Lists the fields that it takes from outside the row."""
        raise NotImplementedError

    def row_hashes(self, file: Record, run: RunContext) -> RowHashes | None:
        """Hashes the rows that it would make of a kept file. Gives None if it cannot read it."""
        raise NotImplementedError

    def parsed(
        self, batches: Batches, context: StepContext, corrected: Callable[[Outcome], Outcome]
    ) -> Iterator[Outcome]:
        """Stands in for `outcomes`, and passes all that it reads through `corrected`, before typing any of it."""
        raise NotImplementedError


class MakesFiles(Step):
    @property
    def pools_files(self) -> bool:
        """Says whether the names of its files stay the same whichever input files they come from."""
        raise NotImplementedError

    def input_names(self, folder: RunFolder) -> Mapping[str, str]:
        """Gives, by origin of each file that it made from the rows of one input file, that input file's name."""
        return {}


class StartsRecords(Step):
    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        """Gives by origin the files with which records began here. Their delivery closes their dead letters."""
        raise NotImplementedError


class Stateful(Step):
    @property
    def keeps_state(self) -> bool:
        """Says whether starting empty would change what it does."""
        return True

    def is_outdated(self, run: RunContext) -> bool:
        """Says whether later runs have changed its state, so that what it gave in the earlier run cannot be used."""
        return False

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        """Stores its state, in one transaction with all steps. `delivered` says whether its records got to the end."""

    def after_commit(self, context: StepContext) -> None:
        """Does outside the home what `commit` noted as due. It is called after each commit, and again before the next
        run's steps, in case the worker died. A failure is a warning. A dry run never calls it."""


class FileSource(StartsRecords, Stateful):
    @property
    def takes_only_new(self) -> bool:
        raise NotImplementedError


class Remembering(StartsRecords, Stateful, Linked):
    """It also gives the records of earlier runs. It takes its inputs apart, and can do without any."""

    @property
    def gives_all(self) -> bool:
        """Says whether it gives all that it remembers. If not, it gives only what is new."""
        return True

    def keeps_share(self, delivered: bool) -> bool:
        """What it gives only once must have been delivered, or no later run would give it."""
        return delivered or self.gives_all

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        if self.keeps_share(delivered):
            run.shares_of(self.name).commit(operations, run.arrival, run.folder, self.name)

    def merged_rows(self, given: pl.LazyFrame, folder: RunFolder) -> pl.LazyFrame:
        """Picks the input rows of that run which another row stands for."""
        raise NotImplementedError

    def provenance(self, record: Record, folder: RunFolder, streams: Sequence[str], shares: Shares) -> str:
        """Says for a trace where one of its records in that run came from."""
        raise NotImplementedError


class Addressed(Step):
    """It reaches a place outside the home."""

    locations: ClassVar[frozenset[str]] = frozenset()
    """Options that hold a path."""

    def places(self, working_dir: Path) -> dict[str, str]:
        """Gives its `source` or `destination`, with no credentials."""
        roles = {"from_": "source", "to": "destination"}
        written = {roles[option]: getattr(self, option) for option in self.locations}
        return {role: address(location, working_dir) for role, location in written.items() if location}


@dataclass(frozen=True)
class Way:
    """How the records of a source get to a delivery."""

    only_new: bool
    placeholders: Collection[str]  # that the steps on the way are written with


class Delivery(Step):
    """A file counts as taken once its records have got here.

    In a dry run it is run only if it `rehearses`. It then changes nothing, and tells `context.would_deliver`.
    """

    rehearses: ClassVar[bool] = False

    @property
    def replaces_deliveries(self) -> bool:
        """Says whether it would replace what it delivered before, without having been told to."""
        return False

    def keeping(self, way: Way) -> Keeping:
        return Keeping.LATEST

    def absorbs_copies(self, path: Sequence[Step]) -> bool:
        """Says whether rows that come twice along these steps are in its destination once."""
        return False

    def can_take_back(self, origin: str, position: StepPosition, run: RunContext) -> bool:
        """Says whether it can remove what it delivered of this file, and nothing else."""
        return True

    def holds(self, record: Record, outputs: Sequence[Output]) -> bool:
        """Says for a trace whether a record that it gave is still among these outputs, which are its own."""
        return True

    def passed_over(self, folder: RunFolder, since: RunFolder) -> Collection[str]:
        """Lists the files that gave it something else than in the run `since`, and that it then did not deliver."""
        return ()

    def clean_up(self, run: RunContext) -> None:
        """Remove what it left outside the home when that run's worker died."""


def retrying(step: Step) -> tuple[Retry | None, type[Exception]]:
    return step.retrying() if isinstance(step, OwnRetries) else (step.retry, Exception)


def is_pure(step: Step) -> bool:
    return isinstance(step, Pure) and not step.runs_users_code


def takes_only_new(step: Step) -> bool:
    return isinstance(step, FileSource) and step.takes_only_new


def gives_all(step: Step) -> bool:
    return isinstance(step, Remembering) and step.gives_all


def keeps_state(step: Step) -> bool:
    return isinstance(step, Stateful) and step.keeps_state


def shard_count(step: Step) -> int:
    return step.shard_count if isinstance(step, Sharded) else 1


def part_of(step: Step) -> str:
    return step.part if isinstance(step, Parser) else ""
