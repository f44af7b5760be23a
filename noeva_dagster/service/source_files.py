"""Each source file of a pipeline, with why it was taken or is waiting."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import NoevaError, cut, describe
from noeva_dagster.model.records import LISTING_STREAM
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import clock, outside_a_run, step_context
from noeva_dagster.steps.read.detector import Left, NewFileDetector
from noeva_dagster.steps.read.scan import SourceScan
from noeva_dagster.steps.read.step import Read


class SourceFileStatus(NamedTuple):
    step: str
    file: str
    state: str  # taken, waiting, ignored, or error
    why: str


def source_files(pipeline: Pipeline) -> Iterator[SourceFileStatus]:
    bound, run = outside_a_run(pipeline, Services())
    for step in bound.enabled_steps():
        if not isinstance(step, Read):
            continue
        try:
            yield from sorted(_SourceSurvey(step, step_context(step, bound, run)).statuses())
        except (NoevaError, OSError) as error:
            yield SourceFileStatus(step.name, "", "error", describe(error))


class _SourceSurvey:
    """Looks at the source of one `read` step as a run would, and takes nothing."""

    def __init__(self, step: Read, context: StepContext) -> None:
        self._step = step
        self._context = context
        self._detector = step.detector(context.run)
        self._originals = step.originals(context.run)

    def statuses(self) -> Iterator[SourceFileStatus]:
        with self._step.source(self._context) as source:
            scan = self._step.scan(source)
            new, left = self._detector.sort_out(scan.ready, source, self._originals)
        yield from self._passed_over(scan)
        yield from self._seen_before(left)
        yield from self._waiting([file.name for file in new])

    def _passed_over(self, scan: SourceScan) -> Iterator[SourceFileStatus]:
        for _, mail, why in scan.ignored_mails:
            title = f"{clock(mail.received)}, {mail.sender}: {cut(mail.subject, 80)}"
            yield self._status(title, "ignored", f"the mail {why}")
        for file in scan.temporary:
            yield self._status(file.name, "ignored", "a hidden or temporary name")
        for file in scan.unmatched:
            yield self._status(file.name, "ignored", "does not fit `match`")
        for file, old_enough_at in scan.young:
            yield self._status(file.name, "waiting", f"younger than `min_age` until {clock(old_enough_at)}")

    def _seen_before(self, files: Iterable[Left]) -> Iterator[SourceFileStatus]:
        ledger = self._step.detector(self._context.run).ledger  # read again, for the copies that have just been noted
        original_names = {version.origin: version.name for version in self._originals}
        for left in files:
            name = left.file.name
            entry = ledger[name]
            original = original_names.get(entry.origin, name)
            outlook = _what_comes_next(self._step, left, self._detector)
            if original == name:
                yield self._status(name, "taken", f"by run {entry.run_id[:8]} at {clock(entry.as_of)}{outlook}")
            elif entry.run_id:
                yield self._status(name, "ignored", f"a copy of {original} as run {entry.run_id[:8]} took it{outlook}")
            else:
                yield self._status(name, "ignored", f"a copy of {original}{outlook}")

    def _waiting(self, names: Iterable[str]) -> Iterator[SourceFileStatus]:
        tried_by = self._read_by_last_run()
        for name in names:
            yield self._status(name, "waiting", self._why_waiting(name, tried_by.get(name)))

    def _read_by_last_run(self) -> dict[str, str]:
        """Returns the id of the pipeline's last run for each file that it read."""
        run = self._context.run
        last_run = next(run.home.run_folders(run.pipeline), None)
        listing = self._step.name + LISTING_STREAM
        if last_run is None or not last_run.has_records(listing):
            return {}
        return dict.fromkeys(last_run.records(listing)["name"], last_run.run_id)

    def _why_waiting(self, name: str, tried_by: str | None) -> str:
        entry = self._detector.ledger.get(name)
        committed_by = entry.run_id if entry else None
        if tried_by and tried_by != committed_by:
            return f"run {tried_by[:8]} read it, and did not get it all the way"
        if entry and (name, entry.sha256) in self._detector.refused:
            return f"here again since run {entry.run_id[:8]} refused it"
        taken = self._detector.entries.get(name)
        if taken:
            return f"changed since run {taken.run_id[:8]} took it"
        return "new"

    def _status(self, file: str, state: str, why: str) -> SourceFileStatus:
        return SourceFileStatus(self._step.name, file, state, why)


def _what_comes_next(step: Read, left: Left, detector: NewFileDetector) -> str:
    """Returns a clause on what will become of a file that is not new, or an empty text."""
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
