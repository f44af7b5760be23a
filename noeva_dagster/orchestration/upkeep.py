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

_LOOK_EVERY, _COLLECT_EVERY = 10, 86400  # seconds


@dataclass
class GarbageReport:
    runs: list[Path] = field(default_factory=list)
    files: int = 0
    size: int = 0  # bytes
    busy: list[str] = field(default_factory=list)  # pipelines that were left alone


@dataclass
class _Collection:
    report: GarbageReport
    instance: dg.DagsterInstance
    is_dry: bool
    gone: set[Path] = field(default_factory=set)  # folders whose blobs are no longer needed


def collect_garbage(
    folder: Path, dry_run: bool = False, keep_days: float | None = None, keep_runs: int | None = None
) -> GarbageReport:
    home, collected = Home.of(folder), GarbageReport()
    days, runs = home.settings.keep_days if keep_days is None else keep_days, keep_runs or home.settings.keep_runs
    if not home.exists():
        return collected
    with home.lock(".gc"), open_instance(home) as instance:
        work = _Collection(collected, instance, dry_run)
        for pipeline in retention.pipelines_in(home):
            with locked_if_free(home, pipeline) as is_free:
                if is_free:
                    _collect_runs(home, pipeline, retention.expired_runs(home, pipeline, days, runs), work)
                else:
                    collected.busy.append(pipeline)
        blobs, spared_from = retention.unused_blobs(home, work.gone)
        collected.files, collected.size = len(blobs), collected.size + sum(blob.stat().st_size for blob in blobs)
        for blob in () if dry_run else blobs:
            retention.remove_blob(blob, spared_from)
    return collected


def _collect_runs(home: Home, pipeline: str, expired: list[RunFolder], work: _Collection) -> None:
    in_use = retention.inputs_in_use(home, pipeline)
    for run in expired:
        work.report.runs.append(run.path)
        work.report.size += sum(file.stat().st_size for file in run.path.iterdir())
        if run.run_id not in in_use:
            work.gone.add(run.path)
        if not work.is_dry:
            retention.remove_run(home, pipeline, run, keeps_input=run.run_id in in_use)
            _forget(work.instance, home, pipeline, run.run_id)
    unused = retention.unused_inputs(home, pipeline, in_use)
    work.gone.update(unused)
    if not work.is_dry:
        for path in unused:
            shutil.rmtree(path)
        retention.prune_shares(home, pipeline)
        _remove_event_files(work, home, pipeline)


def _forget(instance: dg.DagsterInstance, home: Home, pipeline: str, run_id: str) -> None:
    """The run's dead-letter partition, and the Dagster run itself once no other pipeline keeps a part of it."""
    for key in instance.get_asset_keys([dagster_name(pipeline)]):
        for partition in instance.get_dynamic_partitions(name := key.to_python_identifier()):
            if partition.endswith(f"_{run_id[:8]}"):
                instance.delete_dynamic_partition(name, partition)
    if instance.has_run(run_id) and not any((home.store / "runs").glob(f"*/{run_id}")):
        instance.delete_run(run_id)


def _remove_event_files(work: _Collection, home: Home, pipeline: str) -> None:
    """Dagster only empties the file of a run that it deletes. Those of other people's runs are left."""
    files = event_files(work.instance)
    for run_id in files.keys() & home.operations.run_ids(pipeline):
        if work.instance.has_run(run_id):
            continue
        file = files[run_id]
        work.report.size += file.stat().st_size
        # The file itself goes last, so that the next collection finds what a kill has left.
        for ending in ("-wal", "-shm", ""):
            file.with_name(file.name + ending).unlink(missing_ok=True)


@contextmanager
def background_upkeep(workspace: Path) -> Iterator[None]:
    """For `noeva serve`."""
    stopped = threading.Event()

    def keep() -> None:
        said = None
        while not stopped.wait(_LOOK_EVERY):
            try:
                run_upkeep(workspace)
            except Exception as error:
                if said != (said := describe(error)):
                    logging.getLogger(__name__).warning("Upkeep failed: %s", said)

    threading.Thread(target=keep, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def run_upkeep(workspace: Path) -> None:
    home = Home.of(workspace)
    for name in {row["pipeline"] for row in home.operations.executions(status="running")}:
        with locked_if_free(home, name) as is_abandoned:
            pass
        for pipeline in load_each(definitions_folder(workspace))[0] if is_abandoned else ():
            if pipeline.name == name:
                with open_instance(home) as instance:
                    close_abandoned(pipeline, Services(), instance)
    if not (stamp := home.path / "collected").exists() or time.time() - stamp.stat().st_mtime > _COLLECT_EVERY:
        stamp.touch()
        collect_garbage(workspace)
