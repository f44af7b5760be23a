from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, ClassVar, Literal

import polars as pl
from pydantic import PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Asking, Preflight, Remembering
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.keys import is_missing, key_of
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FILE, KEY, ORIGIN, ROW, Kind, Record, column, digest, fields_of, origin_of
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import CHECKPOINT, STEP, Shares
from noeva_dagster.steps.merge import rows as merge_rows
from noeva_dagster.steps.merge import tracing
from noeva_dagster.steps.merge.doubts import CHOICES, EMPTY_SOURCE, OTHER_FILES, Doubts
from noeva_dagster.steps.merge.sources import NO_ROWS, Missing, Share, SourceInput, alias_of


def _one_or_more_names(written: Any) -> str | list[str]:
    names = list(written) if isinstance(written, list | tuple) else [written]
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise OptionError("expected the name of a field, or a list of different names")
    return written if isinstance(written, str) else names


class Merge(Remembering, Preflight, Asking):
    """Joins the steps that it depends on by a key: a record is updated where it exists, and added where not.

    Each source sets only the fields it has. On a shared field the later source wins, unless its value is missing. The
    result is built from one snapshot for each source, kept between runs, so a source that is down or empty removes
    nothing. The step reports how many records were `added`, `changed` and `removed` since the last run.
    """

    action: Literal["merge"] = "merge"
    merge_key: Annotated[
        str | list[str], PlainValidator(_one_or_more_names, json_schema_input_type=str | list[str])
    ] = "id"
    """A field, or a list of them. A row that lacks one, or repeats a key within a file, is refused. Between one
    source's files the later wins."""
    missing: Missing = "keep"
    """For a row that its source no longer has. `drop` suits a source that sends everything each time. `drop_by_file`
    drops a row only when a newer file of its own name lacks it, and suits `only_new`. A row that became a dead letter
    keeps its last values in any case. Before it drops all the rows of an empty source, it asks."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    questions: ClassVar = {EMPTY_SOURCE: CHOICES, OTHER_FILES: CHOICES}
    example = "{name: catalogue, action: merge, depends: [products, prices], merge_key: sku, missing: drop}"
    field_references: ClassVar = {"merge_key": Reference.NAMES}

    @property
    def key_fields(self) -> list[str]:
        return [self.merge_key] if isinstance(self.merge_key, str) else self.merge_key

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run, shares = context.run, context.run.shares_of(self.name)
        checkpoint, between = shares.before(run.arrival)
        ids, _ = self._source_ids(context.position, run)
        tables, noted, refused, troubles = [], {}, [], {}
        doubts = Doubts(self.missing, self._origin(run), context)
        taken = filtered = merged = 0
        with ThreadPoolExecutor(1) as storing:
            stored = []
            for stream, source in ids.items():
                arrived, saved = (
                    SourceInput(stream, self.key_fields, self.missing, context),
                    f"{STEP}{CHECKPOINT}-{source}",
                )
                base = checkpoint if checkpoint and checkpoint.has_records(saved) else None
                old = base.scan(saved) if base else NO_ROWS.lazy()
                for folder in between:
                    old, base = Share.stored(folder, source, self.missing).added_to(old)[0].lazy(), None
                share = doubts.settled(stream, arrived, old)
                snapshot, lacking, dropped = share.added_to(old)
                unchanged = base if share.rows.is_empty() and dropped.is_empty() else None
                stored.append(storing.submit(self._store, run.folder, source, share, snapshot, unchanged))
                tables.append(snapshot.clone())
                noted[source] = {"alias": self._alias(stream), "missing": share.missing}
                refused += arrived.keyed.refused
                taken, filtered = taken + arrived.rows.height + lacking, filtered + dropped.height
                merged += arrived.keyed.merged
                if arrived.trouble and not (arrived.is_empty and dropped.height):
                    troubles[stream] = arrived.trouble
                    context.warn(f"`{stream}` keeps its whole snapshot: {arrived.trouble}")
            keys, positions, joined = merge_rows.aligned(tables)
            origin = pl.lit(self._origin(run), pl.Categorical).alias(ORIGIN)
            rows = merge_rows.combined(tables, positions).with_columns(keys, origin)
            last = shares.latest()
            figures = merge_rows.differences(last.records(STEP) if last and last.has_records(STEP) else NO_ROWS, rows)
            for each in stored:
                each.result()
        run.folder.save_note(self.name, {"sources": noted, "key": self.key_fields, "base": shares.version(run.arrival)})
        kept = {"snapshots_kept": troubles} if troubles else {}
        refused += doubts.refused
        taken += len(doubts.refused)
        return Outcome(rows, refused, filtered, joined + merged, records_in=taken, figures={**figures, **kept})

    def _store(
        self, folder: RunFolder, source: str, share: Share, snapshot: pl.DataFrame, unchanged: RunFolder | None
    ) -> None:
        name = f"{self.name}{CHECKPOINT}-{source}"
        if unchanged:
            folder.link(name, unchanged, f"{STEP}{CHECKPOINT}-{source}")
        else:
            folder.save_records(name, snapshot)
        for part, records in (("share", share.rows), ("spared", share.spared), ("corrected", share.corrected)):
            if records is snapshot:
                folder.link(f"{self.name}.{part}-{source}", folder, name)
            elif records.height:
                folder.save_records(f"{self.name}.{part}-{source}", records)

    def preflight(self, position: StepPosition, run: RunContext) -> None:
        if (new := self._source_ids(position, run)[1]) and not run.options.force:
            raise StepError(
                f"`{self.name}` would start empty for `{new}`, and forget the rows that it has from a source that is "
                "gone, or under another `merge_key`. If that source was renamed, give it `renamed_from`. To start "
                "empty, run once with --force"
            )

    def _source_ids(self, position: StepPosition, run: RunContext) -> tuple[dict[str, str], str | None]:
        """What each stream's snapshot is kept under, and any stream that starts empty beside one left over."""
        latest = run.shares_of(self.name).latest()
        known = latest.note(STEP).get("sources", {}) if latest else {}
        left, ids = {each["alias"]: source for source, each in known.items()}, {}
        for names in ({stream: [stream] for stream in position.lineages}, position.names.of_inputs):
            for stream, aliases in names.items():
                if stream not in ids and (alias := next(filter(left.get, map(self._alias, aliases)), None)):
                    ids[stream] = left.pop(alias)
        new = [stream for stream in position.lineages if stream not in ids]
        for stream in new:
            ids[stream] = digest(stream, *known) if self._alias(stream) in known else self._alias(stream)
        return {stream: ids[stream] for stream in position.lineages}, new[0] if new and left else None

    def is_outdated(self, run: RunContext) -> bool:
        base = run.rerun.earlier and run.rerun.earlier.note(self.name).get("base")
        return base != run.shares_of(self.name).version(run.arrival)

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        return {self._origin(run): SourceFile(run.key_of(self.name), "", replaces=True)}

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if folder.has_records(self.name):
            key_fields = tracing.key_fields_in(folder, self.name, self.key_fields)
            key = key_of([pl.Series([as_text(record.get(name))]) for name in key_fields])
            yield self.name, folder.scan(self.name).filter(pl.col(KEY).is_in(key.implode())).collect()

    def merged_rows(self, given: pl.LazyFrame, folder: RunFolder) -> pl.LazyFrame:
        key_fields = tracing.key_fields_in(folder, self.name, self.key_fields)
        return given.filter(~pl.struct(map(column, key_fields)).is_first_distinct())

    def provenance(self, record: Record, folder: RunFolder, streams: Sequence[str], shares: Shares) -> str:
        key_fields = tracing.key_fields_in(folder, self.name, self.key_fields)
        place_by_field: dict[str, str] = {}
        for source, stream in tracing.sources_in(folder, self.name, key_fields, streams).items():
            stored = f"{self.name}{CHECKPOINT}-{source}"
            if not folder.has_records(stored):
                continue
            row = folder.scan(stored).filter(pl.col(KEY) == record[KEY]).collect()
            if row.is_empty():
                continue
            for name in fields_of(row):
                if not is_missing(row[name])[0]:
                    place_by_field[name] = f"`{stream}` ({row[FILE][0]}, row {row[ROW][0]})"
        fields_by_place: dict[str, list[str]] = {}
        for name, place in place_by_field.items():
            fields_by_place.setdefault(place, []).append(name)
        return "merged: " + "; ".join(f"{', '.join(names)} from {place}" for place, names in fields_by_place.items())

    def _origin(self, run: RunContext) -> str:
        return origin_of(run.key_of(self.name), "", digest("merged"))

    def _alias(self, stream: str) -> str:
        return alias_of(stream, self.key_fields)
