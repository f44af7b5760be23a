"""Each source file of a pipeline, with why it was taken or is waiting."""

from collections.abc import Iterator
from typing import NamedTuple

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import NoevaError, cut, describe
from noeva_dagster.model.records import LISTING_STREAM
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import clock, outside_a_run, step_context
from noeva_dagster.steps.read.detector import Left, NewFileDetector
from noeva_dagster.steps.read.step import Read


class SourceFileStatus(NamedTuple):
    step: str
    file: str
    state: str  # taken, waiting, ignored, or error
    why: str


def source_files(pipeline: Pipeline) -> Iterator[SourceFileStatus]:
    bound, run = outside_a_run(pipeline, Services())
    for step in bound.enabled_steps():
        if isinstance(step, Read):
            try:
                yield from sorted(
                    SourceFileStatus(step.name, *file) for file in _files(step, step_context(step, bound, run))
                )
            except (NoevaError, OSError) as error:
                yield SourceFileStatus(step.name, "", "error", describe(error))


def _files(step: Read, context: StepContext) -> Iterator[tuple[str, str, str]]:
    detector, originals = step.detector(context.run), step.originals(context.run)
    with step.source(context) as source:
        scan = step.scan(source)
        new, left = detector.sort_out(scan.ready, source, originals)
    entries = step.detector(context.run).ledger  # with the copies that have just been noted
    original_names = {version.origin: version.name for version in originals}
    for _, mail, why in scan.ignored_mails:
        yield f"{clock(mail.received)}, {mail.sender}: {cut(mail.subject, 80)}", "ignored", f"the mail {why}"
    yield from ((file.name, "ignored", "a hidden or temporary name") for file in scan.temporary)
    yield from ((file.name, "ignored", "does not fit `match`") for file in scan.unmatched)
    for file, old_enough_at in scan.young:
        yield file.name, "waiting", f"younger than `min_age` until {clock(old_enough_at)}"
    for each in left:
        took = entries[each.file.name]
        original = original_names.get(took.origin, each.file.name)
        if original != each.file.name:
            state, why = (
                "ignored",
                f"a copy of {original}" + (f" as run {took.run_id[:8]} took it" if took.run_id else ""),
            )
        else:
            state, why = "taken", f"by run {took.run_id[:8]} at {clock(took.as_of)}"
        yield each.file.name, state, why + _what_comes_next(step, each, detector)
    last = next(context.run.home.run_folders(context.run.pipeline), None)
    tried = (
        set(last.records(step.name + LISTING_STREAM)["name"])
        if last and last.has_records(step.name + LISTING_STREAM)
        else set()
    )
    for name in (file.name for file in new):
        entry = detector.ledger.get(name)
        if last and name in tried and not (entry and entry.run_id == last.run_id):
            yield name, "waiting", f"run {last.run_id[:8]} read it, and did not get it all the way"
        elif entry and (name, entry.sha256) in detector.refused:
            yield name, "waiting", f"here again since run {entry.run_id[:8]} refused it"
        else:
            taken = detector.entries.get(name)
            yield name, "waiting", f"changed since run {taken.run_id[:8]} took it" if taken else "new"


def _what_comes_next(step: Read, left: Left, detector: NewFileDetector) -> str:
    move = detector.unmoved.get((left.file.name, left.sha256))
    if move and move.next_folder:
        return f"; it is yet to be moved to {move.next_folder}"
    if not step.takes_only_new:
        return "; without `only_new`, every run reads it again"
    if move and move.is_refused and step.after and not step.after.refused:
        return "; it was refused, and `after` has no folder for that"
    if move:
        return "; it stays for the sake of another attachment or another `read` step"
    return "; the next run moves it" if step.clears_source else ""
