"""Follows a record through the steps of one run, by what the run stored."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice

import polars as pl

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Delivery, Linked, Remembering
from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.model.branches import extended
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    BLOB,
    BRANCH,
    CATCH_STREAM,
    CORRECTED_STREAM,
    DEAD_STREAM,
    DESTINATION,
    DROPPED_STREAM,
    FILE,
    HELD_STREAM,
    HIDDEN,
    KEY,
    LINE,
    ORIGIN,
    PLACE,
    ROW,
    TEXT,
    WHY,
    Kind,
    Record,
    column,
    same_record,
    step_of,
)
from noeva_dagster.state.corrections import corrections_of
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.manifest import Output, all_outputs
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Shares
from noeva_dagster.state.tables import executions
from noeva_dagster.triage.as_it_was import graph_of_run

_MOST_MATCHES = 100_000  # in one stream


@dataclass(frozen=True)
class TraceStep:
    step: str
    what: str
    is_end: bool = False
    is_stop: bool = False  # the run did not take it further, so another may say where it is


@dataclass
class Trace:
    file: str
    line: int | None
    row: int | None
    values: dict[str, str]
    stops: list[TraceStep] = field(default_factory=list)
    run_id: str = ""

    def as_json(self) -> Record:
        stops = [{"step": stop.step, "what": stop.what, "is_end": stop.is_end} for stop in self.stops]
        return {"run_id": self.run_id, **asdict(self), "stops": stops}


class _CachingRunFolder(RunFolder):
    """Each stream is read once, however many records are followed."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.path)
        # Not `functools.cache`, whose cycle would keep each run's records in memory after its turn.
        self._scans: dict[str, pl.LazyFrame] = {}
        self._records: dict[str, pl.DataFrame] = {}

    def scan(self, stream: str) -> pl.LazyFrame:
        if stream not in self._scans:
            self._scans[stream] = super().scan(stream)
        return self._scans[stream]

    def records(self, stream: str) -> pl.DataFrame:
        if stream not in self._records:
            self._records[stream] = super().records(stream)
        return self._records[stream]


class Tracer:
    def __init__(self, pipeline: Pipeline, folder: RunFolder) -> None:
        self._graph, self._folder = graph_of_run(pipeline, folder), _CachingRunFolder(folder)
        self._pipeline, self._home = pipeline, pipeline.home
        self.run_id = folder.run_id
        giving = (name for name, step in self._graph.steps.items() if step.gives.is_records)
        self._streams = list(filter(folder.has_records, giving))
        self._met: set[tuple[object, ...]] = set()
        self._traced: set[tuple[object, ...]] = set()  # the records that earlier traces went through
        self.known_fields = set(PLACE)

    @cached_property
    def _fixes(self) -> dict[tuple[object, ...], Record]:
        return dict(_fixes_applied(self._pipeline, self._graph, self._folder))

    @cached_property
    def _letters(self) -> pl.DataFrame:
        letters = DeadLetters(self._home, self._pipeline.name).of_run(self.run_id)
        return letters.collect().rename({"file": FILE, "row": ROW, "line": LINE})

    def traces(self, where: Mapping[str, str]) -> Iterator[Trace]:
        return (self.of(found) for found in self._matches(where) if _identity(found) not in self._met)

    def of(self, found: Record) -> Trace:
        step, record = self._first_sight(found)
        values = {name: as_text(value) for name, value in record.items() if not name.startswith("_") or name == TEXT}
        stops = list(self._from(step, record))
        self._traced |= self._met
        return Trace(record[FILE], record.get(LINE), record[ROW], values, stops, self.run_id)

    def settled_traces(self, where: Mapping[str, str], limit: int) -> tuple[list[Trace], list[Trace]]:
        """Those that say where their record is, and those that only say how far this run took it."""
        settled: list[Trace] = []
        stopped: list[Trace] = []
        for each in islice(self.traces(where), limit):
            is_delivered = any(stop.step in self._deliveries and not stop.is_stop for stop in each.stops)
            is_stopped = any(stop.is_stop for stop in each.stops) or (self._has_failed and not is_delivered)
            (stopped if is_stopped else settled).append(each)
        return settled, stopped

    @cached_property
    def _has_failed(self) -> bool:
        (run,) = self._home.operations.runs(self._pipeline.name, executions.c.id == self.run_id)
        return bool(run["status"] in ("failure", "running"))

    @cached_property
    def _deliveries(self) -> dict[str, list[Output]]:
        """By step, what its destinations hold today."""
        outputs = list(all_outputs(self._home, self._pipeline.name))
        steps = (name for name, step in self._graph.steps.items() if isinstance(step, Delivery))
        return {name: [each for each in outputs if each.step == self._step_keys[name]] for name in steps}

    def holding(self, text: str) -> Iterator[Record]:
        """The rows and refused files that have these words in any field, whatever their case."""
        pattern = "(?i)" + r"\s+".join(map(pl.escape_regex, text.split()))
        for step in self._graph.steps:
            is_source = not self._graph.inputs(step)
            for stream in (step, step + DROPPED_STREAM) if is_source or self._graph.kind(step) is Kind.ROWS else ():
                if step in self._streams and self._folder.has_records(stream):
                    schema = (records := self._folder.scan(stream)).collect_schema()
                    names = [FILE] if BLOB in schema else [*_fields_in(schema), *{TEXT} & {*schema}]
                    texts = (plain_text(column(name), schema[name]) for name in names)
                    found = records.filter(pl.any_horizontal(False, *(each.str.contains(pattern) for each in texts)))
                    yield from found.head(_MOST_MATCHES).collect().iter_rows(named=True)
            if self._folder.has_records(step + DEAD_STREAM):
                yield from _letters_holding(self._letters.filter(step=step), text)

    def _matches(self, where: Mapping[str, str]) -> Iterator[Record]:
        for step in self._graph.steps:
            for stream in (step, step + DROPPED_STREAM):
                if self._folder.has_records(stream) and self._graph.kind(step).is_records:
                    schema = (records := self._folder.scan(stream)).collect_schema()
                    self.known_fields.update(_fields_in(schema))
                    if where.keys() <= schema.keys():
                        texts = {name: plain_text(column(name), schema[name]).str.strip_chars() for name in where}
                        found = records.filter(texts[name] == value for name, value in where.items())
                        yield from found.head(_MOST_MATCHES).collect().iter_rows(named=True)
            if not self._folder.has_records(step + DEAD_STREAM):
                continue
            for letter in self._letters.filter(step=step).iter_rows(named=True):
                self.known_fields.update(
                    record := read_json(letter["record"]) | {name: letter[name] for name in (*PLACE, ORIGIN, KEY)}
                )
                if all(as_text(record.get(name)).strip() == value for name, value in where.items()):
                    yield record

    def _first_sight(self, record: Record) -> tuple[str, Record]:
        for step in self._graph.steps:
            if step in self._streams and not (same := same_record(self._folder.scan(step), record)).is_empty():
                return step, same.row(0, named=True)
            if self._ending(step, record):
                return step, record
        raise AssertionError("a record that was found is somewhere")

    def _from(self, step: str, record: Record) -> Iterator[TraceStep]:
        self._met.add(_identity(record))
        yield from [ending] if (ending := self._ending(step, record)) else self._given_by(step, record)

    def _given_by(self, stream: str, record: Record) -> Iterator[TraceStep]:
        self._met.add(_identity(record))
        readers = [name for name in self._graph.steps if stream in self._graph.inputs(name)]
        yield TraceStep(step_of(stream), self._passage(stream, record) + self._since(stream, record), not readers)
        for name in readers:
            arriving = record
            if stream in branches_at(self._graph, name).meeting:
                arriving = record | {BRANCH: extended(record.get(BRANCH), stream)}
            if ending := self._ending(name, arriving):
                yield ending
            elif not self._folder.is_ok(name):
                report = self._folder.report(name)
                yield TraceStep(name, f"stopped here: {report.error}" if report else "did not run", True, is_stop=True)
            else:
                yield from self._through(name, arriving)

    def _since(self, stream: str, record: Record) -> str:
        """What the manifest says has become of a delivery."""
        step, outputs = self._graph.steps[step_of(stream)], self._deliveries.get(stream)
        if not (outputs and isinstance(step, Delivery)) or step.holds(record, outputs):
            return ""
        return ", and no longer there: a later run replaced or removed it"

    def _through(self, name: str, record: Record) -> Iterator[TraceStep]:
        step, caught = self._graph.steps[name], name + CATCH_STREAM
        if self._folder.has_records(caught) and not (same := same_record(self._folder.scan(caught), record)).is_empty():
            yield from self._given_by(caught, same.row(0, named=True))
        elif step.takes is Kind.FILES and step.gives is Kind.ROWS:
            is_own = pl.col(ORIGIN).cast(pl.String).str.starts_with(record[ORIGIN])
            made = self._folder.scan(name).select(is_own.sum()).collect().item()
            yield TraceStep(name, f"gave {made:,} rows; trace one by its fields", True)
        elif found := [
            (stream, each)
            for stream, records in self._successors(name, record)
            for each in records.iter_rows(named=True)
        ]:
            for stream, each in found:
                if isinstance(step, Remembering) and _identity(each) in self._traced:
                    yield TraceStep(
                        name, f"the same record as above, delivered once: {self._passage(stream, each)}", True
                    )
                else:
                    yield from self._given_by(stream, each)
        elif isinstance(step, Remembering) and not step.gives_all:
            yield TraceStep(name, f"not new: {self._provenance(step, record)}", True)
        else:
            yield TraceStep(name, "filtered", True)

    def _successors(self, name: str, record: Record) -> Iterator[tuple[str, pl.DataFrame]]:
        if isinstance(step := self._graph.steps[name], Linked):
            yield from step.successors(record, self._folder)
        elif self._folder.has_records(name):
            yield name, same_record(self._folder.scan(name), record)

    def _ending(self, step: str, record: Record) -> TraceStep | None:
        for letter in same_record(self._letters.lazy().filter(step=step), record).iter_rows(named=True):
            return TraceStep(step, f"dead letter {letter['id']} ({letter['state']}): {letter['message']}", True)
        if self._folder.has_records(step + HELD_STREAM):
            for key in same_record(self._folder.scan(step + HELD_STREAM), record)["statement"]:
                ending = self._ending(step, {ORIGIN: record[ORIGIN], KEY: key, ROW: None})
                return TraceStep(step, f"held with its statement: {ending.what if ending else 'discarded'}", True)
        if self._folder.has_records(step + DROPPED_STREAM):
            for why in same_record(self._folder.scan(step + DROPPED_STREAM), record)[WHY]:
                return TraceStep(step, f"filtered by {why}", True)
        return None

    def _passage(self, stream: str, record: Record) -> str:
        step = self._graph.steps[step_of(stream)]
        if stream.endswith(CATCH_STREAM):
            return f"caught: {record['error']}"
        if BLOB in record and step.takes is not Kind.NOTHING:
            return (
                f"delivered in {record['name']} to {record[DESTINATION]}"
                if DESTINATION in record
                else f"in {record['name']}"
            )
        if fixed := self._fixes.get((step.name, *_identity(record), record.get(BRANCH))):
            return "passed, corrected: " + ", ".join(f"{name}={change['new']}" for name, change in fixed.items())
        if not isinstance(step, Remembering):
            return step.passage(record) if isinstance(step, Linked) else "passed"
        return self._provenance(step, record)

    @cached_property
    def _step_keys(self) -> dict[str, str]:
        keys_then: dict[str, str] = (self._folder.inputs() or {}).get("keys", {})
        return self._pipeline.step_keys(self._home).by_name | keys_then

    def _provenance(self, step: Remembering, record: Record) -> str:
        shares = Shares(self._home, self._pipeline.name, self._step_keys[step.name])
        return step.provenance(record, self._folder, self._graph.inputs(step.name), shares)


def _fixes_applied(pipeline: Pipeline, graph: Graph, folder: RunFolder) -> Iterator[tuple[tuple[object, ...], Record]]:
    """By step and record, as they were when the run began."""
    operations = pipeline.home.operations
    if steps := [name for name in graph.steps if folder.has_records(name + CORRECTED_STREAM)]:
        (run,) = operations.runs(pipeline.name, executions.c.id == folder.run_id)
        changes = {
            each.first: each.changes for each in corrections_of(operations, pipeline.name, run["corrections_seen"])
        }
        for step in steps:
            for each in folder.records(step + CORRECTED_STREAM).iter_rows(named=True):
                yield (step, each[ORIGIN], each[KEY] or each["row"], each.get(BRANCH)), changes[each["correction"]]


def _letters_holding(letters: pl.DataFrame, text: str) -> Iterator[Record]:
    words = text.lower().split()
    # The JSON of a record has its fields' names too, so this only narrows the search.
    likely = pl.col("record").str.to_lowercase().str.contains(json_text(max(words, key=len))[1:-1], literal=True)
    for letter in letters.filter(likely).head(_MOST_MATCHES).iter_rows(named=True):
        record = read_json(letter["record"])
        if any(" ".join(words) in " ".join(as_text(value).lower().split()) for value in record.values()):
            yield record | {name: letter[name] for name in (*PLACE, ORIGIN, KEY)}


def _fields_in(schema: pl.Schema) -> list[str]:
    return [name for name in schema if name not in HIDDEN]


def _identity(record: Record) -> tuple[str, str | int | None]:
    return record[ORIGIN], record.get(KEY) or record[ROW]
