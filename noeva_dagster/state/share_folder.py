"""The folder of one share. Its files are links to those of the run that gave it, which can supply a lost one."""

import shutil
import uuid
from pathlib import Path
from typing import Any

from noeva_dagster.state import checksums
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.staging import flush

STEP = "step"  # what the step is called in a share's folder, whatever its name


class ShareFolder(RunFolder):
    """A share that the database names, so its folder must be there. `key` is that of the remembering step."""

    _advice = "`noeva replay` mends it from the kept input. If that is no longer kept, restore it from a backup"

    def __init__(self, path: Path, run: RunFolder, key: str) -> None:
        super().__init__(path)
        self._run = run
        self._key = key
        self._notes: dict[str, dict[str, Any]] = {}

    def note(self, step: str) -> dict[str, Any]:
        """It is read once, since a share never changes."""
        if step not in self._notes:
            self._notes[step] = super().note(step)
        return self._notes[step]

    def is_intact(self, step: str) -> bool:
        try:
            self._require_folder()
        except checksums.Damaged:
            return False
        return super().is_intact(step)

    def _was_stored(self, path: Path) -> bool:
        if checksums.was_stored(path):
            return True
        self._require_folder()
        return checksums.was_stored(path)

    def _require_intact(self, path: Path) -> None:
        if not checksums.is_intact(path):
            self._take_from_run(path)
        super()._require_intact(path)

    def _require_folder(self) -> None:
        """Raises unless the share has some file, or its run can supply them all."""
        if self._files_of(STEP):
            return
        self._take_all_from_run()
        if not self._files_of(STEP):
            raise checksums.Damaged(self.path, self._advice)

    def _take_all_from_run(self) -> None:
        name = self._name_in_run()
        # In format 1 a run kept no note, and not all that its share is made of.
        if name is None or not self._run.is_intact(name) or not self._run.note(name):
            return
        # It is put together aside, since a part of a share would pass for the whole.
        aside = RunFolder(self.path.with_name(f".{uuid.uuid4().hex}.tmp"))
        aside.link_step(STEP, self._run, name)
        aside.flush(STEP)
        try:
            aside.path.replace(self.path)
        except OSError:  # another process was first
            shutil.rmtree(aside.path)
        flush([self.path.parent])

    def _take_from_run(self, path: Path) -> None:
        name = self._name_in_run()
        if name is None:
            return
        original = self._run.path / (name + path.name.removeprefix(STEP))
        if checksums.is_proved_intact(original):
            checksums.link_checked(original, path)
            checksums.flush_checked([path])

    def _name_in_run(self) -> str | None:
        try:
            return self._run.name_of(self._key)
        except checksums.Damaged:
            return None
