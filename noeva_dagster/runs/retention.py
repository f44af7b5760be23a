"""What may be removed from a home: old runs that nothing needs, and then the files that no run names."""

import shutil
import time
from collections.abc import Collection
from datetime import UTC
from pathlib import Path

from noeva_dagster.state.blobs import blob_at
from noeva_dagster.state.corrections import DISCARDED
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.due import Dues
from noeva_dagster.state.file_versions import FileVersions, Succession
from noeva_dagster.state.home import Home
from noeva_dagster.state.manifest import outputs_in_tables
from noeva_dagster.state.named_blobs import blobs_named_by
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Shares, dependent_runs, lasting_shares, latest_shares
from noeva_dagster.state.tables import dead_letter_batches, feeds, step_keys

_DAY, _CLOCK_SLACK = 86400, 2  # seconds


def pipelines_in(home: Home) -> list[str]:
    return sorted(path.name for path in (home.store / "runs").glob("*"))


def expired_runs(home: Home, pipeline: str, keep_days: float, keep_runs: int) -> list[RunFolder]:
    oldest = time.time() - keep_days * _DAY
    needed = _needed_runs(home, pipeline)
    expired = []
    for row in home.operations.runs(pipeline)[keep_runs:]:
        is_old = row["started_at"].replace(tzinfo=UTC).timestamp() < oldest
        if is_old and row["status"] != "running" and row["id"] not in needed:
            expired.append(home.run_folder(pipeline, row["id"]))
    return [folder for folder in expired if folder.path.exists()]


def _needed_runs(home: Home, pipeline: str) -> set[str | None]:
    """Lists the runs that a replay may have to take again."""
    operations = home.operations
    letters = DeadLetters(home, pipeline)
    needed = {row["run_id"] for row in (*latest_shares(operations, pipeline), *letters.pending())}
    needed.update(dependent_runs(home, pipeline).values())
    dues = Dues(home, pipeline, letters.all_corrections)
    for due in dues.of_corrections():
        are_plain_discards = all(each.state == DISCARDED and each.first == each.last for each in due.corrections)
        if not are_plain_discards:
            needed.add(due.run_id)
    stateful = [row["step"] for row in operations.find(step_keys, pipeline=pipeline)]
    needed.update(due.run_id for due in dues.of_files(stateful))
    return needed


def inputs_in_use(home: Home, pipeline: str) -> set[str]:
    """Lists the runs whose input is behind rows that a book or a table holds, or that an answer may bring back."""
    operations, dues = home.operations, Dues(home, pipeline, ())
    in_books = {row["run_id"] for row in lasting_shares(home, pipeline) if _has_files(home, pipeline, row["run_id"])}
    in_tables = {output.run_id for output in outputs_in_tables(home, pipeline) if output.records and output.sources}
    waiting = {each.arrival for each in FileVersions(operations, pipeline) if each.succession == Succession.LATER_WAITS}
    return {*in_books, *in_tables, *filter(None, map(dues.run_with_input, waiting))}


def _has_files(home: Home, pipeline: str, run_id: str) -> bool:
    folder = home.replayable_folder(pipeline, run_id)
    reports = filter(None, map(folder.report, folder.sources()))
    return any(report.records_in for report in reports)


def remove_run(home: Home, pipeline: str, folder: RunFolder, keeps_input: bool) -> None:
    """Removes the run's folder and dead letters. Its row in `executions` stays."""
    if keeps_input:
        home.input_folder(pipeline, folder.run_id).link_input(folder)
    home.operations.delete(dead_letter_batches, pipeline=pipeline, run_id=folder.run_id)
    shutil.rmtree(folder.path)


def unused_inputs(home: Home, pipeline: str, in_use: Collection[str]) -> list[Path]:
    return [path for path in (home.store / "inputs" / pipeline).glob("*") if path.name not in in_use]


def prune_shares(home: Home, pipeline: str) -> None:
    runs = home.operations.runs(pipeline)
    replayable = {run["arrival"] for run in runs if home.run_folder(pipeline, run["id"]).path.exists()}
    for step in (home.store / "shares" / pipeline).glob("*"):
        Shares(home, pipeline, step.name).prune(replayable)


def unused_blobs(home: Home, without: Collection[Path]) -> tuple[list[Path], float]:
    """Gives the blobs that nothing names, and the moment from which a blob is spared.

    A run that is going may have kept one that it does not name yet.
    """
    going = (
        row["started_at"].replace(tzinfo=UTC).timestamp() - _CLOCK_SLACK
        for row in home.operations.executions(status="running")
    )
    spared_from = min([time.time(), *going])
    used = {feed["sha256"] for feed in home.operations.find(feeds)}
    for folder in (*home.store.glob("runs/*/*/"), *home.store.glob("inputs/*/*/")):
        if folder not in without:
            used.update(blobs_named_by(folder))
    blobs = (path for path in home.blobs.folder.rglob("*") if path.is_file() and blob_at(path) not in used)
    return [path for path in blobs if path.stat().st_mtime < spared_from], spared_from


def remove_blob(path: Path, spared_from: float) -> None:
    """Moves it aside first, so that a run which keeps it again just now either stores it anew or is noticed."""
    aside = path.rename(path.with_name(f".{path.name}.tmp"))
    if aside.stat().st_mtime < spared_from:
        aside.unlink()
    else:
        aside.replace(path)
