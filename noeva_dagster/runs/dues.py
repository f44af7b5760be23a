"""What is due in a pipeline, as its definition is today."""

from collections.abc import Sequence

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import FileSource, Remembering, takes_only_new
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.due import Due, Dues


def what_is_due(pipeline: Pipeline, corrections: Sequence[Correction], looks_for_damage: bool = False) -> list[Due]:
    graph, keys = pipeline.graph, pipeline.step_keys(pipeline.home).by_name
    remembering = [keys[name] for name, step in graph.steps.items() if isinstance(step, Remembering)]
    after_state = list(filter(graph.shows_state, graph.steps))
    dues = Dues(pipeline.home, pipeline.name, corrections, after_state)
    found = dues.all([keys[name] for name in once_only_sources(graph)], remembering)
    return [*found, *dues.of_damage(remembering)] if looks_for_damage else found


def once_only_sources(graph: Graph) -> list[str]:
    """The `read` steps for whose files no later run makes up, since it leaves them or adds to what they gave."""
    sources = (name for name, step in graph.steps.items() if isinstance(step, FileSource))
    return [name for name in sources if takes_only_new(graph.steps[name]) or is_remembered(name, graph)]


def is_remembered(source: str, graph: Graph) -> bool:
    return any(isinstance(graph.steps[name], Remembering) for name in graph.downstream(source))
