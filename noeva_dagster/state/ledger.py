"""What a `read` step last took under each name. It spares reading a file whose size and stamp are unchanged."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import taken_files


@dataclass(frozen=True)
class Ledger:
    operations: Operations
    pipeline: str
    step: str

    def entries(self) -> dict[str, sa.Row[*tuple[Any, ...]]]:
        """Gives the entries by file name."""
        columns = taken_files.c["name", "size", "sha256", "version", "run_id", "as_of", "arrival", "origin"]
        with self.operations.connected() as connection:
            rows = connection.execute(sa.select(*columns).filter_by(pipeline=self.pipeline, step=self.step)).all()
        return {row[0]: row for row in rows}

    def take(self, files: Sequence[Mapping[str, Any]], run_id: str, arrival: int) -> None:
        """A run on older input leaves alone what a later one took."""
        later = {name for name, entry in self.entries().items() if entry.arrival > arrival}
        taken = {"run_id": run_id, "arrival": arrival, "as_of": time.time()}
        self.note([{**file, **taken} for file in files if file["name"] not in later])

    def note(self, entries: Sequence[Mapping[str, Any]]) -> None:
        key = {"pipeline": self.pipeline, "step": self.step}
        self.operations.put(taken_files, *({**entry, **key} for entry in entries))

    def seen_again(self, files: Sequence[tuple[str, str, str | None]]) -> None:
        """Notes the name, SHA-256 and new stamp of files that are unchanged, so that none is read a third time."""
        if files:
            same = [taken_files.c[key] == sa.bindparam(f"its_{key}") for key in ("name", "sha256")]
            change = taken_files.update().filter_by(pipeline=self.pipeline, step=self.step).where(*same)
            rows = [dict(zip(("its_name", "its_sha256", "version"), file, strict=True)) for file in files]
            with self.operations.connected() as connection:
                connection.execute(change, rows)
