"""Follows the files of a source through the pipeline, to learn which doubts about them matter."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from noeva_dagster.definition.graph import Graph
from noeva_dagster.engine.onward import Keeping, Onward
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Delivery, Parser, Remembering, Way, takes_only_new
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Step
from noeva_dagster.model.records import step_of


def onward_of(
    source: str, written: Graph, bound: Graph, run: RunContext, position_of: Callable[[str], StepPosition]
) -> Onward:
    """`written` still shows the placeholders that `bound` has filled."""
    keeping: dict[str, set[Keeping]] = {}
    counts_copies = False
    for path in _paths_from([bound.steps[source]], bound):
        end = path[-1]
        way = Way(
            only_new=takes_only_new(path[0]),
            placeholders={name for step in path[1:] for name in written.steps[step.name].placeholders()},
        )
        if isinstance(end, Delivery):
            keeping.setdefault(end.name, set()).add(end.keeping(way))
        if any(step.makes_rows for step in path) and not bound.is_only_consulted(source):
            counts_copies |= not (isinstance(end, Delivery) and end.absorbs_copies(path))

    def can_take_back(origin: str) -> bool:
        steps = (bound.steps[name] for name, kinds in keeping.items() if kinds != {Keeping.LATEST})
        deliveries = (step for step in steps if isinstance(step, Delivery))
        return all(step.can_take_back(origin, position_of(step.name), run) for step in deliveries)

    parsers = (step for step in _takers(source, bound) if isinstance(step, Parser))
    return Onward(
        keeping={kind for kinds in keeping.values() for kind in kinds},
        counts_copies=counts_copies,
        is_remembered=any(isinstance(bound.steps[name], Remembering) for name in bound.downstream(source)),
        readers=[partial(step.row_hashes, run=run) for step in parsers],
        can_take_back=can_take_back,
    )


def _paths_from(path: Sequence[Step], graph: Graph) -> Iterator[Sequence[Step]]:
    """Each way to a delivery or to a last step. A remembering step has rules of its own, and ends the search."""
    takers = _takers(path[-1].name, graph)
    if isinstance(path[-1], Delivery) or not takers:
        yield path
    for step in takers:
        if not isinstance(step, Remembering):
            yield from _paths_from([*path, step], graph)


def _takers(name: str, graph: Graph) -> list[Step]:
    return [step for step in graph.steps.values() if name in map(step_of, graph.inputs(step.name))]
