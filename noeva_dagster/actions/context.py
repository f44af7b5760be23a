"""What an action may know and use while it runs."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import polars as pl

from noeva_dagster.errors import StepError
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.masks import Masks
from noeva_dagster.state.exchange import Exchange
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.summary import StepReport
from noeva_dagster.state.vault import Secrets

_PROGRESS_EVERY = 0.2  # seconds
_WARNINGS_KEPT = 20

Thing = TypeVar("Thing")


@dataclass(frozen=True)
class RunContext:
    """One run of one pipeline."""

    pipeline: str
    home: Home
    folder: RunFolder
    exchange: Exchange
    values: Mapping[str, Any]  # of placeholders
    code_folder: Path
    working_dir: Path
    env: Mapping[str, str]  # the header's
    launcher: Launcher
    secrets: Secrets
    log: Callable[[str, str], object]  # a step's name, and whole lines of its output
    as_of: datetime  # when the input was read, which for a run that goes on from another is that one's start
    task_env: Mapping[str, str]  # captured outputs, and what a nested run needs
    shared: "Shared"


class Shared(ExitStack):
    """What several steps use, such as a browser. It is opened once, and closed when the run ends."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[object, Any] = {}

    def get(self, opener: Callable[[], AbstractContextManager[Thing]]) -> Thing:
        if opener not in self._open:
            self._open[opener] = self.enter_context(opener())
        return cast(Thing, self._open[opener])


@dataclass
class StepContext:
    run: RunContext
    report: StepReport
    input_is_whole: bool = True  # some file was read, and nothing was refused on the way here
    fails_on_refusal: bool = True  # so an action that is slow by the record may stop at the first
    read_by: Collection[str] = ()  # the actions that take what this step gives
    only_new: bool = False  # the input lacks what earlier runs took
    sealed_texts: Sequence[str] = ()
    refused_before_cancellation: Sequence[pl.DataFrame] = ()
    _progress_at: float = field(default=0, init=False)

    def path(self, written: str) -> Path:
        return self.run.working_dir / Path(written).expanduser()

    def warn(self, message: str) -> None:
        warnings = self.report.warnings = self.report.warnings or []
        if len(warnings) <= _WARNINGS_KEPT:
            warnings.append(
                self.masks.text(message) if len(warnings) < _WARNINGS_KEPT else "further warnings are left out"
            )

    @cached_property
    def masks(self) -> Masks:
        """For whatever is said about this step."""
        return self.run.secrets.masks.plus(self.sealed_texts)

    def say(self, text: str) -> None:
        self.run.log(self.report.name, self.masks.text(text))

    def progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._progress_at > _PROGRESS_EVERY:
            self._progress_at = time.monotonic()
            self.run.folder.save_report(self.report.model_copy(update={"progress": (done, total)}))

    def refuse_shadowed(self, names: Sequence[str], records: pl.DataFrame) -> None:
        """A placeholder must have one meaning."""
        if both := [name for name in names if name in self.run.values and name in records.columns]:
            raise StepError(f"the placeholder `{both[0]}` names both a param and a field; rename one of them")
