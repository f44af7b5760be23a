"""The `after` option, and the folders that it names."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.locations.urls import server_of
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Options, Text, about
from noeva_dagster.security.concealed import OtherIdentity, revealed
from noeva_dagster.state.moves import routes
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.read.stored_folders import stored_form

_IS_THE_SOURCE = "is the folder that the files are read from"
_UNKNOWN_ARCHIVES = (
    "the folders that earlier files were moved to are sealed with another vault identity, so `recursive` could take "
    "those files again. Add that identity to the vault's file of keys for one run; or make sure that no such folder "
    "lies inside the source, and run once with --force"
)


class Folders(NamedTuple):
    """Each is a URL or a path, which is relative to the project where it can be, so that the project can move.

    They are in the form in which the home keeps them, and `as_location` makes a location of one.
    """

    source: str
    taken: str | None
    refused: str | None

    def as_stored(self, run: RunContext) -> "Folders":
        taken = stored_form(self.taken, run) if self.taken else None
        refused = stored_form(self.refused, run) if self.refused else None
        return Folders(stored_form(self.source, run), taken, refused)


class After(Options):
    """Where each file is moved once the run has committed. See [inboxes](guides/inboxes.md#emptying-the-inbox)."""

    taken: Text | None = None
    """The folder for a file that went all the way, even if some of its rows were refused."""
    refused: Text | None = None
    """The folder for a file that became a dead letter itself, or of which a step refused every row."""

    def check(self) -> None:
        if not (self.taken or self.refused):
            raise OptionError("give `taken`, `refused` or both")

    def check_against(self, step: LocationStep) -> None:
        resolve = step.kind.resolve
        if not (step.location and resolve):
            raise OptionError("moves files only in a local folder, over SFTP or FTP, and in a mailbox", "after")
        for option in ("taken", "refused"):
            with about("after", option):
                folder = getattr(self, option)
                if folder and resolve(step.location, folder) == resolve(step.location, step.location):
                    raise OptionError(_IS_THE_SOURCE)

    def folders(self, step: LocationStep, run: RunContext) -> Folders:
        source = _resolved(step, step.location, run)
        taken = _resolved(step, self.taken, run) if self.taken else None
        refused = _resolved(step, self.refused, run) if self.refused else None
        if taken == source:
            raise StepError(f"`after.taken` {_IS_THE_SOURCE}")
        if refused == source:
            raise StepError(f"`after.refused` {_IS_THE_SOURCE}")
        return Folders(source, taken, refused).as_stored(run)


def _resolved(step: LocationStep, folder: str, run: RunContext) -> str:
    if step.scheme and step.kind.resolve:
        return step.kind.resolve(step.location, folder)
    path = Path(os.path.realpath(run.path(folder)))
    project = Path(os.path.realpath(run.paths.definition))
    if path.is_relative_to(project):
        path = path.relative_to(project)
    return path.as_posix()


def as_location(folder: str, run: RunContext) -> str:
    """Turns one of `Folders` into a URL or an absolute path."""
    folder = revealed(folder)
    return folder if server_of(folder) else Path(os.path.realpath(run.paths.definition), folder).as_posix()


def subfolders(source: str, folders: Iterable[str | None], run: RunContext) -> set[str]:
    """Returns, as paths from the source, those of these folders and of its former targets that lie inside it."""
    start = as_location(source, run).rstrip("/") + "/"
    locations = [as_location(folder, run) for folder in (*folders, *_former_targets(source, run)) if folder]
    inside = {location.removeprefix(start) for location in locations if location.startswith(start)}
    return set(map(unquote, inside)) if server_of(start) else inside


def _former_targets(source: str, run: RunContext) -> list[str]:
    """A dry run or a trigger's check may find them in another form than a run would store."""
    plain_source = revealed(source)
    targets = []
    for route in routes(run.home.operations, run.pipeline):
        if route.target == route.source:
            continue
        try:
            if revealed(route.source) == plain_source:
                targets.append(route.target)
        except OtherIdentity:
            if not run.options.force:
                raise StepError(_UNKNOWN_ARCHIVES) from None
    return targets
