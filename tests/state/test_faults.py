"""A dead worker, a full disk, a read-only home and a damaged store."""

import json
import resource
import shutil
import sqlite3
import subprocess
import sys
import zipfile

import dagster as dg
import pytest

from noeva_dagster.orchestration.upkeep import run_upkeep
from noeva_dagster.state.home import Home
from tests.kills import killed_before_a_rename_in, killed_before_making
from tests.support import HEADER, NOEVA, ROOT, needs, step, wait_for, without_root_powers

pytestmark = pytest.mark.slow


def test_the_next_run_finishes_one_whose_worker_died(project, instance):
    wait = {"command": "touch waiting; while test -f hold; do sleep 0.05; done"}
    steps = [{"action": "read", "files": {"a": "a"}}, wait, {"action": "write", "to": "out", "depends": ["read", "s2"]}]
    project.define(*steps, hooks={"on_failure": "echo {{Error}} >> failed"})
    project.write("hold", "")
    with project.start("run", ".") as worker:
        wait_for((project.path / "waiting").exists)
        worker.kill()
    (project.path / "hold").unlink()
    home = Home.of(project.path)
    dead = home.operations.run_ids("p")[0]
    (home.run_folder("p", dead).path / ".x.tmp").touch()

    assert [project.noeva("run", ".").returncode for _ in range(2)] == [0, 0]

    assert home.operations.executions(id=dead)[0]["status"] == "failure"
    assert instance.get_run_by_id(dead).status is dg.DagsterRunStatus.FAILURE
    assert (project.path / "failed").read_text() == "the step's worker died\n"
    assert list(project.path.rglob("*.tmp")) == []


@pytest.mark.parametrize(
    "step, folder",
    [
        ({"action": "write", "to": "out"}, "delivered/p"),
        ({"command": "echo a", "stdout": {"file": "reports/a.txt"}}, "reports"),
        ({"action": "backup", "from": "a.db", "to": "copies/{{run_id}}.db"}, "copies"),
    ],
)
def test_the_next_run_clears_a_temporary_file_outside_the_killed_runs_folder(project, step, folder):
    sqlite3.connect("a.db").close()
    project.define({"action": "read", "files": {"a": "a"}}, step)
    killed_before_a_rename_in(folder)
    assert list(project.path.rglob(f"{folder}/.*.tmp"))

    assert project.run().status == "success"
    assert list(project.path.rglob("*.tmp")) == []


def test_serve_finishes_one_too(project):
    project.write("workspace.yaml", "")
    project.define({"command": "kill -9 $PPID"}, hooks={"on_failure": "echo >> failed"})
    project.noeva("run", ".")
    for _ in range(2):
        run_upkeep(project.path)
    assert [row["status"] for row in Home.of(project.path).operations.executions()] == ["failure"]
    assert (project.path / "failed").read_text() == "\n"


def test_a_full_disk_fails_the_run_and_the_next_one_delivers(project):
    project.write("in/a.txt", "old")
    project.run({"action": "read", "from": "in", "only_new": True, "snapshot": True}, {"action": "write", "to": "out"})
    large = "x" * 3_000_000
    project.write("in/a.txt", large)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    full = project.noeva("run", ".", preexec_fn=no_room)
    assert full.returncode == 1
    assert "File too large" in full.stderr
    assert "Traceback" not in full.stderr
    assert project.delivered() == {"a.txt": "old"}
    assert list(project.path.rglob("*.tmp")) == []
    assert project.run().status == "success"
    assert project.delivered() == {"a.txt": large}


def test_a_read_only_home_is_named(project):
    project.sample().run()
    subprocess.run(["chmod", "-R", "a-w", ".noeva"], check=True)
    ran = subprocess.run([*without_root_powers(), NOEVA, "run", "."], capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", ".noeva"], check=True)
    assert ran.returncode == 1
    assert "is read-only" in json.loads(ran.stdout)["error"]


def test_damaged_input_is_not_replayed_and_reading_it_again_mends_it(project):
    first = project.sample(a=HEADER + "A;2026-01-01;x;1\n").run()
    (blob,) = project.path.glob(f".noeva/store/files/*/{first.records('estratti')['sha256'][0]}")
    blob.write_text(blob.read_text().replace(";1\n", ";7\n"))

    assert f"{blob} is damaged" in step(project.replay(), "estratti").error
    assert project.run().records("movimenti")["importo"].to_list() == [1]
    assert project.replay().status == "success"


@pytest.mark.parametrize("name", ["movimenti.dead.parquet", "estratti.listing.parquet", ".inputs.json"])
def test_a_damaged_stored_file_is_named(project, name):
    project.sample().run()
    (damaged,) = project.path.glob(f".noeva/store/runs/*/*/{name}")
    damaged.write_bytes(damaged.read_bytes()[:40])
    said = project.command("dead-letters", "list", ".").stderr if "dead" in name else repr(project.replay().summary)
    assert f"{damaged} is damaged" in said
    assert project.run().status == "partial"
    assert len(project.letters()) == 1


@pytest.mark.parametrize("home", sorted(ROOT.glob("tests/state/homes/format-*.zip")), ids=lambda path: path.stem)
def test_a_home_of_every_format_opens_and_replays(project, home):
    """`homes/make.py` says what each holds."""
    zipfile.ZipFile(home).extractall()
    assert [letter["record"]["descrizione"] for letter in project.letters()] == ["open"]
    assert project.replay().dead_letters == 1
    assert project.delivered() == {"movimenti-A.csv": HEADER + "A;2026-01-01;good;1.00\nA;2026-01-02;fixed;2.00\n"}


def test_runs_that_are_killed_at_any_moment_lose_nothing():
    needs(shutil.which("ps"), "ps")
    crashed = subprocess.run([sys.executable, "-m", "benchmarks.crash", "3"], cwd=ROOT, capture_output=True, text=True)
    assert crashed.returncode == 0, crashed.stdout + crashed.stderr


@pytest.mark.parametrize("table", ["run_tags", "event_logs", "dynamic_partitions", "job_ticks"])
def test_a_kill_while_dagster_makes_its_tables_harms_no_later_run(project, table):
    checked = {"action": "validate", "fields": {"n": "integer"}}
    rows = {"action": "read", "files": {"a.csv": "n,m\n1,1\nbad,2\n"}}, {"action": "parse", "format": "csv"}
    project.define(*rows, checked)
    killed_before_making(table)
    assert project.noeva("run", ".").returncode == 2
