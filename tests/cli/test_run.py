"""`noeva run` as a scheduler sees it."""

import json
import os
import signal

import pytest

from noeva_dagster.orchestration.workspace import open_instance
from noeva_dagster.state.home import Home
from tests.support import wait_for

pytestmark = pytest.mark.slow

WAITING = """
import pathlib, time

def wait(rows):
    print("from the transform")
    pathlib.Path("started").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return rows
"""


@pytest.fixture
def held(project):
    """A run that waits in its third step until the file `go` exists."""
    project.write("code_.py", WAITING)
    project.define(
        {"action": "read", "files": {"a.csv": "a,b\n1,2\n"}},
        {"action": "parse", "format": "csv"},
        {"action": "transform", "function": "code_:wait"},
        {"action": "serialize", "format": "csv"},
        {"action": "write", "to": "out"},
    )
    with project.start("run", "pipeline.yaml") as process:
        wait_for((project.path / "started").exists)
        yield process
        process.kill()


def test_the_sample_ends_partial_and_says_why(project):
    ran = project.sample().noeva("run", "pipeline.yaml")
    summary = json.loads(ran.stdout)
    assert ran.returncode == 2
    assert summary["status"] == "partial"
    assert summary["exit_code"] == 2
    assert summary["dead_letters"] == 1
    assert summary["steps"][2].items() >= {"name": "movimenti", "records_in": 8, "records_out": 7}.items()
    assert "movimenti refused 1 record: importo" in ran.stderr
    assert "Delivered 2 files" in ran.stderr


def test_strict_and_quiet_with_a_path_from_the_callers_folder(project):
    elsewhere = project.sample().path / "elsewhere"
    elsewhere.mkdir()
    ran = project.noeva(
        "run", "--script", "../pipeline.yaml", "--quiet", "--strict", "--set", "output=o", cwd=elsewhere
    )
    assert ran.returncode == 1
    assert json.loads(ran.stdout)["status"] == "failure"
    assert ran.stderr == ""
    assert len(project.delivered("elsewhere/o")) == 2


@pytest.mark.parametrize(
    ("setting", "said", "steps"),
    [("input=nowhere", "nowhere: no such file or folder", 6), ("inptu=x", "did you mean `input`?", 0)],
)
def test_a_failure_is_one_document_and_a_message(project, setting, said, steps):
    ran = project.sample().noeva("run", "pipeline.yaml", "--set", setting)
    assert ran.returncode == 1
    assert len(json.loads(ran.stdout)["steps"]) == steps
    assert said in ran.stdout
    assert said in ran.stderr
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize("arguments", [["run"], ["run", "--nonsense"], ["nonsense"]])
def test_a_usage_error_never_looks_like_a_partial_run(project, arguments):
    assert project.noeva(*arguments).returncode == 1


def test_a_second_run_waits_for_the_first(project, held):
    with project.start("run", "pipeline.yaml") as second:
        assert "Waiting for another run of p" in second.stderr.readline()
        project.write("go", "")
        for process in (held, second):
            stdout, _ = process.communicate()
            assert json.loads(stdout)["status"] == "success"
    later, earlier = Home.of(project.path).operations.executions()
    assert later["started_at"] >= earlier["ended_at"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_fails_and_delivers_nothing(project, held, stop):
    held.send_signal(stop)
    stdout, stderr = held.communicate()
    summary = json.loads(stdout)
    assert held.returncode == 1
    assert summary["status"] == "failure"
    assert summary["steps"][2]["error"] == "cancelled"
    assert "Traceback" not in stderr
    assert project.delivered() == {}
    assert Home.of(project.path).operations.executions()[0]["status"] == "failure"


def test_the_next_run_closes_one_whose_worker_was_killed(project, held):
    os.kill(held.pid, signal.SIGKILL)
    held.wait()
    project.write("go", "")
    assert project.noeva("run", "pipeline.yaml").returncode == 0
    _, killed = Home.of(project.path).operations.executions()
    assert killed["status"] == "failure"
    assert killed["metrics"]["error"] == "the run's worker died"
    with open_instance(Home.of(project.path)) as instance:
        assert instance.get_run_by_id(killed["id"]).is_failure
