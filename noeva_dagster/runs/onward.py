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
from noeva_dagster.runs.dues import is_remembered


def onward_of(
    source: str, written: Graph, bound: Graph, run: RunContext, position_of: Callable[[str], StepPosition]
) -> Onward:
    """`written` still shows the placeholders that `bound` has filled."""
    paths = list(_paths_from([bound.steps[source]], bound))
    keeping = _keeping_by_delivery(paths, written)

    def can_take_back(origin: str) -> bool:
        keepers = [bound.steps[name] for name, kinds in keeping.items() if kinds != {Keeping.LATEST}]
        deliveries = [step for step in keepers if isinstance(step, Delivery)]
        return all(step.can_take_back(origin, position_of(step.name), run) for step in deliveries)

    parsers = [step for step in _takers(source, bound) if isinstance(step, Parser)]
    return Onward(
        keeping=set().union(*keeping.values()),
        counts_copies=any(map(_counts_copies, paths)) and not bound.is_only_consulted(source),
        is_remembered=is_remembered(source, bound),
        readers=[partial(step.row_hashes, run=run) for step in parsers],
        can_take_back=can_take_back,
    )


def _keeping_by_delivery(paths: Sequence[Sequence[Step]], written: Graph) -> dict[str, set[Keeping]]:
    keeping: dict[str, set[Keeping]] = {}
    for source, *later in paths:
        if later and isinstance(later[-1], Delivery):
            placeholders = {name for step in later for name in written.steps[step.name].placeholders()}
            way = Way(takes_only_new(source), placeholders)
            keeping.setdefault(later[-1].name, set()).add(later[-1].keeping(way))
    return keeping


def _counts_copies(path: Sequence[Step]) -> bool:
    """Says whether the rows of a second identical file would count again at the end of this path."""
    end = path[-1]
    if not any(step.makes_rows for step in path):
        return False
    return not (isinstance(end, Delivery) and end.absorbs_copies(path))


def _paths_from(path: Sequence[Step], graph: Graph) -> Iterator[Sequence[Step]]:
    """Yields each way to a delivery or to a last step. A remembering step has rules of its own, and ends the search."""
    takers = _takers(path[-1].name, graph)
    if isinstance(path[-1], Delivery) or not takers:
        yield path
    for step in takers:
        if not isinstance(step, Remembering):
            yield from _paths_from([*path, step], graph)


def _takers(name: str, graph: Graph) -> list[Step]:
    return [step for step in graph.steps.values() if name in map(step_of, graph.inputs(step.name))]
