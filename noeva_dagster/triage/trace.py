"""Where a record came from and where it went, looked for in every run that is still stored."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, nearest
from noeva_dagster.model.records import Record
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.triage.record_finder import RecordFinder
from noeva_dagster.triage.stored_run import StoredRun, identity_of
from noeva_dagster.triage.tracer import Trace, Tracer


def search(pipeline: Pipeline, text: str) -> Iterator[tuple[Tracer, Record]]:
    """Yields each record that has these words once, with a tracer for the latest run that had it."""
    met = set()
    for folder in pipeline.home.run_folders(pipeline.name):
        run = StoredRun(pipeline, folder)
        tracer = Tracer(run)
        for record in RecordFinder(run).with_words(text):
            if identity_of(record) not in met:
                met.add(identity_of(record))
                yield tracer, record


def trace(pipeline: Pipeline, where: Mapping[str, str], run_id: str | None, limit: int) -> list[Trace]:
    """Follows the records whose fields have these values.

    Without `run_id` it answers from the latest run that took such a record to its end, and adds the records that
    later runs took only part of the way.
    """
    known_fields: set[str] = set()
    stopped: dict[tuple[object, ...], Trace] = {}
    for folder in _folders_to_search(pipeline, run_id):
        run = StoredRun(pipeline, folder)
        finder = RecordFinder(run)
        tracer = Tracer(run)
        settled = []
        traces = (tracer.of(record) for record in finder.with_values(where) if not tracer.has_met(record))
        for found in islice(traces, limit):
            if tracer.is_settled(found):
                settled.append(found)
            else:
                stopped.setdefault(_key_across_runs(found), found)
        known_fields |= finder.fields_seen
        if settled:
            for found in settled:
                stopped.pop(_key_across_runs(found), None)
            return [*settled, *stopped.values()][:limit]

    unknown_fields = where.keys() - known_fields
    if known_fields and unknown_fields and not stopped:
        name = min(unknown_fields)
        raise NoevaError(f"no record has a field `{name}`; {nearest(name, sorted(known_fields))}")
    return list(stopped.values())[:limit]


def _folders_to_search(pipeline: Pipeline, run_id: str | None) -> Iterable[RunFolder]:
    home = pipeline.home
    if run_id:
        return [home.run_folder(pipeline.name, home.find_run(pipeline.name, run_id))]
    if not home.exists():
        return []
    return home.run_folders(pipeline.name)


def _key_across_runs(found: Trace) -> tuple[object, ...]:
    """Returns a value that is the same for a record in every run that read its file."""
    return found.file, found.row, found.line, *found.values.items()
