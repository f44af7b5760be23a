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
        files = context.source_files.items() if steps else ()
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
        return tuple(self._by_name.get(self._made_from.get(origin, ""), self._all))


class WritePlan:
    """`changes` has the change for each file that is to be delivered, by its position among the step's records."""

    def __init__(self, files: pl.DataFrame, delivered: Sequence[Output], terms: Terms, context: StepContext) -> None:
        self.files = files
        self.terms = terms
        self._context = context
        self._stored = {self._with_sources(output): output for output in delivered}
        self.delivered = list(self._stored)
        sources = Sources.of(context) if context.position.sourcing.new_files_from else Sources()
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
        self._going = [each for each in plan.removals if not self._is_dated_snapshot(each)]

    def _is_dated_snapshot(self, removal: Removal) -> bool:
        """Snapshots that are named by date, or by run, are meant to lie side by side."""
        return (
            removal.cause is Cause.SUPERSEDED and (removal.old.series or "") != self._context.position.sourcing.series
        )

    def _with_sources(self, output: Output) -> Output:
        """A home of format 2 knew only the arrival."""
        if output.sources is not None or not self._context.position.sourcing.new_files_from:
            return output
        versions = self._versions_by_arrival.get(output.arrival, {})
        own = [origin for origin, name in versions.items() if file_id_of(origin) == output.slot or name == output.name]
        return output._replace(sources=tuple(own or versions))

    @cached_property
    def _versions_by_arrival(self) -> dict[int, dict[str, str]]:
        versions: FileVersions = self._context.run.file_versions()
        found: dict[int, dict[str, str]] = defaultdict(dict)
        for version in versions:
            if version.has_arrived and version.step in self._context.position.sourcing.new_files_from:
                found[version.arrival][version.origin] = version.name
        return found

    def _is_own(self, old: Output) -> bool:
        run, position = self._context.run, self._context.position
        if old.arrival == run.arrival:
            return True
        if not position.sourcing.is_cumulative:
            return False
        if old.arrival > run.arrival:
            return run.rerun.is_replay  # it gives today's state, which stands for later arrivals too
        gives_whole_state = not (position.sourcing.only_new or self.terms.keeps_versions or self.terms.adds)
        return gives_whole_state and old.version_of is None and (old.series or "") == position.sourcing.series

    def _in_the_way(self) -> list[Output]:
        """Where everything that is sent is added, no output has a name to itself."""
        if self.terms.adds and self._context.position.sourcing.only_new:
            return [old for old in self.delivered if self._planner.cause_to_go(old)]
        return self.delivered

    def _wanted(self) -> list[Output]:
        context, files = self._context, self.files
        run = context.run
        sources = FileSources(context, context.position.sourcing.new_files_from)
        # An output that was numbered, or kept as a version, is made again under the name that it has now.
        moved = (old for old in self.delivered if old.version_of and self._planner.cause_to_go(old))
        names = {old.own_name: old.name for old in moved}
        has_counts = files.schema.get(RECORDS) == pl.Int64
        counts = files[RECORDS].to_list() if has_counts else [None] * files.height
        facts = zip(files["name"], files["sha256"], counts, files[ORIGIN].cast(pl.String), strict=True)
        return [
            Output(
                names.get(name, name),
                sha256,
                records,
                context.key,
                run.folder.run_id,
                run.arrival,
                sources.of(origin),
                file_id_of(origin),
                version_of=name if name in names else None,
                series=context.position.sourcing.series,
            )
            for name, sha256, records, origin in facts
        ]

    def take_out(self, positions: Collection[int]) -> dict[int, Change]:
        return {at: self.changes.pop(at) for at in positions}

    def with_action(self, action: Action) -> dict[int, Change]:
        return {at: change for at, change in self.changes.items() if change.action is action}

    @property
    def removals(self) -> list[Removal]:
        """Of files that may be there, and whose name no file of this run has."""
        going = [each for each in self._going if each.old.presence != Presence.COLLECTED]
        if not going:
            return []
        names = {change.new.name for change in self.changes.values()}
        return [each for each in going if each.old.name not in names]

    @property
    def going(self) -> list[Output]:
        return [each.old for each in self._going]

    @cached_property
    def by_name(self) -> dict[str, list[Output]]:
        """What may be there under each name: the last delivery, and any that was begun since."""
        found = defaultdict(list)
        for old in self._in_the_way():
            if old.presence != Presence.COLLECTED:
                found[old.name].append(old)
        return dict(found)

    def forms(self, name: str) -> set[str]:
        return {old.sha256 for old in self.by_name.get(name, ())}

    def as_stored(self, outputs: Collection[Output]) -> list[Output]:
        return [self._stored[output] for output in outputs]


def is_made_again(change: Change) -> bool:
    """Whether the old output stood for the same records, so that it goes whatever `if_exists` says."""
    return change.cause in _MADE_AGAIN


def is_unchanged(change: Change) -> bool:
    old = change.old
    return old is not None and old.sha256 == change.new.sha256 and old.presence == Presence.DELIVERED
