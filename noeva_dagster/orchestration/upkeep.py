"""Keeping a home in order: finishing runs whose worker died, and applying the retention."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.loading import definitions_folder, load_each
from noeva_dagster.model.errors import describe
from noeva_dagster.orchestration.dagster_internals import event_files
from noeva_dagster.orchestration.run_status import close_abandoned
from noeva_dagster.orchestration.workspace import open_instance
from noeva_dagster.runs import retention
from noeva_dagster.runs.lock import locked_if_free
from noeva_dagster.runs.run import Services
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder

_LOOK_EVERY = 10  # seconds
_COLLECT_EVERY = 86400  # seconds


@dataclass
class GarbageReport:
    runs: list[Path] = field(default_factory=list)
    files: int = 0
    size: int = 0  # bytes
    busy: list[str] = field(default_factory=list)  # pipelines that were left alone


def collect_garbage(
    folder: Path, dry_run: bool = False, keep_days: float | None = None, keep_runs: int | None = None
) -> GarbageReport:
    home = Home.of(folder)
    days = home.settings.keep_days if keep_days is None else keep_days
    runs = keep_runs or home.settings.keep_runs
    if not home.exists():
        return GarbageReport()
    with home.lock(".gc"), open_instance(home) as instance:
        collector = _GarbageCollector(home, instance, dry_run)
        for pipeline in retention.pipelines_in(home):
            with locked_if_free(home, pipeline) as is_free:
                if is_free:
                    collector.collect_runs(pipeline, retention.expired_runs(home, pipeline, days, runs))
                else:
                    collector.report.busy.append(pipeline)
        collector.collect_blobs()
    return collector.report


class _GarbageCollector:
    def __init__(self, home: Home, instance: dg.DagsterInstance, is_dry: bool) -> None:
        self._home = home
        self._instance = instance
        self._is_dry = is_dry
        self._gone: set[Path] = set()  # folders whose blobs are no longer needed
        self.report = GarbageReport()

    def collect_runs(self, pipeline: str, expired: list[RunFolder]) -> None:
        in_use = retention.inputs_in_use(self._home, pipeline)
        for run in expired:
            self.report.runs.append(run.path)
            self.report.size += sum(file.stat().st_size for file in run.path.iterdir())
            if run.run_id not in in_use:
                self._gone.add(run.path)
            if not self._is_dry:
                retention.remove_run(self._home, pipeline, run, keeps_input=run.run_id in in_use)
                self._remove_from_dagster(pipeline, run.run_id)
        unused = retention.unused_inputs(self._home, pipeline, in_use)
        self._gone.update(unused)
        if not self._is_dry:
            for path in unused:
                shutil.rmtree(path)
            retention.prune_shares(self._home, pipeline)
            self._remove_event_files(pipeline)

    def collect_blobs(self) -> None:
        """Removes the stored files that only the collected runs needed."""
        blobs, spared_from = retention.unused_blobs(self._home, self._gone)
        self.report.files = len(blobs)
        self.report.size += sum(blob.stat().st_size for blob in blobs)
        if not self._is_dry:
            for blob in blobs:
                retention.remove_blob(blob, spared_from)

    def _remove_from_dagster(self, pipeline: str, run_id: str) -> None:
        """Deletes the run's dead-letter partition, and the Dagster run once no other pipeline keeps a part of it."""
        for key in self._instance.get_asset_keys([dagster_name(pipeline)]):
            name = key.to_python_identifier()
            for partition in self._instance.get_dynamic_partitions(name):
                if partition.endswith(f"_{run_id[:8]}"):
                    self._instance.delete_dynamic_partition(name, partition)
        remaining_parts = (self._home.store / "runs").glob(f"*/{run_id}")
        if self._instance.has_run(run_id) and not any(remaining_parts):
            self._instance.delete_run(run_id)

    def _remove_event_files(self, pipeline: str) -> None:
        """Dagster only empties the file of a run that it deletes. Those of other people's runs are left."""
        files = event_files(self._instance)
        for run_id in files.keys() & self._home.operations.run_ids(pipeline):
            if self._instance.has_run(run_id):
                continue
            file = files[run_id]
            self.report.size += file.stat().st_size
            # The file itself goes last, so that the next collection finds what a kill has left.
            for ending in ("-wal", "-shm", ""):
                file.with_name(file.name + ending).unlink(missing_ok=True)


@contextmanager
def background_upkeep(workspace: Path) -> Iterator[None]:
    """Runs the upkeep every few seconds in a thread, as `noeva serve` does."""
    stopped = threading.Event()

    def repeat() -> None:
        last_failure = None
        while not stopped.wait(_LOOK_EVERY):
            try:
                run_upkeep(workspace)
            except Exception as error:
                failure = describe(error)
                if failure != last_failure:
                    logging.getLogger(__name__).warning("Upkeep failed: %s", failure)
                last_failure = failure

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def run_upkeep(workspace: Path) -> None:
    home = Home.of(workspace)
    running = {row["pipeline"] for row in home.operations.executions(status="running")}
    for name in running:
        if _is_abandoned(home, name):
            _finish_abandoned(workspace, home, name)
    stamp = home.path / "collected"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _COLLECT_EVERY:
        stamp.touch()
        collect_garbage(workspace)


def _is_abandoned(home: Home, running_pipeline: str) -> bool:
    """A run that is really going holds its pipeline's lock."""
    with locked_if_free(home, running_pipeline) as is_free:
        return is_free


def _finish_abandoned(workspace: Path, home: Home, name: str) -> None:
    pipelines, _broken = load_each(definitions_folder(workspace))
    for pipeline in pipelines:
        if pipeline.name == name:
            with open_instance(home) as instance:
                close_abandoned(pipeline, Services(), instance)
