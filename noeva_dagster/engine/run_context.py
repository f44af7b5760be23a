"""What the steps of one run have in common."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.engine.streams import Streams
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.records import digest
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.file_versions import FileVersions
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Pass, Shares

Resource = TypeVar("Resource")


class Message(NamedTuple):
    """A notification that says how a run stands."""

    status: str
    title: str
    text: str


class SharedResources(ExitStack):
    """What several steps use, such as a browser. It is opened once, and closed when the run ends."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[object, Any] = {}

    def get(self, opener: Callable[[], AbstractContextManager[Resource]]) -> Resource:
        if opener not in self._open:
            self._open[opener] = self.enter_context(opener())
        return cast(Resource, self._open[opener])


@dataclass(frozen=True)
class RunPaths:
    definition: Path  # the folder of the definition
    code: Path  # where its modules and attachments are found, which is elsewhere once it is sealed
    working: Path  # where relative paths start


@dataclass(frozen=True)
class RunOptions:
    """What the person who started the run has allowed or asked for."""

    allow_shrink: bool = False
    force: bool = False
    wants_diff: bool = False  # of a dry run


@dataclass(frozen=True)
class Rerun:
    """How a run builds on earlier ones. The defaults are those of a run that starts afresh."""

    earlier: RunFolder | None = None  # the run that it replays or resumes
    reusable: RunFolder | None = None  # the run whose results pure steps may take over
    is_replay: bool = False
    is_pass: bool = False  # it takes one older arrival again, for a run that commits afterwards
    passes: Sequence[Pass] = ()  # the passes that came before it, and will be committed with it
    kept_input: Collection[str] = ()  # the steps that take the earlier run's files again
    leaves_later: bool = False  # it passes over what a later run delivered, where another would be refused
    restores: bool = False  # it delivers again what it had delivered and someone has taken away


@dataclass(frozen=True)
class Decisions:
    """What people had said when the run began."""

    last_entry: int = 0  # in the log of corrections
    corrections: Callable[[], Sequence[Correction]] = tuple
    standing_answers: Mapping[str, str] = field(default_factory=dict)  # the definition's `answers`


@dataclass(frozen=True)
class TaskServices:
    """What steps need that start programs or tell someone."""

    launcher: Launcher
    env: Mapping[str, str]  # the definition's `env`
    task_env: Mapping[str, str]  # captured outputs, and what a nested run needs
    shared: SharedResources
    message: Callable[[], Message] = lambda: Message("success", "", "")


@dataclass(frozen=True)
class RunContext:
    pipeline: str
    arrival: int  # the number of the run that first read its files, which may be an earlier one
    home: Home
    folder: RunFolder
    streams: Streams
    memory: MemoryBudget
    paths: RunPaths
    values: Mapping[str, Any]  # of placeholders
    secrets: Secrets
    tasks: TaskServices
    keys: Mapping[str, str]  # by a step's name, the key under which its state is kept
    is_dry: bool  # the home is a copy, and nothing outside it may change
    options: RunOptions
    rerun: Rerun
    decisions: Decisions
    log: Callable[[str, str], object]  # takes a step's name, and whole lines of its output
    require_lock: Callable[[], None]  # raises if another run may be going by now

    def path(self, written: str) -> Path:
        return self.paths.working / Path(written).expanduser()

    def key_of(self, step: str) -> str:
        return self.keys.get(step, step)

    def file_versions(self) -> FileVersions:
        return FileVersions(self.home.operations, self.pipeline, self.decisions.corrections())

    def shares_of(self, step: str) -> Shares:
        replayed_arrival = self.arrival if self.rerun.is_replay else None
        return Shares(self.home, self.pipeline, self.key_of(step), self.rerun.passes, replayed_arrival)

    def owner_of(self, step: str) -> str:
        """Gives a name that tells the step's temporary files from those of any other."""
        return digest(str(self.home.path), self.pipeline, step)
