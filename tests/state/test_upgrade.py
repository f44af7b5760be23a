"""All that a release stored goes on working, under its old ids. `homes/make_full.py` says what each home holds."""

import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from noeva_dagster import run
from noeva_dagster.state.feeds import feed_with_token
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from tests.kills import killed_before_a_rename_in
from tests.support import ROOT, outputs

JANUARY = "id,amount\na,1\ndelivered,2\nwaiting,3\n"
REPLAY = {"pipeline": "ledger.yaml", "request": {"replays": ""}}


@pytest.fixture(params=sorted(ROOT.glob("tests/state/homes/full-*.zip")), ids=lambda path: path.stem)
def facts(request, project, monkeypatch):
    zipfile.ZipFile(request.param).extractall()
    (project.path / "identity").chmod(0o600)
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY_FILE", str(project.path / "identity"))
    return json.loads((project.path / "facts.json").read_text())


def ids_in_state(project, state, definition="ledger.yaml"):
    listed = project.command("dead-letters", "list", definition, "--format=jsonl", f"--state={state}")
    return [json.loads(line)["id"] for line in listed.stdout.splitlines()]


def published(project, facts):
    home = Home.of(project.path)
    token = facts["feeds"].split()[1].rpartition("/")[2]
    content = next(home.blobs.folder.rglob(feed_with_token(home, token)["sha256"])).read_text()
    return sorted(content.splitlines()[1:])


def test_letters_keep_their_ids_and_a_waiting_fix_joins_todays_merge(project, facts):
    ids = facts["ids"]
    assert ids_in_state(project, "open") == [ids["open"]]
    assert ids_in_state(project, "fixed") == [ids["waiting"]]
    assert project.run(**REPLAY).fixes_delivered == 1
    assert project.delivered("months") == {"feb.csv": "id,amount\na,100\nb,5\n", "jan.csv": JANUARY}
    assert published(project, facts) == ["a,100", "b,5", "delivered,2", "waiting,3"]
    assert ids_in_state(project, "open") == [ids["open"]]
    assert ids_in_state(project, "fixed") == []


@pytest.mark.slow
def test_the_ledger_the_checkpoint_and_the_link_go_on(project, facts):
    project.write("in/mar.csv", "id,amount\nc,6\n")
    assert project.run(pipeline="ledger.yaml").steps[0].records_in == 1
    assert published(project, facts) == ["a,100", "b,5", "c,6", "delivered,2"]
    assert project.command("feeds", "ledger.yaml").stdout == facts["feeds"]


@pytest.mark.slow
def test_a_delivered_fix_and_a_discard_can_be_taken_back(project, facts):
    ids = [facts["ids"][name] for name in ("delivered", "discarded")]
    assert project.command("dead-letters", "reopen", "ledger.yaml", *ids).exit_code == 0
    assert {*ids_in_state(project, "open")} == {*ids, facts["ids"]["open"]}
    project.run(**REPLAY)
    assert project.delivered("months")["jan.csv"] == JANUARY.replace("delivered,2\n", "")
    assert published(project, facts) == ["a,100", "b,5", "waiting,3"]


@pytest.mark.slow
def test_an_old_fix_follows_its_row_into_a_new_version_of_the_file(project, facts):
    path = project.path / "prices/list.csv"
    path.write_text(path.read_text().replace("id,amount\n", "id,amount\nnew,1\n"))
    assert project.run(pipeline="prices.yaml").status == "success"
    assert project.delivered()["prices.csv"].endswith("wrong,9\n")


@pytest.mark.slow
def test_the_shrink_baseline_holds_though_the_project_has_moved(project, facts):
    project.write("prices/list.csv", "id,amount\na,1\n")
    assert "would shrink from 10 records to 1" in project.run(pipeline="prices.yaml").first_error


@pytest.mark.slow
def test_the_plan_lock_and_the_seal_hold(project, facts):
    assert outputs(project.run(pipeline="sealed.yaml.age")) == ["hello"]
    path = project.path / "prices.yaml"
    path.write_text(path.read_text().replace("50%", "60%"))
    assert "version" in project.run(pipeline="prices.yaml").error


@pytest.mark.slow
def test_a_failed_run_is_resumed(project, facts):
    (project.path / "blocked").unlink()
    assert run("failed.yaml", resume=facts["failed"]).status == "partial"
    assert len(project.delivered("blocked")["prices.csv"].splitlines()) == 10


@pytest.mark.slow
def test_an_interrupted_migration_loses_nothing(project, monkeypatch):
    def dump():
        with closing(sqlite3.connect(".noeva/operations.db")) as database:
            return list(database.iterdump())

    def interrupted(folder, step, note):
        raise KeyboardInterrupt

    zipfile.ZipFile(ROOT / "tests/state/homes/full-1.zip").extractall()
    before = dump()
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunFolder, "save_note", interrupted)  # the last thing that it adds to the store
        Home.of(project.path).operations.runs("ledger")
    assert dump() == before
    assert project.run(**REPLAY).fixes_delivered == 1
    assert project.delivered("months")["jan.csv"] == JANUARY


@pytest.mark.slow
@pytest.mark.parametrize("facts", [ROOT / "tests/state/homes/full-1.zip"], indirect=True, ids=["full-1"])
@pytest.mark.parametrize("folder", ["runs/*/*", "shares/*/*/*"])
def test_a_killed_migration_leaves_no_temporary_file(project, facts, folder):
    project.define({"command": "true"})
    killed_before_a_rename_in(folder)
    assert list(project.path.rglob("*.tmp"))

    assert project.run(**REPLAY).fixes_delivered == 1
    assert list(project.path.rglob("*.tmp")) == []


@pytest.mark.slow
def test_a_letter_that_the_release_left_open_can_be_fixed(project, facts):
    (letter,) = map(
        json.loads,
        project.command("dead-letters", "list", "ledger.yaml", "--format=jsonl", "--state=open").stdout.splitlines(),
    )
    assert project.command("dead-letters", "fix", "ledger.yaml", letter["id"], "--set=amount=77").exit_code == 0
    project.run(**REPLAY)
    assert ids_in_state(project, "open") == []
    assert "".join(project.delivered("months").values()).count(",77") == 1
