"""What a program made of each record, so that a replay or a resume need not launch it again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.records import BLOB, OFFSET, Record, digest
from noeva_dagster.state.blobs import Stored
from noeva_dagster.state.run_folder import RunFolder

_STREAM = ".done"
_FILE = pl.Struct({"name": pl.String, "blob": pl.String, "offset": pl.Int64, "size": pl.Int64, "sha256": pl.String})
_SCHEMA = pl.Schema({"launch": pl.String(), "summary": pl.String(), "files": pl.List(_FILE)})


@dataclass(frozen=True)
class Processed:
    summary: str | None = None
    files: Sequence[tuple[str, Stored]] = ()
    fields: Record | None = None  # what `merge` returned
    fault: Record | None = None
    launch: str = ""  # the same for the same plan and input
    is_reused: bool = False


def launch_of(plan: str, record: Record) -> str:
    described = repr([item for item in record.items() if item[0] not in (BLOB, OFFSET)])
    return digest(plan, described) + digest(described, plan)


def remember(folder: RunFolder, step: str, results: Mapping[int, Processed], pack: str) -> None:
    done = [
        (
            result.launch,
            result.summary,
            [{"name": name, **file._asdict(), "blob": file.blob or pack} for name, file in result.files],
        )
        for result in results.values()
        if not result.fault
    ]
    folder.save_records(step + _STREAM, pl.DataFrame(done, _SCHEMA, orient="row"))


def recall(folder: RunFolder | None, step: str) -> dict[str, Processed]:
    if folder is None or not folder.has_records(step + _STREAM):
        return {}
    return {
        launch: Processed(
            summary, [(file.pop("name"), Stored(**file)) for file in files], launch=launch, is_reused=True
        )
        for launch, summary, files in folder.records(step + _STREAM).iter_rows()
    }
