"""What must hold of a pipeline as it is written, and with the params of each profile."""

import re

from noeva_dagster.definition.filling import ANY_RUN, filled_pipeline
from noeva_dagster.definition.flow_checks import (
    check_answers,
    check_deliveries,
    check_inflows,
)
from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.hooks import VARIABLES
from noeva_dagster.definition.pipeline_options import PipelineOptions
from noeva_dagster.definition.service import Trigger
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.mistakes import located
from noeva_dagster.model.placeholders import BUILT_IN
from noeva_dagster.steps.read.step import Read


def check_pipeline(pipeline: PipelineOptions) -> None:
    """Raises `OptionError` or pydantic's `ValidationError` at the first mistake."""
    _check_names(pipeline)
    if pipeline.handlers and pipeline.handler_on:
        raise OptionError("is another name for `handlers`; give one of them", "handler_on")
    if pipeline.trigger:
        _check_trigger(pipeline, pipeline.trigger)
    check_answers(pipeline.graph, pipeline.answers)
    check_inflows(pipeline.graph)
    check_deliveries(pipeline.graph)
    filled_pipeline(pipeline, pipeline.params, ANY_RUN)
    _check_profiles(pipeline)


def _check_names(pipeline: PipelineOptions) -> None:
    for name in pipeline.params:
        if name in BUILT_IN:
            raise OptionError(f"`{name}` cannot be the name of a param; it is built in", "params", name)
        if not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
            message = f"`{name}` cannot be the name of a param; use a letter or `_`, then those, digits or `-`"
            raise OptionError(message, "params", name)
    asset_names = {dagster_name(name) for name in pipeline.graph.steps}
    if pipeline.dead_letters and dagster_name(pipeline.dead_letters) in asset_names:
        raise OptionError(f"duplicate name: there is already a step `{pipeline.dead_letters}`", "dead_letters")
    for name, output in pipeline.captures.items():
        if output in (*pipeline.params, *BUILT_IN, *VARIABLES):
            raise pipeline.graph.mistake(name, f"`{output}` is a placeholder already", "output")


def _check_trigger(pipeline: PipelineOptions, trigger: Trigger) -> None:
    reads = [step.name for step in pipeline.steps if isinstance(step, Read)]
    for name in trigger.files:
        if name not in reads:
            raise OptionError(f"`{name}` is no `read` step; {nearest(name, reads)}", "trigger", "files")
    if trigger.expect_every and not pipeline.on_overdue:
        raise OptionError("alerts nobody without an `on_failure` hook", "trigger", "expect_every")


def _check_profiles(pipeline: PipelineOptions) -> None:
    for name, profile in pipeline.profiles.items():
        for param in profile.params:
            if param not in pipeline.params:
                message = f"the pipeline has no param `{param}`; {nearest(param, pipeline.params)}"
                raise OptionError(message, "profiles", name, "params", param)
        try:
            with located():
                filled_pipeline(pipeline, pipeline.params | profile.params, ANY_RUN)
        except OptionError as error:
            raise OptionError(f"with the profile `{name}`: {error}", *error.path) from None
