import json
import signal
from unittest.mock import patch

import pytest

from noeva_dagster import NoevaError
from noeva_dagster.state.operations import Operations
from tests.servers import http_server
from tests.support import NASTY, refusal, wait_for


def noting(*what):
    return f"echo {' '.join(what)} >> notes"


HOOKS = {name: noting(name, "{{.Status}} {{ExitCode}}") for name in ("on_success", "on_failure", "on_partial")}
HOOKS["on_step_error"] = noting("step", "{{StepName}}")
AROUND = {
    "hooks": HOOKS,
    "handlers": {name: [{"command": noting(name)}] for name in ("init", "success", "failure", "exit")},
}


def notes(project):
    return (project.path / "notes").read_text().splitlines()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ({"command": "true"}, ["on_success success 0", "success"]),
        ({"command": "false"}, ["step s1", "on_failure failure 1", "failure"]),
        ({"command": "false", "continue_on_error": True}, ["step s1", "on_partial partial 2", "success"]),
    ],
)
def test_each_runs_once_and_in_order(project, task, expected):
    project.run(task, **AROUND)
    assert notes(project) == ["init", *expected, "exit"]


def test_the_variables_arrive_as_text(project):
    hook = """printf '%s\\n' {{Name}} {{StepsTotal}}{{StepsOk}}{{StepsFailed}} {{Error}} '{{Error}}' "$Error" > notes"""
    failing = {"command": 'echo "$WHY" >&2; exit 1', "env": {"WHY": NASTY}}
    project.run({"command": "true"}, failing, {"command": "true"}, hooks={"on_failure": hook})
    assert notes(project) == ["p", "311", *[f"exited with code 1: {NASTY}"] * 3]
    assert not (project.path / "ran").exists()


def test_only_a_failed_init_changes_the_status(project):
    handlers = {"success": ["exit 3", noting("next")], "exit": noting("exit")}
    result = project.run({"command": "true"}, handler_on=handlers)
    assert result.status == "success"
    assert result.warnings == ["`success` failed: exited with code 3"]
    result = project.run({"command": noting("step")}, handlers=handlers | {"init": "exit 4"})
    assert result.status == "failure"
    assert result.error == "`init` failed: exited with code 4"
    assert notes(project) == ["next", "exit", "exit"]


def test_a_wrong_hook_is_refused_on_loading(project):
    assert "hooks.on_failure.command: unknown placeholder `Eror`; did you mean `Error`?" in refusal(
        project, {"command": "true"}, hooks={"on_failure": "echo {{Eror}}"}
    )


@pytest.mark.parametrize(("ending", "parallel"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
@pytest.mark.slow
def test_they_run_when_the_run_is_cancelled(project, ending, parallel):
    with project.start(
        "run", project.define({"command": "touch began; sleep 60"}, max_parallel=parallel, **AROUND)
    ) as run:
        wait_for((project.path / "began").exists)
        run.send_signal(ending)
        run.communicate(timeout=30)
    assert run.returncode == 1
    assert notes(project) == ["init", "step s1", "on_failure failure 1", "failure", "exit"]


def test_strict_makes_a_partial_run_a_failure_for_hooks_too(project):
    project.define({"command": "exit 2", "continue_on": {"exit_code": 2}}, **AROUND)
    assert project.noeva("run", "--script", "pipeline.yaml", "--strict").returncode == 1
    assert notes(project) == ["init", "on_failure failure 1", "failure", "exit"]


def test_a_command_gets_the_counts_and_the_summary_unless_a_param_has_the_name(project):
    steps = [
        {"action": "read", "files": {"a.csv": "n,k\n1,2\n3\n"}},
        {"action": "parse", "format": "csv"},
        {"action": "serialize", "format": "csv"},
        {"action": "write", "to": "out"},
    ]
    hook = 'echo $FilesIn {{Delivered}} $DeadLetters {{Message}} > notes; cp "$SummaryFile" summary'
    result = project.run(*steps, defaults={"Message": "mine"}, hooks={"on_partial": hook})
    assert notes(project) == ["1 1 1 mine"]
    assert json.loads((project.path / "summary").read_text()) == result.summary


def test_any_task_can_be_a_hook(project):
    project.write("mine.py", "def note(text):\n    open('notes', 'w').write(text)")
    with http_server(lambda _: "") as server:
        call = {"action": "request", "method": "POST", "url": server.url + "/{{Error}}", "body": {"is": "{{Status}}"}}
        handlers = {"exit": [{"function": "mine:note", "args": ["{{Name}}"]}]}
        assert project.run({"command": "exit 3"}, hooks={"on_failure": call}, handlers=handlers).warnings is None
    assert server.seen[0].path == "/exited%20with%20code%203"
    assert json.loads(server.seen[0].body) == {"is": "failure"}
    assert notes(project) == ["p"]
    assert "expected a task" in refusal(
        project, {"command": "true"}, hooks={"on_failure": {"action": "read", "from": "a"}}
    )


def test_they_are_not_repeated_when_the_next_run_closes_one_that_could_not_be_recorded(project):
    with patch.object(Operations, "finish", side_effect=NoevaError("made to fail")):
        assert project.run({"command": "true"}, hooks={"on_failure": noting("failed")}).status == "failure"
    assert project.run().status == "success"
    assert notes(project) == ["failed"]
