"""Resuming, re-executing and replaying through Dagster, and never back in time."""

import shutil

import dagster as dg
import pytest

from noeva_dagster import NoevaError, load_pipeline, replay, run
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.runs.steps import _reason_to_stop
from noeva_dagster.state.home import Home
from tests.support import HEADER, NOEVA

pytestmark = pytest.mark.slow

FLOW = [
    {"name": "first", "command": "echo >> counted; echo token", "output": "X"},
    {"action": "read", "from": "in"},
    {"name": "gate", "command": "test -f open && echo {{X}} > seen"},
    {"action": "write", "to": "out", "depends": ["read", "gate"]},
]


def failed(project):
    project.write("in/a.txt", "old")
    project.define(*FLOW, params={"n": 1})


def went_on(project):
    return [(project.path / name).read_text() for name in ("counted", "seen", "out/a.txt")] == ["\n", "token\n", "old"]


def test_a_resume_repeats_no_finished_step(project):
    failed(project)
    first = run(project.path)
    project.write("open", "")
    shutil.rmtree("in")

    with pytest.raises(NoevaError, match="the params changed"):
        run(project.path, {"n": 2}, resume=first.run_id)
    resumed = run(project.path, resume=first.run_id[:8])

    assert resumed.status == "success"
    assert resumed.records_from == first.run_id
    assert [bool(report.reused) for report in resumed.steps] == [True, True, False, False]
    assert went_on(project)
    with pytest.raises(NoevaError, match="nothing to resume"):
        run(project.path, resume=resumed.run_id)


def test_dagsters_re_execution_goes_on_from_the_failure(project, instance, execute):
    failed(project)
    first = execute("p")
    project.write("open", "")
    assert execute("p", reexecution_options=dg.ReexecutionOptions.from_failure(first.run_id, instance)).success
    assert went_on(project)


def test_a_resume_does_not_replace_a_later_delivery_unless_forced(project):
    failed(project)
    first = run(project.path)
    project.write("open", "")
    project.write("in/a.txt", "new")
    later = project.run()
    (project.path / "seen").unlink()

    refused = run(project.path, resume=first.run_id)
    assert all(part in refused.error for part in ("a.txt", later.run_id, "--force"))
    assert project.delivered() == {"a.txt": "new"}
    assert not (project.path / "seen").exists()
    assert run(project.path, resume=first.run_id, force=True).status == "success"
    assert project.delivered() == {"a.txt": "old"}


def test_a_replay_does_not_replace_a_later_delivery(project):
    first = project.sample(a=HEADER + "A;2026-01-01;old;1\n").run()
    later = project.sample(a=HEADER + "A;2026-01-01;new;1\n").run()
    assert later.run_id in project.replay(first.run_id).error
    assert "new" in project.delivered()["movimenti-A.csv"]


def test_a_replay_keeps_the_params_and_leaves_tasks_out_unless_asked(project):
    project.write("in/a.txt", "a")
    project.define(FLOW[0], FLOW[1], {"action": "write", "to": "{{to}}"}, params={"to": "out"})
    run(project.path, {"to": "there"})
    shutil.rmtree("there")
    assert [report.name for report in replay(project.path).steps] == ["read", "write"]
    assert project.delivered("there") == {"a.txt": "a"}
    replay(project.path, with_tasks=True)
    assert (project.path / "counted").read_text() == "\n\n"


def test_the_replay_job_takes_the_last_run_with_dead_letters(project, execute):
    first = project.sample().run()
    project.fix(project.letters()[0], importo="1")
    shutil.rmtree("estratti")
    assert execute("movimenti_per_conto_replay").success
    (last, _) = Home.of(project.path).operations.executions()
    assert last["status"] == "success"
    assert last["metrics"]["records_from"] == first.run_id


ROWS = [
    {"action": "read", "from": "in"},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"n": "integer"}},
    {"action": "serialize", "format": "csv"},
]


def test_chosen_steps_need_fresh_records_of_those_before_them(project):
    project.write("in/a.csv", "k,n\na,?\n")
    project.define(*ROWS, dead_letters=None)
    assert "no earlier run holds the records of" in project.run(only=["serialize"]).first_error
    assert project.run().status == "failure"
    assert "holds no records of `validate`" in project.run(only=["serialize"]).first_error
    assert "`validate` lies between the chosen steps" in project.run(only=["parse", "serialize"]).first_error


def test_a_resume_books_its_rows_again_if_the_book_has_grown_meanwhile(project):
    book, gate = {"action": "accumulate", "same": ["n"]}, {"name": "gate", "command": "test -f open", "depends": "none"}
    write = {"action": "write", "to": "out", "depends": ["serialize", "gate"]}
    project.write("in/a.csv", "k,n\na,1\n")
    first = project.run(ROWS[0] | {"only_new": True}, *ROWS[1:3], book, ROWS[3], gate, write)
    project.write("open", "")
    (project.path / "in/a.csv").unlink()
    project.write("in/b.csv", "k,n\nb,2\n")
    project.run()
    resume = {"resumes": first.run_id}
    assert "would replace a later delivery" in project.run(only=["gate", "write"], request=resume).first_error
    assert project.run(only=["gate", "write"], request=resume | {"force": True}).first_error is None
    assert sorted(project.delivered()["serialize.csv"].split()) == ["1", "2", "n"]


def test_a_pipeline_that_calls_itself_does_not_wait_for_itself(project):
    result = project.run({"command": [NOEVA, "run", "."], "timeout": "1m"})
    assert "calls itself" in result.first_error


def test_a_process_that_joins_a_run_stops_if_the_definition_has_changed(project):
    first = project.run({"command": "true"}, {"command": "touch ran"}, only=["s1"])
    changed = load_pipeline(project.define({"command": "true"}, {"command": "touch other"}))
    joined = PipelineRun.joined(changed, first.run_id)
    assert _reason_to_stop(joined) == "the definition changed during the run"
