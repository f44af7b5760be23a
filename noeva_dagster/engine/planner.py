"""Compares what a run wants to deliver with what a destination holds. `write` and `load` only carry the plan out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from noeva_dagster.engine.context import StepContext
from noeva_dagster.state.file_versions import Standing, mark_delivered, unmark_delivered
from noeva_dagster.state.manifest import Output, Presence
from noeva_dagster.state.refused_files import refused_files


class Action(Enum):
    ADD = auto()
    REPLACE = auto()
    LEAVE = auto()  # a later run's delivery stands in its way
    CLASH = auto()  # its name is that of an output which nothing takes away


class Cause(StrEnum):
    """Why a delivered output goes."""

    REMADE = "it was worked out again"
    TAKEN_AGAIN = "its files were taken again"
    WITHDRAWN = "its file was replaced or left out"
    SUPERSEDED = "its file has a newer snapshot"
    OVERWRITTEN = "the destination keeps the latest"


class Change(NamedTuple):
    action: Action
    new: Output
    old: Output | None = None
    cause: Cause | None = None


class Removal(NamedTuple):
    old: Output
    cause: Cause


@dataclass
class Plan:
    changes: list[Change]  # one for each wanted output, in their order
    removals: list[Removal]


@dataclass(frozen=True)
class Sources:
    """The file versions of a pipeline, as a delivery of one run finds them."""

    carried: Collection[str] = ()  # those whose records this run brings
    standings: Mapping[str, Standing] = field(default_factory=dict)

    @classmethod
    def of(cls, context: StepContext, unread: Collection[str] = ()) -> "Sources":
        run = context.run
        versions = run.file_versions()
        arriving = {origin for origin, file in context.source_files.items() if file.is_given and origin in versions}
        has_predecessors = not arriving.isdisjoint(versions.predecessors())
        refused = refused_files(run.home.operations, run.pipeline, run.folder) if has_predecessors else ()
        return cls(arriving.difference(unread), versions.standings(arriving=arriving, refused=refused))

    def is_withdrawn(self, origin: str) -> bool:
        return self.standings.get(origin, Standing.LIVE).is_withdrawn

    def is_superseded(self, origin: str) -> bool:
        return self.standings.get(origin) is Standing.SUPERSEDED


@dataclass(frozen=True)
class Planner:
    step: str  # its key
    arrival: int
    sources: Sources
    is_own: Callable[[Output], bool]  # whether this run makes the output again, if it is still to be made
    overwrites: bool  # an output takes the place of whatever has its name
    drops_superseded: bool = False  # a snapshot takes the place of the one before it under any name
    goes_back: bool = False  # it may replace what a later run delivered

    def plan(self, wanted: Sequence[Output], delivered: Iterable[Output]) -> Plan:
        outputs = list(delivered)
        holders = {old.name: old for old in outputs if old.presence == Presence.INTENDED}
        holders |= {old.name: old for old in outputs if old.presence == Presence.DELIVERED}
        changes = [self._change(new, holders.get(new.name)) for new in wanted]
        met = {change.old for change in changes}
        removals = []
        for old in outputs:
            cause = None if old in met else self.cause_to_go(old)
            if cause:
                removals.append(Removal(old, cause))
        return Plan(changes, removals)

    def cause_to_go(self, old: Output) -> Cause | None:
        """Nothing goes merely because its file has left the inbox."""
        if old.step != self.step:
            return None
        causes = {self._cause_for(origin, old) for origin in old.sources or ()}
        if causes == {Cause.WITHDRAWN}:
            return Cause.WITHDRAWN
        if self.is_own(old):
            return Cause.REMADE
        if not causes or None in causes:
            return None
        return Cause.SUPERSEDED if Cause.SUPERSEDED in causes else Cause.TAKEN_AGAIN

    def is_partly_remade(self, old: Output) -> bool:
        """Says whether this run has only some of the files behind it, so that keeping and removing both err."""
        return self.cause_to_go(old) is None and any(self._cause_for(origin, old) for origin in old.sources or ())

    def _cause_for(self, origin: str, old: Output) -> Cause | None:
        if self.sources.is_withdrawn(origin):
            return Cause.WITHDRAWN
        if origin in self.sources.carried:
            return None if self._is_later(old) else Cause.TAKEN_AGAIN
        if self.drops_superseded and self.sources.is_superseded(origin):
            return Cause.SUPERSEDED
        return None

    def _change(self, new: Output, old: Output | None) -> Change:
        if self.drops_superseded and self._is_superseded(new):
            return Change(Action.LEAVE, new, old)
        if old is None:
            return Change(Action.ADD, new)
        cause = self.cause_to_go(old)
        if cause:
            return Change(Action.REPLACE, new, old, cause)
        if self._is_later(old) and (self.overwrites or self._is_superseded(new)):
            return Change(Action.LEAVE, new, old)
        if self._is_superseded(old):
            return Change(Action.REPLACE, new, old, Cause.SUPERSEDED)
        if self.overwrites or self._is_superseded(new):
            return Change(Action.REPLACE, new, old, Cause.OVERWRITTEN)
        return Change(Action.CLASH, new, old)

    def _is_later(self, old: Output) -> bool:
        return old.arrival > self.arrival and not self.goes_back

    def _is_superseded(self, output: Output) -> bool:
        return bool(output.sources) and all(map(self.sources.is_superseded, output.sources or ()))


class DeliveryMark:
    """Once something of an arrival may be in a destination, its files are that arrival's whatever fails later."""

    def __init__(self, context: StepContext) -> None:
        self._run = context.run
        self._steps = context.position.sourcing.sound_steps()
        self._marked: list[str] = []

    def set(self) -> None:
        run = self._run
        self._marked = mark_delivered(run.home.operations, run.pipeline, run.arrival, self._steps)

    def take_back(self) -> None:
        """Nothing has left after all."""
        unmark_delivered(self._run.home.operations, self._run.pipeline, self._marked)
