"""What a definition does, apart from how it is described."""

import json
from typing import Any

from noeva_dagster.actions.step import Step
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.records import digest


def step_plan(step: Step) -> dict[str, Any]:
    return {"name": step.name, "action": step.action} | step.as_written()


def plan_of(pipeline: Pipeline) -> dict[str, Any]:
    return pipeline.as_written() | {"steps": [step_plan(step) for step in pipeline.steps]}


def fingerprint(plan: dict[str, Any]) -> str:
    return digest(json.dumps(plan, default=str))
