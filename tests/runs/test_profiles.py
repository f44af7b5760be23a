"""State that is kept apart: under a profile, or in a home that the caller names."""

import json

import pytest

from noeva_dagster import DefinitionError, load_pipeline, replay, run
from tests.support import outputs, refusal

pytestmark = pytest.mark.slow

STEPS = [
    {"action": "read", "from": "in", "only_new": True},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"n": {"type": "integer", "max": "{{most}}"}}},
    {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"},
    {"action": "write", "to": "{{to}}"},
]
HEADER = {"params": {"to": "out", "most": 9}, "profiles": {"dev": {"params": {"to": "preview", "most": 1}}}}


def test_a_profile_has_its_own_params_ledger_and_dead_letters(project, monkeypatch):
    project.write("in/a.csv", "n,k\n1,k\n2,k\n")
    project.define(*STEPS, **HEADER)
    assert run(project.path, profile="dev").status == "partial"
    letters = project.letters("--profile", "dev")
    assert project.letters() == []
    assert len(letters) == 1
    assert project.run().status == "success"
    monkeypatch.setenv("NOEVA_PROFILE", "dev")
    project.fix(*letters, n="0")
    project.replay()
    assert project.delivered() == {"a.csv": "n\n1\n2\n"}
    assert project.delivered("preview") == {"a.csv": "n\n1\n0\n"}


def test_a_pipeline_without_the_profile_does_not_run_with_its_real_params(project, monkeypatch):
    project.define(*STEPS, **HEADER)
    monkeypatch.setenv("NOEVA_PROFILE", "dve")
    with pytest.raises(DefinitionError, match="has no profile `dve`; did you mean `dev`"):
        load_pipeline(project.path)
    assert "not the name of a profile" in project.command("runs", "--profile", "../x").stderr


def test_every_profile_is_checked_on_loading(project):
    def wrong(**params):
        return refusal(project, *STEPS, **HEADER | {"profiles": {"dev": {"params": params}}})

    assert "profiles.dev.params.too: the pipeline has no param `too`" in wrong(too="x")
    assert "with the profile `dev`" in wrong(most="many")


def test_a_profile_shares_the_vault_and_keeps_out_of_the_shared_database(project, monkeypatch):
    project.keep(TOKEN="abcdefgh")
    project.write("workspace.yaml", "")
    project.write("resources/noeva.yaml", "database: postgresql://127.0.0.1:1/none")
    monkeypatch.setenv("NOEVA_PROFILE", "dev")
    task = {"command": 'echo "${#TOKEN} $NOEVA_PROFILE"', "secrets": ["TOKEN"], "output": "X"}
    assert outputs(project.run(task, profiles={"dev": {}})) == ["8 dev"]


@pytest.mark.parametrize("parallel", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_in_another_home_touches_no_real_state(project, monkeypatch, tmp_path_factory, parallel):
    home, real = tmp_path_factory.mktemp("test") / "home", tmp_path_factory.mktemp("real")
    monkeypatch.setenv("DAGSTER_HOME", str(real))
    project.write("in/a.csv", "n,k\n1,k\n")
    project.define(*STEPS, **HEADER, max_parallel=parallel)
    assert run(project.path, home=home).records("validate")["n"].to_list() == [1]
    assert run(project.path, home=home).steps[0].records_out == 0
    assert replay(project.path, home=home).status == "success"
    assert list(real.iterdir()) == []
    assert not (project.path / ".noeva").exists()
    assert json.loads(project.command("runs", ".", "--json").stdout) == []
