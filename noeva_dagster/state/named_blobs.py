"""Which blobs a run names, and `gc` must therefore keep."""

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from noeva_dagster.model.records import BLOB, DONE_STREAM, LISTING_STREAM
from noeva_dagster.state import checksums

_ADVICE = "It may name kept files, so none of those is removed until it is restored from a backup, or its run expires"


def blobs_named_by(run_folder: Path) -> set[str]:
    """Raises `Damaged` where a stream is damaged or gone, since nobody can tell what that one named."""
    found: set[str] = set()
    for stream in checksums.stored_files(run_folder, "*.parquet"):
        checksums.require_intact(stream, _ADVICE)
        with checksums.damage_reported(stream, _ADVICE):
            found.update(_blobs_named_in(stream))
    return found


def _blobs_named_in(stream: Path) -> Iterator[str]:
    records = pl.scan_parquet(stream, glob=False)
    if BLOB in records.collect_schema():
        yield from records.select(BLOB).unique().collect()[BLOB]
    elif stream.stem.endswith(DONE_STREAM):
        for files in records.collect()["files"]:
            yield from (blob for _, blob, *_ in json.loads(files))
    elif stream.stem.endswith(LISTING_STREAM):
        yield from records.select("sha256").collect()["sha256"]
