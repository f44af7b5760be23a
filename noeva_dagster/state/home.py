"""NOEVA_HOME: where it is, which format it has, and what it holds."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.options import NAME
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.settings import Settings
from noeva_dagster.state.staging import staged

FORMAT_VERSION = 3
HOME_VARIABLE = "NOEVA_HOME"
PROFILE_VARIABLE = "NOEVA_PROFILE"


def find_workspace(folder: Path) -> Path | None:
    """Finds the nearest folder, at or above this one, that holds a `workspace.yaml`."""
    return next((above for above in (folder, *folder.parents) if (above / "workspace.yaml").is_file()), None)


class Home:
    """A profile has a home of its own inside the `main` one, whose vault it shares."""

    def __init__(
        self,
        path: Path,
        folder: Path | None = None,
        profile: str | None = None,
        main: "Home | None" = None,
        is_apart: bool = False,
    ) -> None:
        self.path = path
        self.profile = profile
        self.main = main or self
        self.folder = folder or path.parent  # of the definitions
        self.workspace = find_workspace(folder) if folder else None
        self.is_apart = is_apart  # from the home and the Dagster instance that the environment gives
        self.own_database = path / "operations.db"
        self.store = path / "store"
        self.blobs = Blobs(self.store / "files")

    @classmethod
    def of(cls, folder: Path, path: Path | None = None, profile: str | None = None) -> "Home":
        """Returns the home of the definitions in this folder. What is not passed, the environment decides."""
        chosen = os.environ.get(HOME_VARIABLE)
        usual = Path(chosen).expanduser().absolute() if chosen else (find_workspace(folder) or folder) / ".noeva"
        main = cls(path or usual, folder, is_apart=path is not None and path.resolve() != usual.resolve())
        profile = profile or os.environ.get(PROFILE_VARIABLE)
        if not profile:
            return main
        if not re.fullmatch(NAME, profile):
            raise NoevaError(f"`{profile}` is not the name of a profile, which holds only letters, digits, `_` and `-`")
        return cls(main.path / "profiles" / profile, folder, profile, main, main.is_apart)

    @cached_property
    def settings(self) -> Settings:
        """The `database` and the workers serve one home. Any other keeps its state in its own folder."""
        settings = Settings.of(self.workspace)
        is_own = self.main is not self or (self.is_apart and (self.own_database.exists() or not self.store.exists()))
        return settings.model_copy(update={"database": None, "broker": None}) if is_own else settings

    @property
    def variables(self) -> dict[str, str]:
        """Gives the environment variables with which another process finds this home."""
        variables = {HOME_VARIABLE: str(self.main.path)}
        if self.profile:
            variables[PROFILE_VARIABLE] = self.profile
        return variables

    def exists(self) -> bool:
        """Says whether anything has run here. A home from a newer release is refused."""
        return self._format() is not None

    def _format(self) -> int | None:
        try:
            written = (self.path / "format").read_text(encoding="utf-8").strip()
        except FileNotFoundError:
            return None
        if not written.isdecimal():
            raise NoevaError(f"{self.path / 'format'} is damaged: it should hold the home's format number")
        if int(written) > FORMAT_VERSION:
            raise NoevaError(
                f"{self.path} was written by a newer release of Noeva (format {written}; this one reads up to "
                f"{FORMAT_VERSION}). Upgrade noeva-dagster, or set NOEVA_HOME to another folder"
            )
        return int(written)

    def create(self) -> "Home":
        found = self._format()
        if found is None:
            if self.profile and self.path.parent == self.main.path / "profiles":
                self.main.create()
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
            (self.path / ".gitignore").write_text("*\n", encoding="utf-8")
        if not os.access(self.path, os.W_OK):
            raise NoevaError(f"{self.path} is read-only; make it writable, or set NOEVA_HOME to another folder")
        if found != FORMAT_VERSION:  # first, so that no older release opens it; the database says what is left to do
            with staged(self.path / "format") as file:
                file.write_text(f"{FORMAT_VERSION}\n", encoding="utf-8")
        return self

    def lock(self, name: str) -> FileLock:
        """Returns a lock that the system releases when its holder dies."""
        (self.path / "locks").mkdir(exist_ok=True)
        return FileLock(self.path / "locks" / f"{name}.lock")

    @cached_property
    def operations(self) -> Operations:
        if self.settings.database and self.own_database.exists():
            raise NoevaError(
                f"resources/noeva.yaml names a `database`; run `noeva copy-state` to move {self.own_database} there"
            )
        with self.create().lock(".operations"):
            return Operations.open(self.settings.database or self.own_database, self.store)

    def run_folder(self, pipeline: str, run_id: str) -> RunFolder:
        return RunFolder(self.store / "runs" / pipeline / run_id)

    def input_folder(self, pipeline: str, run_id: str) -> RunFolder:
        """Returns the folder where `gc` leaves what a run read, while a book or a table holds rows of it."""
        return RunFolder(self.store / "inputs" / pipeline / run_id)

    def replayable_folder(self, pipeline: str, run_id: str) -> RunFolder:
        """Returns the run's own folder, unless only its input is kept."""
        whole = self.run_folder(pipeline, run_id)
        kept_input = self.input_folder(pipeline, run_id)
        return kept_input if kept_input.path.exists() and not whole.path.exists() else whole

    def run_folders(self, pipeline: str) -> Iterator[RunFolder]:
        """Yields the folders of the runs, newest first, without those that `gc` has removed."""
        folders = (self.run_folder(pipeline, run_id) for run_id in self.operations.run_ids(pipeline))
        return (folder for folder in folders if folder.path.exists())

    def find_run(self, pipeline: str, start: str) -> str:
        """Returns the one run id that starts like this."""
        run_ids = self.operations.run_ids(pipeline) if self.exists() else []
        found = [run_id for run_id in run_ids if run_id.startswith(start)]
        if len(found) != 1:
            raise NoevaError(f"`{pipeline}` has {'several runs' if found else 'no run'} `{start}`; see `noeva runs`")
        return found[0]
