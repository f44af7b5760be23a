"""Where the branches of one record meet again. It follows from the graph alone, so no record is looked at."""

from collections.abc import Mapping
from dataclasses import dataclass

from noeva_dagster.definition.graph import Graph
from noeva_dagster.engine.protocols import StartsRecords, part_of
from noeva_dagster.model.branches import Branches, extended
from noeva_dagster.model.records import CATCH_STREAM, FILES_STREAM


@dataclass(frozen=True)
class _Source:
    """Where records got their identity. Two records with different sources are never the same."""

    stream: str
    tables: tuple[str, ...] = ()  # the part of its files that each parser on the way took


@dataclass(frozen=True)
class _Flow:
    """What a stream may hold."""

    sources: frozenset[_Source]
    branches: frozenset[str | None]  # None stands for the records that have passed no meeting


def branches_at(graph: Graph, name: str) -> Branches:
    flows: dict[str, _Flow] = {}
    for earlier in graph.lineage(name):
        flows |= _outputs(graph, earlier, flows)
    inputs = {stream: flows[stream] for stream in graph.inputs(name)}
    possible = [branch for branch in _joined(inputs).branches if branch is not None]
    return Branches(meeting=_meeting(inputs), possible=frozenset(possible))


def _meeting(inputs: Mapping[str, _Flow]) -> list[str]:
    """Returns the streams that share a source with another one."""
    meeting = []
    for stream, flow in inputs.items():
        others = [other for name, other in inputs.items() if name != stream]
        if any(flow.sources & other.sources for other in others):
            meeting.append(stream)
    return meeting


def _joined(inputs: Mapping[str, _Flow]) -> _Flow:
    """Returns what a step with these inputs receives."""
    meeting = _meeting(inputs)
    sources: set[_Source] = set()
    branches: set[str | None] = set()
    for stream, flow in inputs.items():
        sources.update(flow.sources)
        if stream in meeting:
            branches.update(extended(branch, stream) for branch in flow.branches)
        else:
            branches.update(flow.branches)
    return _Flow(frozenset(sources), frozenset(branches))


def _outputs(graph: Graph, name: str, flows: Mapping[str, _Flow]) -> dict[str, _Flow]:
    """Returns each stream that this step can give. `flows` has those of the steps before it."""
    step = graph.steps[name]
    received = _joined({stream: flows[stream] for stream in graph.inputs(name)})
    if step.makes_rows:
        tables = (_Source(source.stream, (*source.tables, part_of(step))) for source in received.sources)
        received = _Flow(frozenset(tables), received.branches)

    passed = received
    if isinstance(step, StartsRecords) or not graph.inputs(name):
        passed = _Flow(frozenset({_Source(name)}), frozenset({None}))
    # The files that a program makes are new records, which stay on the branch of the record that they came of.
    files = _Flow(frozenset({_Source(name + FILES_STREAM)}), received.branches)
    return {name: passed, name + CATCH_STREAM: received, name + FILES_STREAM: files}
