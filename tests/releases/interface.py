"""What the installed product offers. `promised.py` chooses the part of it that a release is held to.

Each subject, such as `python run()` or `yaml steps[read].auth`, has a sorted list of facts:

    name        an argument, key, flag or member
    name=value  one of its choices
    name@0      its position
    name!       it must be given

No fact names a module or a class that is not public, so those are free to move.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir
from enum import Enum
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_type_hints
from unittest.mock import patch

import click
import dagster as dg
from click.testing import CliRunner
from pydantic import BaseModel

import noeva_dagster
from noeva_dagster.console.app import console_app
from noeva_dagster.console.workspace import Workspace

# It refuses a row and then fails, so that there is a dead letter to list and an error in the summary.
PROBE = """
name: the-probe
params: {to: out}
dead_letters: refused
schedule: "@daily"
trigger: {files: files}
steps:
  - {name: files, action: read, files: {a.csv: "id,n\\n1,1\\n2,?\\n"}}
  - {name: rows, action: parse, format: csv}
  - {name: checked, action: validate, fields: {id: text, n: integer}}
  - {name: merged, action: merge}
  - {name: ruled, action: rules, rules: [{name: some, filter: {var: n}}]}
  - {name: made, action: serialize, format: csv}
  - {name: sent-out, action: write, to: "{{to}}"}
  - {name: failing, command: exit 1, depends: none}
"""


def interface():
    found = defaultdict(set)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NOEVA_", "DAGSTER_"))}
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, environment | {"DAGSTER_HOME": str(Path(folder, "dagster"))}, clear=True),
    ):
        Path("dagster").mkdir()
        Path("dagster/dagster.yaml").write_text("telemetry: {enabled: false}")
        Path("pipeline.yaml").write_text(PROBE)
        for part in (python_names(), definition_keys(), commands(cli()), routes(), dagster_names(), what_runs_give()):
            for subject, facts in part:
                found[subject].update(facts)
    return {subject: sorted(facts) for subject, facts in sorted(found.items())}


def breaks(released, now):
    """What would fail for someone who relies on `released`. A new subject may require what it likes."""
    for subject, facts in released.items():
        if subject not in now:
            yield f"{subject} is gone"
            continue
        for fact in sorted(set(facts) - set(now[subject])):
            if placed := re.fullmatch(r"(.+)@([0-9]+)", fact):
                yield f"{subject}: `{placed[1]}` is no longer at position {placed[2]}"
            elif not fact.endswith("!"):
                yield f"{subject}: `{fact}` is gone"
        for fact in sorted(set(now[subject]) - set(facts)):
            if fact.endswith("!"):
                yield f"{subject}: `{fact[:-1]}` is now required"


def python_names():
    public = {name: getattr(noeva_dagster, name) for name in noeva_dagster.__all__}
    classes = {name: thing for name, thing in public.items() if inspect.isclass(thing)}
    for name in public.keys() - classes.keys():
        yield f"python {name}()", arguments(public[name])

    bases = classes | {"ValueError": ValueError}
    for name, cls in classes.items():
        yield f"python {name}", [f"base={of}" for of, base in bases.items() if base in cls.__mro__[1:]]
        yield from members(name, cls)
        if issubclass(cls, BaseModel):
            fields = cls.model_fields
            yield f"python {name}()", [*fields, *(f"{key}!" for key in fields if fields[key].is_required())]
        elif not issubclass(cls, Enum | Exception):
            yield f"python {name}()", arguments(cls)

    # Nobody imports these classes, but an action is handed their objects.
    context = get_type_hints(noeva_dagster.Step.run)["context"]
    run = get_type_hints(context)["run"]
    yield from members("context", context)
    yield from members("context.run", run)
    yield from members("context.run.secrets", get_type_hints(run)["secrets"])


def members(name, cls):
    """Its attributes, and the arguments of each method."""
    for base in cls.__mro__:
        yield f"python {name}", [*vars(base), *inspect.get_annotations(base)]
    for member, method in inspect.getmembers_static(cls, inspect.isfunction):
        yield f"python {name}.{member}()", arguments(method)


def arguments(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield each.name
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.POSITIONAL_ONLY):
            yield f"{each.name}@{position}"
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{each.name}!"


def definition_keys():
    schema = json.loads(noeva("schema"))
    yield from keys("yaml pipeline", [schema], schema)
    for case in schema["properties"]["steps"]["items"]["allOf"]:
        if action := case["if"].get("properties", {}).get("action"):
            yield from keys(f"yaml steps[{action['const']}]", [case["then"]], schema)
        else:
            yield "yaml steps without an action", case["if"]["required"]


def keys(path, nodes, schema, above=()):
    """Every map at or below this place in a JSON Schema. `[]` is an item of a list, and `.*` a value of a map."""
    forms = [form for node in nodes for form in alternatives(node, schema) if not any(form is met for met in above)]
    below = defaultdict(list)
    if maps := [form for form in forms if "properties" in form]:
        yield path, [f"{key}!" for key in set.intersection(*(set(form.get("required", ())) for form in maps))]
    for form in forms:
        for key, option in form.get("properties", {}).items():
            yield path, [key, *(f"{key}={value}" for value in choices(option, schema))]
            below[f".{key}"].append(option)
        for ending, inner in inside(form).items():
            below[ending].append(inner)
    for ending, options in below.items():
        yield from keys(path + ending, options, schema, (*above, *maps))


def alternatives(node, schema):
    if "$ref" in node:
        yield from alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]], schema)
    yield node
    for other in (*node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from alternatives(other, schema)


def inside(form):
    inner = {"[]": form.get("items"), ".*": form.get("additionalProperties")}
    return {ending: node for ending, node in inner.items() if isinstance(node, dict)}


def choices(node, schema):
    for form in alternatives(node, schema):
        yield from [form["const"]] if "const" in form else form.get("enum", ())
        for inner in inside(form).values():
            yield from choices(inner, schema)


def cli():
    (script,) = entry_points(group="console_scripts", name="noeva")
    groups = (each for each in vars(import_module(script.module)).values() if isinstance(each, click.Group))
    return next(group for group in groups if group.name == "noeva")


def noeva(*words):
    return CliRunner().invoke(cli(), words, catch_exceptions=False).stdout


def commands(command, path="noeva"):
    """An argument goes by its position alone, since nobody types its name."""
    yield f"cli {path}", []
    positional = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        for name in [f"argument{positional.index(each)}"] if each in positional else each.opts + each.secondary_opts:
            facts = [name, *(f"{name}={choice}" for choice in getattr(each.type, "choices", ()))]
            facts += [f"{name}!"] if each.required else []
            facts += [f"{name}..."] if each.multiple or each.nargs == -1 else []
            yield f"cli {path}", facts
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def routes():
    """Nothing public lists them, so this is the one place that looks inside."""
    app = console_app(Workspace(Path.cwd(), "http://127.0.0.1", "http://127.0.0.1"), "token")
    while not hasattr(app, "routes"):
        app = next(filter(callable, vars(app).values()))
    for route in app.routes:
        yield f"console {re.sub(r'{.*?}', '*', route.path)}", getattr(route, "methods", None) or ["GET"]


def dagster_names():
    definitions = noeva_dagster.build_definitions([noeva_dagster.load_pipeline("pipeline.yaml")])
    repository = definitions.get_repository_def()
    assets = definitions.resolve_all_asset_specs()
    yield "dagster assets", [asset.key.to_user_string() for asset in assets]
    yield "dagster groups", [asset.group_name for asset in assets]
    yield "dagster checks", [check.to_user_string() for check in repository.asset_graph.asset_check_keys]
    yield "dagster resources", repository.get_top_level_resources()
    yield "dagster schedules", [schedule.name for schedule in repository.schedule_defs]
    yield "dagster sensors", [sensor.name for sensor in repository.sensor_defs]
    for job in (job for job in repository.get_all_jobs() if not job.name.startswith("__")):
        yield "dagster jobs", [job.name]
        yield "dagster run tags", job.tags


def what_runs_give():
    flags = ["--json", "--force", "--no-cache", "--set=to=elsewhere"]
    command = [sys.executable, "-m", "noeva_dagster", "run", "pipeline.yaml", *flags]
    same_code = os.environ | {"PYTHONPATH": str(Path(noeva_dagster.__file__).parents[1])}
    summary = json.loads(subprocess.run(command, env=same_code, stdout=subprocess.PIPE, timeout=120).stdout)
    assert summary["run_id"], summary["error"]
    yield from keys_in("summary", summary)
    # One run cannot show every key and status, and the result's model has the others.
    schema = noeva_dagster.RunResult.model_json_schema(mode="serialization")
    for subject, facts in keys("summary", [schema], schema):
        yield subject, [fact for fact in facts if not fact.endswith("!")]

    listed = noeva("dead-letters", "list", "pipeline.yaml", "--run", summary["run_id"], "--format", "jsonl")
    for line in listed.splitlines():
        yield from keys_in("dead letter", json.loads(line) | {"record": None})  # a record's keys are the user's

    with dg.DagsterInstance.from_config(os.environ["DAGSTER_HOME"]) as instance:
        yield "dagster run tags", [tag for run in instance.get_runs() for tag in run.tags if tag.startswith("noeva/")]


def keys_in(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys_in(f"{path}[]", item)
    elif isinstance(value, dict) and value:
        yield path, value
        for key, item in value.items():
            yield from keys_in(f"{path}.{key}", item)
