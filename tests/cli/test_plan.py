import json

import pytest

from noeva_dagster import DefinitionError, load_definitions, run
from tests.support import program

READ = {"action": "read", "files": {"a": ""}}
TOOL = program("echo {}", version="2.1", env={"TOKEN": "hunter2"}, summary={"model": "own:Summary"})
MODEL = "import pydantic\nclass Summary(pydantic.BaseModel):\n    pages: int = pydantic.Field(0, ge={})"


@pytest.fixture
def locked(project):
    project.write("own.py", MODEL.format(0))
    project.define(READ, TOOL, env={"SHARED": "hunter2"})
    assert project.command("plan", ".", "--lock").exit_code == 0
    return project


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_the_plan_shows_the_program_its_contract_and_no_value(locked, form):
    shown = locked.command("plan", ".", *form).stdout
    assert all(part in shown for part in ("/bin/sh", "echo {}", "2.1", "60000", "TOKEN", "SHARED", "PATH", "pages"))
    assert "hunter2" not in shown + (locked.path / "pipeline.lock.json").read_text()
    assert ("step1 --> step2" in shown) == (form == ["--markdown"])


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"executable": "/bin/dash"}, 'steps.process.executable: "/bin/sh" -> "/bin/dash"'),
        ({"args": ["-c", "echo 2"]}, '["-c", "echo {}"] -> ["-c", "echo 2"]'),
        ({"version": "2.2"}, '"2.1" -> "2.2"'),
        ({"concurrency": 2}, "concurrency: not set -> 2"),
        ({"name": "other"}, "step other (process): added"),
    ],
)
def test_a_change_is_refused_until_it_is_a_new_version(locked, change, difference):
    locked.define(READ, TOOL | change, env={"SHARED": "x"})
    for command in (["check", "."], ["plan", ".", "--lock"]):
        refused = locked.command(*command)
        assert refused.exit_code == 1
        assert difference in refused.stderr
        assert "version: 2" in refused.stderr
    with pytest.raises(DefinitionError, match="locked"):
        run(locked.path)
    assert difference in locked.run().error  # as from the UI

    locked.define(READ, TOOL | change, env={"SHARED": "x"}, version=2, changes={2: "Why."})
    assert "not locked yet" in locked.command("check", ".").stdout
    first, second = json.loads(locked.command("plan", ".", "--lock", "--json").stdout)["versions"]
    assert first["locked"] is True
    assert second["locked"] is True
    assert second["changes"] == "Why."
    assert difference in "\n".join(second["differences"])


@pytest.mark.slow
def test_words_order_of_keys_and_spelt_out_defaults_are_no_change(locked):
    def versions():
        return {spec.key.path[1]: spec.code_version for spec in load_definitions(locked.path).resolve_all_asset_specs()}

    before = versions()
    same = dict(reversed(TOOL.items())) | {"description": "New words.", "concurrency": 1, "depends": ["read"]}
    locked.define(READ, same, env={"SHARED": "other"}, description="More words.")
    assert locked.command("check", ".").exit_code == 0
    assert versions() == before
    locked.define(READ, TOOL | {"version": "3"}, env={"SHARED": "other"})
    assert [name for name, version in versions().items() if version != before[name]] == ["process"]


@pytest.mark.slow
def test_a_models_fields_and_a_params_default_are_part_of_the_plan(locked):
    locked.write("own.py", MODEL.format(10))
    locked.define(READ, TOOL, env={"SHARED": "x"}, params={"mode": "fast"})
    refused = locked.noeva("check", ".").stderr
    assert "summary.fields.pages.ge: 0 -> 10" in refused
    assert 'params.mode: not set -> "fast"' in refused


def test_a_damaged_lock_is_refused(locked):
    locked.write("pipeline.lock.json", "<<<<<<< HEAD")
    assert "damaged" in locked.command("check", ".").stderr


def test_words_in_the_page_stay_words(project):
    project.define(READ | {"name": "end", "description": "<script>x</script>", "match": "a|`b`"})
    page = project.command("plan", ".", "--markdown").stdout
    assert "<script>" not in page
    assert r"`` a\|`b` ``" in page
