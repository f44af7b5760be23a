import json
import shutil
import subprocess
import sys

import pytest

from noeva_dagster import run
from noeva_dagster.orchestration.workspace import open_instance
from noeva_dagster.state.home import Home
from tests.support import ROOT, capturing, is_alive, needs, outputs, pids_in, wait_for

pytestmark = pytest.mark.slow


def test_a_flow_calls_another_and_reads_its_summary(project):
    needs(shutil.which("jq"), "jq")
    project.define({"command": "false", "continue_on_error": True}, file="other.yaml", name="other")
    call = {"command": "noeva run other.yaml --json", "output": "RESULT", "continue_on": {"exit_code": [2]}}
    ran = project.noeva("run", project.define(call, {"command": 'echo "$RESULT" | jq -r .status', "output": "S"}))
    assert ran.returncode == 2
    assert json.loads(ran.stdout)["steps"][1]["output"] == "partial"
    assert "s2 | partial\n" in ran.stderr


def test_a_flow_that_calls_itself_fails_at_once(project):
    ran = project.noeva("run", project.define({"command": "noeva run pipeline.yaml", "timeout_ms": 0}), "--json")
    assert ran.returncode == 1
    assert ran.stderr == ""
    assert "`p` calls itself" in json.loads(ran.stdout)["steps"][0]["error"]


def test_output_reaches_dagsters_log_while_the_task_runs(project):
    project.define({"command": "echo early; until test -e seen; do sleep 0.05; done"})
    with project.start("run", "pipeline.yaml") as worker, open_instance(Home.of(project.path)) as instance:
        run_id = wait_for(instance.get_run_ids)[0]
        wait_for(lambda: "early" in [entry.user_message for entry in instance.all_logs(run_id)])
        project.write("seen", "")
        worker.communicate()
    assert worker.returncode == 0


def meeting(own, other):
    return {"name": own, "command": f"touch {own}; until test -e {other}; do sleep 0.05; done", "depends": "capture_X"}


def test_steps_overlap_only_when_asked(project):
    last = {"action": "read", "files": {"{{X}}": "{{X}}"}, "depends": ["a", "b"]}
    steps = [capturing("x"), meeting("a", "b"), meeting("b", "a"), last, {"action": "write", "to": "out"}]
    result = run(project.define(*steps, max_parallel=2))
    assert outputs(result)[0] == "x"
    assert list(project.delivered().values()) == ["x"]
    (project.path / "b").unlink()
    steps[1]["timeout_ms"] = 300
    assert run(project.define(*steps)).steps[1].error == "timed out after 300 ms"


def test_a_script_with_no_main_guard_can_run_lambdas_in_parallel(project):
    project.write(
        "flow.py",
        "from noeva_dagster import *\nsteps = [Function(name='f', function=lambda: 7, output='N')]\n"
        "print(run(Pipeline(name='p', max_parallel=2, steps=steps)).steps[0].output)",
    )
    assert subprocess.run([sys.executable, "flow.py"], capture_output=True, text=True, timeout=60).stdout == "7\n"


def test_a_killed_parallel_run_leaves_no_step_running(project):
    with project.start("run", project.define({"command": "echo $$ $PPID > pids; sleep 60"}, max_parallel=2)) as worker:
        pids = pids_in(project.path / "pids", 2)
        worker.kill()
    wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("rejected", [False, True])
def test_the_backup_example(project, rejected):
    needs(shutil.which("git"), "git")
    for name in ("backup_db", "nightly"):
        shutil.copytree(ROOT / "assets" / name, name, ignore=shutil.ignore_patterns("out"))
    if not rejected:
        assert project.run(pipeline="backup_db").status == "success"
        assert b"Backup of" in subprocess.check_output(["git", "-C", "backup_db/out/remote.git", "log", "--all"])
        return
    project.write("backup_db/out/reject", "")
    ran = project.noeva("run", "nightly")
    inner = json.loads(json.loads(ran.stdout)["steps"][0]["output"])
    assert [inner[key] for key in ("status", "steps_total", "steps_ok", "steps_failed", "exit_code")] == [
        "partial",
        3,
        2,
        1,
        2,
    ]
    assert ran.returncode == 1
    assert "failure | nightly failed at verdict" in ran.stderr
