import json
import shutil

import pyrage
import pytest

from noeva_dagster import DefinitionError, load_pipeline
from noeva_dagster.security.vault import identities, new_key
from tests.support import outputs, program

BUNDLE = {"from": "tools", "to": "laid"}


@pytest.fixture
def sealed(project):
    project.write("tools/bin/go", "#!/bin/sh\n# HIDDEN_tool\necho 7").chmod(0o755)
    project.write("work.py", "def go(text):\n    from parts import helper\n    return helper.size(text)")
    project.write("parts/helper.py", "size = len  # HIDDEN_module")
    project.define(
        {"command": "laid/bin/go # HIDDEN_command", "bundle": BUNDLE, "output": "A", "description": "HIDDEN_purpose"},
        {"function": "work:go", "args": ["{{word}}"], "output": "B"},
        {"action": "read", "from": "in"},
        program("laid/bin/go # HIDDEN_argument", bundle=BUNDLE),
        {"action": "write", "to": "HIDDEN_folder"},
        {"command": ["HIDDEN_program"], "continue_on_error": True},
        params={"word": "HIDDEN_default"},
        env={"V": "HIDDEN_variable"},
        description="HIDDEN_description",
        hooks={"on_partial": "HIDDEN_hook"},
    )
    project.write("in/a", "")
    project.command("vault", "init")
    assert project.command("seal", "pipeline.yaml").exit_code == 0
    for name in ("tools", "parts", "__pycache__"):
        shutil.rmtree(name, ignore_errors=True)
    (project.path / "pipeline.yaml").unlink()
    return project.path / "pipeline.yaml.age"


@pytest.mark.slow
def test_it_runs_from_memory_and_none_of_its_text_is_kept(project, sealed):
    project.write("work.py", "raise SystemExit('planted')")
    ran = project.noeva("run", sealed)
    summary = json.loads(ran.stdout)
    assert [step["status"] for step in summary["steps"]] == ["ok"] * 5 + ["error"]
    assert [step["output"] for step in summary["steps"][:2]] == ["7", "14"]
    plans = "".join(project.command("plan", sealed, *flag).stdout for flag in ([], ["--json"], ["--markdown"]))
    stored = project.stored_bytes(".")
    assert b"JobSnapshot" in stored or b"PipelineSnapshot" in stored
    assert b"HIDDEN" not in stored
    assert "HIDDEN" not in plans + ran.stdout
    assert "s1" in plans
    assert not (project.path / "laid").exists()


def test_one_that_is_altered_never_loads(sealed):
    sealed.write_bytes(sealed.read_bytes()[:-1] + b"\0\0")
    with pytest.raises(DefinitionError, match="altered"):
        load_pipeline(sealed)


def test_one_made_with_only_the_public_key_never_loads(sealed):
    proof_and_content = pyrage.decrypt(sealed.read_bytes(), identities())
    without_proof = bytes(32) + proof_and_content[32:]
    sealed.write_bytes(pyrage.encrypt(without_proof, [identities()[0].to_public()]))
    with pytest.raises(DefinitionError, match="not made with the vault's identity"):
        load_pipeline(sealed)


def test_another_identity_cannot_open_it(project, sealed, monkeypatch):
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY", new_key())
    assert "another vault identity" in project.command("check", sealed).stderr


def test_a_workspace_can_require_seals(project):
    project.write("workspace.yaml", "")
    project.write("resources/noeva.yaml", "require_seals: true")
    project.define({"command": "echo hi", "output": "O"})
    project.command("vault", "init")
    assert "is not sealed" in project.command("check", "pipeline.yaml").stderr
    project.command("seal", "pipeline.yaml")
    assert outputs(project.run(pipeline=".")) == ["hi"]


def test_a_bundle_is_read_only_and_replaces_nothing(project):
    project.write("tools/a", "")
    assert outputs(project.run({"command": "stat -c %a laid laid/a", "bundle": BUNDLE, "output": "O"})) == ["500\n400"]
    project.write("laid/mine", "")
    assert project.run().steps[0].error.endswith("which exists")
    assert project.delivered("laid") == {"mine": ""}
