"""A pipeline's steps as an earlier run had them, as far as today's definition shows that."""

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import NamedInputs
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import OptionError
from noeva_dagster.state.run_folder import RunFolder


def graph_of_run(pipeline: Pipeline, folder: RunFolder) -> Graph:
    """Returns the graph without the steps that were added since the run, and with the names that the others had."""
    graph = pipeline.graph
    keys_then: dict[str, str] = (folder.inputs() or {}).get("keys", {})
    if not keys_then or keys_then.keys() == graph.steps.keys():
        return graph
    old_name_by_key = {key: name for name, key in keys_then.items()}
    keys_now = pipeline.step_keys(pipeline.home).by_name
    old_names = {name: old_name_by_key[keys_now[name]] for name in graph.steps if keys_now[name] in old_name_by_key}
    try:
        return Graph([_as_it_was(graph.steps[name], graph, old_names) for name in old_names])
    except OptionError:  # the others do not fit together without the new ones
        return graph


def _as_it_was(step: Step, graph: Graph, old_names: dict[str, str]) -> Step:
    changes: dict[str, object] = {}
    if isinstance(step, NamedInputs):
        for option in step.named_inputs:
            consulted = getattr(step, option)
            changes[option] = old_names.get(consulted, consulted)
    followed = list(dict.fromkeys(_streams_followed(step.name, graph, old_names)))
    changes |= {"name": old_names[step.name], "renamed_from": None, "depends": followed or "none"}
    return step.model_copy(update=changes)


def _streams_followed(name: str, graph: Graph, old_names: dict[str, str]) -> list[str]:
    """Returns them by their old names. A step that was added since gives way to the streams that it follows."""
    streams = []
    for stream in graph.streams_followed(name):
        step, dot, ending = stream.partition(".")
        if step in old_names:
            streams.append(old_names[step] + dot + ending)
        else:
            streams += _streams_followed(step, graph, old_names)
    return streams
