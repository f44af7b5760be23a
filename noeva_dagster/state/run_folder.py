"""One run of one pipeline in the store: each step's report, records and dead letters.

All that a later run or command relies on is stored with a checksum, and checked when it is read.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import DEAD_STREAM, LINE, LISTING_STREAM, ROW, pick, step_of
from noeva_dagster.state import checksums
from noeva_dagster.state.batches import Batches, load_as
from noeva_dagster.state.checksums import damage_reported, write_checked
from noeva_dagster.state.run_journal import RunJournal
from noeva_dagster.state.selections import SelectedInput, Selection

_POSITION = "noeva.position"
_SELECTION = "selection"
_PARTS = "parts"
_DIFFERENCES = {f"noeva.difference.{name}": name for name in (ROW, LINE, _POSITION)}
_LONG = 20_000  # records


class RunFolder(RunJournal):
    """Stores and loads a run's streams of records, beside its journal."""

    def save_records(
        self,
        stream: str,
        records: pl.DataFrame,
        selection: Selection | None = None,
        inputs: Sequence[str] = (),
        part: int | None = None,
    ) -> None:
        """Stores a stream, or one part of it. `inputs` are the streams that the selection counts in."""
        layout = None
        if selection and not selection.is_sparse:
            layout = {_SELECTION: {"inputs": list(inputs), "columns": records.columns}}
            records = pl.DataFrame([selection.positions.alias(_POSITION), *pick(records, selection.changed)])
        # Not for shares and checkpoints, whose searches would then have to read every row.
        if records.height >= _LONG and stream == step_of(stream):
            records = _with_differences(records)
        self._save(stream if part is None else f"{stream}.{part}", records, layout)

    def save_parts(self, stream: str, empty: pl.DataFrame, heights: Sequence[int], size: int) -> None:
        """Completes a stream whose parts are all stored. Its own file holds only their columns."""
        self._save(stream, empty, {_PARTS: {"count": len(heights), "heights": list(heights), "size": size}})

    def _save(self, stream: str, records: pl.DataFrame, layout: dict[str, Any] | None = None) -> None:
        """A stream that is not simply its Parquet file has a `.layout` beside it."""
        layout_path = self.path / f"{stream}.layout"
        if layout:
            with write_checked(layout_path, durable=False) as file:
                file.write_text(json.dumps(layout), encoding="utf-8")
        else:
            checksums.remove_checked(layout_path)  # an earlier attempt may have left one
        with write_checked(self._parquet(stream), durable=False) as file:
            records.write_parquet(file, compression="zstd", compression_level=1, statistics=False)

    def has_records(self, stream: str) -> bool:
        """Says whether the stream was stored.

        It is also true of a stream that was stored and is gone, and reading that one raises `Damaged`.
        """
        return self._was_stored(self._parquet(stream))

    def records(self, stream: str) -> pl.DataFrame:
        return self.batches(stream).whole()

    def batches(self, stream: str) -> Batches:
        selected_input = cache(self._selected_input)
        parts = self._layout(stream).get(_PARTS)
        if parts is None:
            return Batches.of(self._load(stream, selected_input))
        empty = self._read(stream)
        names = _part_names(stream, parts)
        loaders = [partial(load_as, partial(self._load, name, selected_input), empty) for name in names]
        # Home format 2 did not note the heights.
        heights = parts.get("heights") or [self._scan(name).select(pl.len()).collect().item() for name in names]
        return Batches(loaders, empty, heights, parts["size"])

    def _load(self, stream: str, selected_input: Callable[..., SelectedInput]) -> pl.DataFrame:
        """Loads a stream that has no parts, or one part."""
        selection = self._layout(stream).get(_SELECTION)
        stored = self._read(stream)
        if selection is None:
            return stored
        rows = selected_input(*selection["inputs"]).rows_at(stored[_POSITION])
        return pick(rows.with_columns(stored), selection["columns"])

    def _selected_input(self, *streams: str) -> SelectedInput:
        return SelectedInput(Batches.chained({name: self.batches(name) for name in streams}))

    def scan(self, stream: str) -> pl.LazyFrame:
        """Reads only what a query needs, where the way in which the stream was stored allows that."""
        layout = self._layout(stream)
        if _SELECTION in layout:
            return self.records(stream).lazy()
        if _PARTS not in layout:
            return self._scan(stream)
        batches = self.batches(stream)
        schema = batches.empty.schema
        parts = [batches.empty.lazy()]
        for name, load in zip(_part_names(stream, layout[_PARTS]), batches.loaders, strict=True):
            stored = self._scan(name)
            is_complete = stored.collect_schema() == schema  # a selection lacks columns, and has one of positions
            parts.append(stored if is_complete else pl.defer(load, schema=schema))
        return pl.concat(parts)

    def streams(self, step: str) -> list[str]:
        """Lists all the streams that the step has stored so far, and their parts."""
        return [path.stem for path in checksums.stored_files(self.path, f"{step}.*parquet")]

    def sources(self) -> list[str]:
        """Lists the steps that have read files here."""
        listings = checksums.stored_files(self.path, f"*{LISTING_STREAM}.parquet")
        return [step_of(path.name) for path in listings]

    def link_input(self, run: "RunFolder") -> None:
        """Takes over all that a replay needs of that run."""
        checksums.link_checked(run.path / ".inputs.json", self.path / ".inputs.json")
        for step in run.sources():
            self.link_step(step, run)
        checksums.flush_checked([self.path / ".inputs.json", *checksums.stored_files(self.path, "[!.]*")])

    def stored_schema(self, stream: str) -> pl.Schema:
        path = self._parquet(stream)
        self._require_intact(path)
        with damage_reported(path, self._advice):
            return pl.scan_parquet(path, glob=False).collect_schema()

    def _layout(self, stream: str) -> dict[str, Any]:
        if not self.has_records(stream):
            raise NoevaError(f"run {self.run_id} holds no records of `{stream}`")
        return self._json(self.path / f"{stream}.layout") or {}

    def _scan(self, stream: str) -> pl.LazyFrame:
        path = self._parquet(stream)
        self._require_intact(path)
        with damage_reported(path, self._advice):
            return _with_counts(pl.scan_parquet(path, glob=False))

    def _read(self, stream: str) -> pl.DataFrame:
        path = self._parquet(stream)
        self._require_intact(path)
        with damage_reported(path, self._advice):
            stored = pl.read_parquet(path, glob=False)
        if _DIFFERENCES.keys().isdisjoint(stored.columns):
            return stored
        return _with_counts(stored.lazy()).collect()

    def link(self, stream: str, other: "RunFolder", its_name: str) -> None:
        checksums.link_checked(other._parquet(its_name), self._parquet(stream))

    def remove(self, stream: str) -> None:
        """Removes a stream that has no parts, so that it does not count as lost."""
        checksums.remove_checked(self._parquet(stream))
        checksums.remove_checked(self.path / f"{stream}.layout")

    def dead_letters(self, step: str) -> pl.LazyFrame:
        return self.scan(step + DEAD_STREAM)

    def _parquet(self, stream: str) -> Path:
        return self.path / f"{stream}.parquet"


def _part_names(stream: str, parts: dict[str, Any]) -> list[str]:
    return [f"{stream}.{number}" for number in range(parts["count"])]


def _with_differences(records: pl.DataFrame) -> pl.DataFrame:
    """Numbers that count up hardly compress, and their differences do. That saves 8% of the store."""
    names = {name: stored for stored, name in _DIFFERENCES.items() if records.schema.get(name) == pl.UInt32}
    counts = [records[name].cast(pl.Int32) for name in names if not records[name].has_nulls()]
    differences = [values.diff().fill_null(values[0]) for values in counts]
    return records.with_columns(differences).rename({values.name: names[values.name] for values in counts})


def _with_counts(stored: pl.LazyFrame) -> pl.LazyFrame:
    """Undoes `_with_differences`."""
    names = {name: _DIFFERENCES[name] for name in stored.collect_schema() if name in _DIFFERENCES}
    if not names:
        return stored
    return stored.with_columns(pl.col(*names).cum_sum().cast(pl.UInt32)).rename(names)
