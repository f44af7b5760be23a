"""A copy of one pipeline's state, in which a dry run may do all that a run does."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import executions, logs, metadata


class _BlobsAbove(Blobs):
    """The blobs of a copied home. It reads those of another home too, and adds only to its own."""

    def __init__(self, folder: Path, below: Blobs) -> None:
        super().__init__(folder)
        self._below = below

    def path(self, blob: str) -> str:
        below = self._below.path(blob)
        return below if Path(below).exists() else super().path(blob)


class HomeCopy(Home):
    """Only the database is really copied. The store is linked, since a stored file is replaced and never changed."""

    def __init__(self, path: Path, original: Home) -> None:
        super().__init__(path, original.folder, original.profile, original.main, is_apart=True)
        self._original = original
        self.blobs = _BlobsAbove(self.blobs.folder, original.blobs)

    def fill(self, pipeline: str) -> None:
        """Copies the pipeline's state here. The caller holds that pipeline's lock."""
        original = self._original
        if not original.exists():
            return
        with self.operations.transaction() as operations:
            for table in metadata.sorted_tables:
                if "pipeline" in table.c and table is not logs:
                    operations.add(table, [dict(row) for row in original.operations.find(table, pipeline=pipeline)])
            operations.update(executions, {"status": "failure"}, status="running")  # a real run will close these
        runs = {*self.operations.run_ids(pipeline)}
        for folder in original.store.glob(f"*/{pipeline}"):
            if folder.parent != original.blobs.folder:
                _link(folder, self.store / folder.relative_to(original.store), runs)
        exported = original.path / "exports.age"
        if exported.exists():
            shutil.copy(exported, self.path)


def _link(folder: Path, copy: Path, runs: Collection[str]) -> None:
    copy.mkdir(parents=True)
    for entry in os.scandir(folder):
        if entry.is_dir() and entry.name not in runs:
            _link(Path(entry), copy / entry.name, runs)
        else:
            (copy / entry.name).symlink_to(entry.path)
