"""Writes reference.md from the models that validate a definition. Run it with `make docs`."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from noeva_dagster.contracts.field import Field
from noeva_dagster.definition.actions import ACTIONS
from noeva_dagster.definition.descriptions import descriptions
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.step import Step
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.options import Options
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.steps.parse.layouts import Layout
from noeva_dagster.tasks.task import Task

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

Generated from the models that validate a definition (`make docs`). In Python the classes take the same options:
`Pipeline`, and an action's name in capitals, such as `Read`. [Definitions](definitions.md) explains placeholders,
paths and errors.
"""


def parts_of(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def row(model, name):
    field = model.model_fields[name]
    literals = [part for part in parts_of(field.annotation) if get_origin(part) is Literal]
    choices = [f"`{choice}`" for part in literals for choice in get_args(part)]
    meaning = " ".join(descriptions(model).get(name, "").split())
    if len(choices) > 1 and not all(choice in meaning for choice in choices):
        meaning += f" One of {', '.join(choices)}."
    default = "required" if field.is_required() else ""
    if not field.is_required() and field.default_factory is None and field.default is not None:
        default = f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
    return (
        "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{model.yaml_key(name)}`", default, meaning)) + " |"
    )


def section(title, model, shown, without=()):
    """Each map of options that the model holds follows it, the first time that it is met."""
    shown.add(model)
    names = [name for name in model.model_fields if name not in without]
    names.sort(key=lambda name: not model.model_fields[name].is_required())
    yield f"{title}\n\n{inspect.cleandoc(model.__doc__)}\n"
    if example := getattr(model, "example", None):
        yield f"```yaml\n- {example}\n```\n"
    if names:
        yield "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *(row(model, name) for name in names), ""])
    for name in names:
        for part in parts_of(model.model_fields[name].annotation):
            if (
                isinstance(part, type)
                and issubclass(part, Options)
                and not issubclass(part, Step)
                and part not in shown
            ):
                yield from section(f"### In `{model.yaml_key(name)}`", part, shown)


def functions():
    rows = (f"| `{function.signature}` | {function.meaning} |" for function in FUNCTIONS.values())
    introduction = "In formulas and in JSONLogic. A missing argument gives a missing result, unless it says otherwise."
    return "\n".join(["### Functions", "", introduction, "", "| Function | Gives |", "|---|---|", *rows, ""])


def reference():
    shown = set()
    sections = [INTRODUCTION, *section("## The pipeline", Pipeline, shown), *section("## Every step", Step, shown)]
    for name, action in sorted(ACTIONS.items(), key=lambda named: issubclass(named[1], Task)):
        base = Task if issubclass(action, Task) else Step
        if base not in shown:
            sections += section("## Every task", Task, shown, Step.model_fields)
        sections += section(f"## {name}", action, shown, base.model_fields)
        if name == "rules":
            sections.append(functions())
        if name == "parse":
            sections += section("### A layout", Layout, {*shown, ParseOptions, Field})
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
