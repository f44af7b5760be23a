"""Where a record came from, and where it went, from what a run stored."""

from collections.abc import Iterator, Mapping

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, nearest
from noeva_dagster.model.records import (
    Record,
)
from noeva_dagster.triage.tracer import Trace, Tracer, _identity


def search(pipeline: Pipeline, text: str) -> Iterator[tuple[Tracer, Record]]:
    """In every kept run, the latest first. Each record comes once, from the latest run that had it."""
    met = set()
    for folder in pipeline.home.run_folders(pipeline.name):
        for record in (tracer := Tracer(pipeline, folder)).holding(text):
            if _identity(record) not in met:
                met.add(_identity(record))
                yield tracer, record


def trace(pipeline: Pipeline, where: Mapping[str, str], run_id: str | None, limit: int) -> list[Trace]:
    """In that run; or in the latest one that took such a record to its end, with those that later runs stopped."""
    home = pipeline.home
    folders = [home.run_folder(pipeline.name, home.find_run(pipeline.name, run_id))] if run_id else None
    known: set[str] = set()
    found: dict[tuple[object, ...], Trace] = {}
    for folder in folders or (home.run_folders(pipeline.name) if home.exists() else ()):
        tracer = Tracer(pipeline, folder)
        settled, stopped = tracer.settled_traces(where, limit)
        known |= tracer.known_fields
        for each in stopped:
            found.setdefault(_what_it_says(each), each)
        if settled:
            places = set(map(_what_it_says, settled))
            return [*settled, *(each for place, each in found.items() if place not in places)][:limit]
    unknown = sorted(where.keys() - known) if known and not found else []
    if unknown:
        raise NoevaError(f"no record has a field `{unknown[0]}`; {nearest(unknown[0], sorted(known))}")
    return list(found.values())[:limit]


def _what_it_says(each: Trace) -> tuple[object, ...]:
    """The same for a record in every run that read its file."""
    return each.file, each.row, each.line, *each.values.items()
