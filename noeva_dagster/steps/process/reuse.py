"""What a program made of each record, so that it is launched again neither after a shard nor in a replay."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.model.records import BLOB, DONE_STREAM, OFFSET, Record, digest
from noeva_dagster.state.blobs import Stored
from noeva_dagster.state.run_folder import RunFolder

# `files` and `fault` are JSON, which is made many times faster than a column of structs.
_SCHEMA = pl.Schema({**dict.fromkeys(("launch", "summary", "files", "fault"), pl.String()), "reused": pl.Boolean()})


@dataclass(frozen=True)
class Processed:
    summary: str | None = None
    files: Sequence[tuple[str, Stored]] = ()
    fields: Record | None = None  # what `merge` returned
    fault: Record | None = None
    launch: str = ""  # the same for the same plan and input
    is_reused: bool = False


def launch_of(plan: str, record: Record) -> str:
    """Returns an id that is the same for the same plan and record, wherever the record's bytes are stored."""
    described = repr([(name, value) for name, value in record.items() if name not in (BLOB, OFFSET)])
    return digest(plan, described) + digest(described, plan)


def remember(folder: RunFolder, step: str, results: Mapping[int, Processed], pack: str) -> None:
    rows = []
    for result in results.values():
        files = [(name, file.blob or pack, file.offset, file.size, file.sha256) for name, file in result.files]
        fault = json.dumps(result.fault) if result.fault else None
        rows.append((result.launch, result.summary, json.dumps(files), fault, result.is_reused))
    folder.save_records(step + DONE_STREAM, pl.DataFrame(rows, _SCHEMA, orient="row"))


def recall(folder: RunFolder, earlier: RunFolder | None, step: str, key: str) -> dict[str, Processed]:
    """Returns, by launch, what succeeded in the earlier run, and all that this run's shards or attempts came to."""
    results = {}
    if earlier:
        for result in _stored(earlier, earlier.name_of(key)):
            if not result.fault:
                results[result.launch] = replace(result, is_reused=True)
    for result in _stored(folder, step):
        results[result.launch] = result
    return results


def _stored(folder: RunFolder, step: str) -> Iterator[Processed]:
    streams = [name + DONE_STREAM for name in (*folder.shards(step), step)]
    for stream in filter(folder.has_records, streams):
        for launch, summary, files_json, fault_json, is_reused in folder.records(stream).iter_rows():
            files = [(name, Stored(*file)) for name, *file in json.loads(files_json)]
            fault = json.loads(fault_json) if fault_json else None
            yield Processed(summary, files, fault=fault, launch=launch, is_reused=is_reused)
