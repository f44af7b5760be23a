"""A service under the real daemon."""

import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import pyrage
import pytest

from noeva_dagster.orchestration.workspace import open_instance
from noeva_dagster.security.vault import new_key, private_keys
from noeva_dagster.state.home import Home
from tests.servers import is_listening
from tests.support import ROOT, free_port, wait_for

pytestmark = pytest.mark.slow
INBOX, OUT = "assets/mutation_service/inbox", "assets/mutation_service/out"


@contextmanager
def serving(project):
    port = free_port()
    with (
        (project.path / "serve.log").open("a") as log,
        project.start("serve", "--port", port, "--console-port", free_port(), stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(lambda: is_listening(port), 90)
            yield server
        finally:
            server.terminate()
    wait_for(lambda: not is_listening(port))


def drop(project, numbers):
    """A burst, in which every tenth file is written slowly."""
    (project.path / INBOX).mkdir(exist_ok=True)
    for number in numbers:
        with (project.path / INBOX / f"{number}.txt").open("w", buffering=1) as file:
            for part in range(4):
                print(f"part {part} of {number}", file=file)
                time.sleep(0 if number % 10 else 0.4)


@pytest.fixture
def workspace(project):
    project.command("init", ".")
    shutil.rmtree("assets/movimenti_per_conto")
    return project


def test_every_file_is_delivered_whole_though_serve_is_killed(workspace):
    project = workspace
    shutil.copytree(
        ROOT / "assets/mutation_service", "assets/mutation_service", ignore=shutil.ignore_patterns("out", "*.txt")
    )
    key = new_key()
    project.keep(mutation_key=key)

    def runs(status="%"):
        # A pass, which finishes a run that was killed, lies within the run that it belongs to.
        query = (
            "select started_at, ended_at from executions"
            " where pipeline like 'mut%' and status like ? and json_extract(metrics, '$.records_from') is null"
            " order by 1"
        )
        return sqlite3.connect(".noeva/operations.db").execute(query, [status]).fetchall()

    def delivered():
        return list((project.path / OUT).glob("*.age"))

    with serving(project) as server:
        drop(project, range(30))
        wait_for(delivered, 90)
        dropping = threading.Thread(target=drop, args=(project, range(30, 70)))
        dropping.start()
        wait_for(lambda: runs("running"), 90)
        server.kill()
    dropping.join()
    with serving(project) as server:
        drop(project, range(70, 100))
        wait_for(lambda: len(delivered()) == 100 and not runs("running"), 120)
    assert server.returncode == 0

    for file in delivered():
        expected = "".join(f"PART {part} OF {file.name.partition('.')[0]}\n" for part in range(4))
        assert pyrage.decrypt(file.read_bytes(), private_keys(key)).decode() == expected
    sizes = {
        len(path.read_bytes().splitlines())
        for path in project.path.glob(".noeva/store/files/*/*")
        if path.read_bytes().startswith(b"part")
    }
    assert sizes == {4}
    assert all(ended[:19] <= started[:19] for (_, ended), (started, _) in pairwise(runs()))
    listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
    assert str(project.path) not in listed


def test_a_signal_asks_for_a_check_beside_a_definition_that_does_not_load(workspace):
    workspace.write("assets/broken/pipeline.yaml", "name: [")
    workspace.define(
        {"command": "true"},
        file="assets/flagged/pipeline.yaml",
        trigger={"every": "1h", "command": "touch checked; rm flag", "events": [{"signal": "SIGUSR1"}]},
        hooks={"on_success": "echo >> ran"},
    )
    with serving(workspace) as server:
        wait_for((workspace.path / "assets/flagged/checked").exists, 90)
        workspace.write("assets/flagged/flag", "")
        server.send_signal(signal.SIGUSR1)
        wait_for((workspace.path / "assets/flagged/ran").exists, 90)


def test_a_check_that_crashes_is_a_failed_tick(workspace):
    workspace.define({"command": "true"}, file="assets/p/pipeline.yaml", trigger={"command": "kill -9 $$"})

    def errors():
        states = (state for state in instance.all_instigator_state() if state.name == "p_trigger")
        ticks = (tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id))
        return [tick.error.to_string() for tick in ticks if tick.error]

    # Read while it runs: a check that is under way when the daemon stops fails with an error of Dagster's own.
    with open_instance(Home.of(workspace.path)) as instance, serving(workspace):
        assert all("was ended by SIGKILL" in error for error in wait_for(errors, 90))
