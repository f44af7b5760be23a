"""What a `write` step wants its destination to hold, and what must change there."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Cause, Change, Planner, Removal, Sources
from noeva_dagster.model.records import ORIGIN, RECORDS, file_id_of, file_origin
from noeva_dagster.state.file_versions import FileVersions
from noeva_dagster.state.manifest import Output, Presence

_MADE_AGAIN = (Cause.REMADE, Cause.TAKEN_AGAIN, Cause.WITHDRAWN)


@dataclass(frozen=True)
class Terms:
    """How a destination takes what it is given."""

    adds: bool  # what is sent joins what was sent before
    overwrites: bool  # a file takes the place of whatever has its name
    keeps_versions: bool
    goes_back: bool  # it may replace what a later run delivered


class FileSources:
    """Which input files are behind each file that the step is given."""

    def __init__(self, context: StepContext, steps: Collection[str]) -> None:
        """`steps` are the keys of the `read` steps that matter."""
        self._names: dict[str, str] = {}  # by origin
        if steps:
            files = context.source_files.items()
            self._names = {origin: file.name for origin, file in files if file.is_given and file.step in steps}
        self._all = tuple(self._names)
        self._by_name = defaultdict(list)
        for origin, name in self._names.items():
            self._by_name[name].append(origin)
        self._made_from = context.position.sourcing.input_names() if self._names else {}

    def of(self, origin: str) -> tuple[str, ...]:
        if not self._names:
            return ()
        if file_origin(origin) in self._names:
            return (file_origin(origin),)
        input_name = self._made_from.get(origin, "")
        return tuple(self._by_name.get(input_name, self._all))


class WritePlan:
    """`changes` has the change for each file that is to be delivered, by its position among the step's records."""

    def __init__(self, files: pl.DataFrame, delivered: Sequence[Output], terms: Terms, context: StepContext) -> None:
        self.files = files
        self.terms = terms
        self._context = context
        self._sourcing = context.position.sourcing
        self._stored = {self._with_sources(output): output for output in delivered}
        self.delivered = list(self._stored)
        sources = Sources.of(context) if self._sourcing.new_files_from else Sources()
        self._planner = Planner(
            context.key,
            context.run.arrival,
            sources,
            self._is_own,
            terms.overwrites,
            drops_superseded=not (terms.adds or terms.keeps_versions),
            goes_back=terms.goes_back,
        )
        plan = self._planner.plan(self._wanted(), self._in_the_way())
        self.changes: dict[int, Change] = dict(enumerate(plan.changes))
        self._going = [removal for removal in plan.removals if not self._is_dated_snapshot(removal)]

    def _is_dated_snapshot(self, removal: Removal) -> bool:
        """Snapshots that are named by date, or by run, are meant to lie side by side."""
        return removal.cause is Cause.SUPERSEDED and not self._is_of_this_series(removal.old)

    def _is_of_this_series(self, old: Output) -> bool:
        return (old.series or "") == self._sourcing.series

    def _with_sources(self, output: Output) -> Output:
        """Fills in the files behind an output of a home of format 2, which knew only the arrival."""
        if output.sources is not None or not self._sourcing.new_files_from:
            return output
        names = self._versions_by_arrival.get(output.arrival, {})
        likely = [origin for origin, name in names.items() if file_id_of(origin) == output.slot or name == output.name]
        return output._replace(sources=tuple(likely or names))

    @cached_property
    def _versions_by_arrival(self) -> dict[int, dict[str, str]]:
        versions: FileVersions = self._context.run.file_versions()
        found: dict[int, dict[str, str]] = defaultdict(dict)
        for version in versions:
            if version.has_arrived and version.step in self._sourcing.new_files_from:
                found[version.arrival][version.origin] = version.name
        return found

    def _is_own(self, old: Output) -> bool:
        """Says whether this run makes the output again."""
        run = self._context.run
        if old.arrival == run.arrival:
            return True
        if not self._sourcing.is_cumulative:
            return False
        if old.arrival > run.arrival:
            return run.rerun.is_replay  # it gives today's state, which stands for later arrivals too
        gives_whole_state = not (self._sourcing.only_new or self.terms.keeps_versions or self.terms.adds)
        return gives_whole_state and old.version_of is None and self._is_of_this_series(old)

    def _in_the_way(self) -> list[Output]:
        """Where everything that is sent is added, no output has a name to itself."""
        if self.terms.adds and self._sourcing.only_new:
            return [old for old in self.delivered if self._planner.cause_to_go(old)]
        return self.delivered

    def _wanted(self) -> list[Output]:
        files = self.files
        run = self._context.run
        sources = FileSources(self._context, self._sourcing.new_files_from)
        # An output that was numbered, or kept as a version, is made again under the name that it has now.
        moved = (old for old in self.delivered if old.version_of and self._planner.cause_to_go(old))
        present_names = {old.own_name: old.name for old in moved}
        has_counts = files.schema.get(RECORDS) == pl.Int64
        counts = files[RECORDS].to_list() if has_counts else [None] * files.height
        origins = files[ORIGIN].cast(pl.String)
        wanted = []
        for name, sha256, records, origin in zip(files["name"], files["sha256"], counts, origins, strict=True):
            output = Output(
                present_names.get(name, name),
                sha256,
                records,
                self._context.key,
                run.folder.run_id,
                run.arrival,
                sources.of(origin),
                file_id_of(origin),
                version_of=name if name in present_names else None,
                series=self._sourcing.series,
            )
            wanted.append(output)
        return wanted

    def take_out(self, positions: Collection[int]) -> dict[int, Change]:
        return {at: self.changes.pop(at) for at in positions}

    def with_action(self, action: Action) -> dict[int, Change]:
        return {at: change for at, change in self.changes.items() if change.action is action}

    @property
    def removals(self) -> list[Removal]:
        """Lists the removals of files that may be there, and whose name no file of this run has."""
        going = [removal for removal in self._going if removal.old.presence != Presence.COLLECTED]
        if not going:
            return []
        names = {change.new.name for change in self.changes.values()}
        return [removal for removal in going if removal.old.name not in names]

    @property
    def going(self) -> list[Output]:
        return [removal.old for removal in self._going]

    @cached_property
    def by_name(self) -> dict[str, list[Output]]:
        """Maps each name to what may be there under it: the last delivery, and any that was begun since."""
        found = defaultdict(list)
        for old in self._in_the_way():
            if old.presence != Presence.COLLECTED:
                found[old.name].append(old)
        return dict(found)

    def forms(self, name: str) -> set[str]:
        """Returns the SHA-256 of all that may be there under a name."""
        return {old.sha256 for old in self.by_name.get(name, ())}

    def as_stored(self, outputs: Collection[Output]) -> list[Output]:
        return [self._stored[output] for output in outputs]


def is_made_again(change: Change) -> bool:
    """Says whether the old output stood for the same records, so that it goes whatever `if_exists` says."""
    return change.cause in _MADE_AGAIN


def is_unchanged(change: Change) -> bool:
    old = change.old
    return old is not None and old.sha256 == change.new.sha256 and old.presence == Presence.DELIVERED
