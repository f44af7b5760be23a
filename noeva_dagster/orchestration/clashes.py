"""Dagster refuses a whole code location for one repeated name, or one cycle. This finds the pipeline to blame."""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import DefinitionError
from noeva_dagster.orchestration import names


def clash(pipeline: Pipeline, others: Sequence[Pipeline]) -> DefinitionError | None:
    """Returns why the pipeline cannot be loaded beside the others, or None if it can."""
    problem = _repeated_name(pipeline, others) or _cycle(pipeline, others)
    return DefinitionError(problem) if problem else None


def _repeated_name(pipeline: Pipeline, others: Sequence[Pipeline]) -> str | None:
    uses = Counter(claimed_names(pipeline))
    for name, count in uses.items():
        if count > 1 or name == names.START_OP:
            return f"in Dagster, `{pipeline.name}` would use the name `{name}` twice; rename it or a step"
    for other in others:
        if dagster_name(other.name) == dagster_name(pipeline.name):
            return f"two pipelines are named `{pipeline.name}`: in {other.folder} and {pipeline.folder}"
        for name in claimed_names(other):
            if name in uses:
                return f"in Dagster, `{pipeline.name}` and `{other.name}` would both use the name `{name}`"
    return None


def _cycle(pipeline: Pipeline, others: Sequence[Pipeline]) -> str | None:
    if not any(step.upstream for step in pipeline.steps):
        return None
    dependencies = {}
    for owner in (*others, pipeline):
        for step in owner.steps:
            dependencies[names.asset_key(owner, step.name)] = names.keys_before(owner, step)
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        cycle = " -> ".join(key.to_user_string() for key in error.args[1])
        return f"`upstream` in `{pipeline.name}` makes a cycle: {cycle}"
    return None


def claimed_names(pipeline: Pipeline) -> Iterator[str]:
    """Yields the names that the pipeline takes in Dagster, where jobs, graphs and ops share one set of names."""
    yield names.job_name(pipeline)
    yield f"resources.{names.params_key(pipeline)}"
    for step in pipeline.steps:
        name = names.op_name(pipeline, step.name)
        yield from (name, f"{name}__step", f"{name}__split", f"{name}__shard")
