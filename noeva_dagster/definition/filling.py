"""Fills the placeholders of a pipeline, and checks what can be known only then."""

from collections.abc import Mapping
from typing import TypeVar

from noeva_dagster.definition.flow_checks import (
    check_refusals,
)
from noeva_dagster.definition.hooks import VARIABLES, YIELDING_VARIABLES
from noeva_dagster.definition.params import Param, Profile
from noeva_dagster.definition.pipeline_options import PipelineOptions
from noeva_dagster.engine.memory import LEAST_LIMIT
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.mistakes import located
from noeva_dagster.model.options import byte_count
from noeva_dagster.tasks.task import Task

ANY_RUN = {"run_id": "00000000-0000-0000-0000-000000000000", "run_date": "2000-01-01", "pipeline_dir": "/"}
_DECIDED_AT_THE_START = ("enabled", "continue_on_error", "on_error")

AnyPipeline = TypeVar("AnyPipeline", bound=PipelineOptions)


def filled_pipeline(pipeline: AnyPipeline, params: Mapping[str, Param], run: Mapping[str, str]) -> AnyPipeline:
    values, steps = {**params, **run}, []
    outputs = {output: name for name, output in pipeline.captures.items()}
    for position, step in enumerate(pipeline.steps):
        with located("steps", position):
            usable = pipeline.captured_before(step.name) if outputs else {}
            for name in step.placeholders() & outputs.keys() - usable.keys():
                raise OptionError(f"`{name}` is captured by `{outputs[name]}`, which this step does not follow")
            for option in _DECIDED_AT_THE_START:
                if step.placeholders(option) & outputs.keys():
                    raise OptionError("is decided before the run, so it cannot hold a captured output", option)
            steps.append(step.filled(values, usable))
    for path, task in pipeline.hook_tasks():
        with located(*path):
            task.filled(values, [*VARIABLES, *YIELDING_VARIABLES, *outputs])
    profiles = {name: Profile() for name in pipeline.profiles}  # its params are settled
    bound = pipeline.filled(values).model_copy(update={"steps": steps, "params": params, "profiles": profiles})
    check_refusals(bound.graph, pipeline.dead_letters)
    alone = next((step for step in steps if isinstance(step, Task) and step.one_process), None)
    if alone and bound.max_parallel > 1:
        raise OptionError(f"must be 1, because `{alone.action}` steps share one process", "max_parallel")
    if bound.memory_limit and byte_count(bound.memory_limit) < byte_count(LEAST_LIMIT):
        raise OptionError(f"must be at least {LEAST_LIMIT}", "memory_limit")
    return bound
