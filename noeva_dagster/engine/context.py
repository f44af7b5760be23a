"""What an action may know and use while it runs."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, chdir, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.engine.answers import Answers
from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.engine.onward import Onward
from noeva_dagster.engine.streams import Streams
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.branches import Branches
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import DEAD_STREAM, FILES_STREAM, digest, step_of
from noeva_dagster.model.refusals import fault
from noeva_dagster.security.masks import Masks
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.file_versions import FileVersions
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Pass, Shares
from noeva_dagster.state.summary import Change, PlannedDelivery, StepReport

_PROGRESS_EVERY = 0.2  # seconds
WARNINGS_KEPT = 20

OnError = Literal["dead_letter", "fail", "catch"]
Thing = TypeVar("Thing")


class Message(NamedTuple):
    """How things stand, for a person."""

    status: str
    title: str
    text: str


@dataclass(frozen=True)
class RunContext:
    """One run of one pipeline."""

    pipeline: str
    home: Home
    folder: RunFolder
    streams: Streams
    values: Mapping[str, Any]  # of placeholders
    code_folder: Path
    working_dir: Path
    env: Mapping[str, str]  # the header's
    launcher: Launcher
    secrets: Secrets
    log: Callable[[str, str], object]  # a step's name, and whole lines of its output
    arrival: int  # the number of the run that first read its files, which may be an earlier one
    task_env: Mapping[str, str]  # captured outputs, and what a nested run needs
    shared: "SharedResources"
    project: Path  # the definition's folder
    keys: Mapping[str, str] = field(default_factory=dict)  # by name, what each step's state is kept under
    corrections_seen: int = 0
    corrections: Callable[[], Sequence[Correction]] = tuple
    standing_answers: Mapping[str, str] = field(default_factory=dict)  # the header's `answers`
    passes: Sequence[Pass] = ()  # the arrivals that it took again before its own, and will commit with it
    allow_shrink: bool = False
    force: bool = False  # it may replace a later delivery
    earlier: RunFolder | None = None  # the run that it replays, or goes on from
    is_replay: bool = False
    is_dry: bool = False  # its home is a copy, and nothing outside that may change
    reusable: RunFolder | None = None  # the run whose results pure steps may take over
    wants_diff: bool = False
    is_part: bool = False  # of a replay, which goes on with later arrivals
    kept_input: Collection[str] = ()  # the steps that take that run's files again
    leaves_later: bool = False  # it passes over what a later run delivered, where another would be refused
    restores: bool = False  # it delivers again what it had delivered and someone has taken away
    memory: MemoryBudget = field(default_factory=MemoryBudget)
    message: Callable[[], Message] = lambda: Message("success", "", "")  # of the run so far
    require_lock: Callable[[], None] = lambda: None  # raises if another run may be going by now

    def path(self, written: str) -> Path:
        return self.working_dir / Path(written).expanduser()

    def key_of(self, step: str) -> str:
        return self.keys.get(step, step)

    def file_versions(self) -> FileVersions:
        return FileVersions(self.home.operations, self.pipeline, self.corrections())

    def shares_of(self, step: str) -> Shares:
        return Shares(
            self.home, self.pipeline, self.key_of(step), self.passes, self.arrival if self.is_replay else None
        )

    def owner_of(self, step: str) -> str:
        """Tells its temporary files from any other step's."""
        return digest(str(self.home.path), self.pipeline, step)


class SharedResources(ExitStack):
    """What several steps use, such as a browser. It is opened once, and closed when the run ends."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[object, Any] = {}

    def get(self, opener: Callable[[], AbstractContextManager[Thing]]) -> Thing:
        if opener not in self._open:
            self._open[opener] = self.enter_context(opener())
        return cast(Thing, self._open[opener])


@dataclass(frozen=True)
class StepPosition:
    """A step's place in its pipeline."""

    lineages: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the steps behind each stream that it reads
    upstream: Sequence[str] = ()  # every stream that those records came through
    branches: Branches = field(default_factory=Branches)
    file_streams: Collection[str] = ()  # those that it reads which hold files
    sources: Collection[str] = ()  # the steps where they began
    on_error: OnError = "fail"
    read_by: Collection[str] = ()  # the actions that take what it gives
    files_are_taken: bool = False  # of a step that gives both rows and files: another step takes the files
    only_new: bool = False  # its input lacks what earlier runs took
    new_files_from: Collection[str] = ()  # the keys of the `only_new` steps whose files get here unremembered
    after_merge: bool = False
    series: str = ""  # a digest of the placeholders' values here and on the way, since any remembering step
    sealed_texts: Sequence[str] = ()
    former_names: Collection[str] = ()
    other_steps: Collection[str] = ()  # their names, and former names
    parsers: Sequence[str] = ()  # the steps that made rows from files on the way here, this one included
    table_mark: str = ""  # added to the origins of the rows that it makes, where they need telling apart
    source_files: Callable[[], Mapping[str, SourceFile]] = dict  # by origin, of all steps behind it
    input_names: Callable[[], Mapping[str, str]] = dict  # by the origin of a file made from one input file, its name
    sound_sources: Callable[[], Collection[str]] = tuple  # the keys of the `read` steps whose files have got here
    onward: Callable[[], Onward] = Onward  # of a step that reads files
    makes_totals: bool = False  # a step before it makes records of its own from those of several files
    contracts: Sequence[Mapping[str, Field]] = ()  # the fields of each step that typed its records
    steps_before: Sequence[object] = ()  # that its records came through
    actions_after: Collection[str] = ()  # of the enabled steps that its records reach
    consulted: Mapping[str, "StepPosition"] = field(default_factory=dict)  # the steps of its named inputs
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for each stream: what it may have been before


@dataclass
class StepContext:
    run: RunContext
    report: StepReport
    position: StepPosition = field(default_factory=StepPosition)
    inputs: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # for a step that takes them apart
    corrected: Callable[[pl.DataFrame], pl.DataFrame] = lambda records: records  # for records that arise in the step
    refused_before_cancellation: Sequence[pl.DataFrame] = ()
    shard: int | None = None
    records_before: int = 0  # in the batches that are done
    _progress_at: float = field(default=0, init=False)
    _share: float = field(default=0, init=False)

    @property
    def key(self) -> str:
        return self.run.key_of(self.report.name)

    @cached_property
    def source_files(self) -> Mapping[str, SourceFile]:
        return self.position.source_files()

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.run.corrections(), self.run.standing_answers)

    def in_working_dir(self) -> AbstractContextManager[object]:
        """For a user's Python, whose relative paths start where the definition's do."""
        return chdir(self.run.working_dir) if self.run.working_dir.is_dir() else nullcontext()

    @property
    def fails_on_refusal(self) -> bool:
        """An action that is slow by the record may then stop at the first."""
        return self.position.on_error == "fail"

    @property
    def input_is_whole(self) -> bool:
        """Some file was read, and nothing was refused on the way here."""
        # A `.catch` stream has no report: what its step refused is exactly what it holds.
        found = (self.run.folder.report(stream.removesuffix(FILES_STREAM)) for stream in self.position.upstream)
        reports = [report for report in found if report]
        return any(report.records_out for report in reports if report.name in self.position.sources) and not any(
            report.dead_letters or report.caught or report.error for report in reports
        )

    def refused_in(self, streams: Iterable[str]) -> dict[str, int]:
        """By step, how many records were refused on the way through these."""
        reports = (self.run.folder.report(stream.removesuffix(FILES_STREAM)) for stream in streams)
        return {report.name: report.withheld for report in reports if report and report.withheld}

    def letters_upstream(self) -> dict[str, pl.LazyFrame]:
        """By step, this run's dead letters on the way here."""
        folder, steps = self.run.folder, map(step_of, self.position.upstream)
        return {step: folder.dead_letters(step) for step in steps if folder.has_records(step + DEAD_STREAM)}

    def named_input(self, step: str) -> pl.DataFrame:
        """The rows of the step that one of its `named_inputs` names."""
        return self.all_of(self.run.streams.peek(step))

    def all_of(self, batches: Batches) -> pl.DataFrame:
        self.run.memory.require_room_for_all(batches.height, batches.size)
        return batches.whole()

    def path(self, written: str) -> Path:
        return self.run.path(written)

    def refuse(self, records: pl.DataFrame, cause: str) -> pl.DataFrame:
        """For `Outcome.refused`, in a user's own step."""
        return records.with_columns(fault("invalid_record", pl.lit(cause), pl.lit(None)))

    def warn(self, message: str) -> None:
        warnings = self.report.warnings = self.report.warnings or []
        if len(warnings) <= WARNINGS_KEPT and message not in warnings:
            warnings.append(
                self.masks.text(message) if len(warnings) < WARNINGS_KEPT else "further warnings are left out"
            )

    @cached_property
    def masks(self) -> Masks:
        """For whatever is said about this step."""
        return self.run.secrets.masks.plus(self.position.sealed_texts)

    def say(self, text: str) -> None:
        self.run.log(self.report.name, self.masks.text(text))

    def would_deliver(self, name: str, change: Change, records: int | None, diff: Callable[[], Iterable[str]]) -> None:
        """In a dry run, of each file or table. `diff` gives its lines that would go and come, after `-` and `+`."""
        planned = self.report.would_deliver = self.report.would_deliver or []
        planned.append(PlannedDelivery(name=name, change=change, records=records))
        if self.run.wants_diff and change != "unchanged":
            self.run.folder.add_diff(name, map(self.masks.text, diff()))

    def progress(self, done: int, total: int) -> None:
        """A retry starts again, and is shown once it has got further."""
        if self.report.status != "running":  # it is working before its turn
            return
        if self.records_before:
            done, total = min(self.records_before + done, self.report.records_in), self.report.records_in
        if time.monotonic() - self._progress_at > _PROGRESS_EVERY and (share := done / max(total, 1)) >= self._share:
            self._progress_at, self._share = time.monotonic(), share
            self.report.progress = done, total
            self.run.folder.save_report(self.report, self.shard)

    def batch_done(self, records: pl.DataFrame) -> None:
        self.records_before += records.height
        self.progress(0, 0)

    def refuse_shadowed(self, names: Sequence[str], records: pl.DataFrame) -> None:
        """A placeholder must have one meaning."""
        if both := [name for name in names if name in self.run.values and name in records.columns]:
            raise StepError(f"the placeholder `{both[0]}` names both a param and a field; rename one of them")
