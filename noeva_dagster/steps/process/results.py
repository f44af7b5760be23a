"""What a program made of each record, as frames in the order of the input."""

from collections.abc import Mapping

import polars as pl

from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.records import (
    BLOB,
    FILES,
    OFFSET,
    ORIGIN,
    ROW,
    SUMMARIZED,
    SUMMARY,
    branch_schema,
    digest,
    extra_file_fields,
    file_frame,
    file_record,
    from_dicts,
    identity_of,
    pick,
)
from noeva_dagster.model.refusals import refuse_each
from noeva_dagster.steps.process.reuse import Processed


def refusals(records: pl.DataFrame, results: Mapping[int, Processed]) -> pl.DataFrame:
    return refuse_each(records, {at: result.fault for at, result in sorted(results.items()) if result.fault})


def gathered(
    records: pl.DataFrame, results: Mapping[int, Processed], pack: str, step: str, unreached: int, merged: bool
) -> Outcome:
    positions = [at for at in sorted(results) if not results[at].fault]
    parents = records[pl.Series(positions, dtype=pl.UInt32)]
    passed = [results[at] for at in positions]
    if merged:
        fields = from_dicts([result.fields or {} for result in passed], {}, summarized=True)
        rows = fields.hstack(identity_of(parents))
    else:
        rows = parents.drop(BLOB, OFFSET, strict=False).with_columns(
            pl.Series(SUMMARY, [result.summary for result in passed], pl.String),
            pl.Series(FILES, [[name for name, _ in result.files] for result in passed], pl.List(pl.String)),
            pl.lit(True).alias(SUMMARIZED),
        )
    files = _produced(parents, passed, pack, step)
    figures = {"files_out": files.height}
    reused = sum(result.is_reused for result in passed)
    if reused:
        figures["not_launched_again"] = reused
    return Outcome(rows, [refusals(records, results)], files=files, unreached=unreached, figures=figures)


def _produced(parents: pl.DataFrame, passed: list[Processed], pack: str, step: str) -> pl.DataFrame:
    """A file's origin starts with its parent's, so its dead letters are closed when the parent is taken again."""
    carried = extra_file_fields(parents) if BLOB in parents.columns else []
    carried += branch_schema(parents)
    parent_rows = pick(parents, [ORIGIN, ROW, *carried]).iter_rows()
    files = []
    for (parent_origin, row, *values), result in zip(parent_rows, passed, strict=True):
        inherited = dict(zip(carried, values, strict=True))
        for name, file in result.files:
            origin = produced_origin(step, parent_origin, row, name, file.sha256)
            record = file_record(name, file.size, file.sha256, origin)
            files.append(record | {BLOB: file.blob or pack, OFFSET: file.offset, **inherited})
    return file_frame(files, {name: parents.schema[name] for name in carried})


def produced_origin(step: str, origin: str, row: int | None, name: str, sha256: str) -> str:
    return f"{origin}-{digest(step, str(row), name, sha256)}"
