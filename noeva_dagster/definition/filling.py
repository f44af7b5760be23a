"""Fills the placeholders of a pipeline, and checks what can be known only then."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from noeva_dagster.definition.flow_checks import (
    check_refusals,
)
from noeva_dagster.definition.hooks import VARIABLES, YIELDING_VARIABLES
from noeva_dagster.definition.params import Param, Profile
from noeva_dagster.definition.pipeline_options import PipelineOptions
from noeva_dagster.engine.memory import LEAST_LIMIT
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.mistakes import located
from noeva_dagster.model.options import byte_count
from noeva_dagster.tasks.task import Task

# Stands in for a run's built-in placeholders while a definition is only checked.
ANY_RUN = {"run_id": "00000000-0000-0000-0000-000000000000", "run_date": "2000-01-01", "pipeline_dir": "/"}
_DECIDED_AT_THE_START = ("enabled", "continue_on_error", "on_error")

AnyPipeline = TypeVar("AnyPipeline", bound=PipelineOptions)


def filled_pipeline(pipeline: AnyPipeline, params: Mapping[str, Param], run: Mapping[str, str]) -> AnyPipeline:
    """Returns a copy with these params and the run's built-in values. An option that needs a task's output waits."""
    values = {**params, **run}
    capturers = {output: task for task, output in pipeline.captures.items()}

    steps = []
    for position, step in enumerate(pipeline.steps):
        usable = pipeline.captured_before(step.name) if capturers else {}
        with located("steps", position):
            _check_use_of_outputs(step, capturers, usable)
            steps.append(step.filled(values, later=usable))

    # Hooks are only checked here. They are filled when they run.
    for path, task in pipeline.hook_tasks():
        with located(*path):
            task.filled(values, later=[*VARIABLES, *YIELDING_VARIABLES, *capturers])

    profiles = {name: Profile() for name in pipeline.profiles}  # the params are settled, so only the names are left
    filled = pipeline.filled(values).model_copy(update={"steps": steps, "params": params, "profiles": profiles})
    check_refusals(filled.graph, pipeline.dead_letters)
    _check_limits(filled)
    return filled


def _check_use_of_outputs(step: Step, capturers: Mapping[str, str], usable: Collection[str]) -> None:
    """`capturers` has the task that captures each output, and `usable` the outputs that come before this step."""
    for name in sorted(step.placeholders()):
        if name in capturers and name not in usable:
            raise OptionError(f"`{name}` is captured by `{capturers[name]}`, which this step does not follow")
    for option in _DECIDED_AT_THE_START:
        if step.placeholders(option) & capturers.keys():
            raise OptionError("is decided before the run, so it cannot hold a captured output", option)


def _check_limits(pipeline: PipelineOptions) -> None:
    for step in pipeline.steps:
        if isinstance(step, Task) and step.one_process and pipeline.max_parallel > 1:
            raise OptionError(f"must be 1, because `{step.action}` steps share one process", "max_parallel")
    if pipeline.memory_limit and byte_count(pipeline.memory_limit) < byte_count(LEAST_LIMIT):
        raise OptionError(f"must be at least {LEAST_LIMIT}", "memory_limit")
