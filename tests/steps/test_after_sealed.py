"""The folders of a sealed pipeline are never plain in the home, and its files are moved all the same."""

import json
import os
import shutil
from pathlib import Path

import pytest

from noeva_dagster.security.vault import new_key
from noeva_dagster.steps.read import stored_folders

AFTER = {"taken": "HIDDEN_in/HIDDEN_done/{{batch}}", "refused": "x/../HIDDEN_bad/"}
STEPS = (
    {"action": "read", "from": "./HIDDEN_in/", "recursive": True, "after": AFTER},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"k": {"type": "text", "one_of": ["a", "HIDDEN_choice"]}, "n": "integer"}},
    {"action": "load", "url": "sqlite:///HIDDEN_book.db", "table": "HIDDEN_table"},
    {"action": "serialize", "format": "csv", "file_name": "{{run_id}}.csv", "depends": "validate"},
    {"action": "write", "to": "HIDDEN_out/{{run_date}}/"},
)


@pytest.fixture
def project(project):
    project.define(*STEPS, params={"batch": "none"})
    project.write("HIDDEN_in/a.csv", "k,n\na,1\nb,2\n")
    project.write("HIDDEN_in/b.csv", "k,n\na,?\n")
    project.command("vault", "init")
    assert project.command("seal", "pipeline.yaml").exit_code == 0
    return project


def run(project, batch="one", pipeline="pipeline.yaml.age", **request):
    return project.run(pipeline=pipeline, params={"batch": batch}, request=request)


def taken(result):
    assert result.status != "failure", result.first_error
    return result.records("read")["name"].to_list()


def test_runs_moves_that_fail_and_replays_leave_no_text(project):
    project.write("HIDDEN_bad", "in the way")
    assert "b.csv was not moved" in run(project).warnings[0]
    Path("HIDDEN_bad").unlink()
    assert taken(run(project, "two")) == []
    assert list(project.delivered("HIDDEN_bad")) == ["b.csv"]
    (letter,) = (each for each in project.letters() if each["file"] == "b.csv")
    project.fix(letter, n=3)
    assert run(project, replays="").fixes_delivered == 1
    assert list(project.delivered("HIDDEN_in")) == ["HIDDEN_done/one/a.csv", "HIDDEN_done/one/b.csv"]
    assert b"HIDDEN" not in project.stored_bytes()


@pytest.mark.slow
def test_plain_moves_that_were_due_are_made_and_their_paths_go(project, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(stored_folders, "_is_sealed", lambda run: False)
        as_released.setattr("noeva_dagster.steps.read.step.move_due_files", lambda step, context: None)
        run(project)
    assert b"HIDDEN_done" in (project.path / ".noeva/operations.db").read_bytes()
    assert taken(run(project, "two")) == []
    assert list(project.delivered("HIDDEN_in")) == ["HIDDEN_done/one/a.csv"]
    assert list(project.delivered("HIDDEN_bad")) == ["b.csv"]
    assert b"HIDDEN" not in project.stored_bytes()


@pytest.mark.slow
def test_archives_stay_known_when_the_seal_is_taken_off(project):
    run(project)
    Path("pipeline.yaml.age").unlink()
    assert json.loads(project.command("files", "pipeline.yaml", "--json").stdout) == []
    assert taken(run(project, "two", "pipeline.yaml")) == []


def with_new_identity(project, keeps_old):
    path = Path(os.environ["NOEVA_VAULT_IDENTITY_FILE"])
    path.write_text(new_key() + "\n" + (path.read_text() if keeps_old else ""))
    (project.path / ".noeva/vault.age").unlink(missing_ok=True)
    assert project.command("seal", "pipeline.yaml").exit_code == 0


@pytest.mark.slow
def test_one_run_with_both_identities_carries_the_folders_over(project):
    run(project)
    with_new_identity(project, keeps_old=True)
    assert taken(run(project, "two")) == []
    path = Path(os.environ["NOEVA_VAULT_IDENTITY_FILE"])
    path.write_text(path.read_text().splitlines()[0])
    assert taken(run(project, "three")) == []


@pytest.mark.slow
def test_without_the_old_identity_no_file_is_taken_again_on_a_guess(project):
    project.write("HIDDEN_bad", "in the way")
    run(project)
    Path("HIDDEN_bad").unlink()
    with_new_identity(project, keeps_old=False)
    assert "another vault identity" in run(project, "two").first_error
    shutil.rmtree("HIDDEN_in/HIDDEN_done")
    assert taken(run(project, "two", force=True)) == []
    assert taken(run(project, "two")) == []
    assert list(project.delivered("HIDDEN_bad")) == ["b.csv"]
