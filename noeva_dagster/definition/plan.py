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


def step_plan(pipeline: Pipeline, step: Step) -> Plan:
    # As resolved, so that another way of writing the same `depends` is no change.
    plan = step.plan(pipeline.code_folder) | {"depends": pipeline.graph.streams_followed(step.name)}
    return _as_json(plan)


def plan_of(pipeline: Pipeline) -> Plan:
    steps = [step_plan(pipeline, step) for step in pipeline.steps]
    return _as_json(pipeline.header_plan()) | {"steps": steps}


def code_version(pipeline: Pipeline, step: Step) -> str:
    """Changes with the step's plan, the defaults of the params in it, and what it takes from the header."""
    plan = step_plan(pipeline, step)
    used = set(names_in(json.dumps(plan, ensure_ascii=False))) & pipeline.params.keys()
    shared = {
        "params": {name: pipeline.params[name] for name in used},
        "env": isinstance(step, ProgramStep) and sorted(pipeline.env),
    }
    return fingerprint({"step": plan, **shared})


def fingerprint(plan: Plan) -> str:
    return digest(json.dumps(sorted(_entries(plan))))


def differences(old: Plan, new: Plan) -> list[str]:
    before, after = (dict(_entries(plan)) for plan in (old, new))
    steps_before, steps_after = ({step["name"]: step["action"] for step in plan["steps"]} for plan in (old, new))
    lines = [f"step {name} ({action}): removed" for name, action in steps_before.items() if name not in steps_after]
    lines += [f"step {name} ({action}): added" for name, action in steps_after.items() if name not in steps_before]
    said = tuple(f"steps.{name}." for name in steps_before.keys() ^ steps_after.keys())
    for key in dict.fromkeys([*before, *after]):
        was, now = before.get(key, "not set"), after.get(key, "not set")
        if was != now and not key.startswith(said) and not (key.endswith(_ORDER) and _same_order(was, now)):
            lines.append(f"{key}: {cut(was, 500)} -> {cut(now, 500)}")
    return lines


def _same_order(was: str, now: str) -> bool:
    """Of the names that both have."""
    old, new = (list(json.loads(names if names.startswith("[") else "[]")) for names in (was, now))
    return [name for name in old if name in new] == [name for name in new if name in old]


def _entries(plan: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each option by its path, so that the order of options means nothing."""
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
