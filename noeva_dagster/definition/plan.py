"""What a definition does, apart from how it is described. A plan is plain JSON, and holds no variable's value."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import cut
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.model.records import digest

Plan = dict[str, Any]
_ORDERED = ("steps", "fields", "columns")  # maps whose order changes the result
_ORDER = "(order)"
_NOT_SET = "not set"


def step_plan(pipeline: Pipeline, step: Step) -> Plan:
    # As resolved, so that another way of writing the same `depends` is no change.
    plan = step.plan(pipeline.code_folder) | {"depends": pipeline.graph.streams_followed(step.name)}
    return _as_json(plan)


def plan_of(pipeline: Pipeline) -> Plan:
    steps = [step_plan(pipeline, step) for step in pipeline.steps]
    return _as_json(pipeline.header_plan()) | {"steps": steps}


def code_version(pipeline: Pipeline, step: Step) -> str:
    """Returns a fingerprint of the step's plan, the defaults of the params in it, and what it takes from the header."""
    plan = step_plan(pipeline, step)
    placeholders = names_in(json.dumps(plan, ensure_ascii=False))
    params = {name: default for name, default in pipeline.params.items() if name in placeholders}
    env = sorted(pipeline.env) if isinstance(step, ProgramStep) else False
    return fingerprint({"step": plan, "params": params, "env": env})


def fingerprint(plan: Plan) -> str:
    return digest(json.dumps(sorted(_entries(plan))))


def differences(old: Plan, new: Plan) -> list[str]:
    """Returns a line for each step that was removed or added, and for each other option that changed."""
    removed = _steps_only_in(old, new)
    added = _steps_only_in(new, old)
    lines = [f"step {name} ({action}): removed" for name, action in removed.items()]
    lines += [f"step {name} ({action}): added" for name, action in added.items()]

    already_told = tuple(f"steps.{name}." for name in removed | added)
    before = dict(_entries(old))
    after = dict(_entries(new))
    for key in before | after:
        was = before.get(key, _NOT_SET)
        now = after.get(key, _NOT_SET)
        if was == now or key.startswith(already_told):
            continue
        if key.endswith(_ORDER) and _same_order(was, now):
            continue
        lines.append(f"{key}: {cut(was, 500)} -> {cut(now, 500)}")
    return lines


def _steps_only_in(plan: Plan, other: Plan) -> dict[str, str]:
    """Returns the action of each step, by name, that the other plan lacks."""
    other_names = {step["name"] for step in other["steps"]}
    return {step["name"]: step["action"] for step in plan["steps"] if step["name"] not in other_names}


def _same_order(was: str, now: str) -> bool:
    """Tells whether the names that two JSON lists share stand in the same order in both."""
    if _NOT_SET in (was, now):
        return True
    old = json.loads(was)
    new = json.loads(now)
    return [name for name in old if name in new] == [name for name in new if name in old]


def _entries(plan: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields each option's path and its value as JSON, so that the order of options means nothing."""
    for key, value in plan.items():
        if key == "steps" and not prefix:
            value = {step["name"]: step for step in value}
        if isinstance(value, dict) and value:
            if key in _ORDERED:
                yield f"{prefix}{key} {_ORDER}", json.dumps(list(value), ensure_ascii=False)
            yield from _entries(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False, sort_keys=True)


def _as_json(plan: Plan) -> Plan:
    return dict(json.loads(json.dumps(plan, default=str)))
