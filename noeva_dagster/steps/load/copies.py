"""Copies of loaded rows. They stay in the store for as long as the ledger names them, so that rows can be taken out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.state import checksums
from noeva_dagster.state.staging import temporary_path
from noeva_dagster.steps.load.ledger import LoadEntry, refused_places
from noeva_dagster.steps.load.load_input import NTH, SOURCE

_BATCH = 200_000  # rows
_ADVICE = (
    "It is the copy by which loaded rows are taken out of the table. Restore it from a backup; or load the same rows "
    "once more, as `noeva replay` does while nothing has changed; or empty the table"
)


class LoadCopies:
    def __init__(self, context: StepContext) -> None:
        self._run = context.run
        self._folder = context.run.home.store / "loads" / context.run.pipeline / context.key
        self._new: list[str] = []

    def has(self, entry: LoadEntry) -> bool:
        """Says whether this home has stored the entry's rows. If they are damaged or gone, reading them raises."""
        return not entry.loaded or checksums.was_stored(self._path(entry.kept))

    def is_intact(self, entry: LoadEntry) -> bool:
        return not entry.loaded or checksums.is_intact(self._path(entry.kept))

    def save(self, name: str, batches: Iterable[pl.DataFrame]) -> None:
        """A name says what the rows are, so a run that is tried again finds its file, and a damaged one is mended."""
        path = self._path(name)
        if self._run.is_dry or checksums.is_proved_intact(path):
            return
        if not checksums.was_stored(path):  # the ledger may name one that was, so `undo` must leave it
            self._new.append(name)
        scratch = self._run.folder.path
        with checksums.write_checked(path, scratch=scratch) as whole, ExitStack() as stack:
            parts = []
            for rows in batches:
                part = stack.enter_context(temporary_path(scratch))
                rows.write_parquet(part, compression="lz4", statistics=False)
                parts.append(part)
            if len(parts) == 1:
                parts[0].replace(whole)
            else:
                pl.scan_parquet(parts, glob=False).sink_parquet(whole, compression="lz4")

    def rows(self, entries: Collection[LoadEntry]) -> Iterator[pl.DataFrame]:
        """Yields, in batches, the entries' rows that the database took."""
        by_copy: dict[str, dict[str, LoadEntry]] = defaultdict(dict)
        for entry in entries:
            if entry.loaded:
                by_copy[entry.kept][entry.source] = entry
        for name, by_source in by_copy.items():
            refused = refused_places(by_source).lazy()
            path = self._path(name)
            checksums.require_intact(path, _ADVICE)
            with checksums.damage_reported(path, _ADVICE):
                stored = pl.scan_parquet(path, glob=False)
                height = stored.select(pl.len()).collect().item()
                for start in range(0, height, _BATCH):
                    rows = stored.slice(start, _BATCH).filter(pl.col(SOURCE).is_in(list(by_source)))
                    found = rows.join(refused, on=[SOURCE, NTH], how="anti", maintain_order="left").collect()
                    if found.height:
                        yield found

    def remove(self, names: Iterable[str]) -> None:
        for name in filter(None, names):
            checksums.remove_checked(self._path(name))

    def undo(self) -> None:
        self.remove(self._new)

    def _path(self, name: str) -> Path:
        return self._folder / f"{Path(name).name}.parquet"  # the name comes from the database
