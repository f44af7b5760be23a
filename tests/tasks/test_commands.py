import json
import os
import sqlite3
from decimal import Decimal

import pytest

from noeva_dagster import Function, Pipeline
from tests.support import NASTY, capturing, is_alive, outputs, pids_in, refusal, step


def test_an_output_is_a_placeholder_and_a_variable(project):
    result = project.run(
        capturing(f"\n {NASTY}\n"),
        {"command": """printf '%s|' {{X}} '{{X}}' "{{.X}}" "$X" """, "output": "Y"},
        {"command": ["printf", "%s", "{{X}}"], "output": "Z"},
    )
    assert outputs(result) == [NASTY, f"{NASTY}|" * 4, NASTY]
    assert not (project.path / "ran").exists()


def test_a_command_sees_only_what_is_allowed(project, monkeypatch):
    for name in ("LC_TIME", "PASSED", "PRIVATE"):
        monkeypatch.setenv(name, "C")
    task = {"command": ["env"], "output": "E", "pass_env": ["PASSED"], "env": {"OWN": 1}}
    seen = dict(line.split("=", 1) for line in outputs(project.run(task, env={"SHARED": "s"}))[0].splitlines())
    assert seen["LC_TIME"] == "C"
    assert seen["PASSED"] == "C"
    assert seen["OWN"] == "1"
    assert seen["SHARED"] == "s"
    assert seen["NOEVA_HOME"] == str(project.path / ".noeva")
    assert "PRIVATE" not in seen


FAILING = {"command": "echo first >&2; echo why >&2; exit 3"}


@pytest.mark.parametrize(
    ("option", "run_status", "step_statuses"),
    [
        ({}, "failure", ["error", "skipped"]),
        ({"continue_on_error": True}, "partial", ["error", "ok"]),
        ({"continue_on": {"exit_code": [3]}}, "partial", ["ok", "ok"]),
        ({"enabled": False}, "success", ["ok"]),
    ],
)
def test_a_failure_aborts_unless_it_is_tolerated(project, option, run_status, step_statuses):
    result = project.run(FAILING | option, {"command": "true"})
    assert result.status == run_status
    assert [report.status for report in result.steps] == step_statuses


def test_a_failure_gives_the_exit_code_and_the_last_line_of_stderr(project):
    assert project.run(FAILING).steps[0].error == "exited with code 3: why"


def test_a_timeout_ends_the_whole_group(project):
    result = project.run({"command": "sleep 60 & echo $! > pid; wait", "timeout_ms": 300})
    assert result.steps[0].error == "timed out after 300 ms"
    assert not is_alive(*pids_in(project.path / "pid", 1))


def test_a_task_is_retried_in_its_own_folder(project):
    project.write("sub/tries", "")
    task = {"command": "echo >> tries; test $(wc -l < tries) = 3", "working_dir": "sub"}
    result = project.run(task | {"retry": {"attempts": 3, "delay": "1ms"}})
    assert result.status == "success"
    assert len(result.steps[0].warnings) == 2


def test_a_script_stops_at_its_first_failure(project):
    result = project.run(
        {"script": "#!/usr/bin/env bash\nwords=(a b)\necho ${words[1]}\nfalse\necho no", "output": "O"}
    )
    assert result.steps[0].output == "b"
    assert result.steps[0].error == "exited with code 1"


@pytest.mark.parametrize(
    ("command", "cause"), [("yes", "100,000 bytes"), (r"printf 'a\0b'", "NUL"), (r"printf '\377'", "UTF-8")]
)
def test_an_output_that_cannot_be_captured_fails_its_step(project, command, cause):
    assert cause in project.run({"command": command, "output": "O"}).steps[0].error


def test_a_flood_is_not_logged_whole(project):
    result = project.run({"command": "yes | head -c 50000000"})
    log = result._run.folder.output_log.read_text()
    assert result.status == "success"
    assert len(log) < 5_000_000
    assert log.endswith("is not logged)\n")


def test_tasks_and_record_steps_mix(project):
    result = project.run(
        {"command": "mkdir -p in; printf 'a,b\\n1,2\\n' > in/a.csv; echo in", "output": "FOLDER"},
        {"action": "read", "from": "{{FOLDER}}"},
        capturing("{{odd}}", "NAME"),
        {"action": "parse", "format": "csv"},
        {"action": "serialize", "format": "csv", "file_name": "{{NAME}}.csv"},
        {"action": "write", "to": "out/{{NAME}}"},
        defaults={"odd": "{{run_id}}"},
    )
    assert result.status == "success"
    assert project.delivered() == {"{{run_id}}/{{run_id}}.csv": "a,b\n1,2\n"}


def test_an_output_that_never_came_fails_the_step_that_needs_it(project):
    result = project.run(capturing("a") | {"enabled": False}, {"command": "rm -r ./{{X}}"})
    assert result.steps[0].error == "`X` was not captured in this run: `capture_X` gave no output"


def test_wrong_tasks_are_refused_on_loading(project):
    assert "pipeline.yaml:5: steps[0].command: unknown placeholder `Y`" in refusal(project, {"command": "echo {{Y}}"})
    assert "which this step does not follow" in refusal(project, {"command": "echo {{X}}"}, capturing("a"))
    assert "decided before the run" in refusal(project, capturing("a"), {"command": "true", "enabled": "{{X}}"})
    assert "is a placeholder already" in refusal(project, capturing("a"), params={"X": 1})
    assert "`action` is required" in refusal(project, {"command": "a", "script": "b"})
    assert "names no shell" in refusal(project, {"script": "#!/usr/bin/python3\nprint()"})
    assert "neither `module:callable` nor" in refusal(project, {"function": "nowhere"})


def test_a_function_gets_its_arguments_and_gives_its_result(project):
    project.write(
        "work.py", "import os\ndef go(a, b):\n    print('noise')\n    return {'a': a * 2, 'b': b, 'x': os.environ['X']}"
    )
    project.write(
        "pipeline.yaml",
        "name: p\nsteps:\n- {name: a, command: echo hi, output: X}\n"
        "- {name: b, function: 'work:go', args: {a: 0.10, b: '{{X}}'}, output: Y}",
    )
    report = step(project.run(), "b")
    assert json.loads(report.output, parse_float=Decimal) == {"a": Decimal("0.20"), "b": "hi", "x": "hi"}
    assert report.function_id == "work:go"


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: os._exit(4), "exited with code 4"),
        pytest.param(lambda: sum(range(10**12)), "timed out after 1500 ms", marks=pytest.mark.slow),
    ],
)
def test_a_function_that_fails_or_hangs_fails_its_step(project, function, error):
    pipeline = Pipeline(name="p", steps=[Function(name="f", function=function, timeout_ms=1500)])
    assert project.run(pipeline=pipeline).steps[0].error == error


def test_the_operations_database_tells_what_ran_and_what_it_reached(project):
    project.write("in/a.txt", "a")
    steps = [
        {"action": "read", "from": "in"},
        {"action": "write", "to": "out"},
        {"command": "exit 1"},
        {"command": "true"},
    ]
    run_id = project.run(*steps).run_id
    database = sqlite3.connect(project.path / ".noeva/operations.db")
    assert database.execute("select execution_id, step, level from logs").fetchall() == [
        (run_id, "read", "info"),
        (run_id, "write", "info"),
        (run_id, "s3", "error"),
    ]
    assert database.execute("select records_in, records_out from executions").fetchall() == [(4, 2)]
    (project.path / "in").rename("gone")
    project.run()
    links = "select a.kind, b.kind, last_status from relations "
    links += "join entities a on a.id = from_id join entities b on b.id = to_id"
    assert sorted(database.execute(links)) == [("pipeline", "destination", "ok"), ("source", "pipeline", "error")]
