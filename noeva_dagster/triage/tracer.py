"""Follows a record through the steps of one run, by what the run stored."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import polars as pl

from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.engine.protocols import Delivery, Linked, Remembering
from noeva_dagster.model.branches import extended
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    BLOB,
    BRANCH,
    CATCH_STREAM,
    DESTINATION,
    DROPPED_STREAM,
    FILE,
    HELD_STREAM,
    KEY,
    LINE,
    ORIGIN,
    ROW,
    TEXT,
    WHY,
    Kind,
    Record,
    same_record,
    step_of,
)
from noeva_dagster.triage.stored_run import RecordIdentity, StoredRun, identity_of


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


class Tracer:
    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._graph = run.graph
        self._folder = run.folder
        self.run_id = run.run_id
        self._met: set[RecordIdentity] = set()  # by any trace, the current one too
        self._met_earlier: set[RecordIdentity] = set()  # by the traces before the current one

    def of(self, found: Record) -> Trace:
        """Follows a record from the first step that had it, at whichever step it was found."""
        step, record = self._first_sight(found)
        values = {name: as_text(value) for name, value in record.items() if not name.startswith("_") or name == TEXT}
        self._met.add(identity_of(record))
        ending = self._ending(step, record)
        stops = [ending] if ending else list(self._onward_from(step, record))
        self._met_earlier |= self._met
        return Trace(record[FILE], record.get(LINE), record[ROW], values, stops, self.run_id)

    def has_met(self, record: Record) -> bool:
        """Tells whether an earlier trace went through this record."""
        return identity_of(record) in self._met

    def is_settled(self, trace: Trace) -> bool:
        """Tells whether the trace says where its record is, and not only how far this run took it."""
        if any(stop.is_stop for stop in trace.stops):
            return False
        is_delivered = any(stop.step in self._run.deliveries for stop in trace.stops)
        return is_delivered or not self._run.is_incomplete

    def _first_sight(self, record: Record) -> tuple[str, Record]:
        """Returns the first step that had the record, and the record as it was there."""
        for step in self._graph.steps:
            if step in self._run.steps_with_records:
                same = self._run.same_in(step, record)
                if same is not None:
                    return step, same
            if self._ending(step, record):
                return step, record
        raise AssertionError("a record that was found is somewhere")

    def _onward_from(self, stream: str, record: Record) -> Iterator[TraceStep]:
        """Follows a record of this stream into each step that reads the stream."""
        self._met.add(identity_of(record))
        readers = [name for name in self._graph.steps if stream in self._graph.inputs(name)]
        what = self._passage(stream, record)
        if self._is_no_longer_delivered(stream, record):
            what += ", and no longer there: a later run replaced or removed it"
        yield TraceStep(step_of(stream), what, is_end=not readers)

        for name in readers:
            arriving = record
            if stream in branches_at(self._graph, name).meeting:
                arriving = record | {BRANCH: extended(record.get(BRANCH), stream)}
            ending = self._ending(name, arriving)
            if ending:
                yield ending
            elif self._folder.is_ok(name):
                yield from self._through(name, arriving)
            else:
                report = self._folder.report(name)
                why = f"stopped here: {report.error}" if report else "did not run"
                yield TraceStep(name, why, is_end=True, is_stop=True)

    def _through(self, name: str, record: Record) -> Iterator[TraceStep]:
        """Follows a record that went into a step which ended well."""
        step = self._graph.steps[name]
        caught = self._run.same_in(name + CATCH_STREAM, record)
        if caught is not None:
            yield from self._onward_from(name + CATCH_STREAM, caught)
            return
        if step.takes is Kind.FILES and step.gives is Kind.ROWS:
            is_from_file = pl.col(ORIGIN).cast(pl.String).str.starts_with(record[ORIGIN])
            row_count = self._folder.scan(name).select(is_from_file.sum()).collect().item()
            yield TraceStep(name, f"gave {row_count:,} rows; trace one by its fields", is_end=True)
            return

        successors = list(self._successors(name, record))
        if not successors:
            yield TraceStep(name, self._why_not_passed(name, record), is_end=True)
        for stream, successor in successors:
            if isinstance(step, Remembering) and identity_of(successor) in self._met_earlier:
                what = f"the same record as above, delivered once: {self._passage(stream, successor)}"
                yield TraceStep(name, what, is_end=True)
            else:
                yield from self._onward_from(stream, successor)

    def _successors(self, name: str, record: Record) -> Iterator[tuple[str, Record]]:
        """Yields each record that the step made of this one, with the stream that it is in."""
        step = self._graph.steps[name]
        if isinstance(step, Linked):
            for stream, records in step.successors(record, self._folder):
                for successor in records.iter_rows(named=True):
                    yield stream, successor
        elif self._folder.has_records(name):
            for successor in same_record(self._folder.scan(name), record).iter_rows(named=True):
                yield name, successor

    def _ending(self, step: str, record: Record) -> TraceStep | None:
        """Returns the end of the trace if this step refused, held or dropped the record."""
        letters = same_record(self._run.letters.lazy().filter(step=step), record)
        if not letters.is_empty():
            letter = letters.row(0, named=True)
            return TraceStep(step, f"dead letter {letter['id']} ({letter['state']}): {letter['message']}", is_end=True)

        held = self._run.same_in(step + HELD_STREAM, record)
        if held is not None:
            statement = {ORIGIN: record[ORIGIN], KEY: held["statement"], ROW: None}
            statement_ending = self._ending(step, statement)
            why = statement_ending.what if statement_ending else "discarded"
            return TraceStep(step, f"held with its statement: {why}", is_end=True)

        dropped = self._run.same_in(step + DROPPED_STREAM, record)
        if dropped is not None:
            return TraceStep(step, f"filtered by {dropped[WHY]}", is_end=True)
        return None

    def _passage(self, stream: str, record: Record) -> str:
        """Says in words what the stream's step did with a record that it gave."""
        step = self._graph.steps[step_of(stream)]
        if stream.endswith(CATCH_STREAM):
            return f"caught: {record['error']}"
        if BLOB in record and step.takes is not Kind.NOTHING:
            if DESTINATION in record:
                return f"delivered in {record['name']} to {record[DESTINATION]}"
            return f"in {record['name']}"
        changes = self._run.fix_applied(step.name, record)
        if changes:
            return "passed, corrected: " + ", ".join(f"{name}={change['new']}" for name, change in changes.items())
        if isinstance(step, Remembering):
            return self._provenance(step, record)
        if isinstance(step, Linked):
            return step.passage(record)
        return "passed"

    def _why_not_passed(self, name: str, record: Record) -> str:
        step = self._graph.steps[name]
        if isinstance(step, Remembering) and not step.gives_all:
            return f"not new: {self._provenance(step, record)}"
        return "filtered"

    def _provenance(self, step: Remembering, record: Record) -> str:
        return step.provenance(record, self._folder, self._graph.inputs(step.name), self._run.shares_of(step.name))

    def _is_no_longer_delivered(self, stream: str, record: Record) -> bool:
        step = self._graph.steps[step_of(stream)]
        outputs = self._run.deliveries.get(stream)
        if not outputs or not isinstance(step, Delivery):
            return False
        return not step.holds(record, outputs)
