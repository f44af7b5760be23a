"""What one run stored, as a trace looks it up. Each part is read when it is first needed, and only once."""

from functools import cached_property

import polars as pl
import sqlalchemy as sa

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Delivery
from noeva_dagster.model.records import BRANCH, CORRECTED_STREAM, FILE, KEY, LINE, ORIGIN, ROW, Record, same_record
from noeva_dagster.state.corrections import corrections_of
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.manifest import Output, all_outputs
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Shares
from noeva_dagster.state.tables import executions
from noeva_dagster.triage.as_it_was import graph_of_run

RecordIdentity = tuple[str, str | int | None]


def identity_of(record: Record) -> RecordIdentity:
    """Returns the record's origin, with its key if it was merged and otherwise its row."""
    return record[ORIGIN], record.get(KEY) or record[ROW]


class _CachingRunFolder(RunFolder):
    """Reads each stream once, however many records are followed."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.path)
        # Not `functools.cache`, whose cycle would keep each run's records in memory after its turn.
        self._scans: dict[str, pl.LazyFrame] = {}
        self._records: dict[str, pl.DataFrame] = {}

    def scan(self, stream: str) -> pl.LazyFrame:
        if stream not in self._scans:
            self._scans[stream] = super().scan(stream)
        return self._scans[stream]

    def records(self, stream: str) -> pl.DataFrame:
        if stream not in self._records:
            self._records[stream] = super().records(stream)
        return self._records[stream]


class StoredRun:
    def __init__(self, pipeline: Pipeline, folder: RunFolder) -> None:
        self._pipeline = pipeline
        self._home = pipeline.home
        self.run_id = folder.run_id
        self.graph = graph_of_run(pipeline, folder)
        self.folder = _CachingRunFolder(folder)

    def same_in(self, stream: str, record: Record) -> Record | None:
        """Returns the record as this stream holds it, or None if it is not there."""
        if not self.folder.has_records(stream):
            return None
        same = same_record(self.folder.scan(stream), record)
        return None if same.is_empty() else same.row(0, named=True)

    def fix_applied(self, step: str, record: Record) -> Record | None:
        """Returns the changes that this step made to the record because of a fix, or None."""
        return self._fixes.get((step, identity_of(record), record.get(BRANCH)))

    def shares_of(self, step: str) -> Shares:
        return Shares(self._home, self._pipeline.name, self._step_keys[step])

    @cached_property
    def steps_with_records(self) -> set[str]:
        steps = self.graph.steps
        return {name for name, step in steps.items() if step.gives.is_records and self.folder.has_records(name)}

    @cached_property
    def letters(self) -> pl.DataFrame:
        """The run's dead letters, with their place in the same columns as any record has it."""
        letters = DeadLetters(self._home, self._pipeline.name).of_run(self.run_id)
        return letters.collect().rename({"file": FILE, "row": ROW, "line": LINE})

    @cached_property
    def deliveries(self) -> dict[str, list[Output]]:
        """Maps each step that delivers to what its destinations hold today."""
        outputs = list(all_outputs(self._home, self._pipeline.name))
        deliveries = {}
        for name, step in self.graph.steps.items():
            if isinstance(step, Delivery):
                deliveries[name] = [output for output in outputs if output.step == self._step_keys[name]]
        return deliveries

    @property
    def is_incomplete(self) -> bool:
        return self._execution["status"] in ("failure", "running")

    @cached_property
    def _execution(self) -> sa.RowMapping:
        (execution,) = self._home.operations.runs(self._pipeline.name, executions.c.id == self.run_id)
        return execution

    @cached_property
    def _step_keys(self) -> dict[str, str]:
        keys_then: dict[str, str] = (self.folder.inputs() or {}).get("keys", {})
        return self._pipeline.step_keys(self._home).by_name | keys_then

    @cached_property
    def _fixes(self) -> dict[tuple[str, RecordIdentity, str | None], Record]:
        """Maps a step, a record and its branch to the changes of its fix, as they were when the run began."""
        steps = [name for name in self.graph.steps if self.folder.has_records(name + CORRECTED_STREAM)]
        if not steps:
            return {}
        last_entry = self._execution["corrections_seen"]
        corrections = corrections_of(self._home.operations, self._pipeline.name, last_entry)
        changes = {correction.first: correction.changes for correction in corrections}
        fixes = {}
        for step in steps:
            for corrected in self.folder.records(step + CORRECTED_STREAM).iter_rows(named=True):
                identity = corrected[ORIGIN], corrected[KEY] or corrected["row"]
                fixes[step, identity, corrected.get(BRANCH)] = changes[corrected["correction"]]
        return fixes
