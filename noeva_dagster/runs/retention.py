"""What may be removed from a home: old runs that nothing needs, and then the files that no run names."""

import json
import shutil
import time
from collections.abc import Collection, Iterator
from datetime import UTC
from pathlib import Path

import polars as pl

from noeva_dagster.model.records import BLOB, DONE_STREAM, LISTING_STREAM
from noeva_dagster.state.corrections import DISCARDED
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.due import delivered_and_not_taken, runs_with_unapplied_corrections
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder, damage_reported
from noeva_dagster.state.shares import Shares, dependent_runs, latest_shares
from noeva_dagster.state.tables import dead_letter_batches, feeds

_DAY, _CLOCK_SLACK = 86400, 2  # seconds


def pipelines_in(home: Home) -> list[str]:
    return sorted(path.name for path in (home.store / "runs").glob("*"))


def expired_runs(home: Home, pipeline: str, keep_days: float, keep_runs: int) -> list[RunFolder]:
    operations, oldest = home.operations, time.time() - keep_days * _DAY
    letters = DeadLetters(home, pipeline)
    needed = {row["run_id"] for row in (*latest_shares(operations, pipeline), *letters.pending())}
    needed.update(dependent_runs(home, pipeline).values())
    for run_id in delivered_and_not_taken(home, pipeline):
        if (home.run_folder(pipeline, run_id).inputs() or {}).get("may_deliver_twice"):
            needed.add(run_id)  # only its replay takes back what was delivered twice
    for run_id, corrections in runs_with_unapplied_corrections(home, pipeline, letters.all_corrections).items():
        if any(each.state != DISCARDED or each.first != each.last for each in corrections):
            needed.add(run_id)
    folders = (
        home.run_folder(pipeline, row["id"])
        for row in operations.runs(pipeline)[keep_runs:]
        if row["status"] != "running"
        and row["id"] not in needed
        and row["started_at"].replace(tzinfo=UTC).timestamp() < oldest
    )
    return [folder for folder in folders if folder.path.exists()]


def remove_run(home: Home, pipeline: str, folder: RunFolder) -> None:
    """Its row in `executions` stays."""
    home.operations.delete(dead_letter_batches, pipeline=pipeline, run_id=folder.run_id)
    shutil.rmtree(folder.path)


def prune_shares(home: Home, pipeline: str) -> None:
    runs = home.operations.runs(pipeline)
    replayable = {run["arrival"] for run in runs if home.run_folder(pipeline, run["id"]).path.exists()}
    for step in (home.store / "shares" / pipeline).glob("*"):
        Shares(home, pipeline, step.name).prune(replayable)


def unused_blobs(home: Home, without: Collection[Path]) -> tuple[list[Path], float]:
    """Also the moment from which a blob is spared: a run that is going may have kept one that it does not name yet."""
    going = (
        row["started_at"].replace(tzinfo=UTC).timestamp() - _CLOCK_SLACK
        for row in home.operations.executions(status="running")
    )
    spared_from = min([time.time(), *going])
    used = {feed["sha256"] for feed in home.operations.find(feeds)}
    for stream in (home.store / "runs").glob("*/*/*.parquet"):
        used.update(() if stream.parent in without else _blobs_named_in(stream))
    blobs = (path for path in home.blobs.folder.rglob("*") if path.is_file() and path.name not in used)
    return [path for path in blobs if path.stat().st_mtime < spared_from], spared_from


def remove_blob(path: Path, spared_from: float) -> None:
    """Out of the way first, so that a run which keeps it again at this moment either stores it anew or is noticed."""
    aside = path.rename(path.with_name(f".{path.name}.tmp"))
    if aside.stat().st_mtime < spared_from:
        aside.unlink()
    else:
        aside.replace(path)


def _blobs_named_in(stream: Path) -> Iterator[str]:
    with damage_reported(stream):
        records = pl.scan_parquet(stream, glob=False)
        if BLOB in records.collect_schema():
            yield from records.select(BLOB).unique().collect()[BLOB]
        elif stream.stem.endswith(DONE_STREAM):
            yield from (blob for files in records.collect()["files"] for _, blob, *_ in json.loads(files))
        elif stream.stem.endswith(LISTING_STREAM):
            yield from records.select("sha256").collect()["sha256"]
