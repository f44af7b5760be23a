"""A pipeline's steps as an earlier run had them, as far as today's definition shows that."""

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import NamedInputs
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import OptionError
from noeva_dagster.state.run_folder import RunFolder


def graph_of_run(pipeline: Pipeline, folder: RunFolder) -> Graph:
    """Without the steps that were added since, and with the names that the others then had."""
    graph = pipeline.graph
    keys_then: dict[str, str] = (folder.inputs() or {}).get("keys", {})
    if not keys_then or keys_then.keys() == graph.steps.keys():
        return graph
    by_key = {key: name for name, key in keys_then.items()}
    keys_now = pipeline.step_keys(pipeline.home).by_name
    names = {name: by_key[keys_now[name]] for name in graph.steps if keys_now[name] in by_key}
    try:
        return Graph([_as_it_was(graph.steps[name], graph, names) for name in names])
    except OptionError:  # the others do not fit together without the new ones
        return graph


def _as_it_was(step: Step, graph: Graph, names: dict[str, str]) -> Step:
    tables = {option: getattr(step, option) for option in step.named_inputs} if isinstance(step, NamedInputs) else {}
    changes = {option: names.get(table, table) for option, table in tables.items()}
    followed = list(dict.fromkeys(_followed(step.name, graph, names)))
    return step.model_copy(
        update={**changes, "name": names[step.name], "renamed_from": None, "depends": followed or "none"}
    )


def _followed(name: str, graph: Graph, names: dict[str, str]) -> list[str]:
    found = []
    for stream in graph.streams_followed(name):
        step, dot, ending = stream.partition(".")
        found += [names[step] + dot + ending] if step in names else _followed(step, graph, names)
    return found
