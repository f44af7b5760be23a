from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from noeva_dagster.actions import merge_rows
from noeva_dagster.actions.context import RunContext, StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.documents import read_json
from noeva_dagster.errors import StepError, nearest
from noeva_dagster.options import Text
from noeva_dagster.placeholders import as_text
from noeva_dagster.records import (
    CATCH_STREAM,
    FILE,
    IDENTITY,
    KEY,
    ORIGIN,
    ROW,
    Kind,
    Record,
    alike,
    digest,
    fields_of,
    origin_of,
)
from noeva_dagster.state.dead_letters import settle
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.tables import snapshots

_NO_ROWS = pl.DataFrame(schema={KEY: pl.String(), **IDENTITY})


@dataclass
class _Source:
    snapshot: pl.DataFrame
    arrived: int = 0  # rows of this run
    remembered: int = 0  # rows of the last snapshot that none of those replaced
    dropped: int = 0
    merged: int = 0
    refused: Sequence[pl.DataFrame] = field(default_factory=list)
    trouble: str | None = None  # why its whole snapshot is kept


class Merge(Step):
    """Joins the steps that it depends on by a key: a record is updated where it exists, and added where not.

    Each source sets only the fields it has. On a shared field the later source wins, unless its value is missing. The
    result is built from one snapshot for each source, kept between runs, so a source that is down or empty removes
    nothing. The step reports how many records were `added`, `changed` and `removed` since the last run.
    """

    action: Literal["merge"] = "merge"
    merge_key: Text = "id"
    """A row without it, or that repeats one within a file, is refused. Between one source's files the later wins."""
    missing: Literal["keep", "drop"] = "keep"
    """For a row that its source no longer has. One that became a dead letter keeps its last values in either case."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    remembers = True
    example = "{name: catalogue, action: merge, depends: [products, prices], merge_key: sku, missing: drop}"

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run, saved = (
            context.run,
            context.run.home.operations.find(snapshots, pipeline=context.run.pipeline, step=self.name),
        )
        last = run.home.run_folder(run.pipeline, saved[0]["run_id"]) if saved else None
        sources: dict[str, _Source] = {}
        with ThreadPoolExecutor(1) as storing:
            stored = []
            for stream in context.wiring.lineages:
                name = self._snapshot(stream)
                old = last.scan(name) if last and last.has_records(name) else _NO_ROWS.lazy()
                sources[stream] = source = self._source(stream, old, context)
                if last and last.has_records(name) and not source.arrived:
                    run.folder.link(name, last)
                else:
                    stored.append(storing.submit(run.folder.save_records, name, source.snapshot.clone()))
                if source.trouble:
                    context.warn(f"`{stream}` keeps its whole snapshot: {source.trouble}")
            tables = [source.snapshot for source in sources.values()]
            keys, positions, joined = merge_rows.aligned(tables)
            rows = merge_rows.combined(tables, positions).with_columns(
                keys, pl.lit(self._origin, pl.Categorical).alias(ORIGIN)
            )
            figures = merge_rows.differences(last.records(self.name) if last else _NO_ROWS, rows)
            for each in stored:
                each.result()
        kept = {stream: source.trouble for stream, source in sources.items() if source.trouble}
        return Outcome(
            rows,
            [part for source in sources.values() for part in source.refused],
            filtered=sum(source.dropped for source in sources.values()),
            merged=joined + sum(source.merged for source in sources.values()),
            records_in=sum(source.arrived + source.remembered for source in sources.values()),
            figures={**figures, **({"snapshots_kept": kept} if kept else {})},
        )

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        key, as_of = {"pipeline": run.pipeline, "step": self.name}, run.age.as_of.timestamp()
        if not any(row["as_of"] > as_of for row in operations.find(snapshots, **key)):
            run.folder.flush(self.name)
            operations.put(snapshots, key | {"run_id": run.folder.run_id, "as_of": as_of})
            if delivered:
                settle(operations, run.pipeline, run.folder.run_id, lambda: {self._origin: True})

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if folder.has_records(self.name):
            yield (
                self.name,
                folder.scan(self.name).filter(pl.col(KEY) == as_text(record.get(self.merge_key)).strip()).collect(),
            )

    def givers(self, folder: RunFolder, streams: Sequence[str], key: str) -> dict[str, tuple[str, Record]]:
        """For one record of that run: each field's source, and that source's row."""
        found: dict[str, tuple[str, Record]] = {}
        for stream in streams:
            row = folder.scan(self._snapshot(stream)).filter(pl.col(KEY) == key).collect()
            given = (name for name in fields_of(row) if row.height and not merge_rows.is_missing(row[name])[0])
            found |= {name: (stream, row.row(0, named=True)) for name in given}
        return found

    @property
    def _origin(self) -> str:
        return origin_of(self.name, "", digest("merged"))

    def _snapshot(self, stream: str) -> str:
        return f"{self.name}.snapshot-{digest(stream, self.merge_key)}"

    def _source(self, stream: str, old: pl.LazyFrame, context: StepContext) -> _Source:
        rows, trouble = context.inputs.get(stream), next(self._troubles(stream, context), None)
        if rows is None or rows.is_empty():
            kept = old.collect()
            return _Source(kept, remembered=kept.height, trouble=trouble or "it gave no rows")
        if self.merge_key not in (fields := fields_of(rows)) or rows.schema[self.merge_key].is_nested():
            raise StepError(
                f"`{stream}` has no single `{self.merge_key}` to merge by; {nearest(self.merge_key, fields)}"
            )
        new, old_keys = merge_rows.Keyed.of(rows, self.merge_key), old.select(KEY).collect().to_series()
        trouble = trouble or ("none of its rows has a key" if new.rows.is_empty() else None)
        gone = merge_rows.positions_in(old_keys, new.rows[KEY]).is_null() if len(old_keys) else old_keys.is_null()
        dropped = gone & (self.missing == "drop" and not trouble)
        if dropped.any():
            dropped &= ~old_keys.is_in(self._refused_keys(stream, rows.schema[self.merge_key], context).implode())
        snapshot = new.rows
        if (gone & ~dropped).any():
            kept = old.collect().filter(~dropped).select(pl.selectors.by_name(snapshot.columns, require_all=False))
            snapshot = merge_rows.latest_in_first_place(
                pl.concat(alike([snapshot.clear(), kept, snapshot]), how="diagonal")
            )
        return _Source(snapshot, rows.height, int(gone.sum()), int(dropped.sum()), new.merged, new.refused, trouble)

    def _troubles(self, stream: str, context: StepContext) -> Iterator[str]:
        reports = {name: context.run.folder.report(name) for name in context.wiring.lineages[stream]}
        for name, report in reports.items():
            if report is None:
                yield f"`{name}` did not run"
            elif report.error:
                yield f"`{name}` failed: {report.error}"
            for reason in (report and report.reasons) or ():
                if reason.code == "unreadable_file":
                    yield f"`{name}` refused {reason.examples[0]}: {reason.cause}"
            if report and report.dead_letters and (cut_short := self._cut_short(name, stream, context)):
                yield f"{cut_short} ends in a broken row, as if it was cut short"
            if report and report.figures.get("files_in") == 0:
                yield "no file was read"

    def _cut_short(self, step: str, stream: str, context: StepContext) -> str | None:
        ragged = context.run.folder.dead_letters(step).filter(code="ragged_row").select("file", "row").collect()
        if ragged.is_empty() or stream not in context.inputs:
            return None
        last = context.inputs[stream].group_by(file=pl.col(FILE).cast(pl.String)).agg(last=pl.col(ROW).max())
        at_the_end = ragged.join(last, on="file", how="left").filter(pl.col("row") > pl.col("last").fill_null(0))
        return next(iter(at_the_end["file"]), None)

    def _refused_keys(self, stream: str, dtype: pl.DataType, context: StepContext) -> pl.Series:
        folder, keys = context.run.folder, [pl.Series(KEY, [], pl.String)]
        for name in context.wiring.lineages[stream]:
            if (report := folder.report(name)) and report.dead_letters:
                records = folder.dead_letters(name).select("record").collect().to_series()
                keys.append(pl.Series([as_text(read_json(record).get(self.merge_key)) for record in records]))
            elif report and report.caught and self.merge_key in (caught := folder.records(name + CATCH_STREAM)).columns:
                keys.append(caught[self.merge_key].cast(pl.String))
        written = pl.concat(keys).str.strip_chars()
        return written.cast(dtype, strict=False).cast(pl.String) if dtype.is_numeric() else written
