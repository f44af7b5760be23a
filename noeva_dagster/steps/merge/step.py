from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
from noeva_dagster.state.shares import STEP, Shares
from noeva_dagster.steps.merge import rows as merge_rows
from noeva_dagster.steps.merge import tracing
from noeva_dagster.steps.merge.doubts import CHOICES, EMPTY_SOURCE, OTHER_FILES, Doubts
from noeva_dagster.steps.merge.sources import NO_ROWS, Missing, SourceInput, alias_of
from noeva_dagster.steps.merge.updates import EarlierArrivals, SourceUpdate, checkpoint_stream


def _one_or_more_names(written: Any) -> str | list[str]:
    names = list(written) if isinstance(written, list | tuple) else [written]
    are_names = all(isinstance(name, str) and name for name in names)
    if not names or not are_names or len(set(names)) < len(names):
        raise OptionError("expected the name of a field, or a list of different names")
    return written if isinstance(written, str) else names


@dataclass(frozen=True)
class _SourceIds:
    by_stream: dict[str, str]  # what each stream's state is stored under
    starting_empty: str | None  # a new stream, if the state of a source that is gone is left over beside it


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
        run = context.run
        shares = run.shares_of(self.name)
        with_checkpoints, since = shares.before(run.arrival)
        earlier = EarlierArrivals(with_checkpoints, since, self.missing)
        doubts = Doubts(self.missing, self._origin(run), context)
        updates: dict[str, SourceUpdate] = {}
        checkpoints = []
        # One thread stores each source while the others are worked on.
        with ThreadPoolExecutor(1) as thread:
            storing = []
            for stream, source in self._source_ids(context.position, run).by_stream.items():
                arrived = SourceInput(stream, self.key_fields, self.missing, context)
                update = earlier.updated(stream, source, arrived, doubts)
                updates[stream] = update
                checkpoints.append(update.addition.checkpoint.clone())
                storing.append(thread.submit(update.store, run.folder, self.name))
                if update.trouble:
                    context.warn(f"`{stream}` keeps its whole snapshot: {update.trouble}")
            alignment = merge_rows.aligned(checkpoints)
            origin = pl.lit(self._origin(run), pl.Categorical).alias(ORIGIN)
            rows = merge_rows.combined(checkpoints, alignment.positions).with_columns(alignment.keys, origin)
            differences = merge_rows.differences(_last_result(shares), rows)
            for future in storing:
                future.result()

        sources = {
            update.source: {"alias": self._alias(stream), "missing": update.share.missing}
            for stream, update in updates.items()
        }
        run.folder.save_note(
            self.name, {"sources": sources, "key": self.key_fields, "base": shares.version(run.arrival)}
        )
        return _outcome(rows, updates, doubts.refused, alignment.joined, differences)

    def preflight(self, position: StepPosition, run: RunContext) -> None:
        stream = self._source_ids(position, run).starting_empty
        if stream and not run.options.force:
            raise StepError(
                f"`{self.name}` would start empty for `{stream}`, and forget the rows that it has from a source that "
                "is gone, or under another `merge_key`. If that source was renamed, give it `renamed_from`. To start "
                "empty, run once with --force"
            )

    def _source_ids(self, position: StepPosition, run: RunContext) -> _SourceIds:
        latest = run.shares_of(self.name).latest()
        known = latest.note(STEP).get("sources", {}) if latest else {}
        ids = self._recognised(position, known)
        has_left_over = len(ids) < len(known)
        new = [stream for stream in position.lineages if stream not in ids]
        for stream in new:
            alias = self._alias(stream)
            ids[stream] = digest(stream, *known) if alias in known else alias
        in_order = {stream: ids[stream] for stream in position.lineages}
        return _SourceIds(in_order, starting_empty=new[0] if new and has_left_over else None)

    def _recognised(self, position: StepPosition, known: Mapping[str, Record]) -> dict[str, str]:
        """Pairs streams with the ids of the last run's sources, by today's names first and then by former ones."""
        unclaimed = {facts["alias"]: source for source, facts in known.items()}
        claims = [(stream, stream) for stream in position.lineages]
        for stream, names in position.names.of_inputs.items():
            claims += [(stream, name) for name in names]
        ids: dict[str, str] = {}
        for stream, name in claims:
            if stream not in ids and self._alias(name) in unclaimed:
                ids[stream] = unclaimed.pop(self._alias(name))
        return ids

    def is_outdated(self, run: RunContext) -> bool:
        earlier = run.rerun.earlier
        base = earlier.note(self.name).get("base") if earlier else None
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
            stored = checkpoint_stream(self.name, source)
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


def _last_result(shares: Shares) -> pl.DataFrame:
    last = shares.latest()
    return last.records(STEP) if last and last.has_records(STEP) else NO_ROWS


def _outcome(
    rows: pl.DataFrame,
    updates: Mapping[str, SourceUpdate],
    questions: Sequence[pl.DataFrame],
    joined: int,
    differences: Mapping[str, int],
) -> Outcome:
    """Accounts for every row. Those that only a checkpoint still has count as having come in, and so do questions."""
    refused: list[pl.DataFrame] = []
    records_in = len(questions)
    filtered = 0
    merged = joined
    for update in updates.values():
        refused += update.arrived.keyed.refused
        records_in += update.arrived.rows.height + update.addition.lacking
        filtered += update.addition.dropped.height
        merged += update.arrived.keyed.merged
    figures: Record = dict(differences)
    troubles = {stream: update.trouble for stream, update in updates.items() if update.trouble}
    if troubles:
        figures["snapshots_kept"] = troubles
    return Outcome(rows, [*refused, *questions], filtered, merged, records_in=records_in, figures=figures)
