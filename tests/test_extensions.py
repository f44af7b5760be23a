"""Another package's action and function, and the schema that editors use."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
import yaml

from noeva_dagster import run
from noeva_dagster.definition.actions import ACTIONS
from noeva_dagster.definition.schema import json_schema
from tests.support import ROOT, refusal

PACKAGE = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "greetings"
version = "1"
[project.entry-points."noeva_dagster.actions"]
greet = "greetings:Greet"
[project.entry-points."noeva_dagster.functions"]
shout = "greetings:shout"
"""
MODULE = """
from typing import Literal
from noeva_dagster import Task

class Greet(Task):
    action: Literal["greet"] = "greet"
    whom: str

    def perform(self, given, context):
        return f"hello {self.whom}"

def shout(text):
    return text.upper()
"""


@pytest.mark.slow
def test_an_installed_package_adds_an_action_and_a_function(project):
    project.write("package/pyproject.toml", PACKAGE)
    project.write("package/greetings.py", MODULE)
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--target=site", "./package"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    env = os.environ | {"PYTHONPATH": str(project.path / "site")}
    project.define(
        {"action": "greet", "whom": "you", "output": "G"}, {"function": "shout", "args": ["{{G}}"], "output": "S"}
    )
    last = json.loads(project.noeva("run", "pipeline.yaml", env=env).stdout)["steps"][1]
    assert last["output"] == "HELLO YOU"
    assert last["function_id"] == "shout"
    assert "whom" in json.loads(project.noeva("schema", env=env).stdout)["$defs"]["Greet"]["properties"]


def test_the_schema_accepts_every_example_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(json_schema())
    for definition in ROOT.glob("assets/*/pipeline.yaml"):
        validator.validate(yaml.safe_load(definition.read_text()))
    validator.validate({"name": "p", "steps": [yaml.safe_load(action.example) for action in ACTIONS.values()]})
    with pytest.raises(jsonschema.ValidationError, match="'form' was unexpected"):
        validator.validate({"name": "p", "steps": [{"name": "a", "action": "read", "form": "in"}]})


def test_a_new_project_points_editors_to_the_schema(project):
    project.command("init", "new")
    sample = project.path / "new/assets/movimenti_per_conto/pipeline.yaml"
    schema = sample.parent / sample.read_text().partition("$schema=")[2].partition("\n")[0]
    assert json.loads(schema.read_text()) == json_schema()


def test_an_action_beside_the_definition_is_each_folders_own_and_is_sealed_with_it(project):
    for name in "ab":
        project.write(
            f"{name}/mine.py", MODULE.replace("hello", name).replace('    action: Literal["greet"] = "greet"\n', "")
        )
        project.define(
            {"name": "s", "action": "mine:Greet", "whom": "{{run_date}}", "output": "X"}, file=f"{name}/pipeline.yaml"
        )
    jsonschema.validate(yaml.safe_load((project.path / "a/pipeline.yaml").read_text()), json_schema())
    project.command("vault", "init")
    project.command("seal", "b/pipeline.yaml")
    (project.path / "b/mine.py").unlink()
    assert [run(folder).steps[0].output[:4] for folder in "ab"] == ["a 20", "b 20"]
    project.write("mine.py", MODULE)
    assert "not a class that derives from `Step`" in refusal(project, {"name": "s", "action": "mine:shout"})
    assert "`mine` has no `Gret`; did you mean `Greet`?" in refusal(project, {"name": "s", "action": "mine:Gret"})


def test_an_own_step_can_refuse_records_which_are_fixed_and_replayed(project):
    code = """
from noeva_dagster import Kind, Outcome, Step
class Short(Step):
    takes = gives = refuses = Kind.ROWS
    def run(self, records, context):
        fits = records["id"].str.len_chars() < 3
        return Outcome(records.filter(fits), [context.refuse(records.filter(~fits), "too long")])
"""
    project.write("mine.py", code)
    assert project.parse("id,n\na,1\nlong,2\n", {"name": "short", "action": "mine:Short"}).status == "partial"
    [letter] = project.letters()
    assert letter["line"] == 3
    assert letter["message"] == "too long"
    project.fix(letter, id="b")
    assert project.replay().records("short")["id"].to_list() == ["a", "b"]
