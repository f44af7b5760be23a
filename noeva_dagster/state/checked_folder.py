"""A folder in which each step has files that start with its name, and are checked when they are read."""

import json
from pathlib import Path
from typing import Any

from noeva_dagster.state import checksums
from noeva_dagster.state.checksums import Damaged, damage_reported


class CheckedFolder:
    _advice = "Restore it from a backup, or run the pipeline on the same files again"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_id = path.name

    def is_intact(self, step: str) -> bool:
        """Says whether the step stored something here, and all of it is still there and sound."""
        paths = self._files_of(step)
        try:
            for path in paths:
                self._require_intact(path)
        except Damaged:
            return False
        return bool(paths)

    def flush(self, *streams: str) -> None:
        """Waits until these streams are on the disk. A step's name stands for all that it stored."""
        checksums.flush_checked([path for stream in streams for path in self._files_of(stream)])

    def remove_step(self, step: str) -> None:
        for path in self._files_of(step):
            checksums.remove_checked(path)

    def link_step(self, step: str, earlier: "CheckedFolder", its_name: str | None = None) -> None:
        """Takes over an earlier run's step. Links keep each run's folder complete in itself at no cost."""
        for path in earlier._files_of(its_name or step):
            ending = path.name.partition(".")[2]
            checksums.link_checked(path, self.path / f"{step}.{ending}")

    def _files_of(self, step: str) -> list[Path]:
        return checksums.stored_files(self.path, f"{step}.*")

    def _json(self, path: Path) -> dict[str, Any] | None:
        if not self._was_stored(path):
            return None
        self._require_intact(path)
        with damage_reported(path, self._advice):
            return dict(json.loads(path.read_bytes()))

    def _was_stored(self, path: Path) -> bool:
        return checksums.was_stored(path)

    def _require_intact(self, path: Path) -> None:
        checksums.require_intact(path, self._advice)
