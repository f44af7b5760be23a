"""Each source file of a pipeline, with why it was taken or is waiting."""

from collections.abc import Iterator
from typing import NamedTuple

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import clock, looking, outside_a_run
from noeva_dagster.steps.read.step import LISTING, Read


class SourceFile(NamedTuple):
    step: str
    file: str
    state: str  # taken, waiting, ignored, or error
    why: str


def source_files(pipeline: Pipeline) -> Iterator[SourceFile]:
    bound, run = outside_a_run(pipeline, Services())
    for step in bound.enabled_steps():
        if isinstance(step, Read):
            try:
                yield from sorted(SourceFile(step.name, *file) for file in _files(step, looking(step, bound, run)))
            except (NoevaError, OSError) as error:
                yield SourceFile(step.name, "", "error", describe(error))


def _files(step: Read, context: StepContext) -> Iterator[tuple[str, str, str]]:
    detector = step.detector(context.run)
    with step.source(context) as source:
        scan = step.scan(source)
        new = {file.name for file in detector.new(scan.ready, source)}
    yield from ((file.name, "ignored", "a hidden or temporary name") for file in scan.temporary)
    yield from ((file.name, "ignored", "does not fit `match`") for file in scan.unmatched)
    for file, old_enough_at in scan.young:
        yield file.name, "waiting", f"younger than `min_age` until {clock(old_enough_at)}"
    last = next(context.run.home.run_folders(context.run.pipeline), None)
    tried = set(last.records(step.name + LISTING)["name"]) if last and last.has_records(step.name + LISTING) else set()
    for name in (file.name for file in scan.ready):
        entry = detector.entries.get(name)
        if name not in new:
            again = "" if step.only_new else "; without `only_new`, every run reads it again"
            yield name, "taken", f"by run {entry and entry.run_id[:8]} at {entry and clock(entry.as_of)}{again}"
        elif last and name in tried and not (entry and entry.run_id == last.run_id):
            yield name, "waiting", f"run {last.run_id[:8]} read it, and did not get it all the way"
        else:
            yield name, "waiting", f"changed since run {entry.run_id[:8]} took it" if entry else "new"
