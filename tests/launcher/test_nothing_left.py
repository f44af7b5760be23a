"""Whole runs that are ended from outside while programs are running."""

import json
import signal
import subprocess

import pytest

from tests.support import NOEVA, is_alive, pids_in, program, wait_for, without_root_powers

pytestmark = pytest.mark.slow

READ = {"action": "read", "files": {"a": "", "b": "", "c": ""}}
STUBBORN = 'trap "" TERM; sleep 600 & echo $$ $! >> "$0"; wait'


def stubborn_run(project):
    project.define(READ, program(STUBBORN, str(project.path / "pids"), concurrency=2, kill_after_ms=200))
    return project.start("run", ".", "--json"), pids_in(project.path / "pids", 4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_ends_every_group_and_says_which_records_were_in_hand(project, number):
    worker, pids = stubborn_run(project)
    worker.send_signal(number)
    summary = json.loads(worker.communicate(timeout=60)[0])

    assert worker.returncode == 1
    assert summary["steps"][1]["error"] == "cancelled"
    assert not any(map(is_alive, pids))
    assert list((project.path / "work").iterdir()) == []
    listed = project.command("dead-letters", "list", ".", "--format", "jsonl").stdout.splitlines()
    assert [(letter["file"], letter["code"]) for letter in map(json.loads, listed)] == [
        ("a", "cancelled"),
        ("b", "cancelled"),
    ]


def test_after_kill_9_the_watchdog_ends_the_groups_and_removes_their_folders(project):
    worker, pids = stubborn_run(project)
    worker.kill()
    worker.communicate()
    wait_for(lambda: not any((project.path / "work").iterdir()))
    assert not any(map(is_alive, pids))


def test_read_only_folders_are_read_and_removed_and_one_that_cannot_be_is_named(project):
    text = """mkdir -p uscita/in kept/deep; echo x > uscita/in/file; touch kept/deep/file; ln -s "$0" link
        chmod 0 uscita/in/file uscita/in kept/deep; chmod 500 kept uscita .; chmod 500 ../..; echo 1"""
    untouched = project.write("untouched", "")
    untouched.chmod(0o400)
    project.define(READ | {"match": "a"}, program(text, str(untouched)), {"action": "write", "to": "out"})

    ran = subprocess.run([*without_root_powers(), NOEVA, "run", "."], capture_output=True, text=True)

    (project.path / "work").chmod(0o700)
    [left] = (project.path / "work").rglob("*")
    assert ran.returncode == 0
    assert project.delivered() == {"in/file": "x\n"}
    assert f"could not remove the folder {left}: Permission denied" in ran.stderr
    assert untouched.stat().st_mode & 0o777 == 0o400
