"""A run of some steps alone goes on from the records of the run before it."""

from collections.abc import Collection, Mapping
from typing import Any

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import NoevaError
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder

_ADVICE = "run the whole pipeline"


def borrow_records(
    pipeline: Pipeline, selected: Collection[str], inputs: Mapping[str, Any], folder: RunFolder, home: Home
) -> str | None:
    """The run that the records came from, if any were needed.

    Only the latest run will do: records from an older one could replace a later delivery.
    """
    graph = pipeline.graph
    needed = sorted({earlier for name in selected for earlier in graph.lineage(name)}.difference(selected))
    if not needed:
        return None
    if between := next((name for name in needed if set(graph.lineage(name)).intersection(selected)), None):
        raise NoevaError(f"`{between}` lies between the chosen steps, and its records would be stale; choose it too")
    earlier = next((run for run in home.run_folders(pipeline.name) if any(map(run.report, graph.steps))), None)
    if earlier is None:
        raise NoevaError(f"no earlier run holds the records of `{needed[0]}`; {_ADVICE}")
    for what in ("plan", "params"):
        if (earlier.inputs() or {}).get(what) != inputs[what]:
            raise NoevaError(f"the {what} changed since run {earlier.run_id}, whose records are needed; {_ADVICE}")
    if missing := next((name for name in needed if not earlier.has_records(name)), None):
        raise NoevaError(f"the last run, {earlier.run_id}, holds no records of `{missing}`; {_ADVICE}")
    for name in graph.steps:
        if name not in selected and not set(graph.lineage(name)).intersection(selected) and earlier.has_records(name):
            folder.borrow(name, earlier)
    return earlier.run_id
