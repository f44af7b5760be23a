import gc
import hashlib
import json

import pytest

from noeva_dagster import NoevaError, replay, run
from tests.servers import http_server
from tests.support import program, step

READ = {"action": "read", "from": "in", "only_new": True}
ROWS = [READ, {"action": "parse", "format": "csv"}, {"action": "validate", "fields": {"id": "text", "n": "integer"}}]
FILES = {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"}
ONE_FILE = {"action": "serialize", "format": "csv"}
WRITE = {"action": "write", "to": "out"}


def everything(project):
    files = (path for path in project.path.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def rehearsed(project, how=run, **options):
    """It has changed nothing, and the real run then counts the same."""
    before = everything(project)
    result = how(project.path, dry_run=True, diff=True, **options)
    summary, diff = result.summary, result.diff
    del result
    gc.collect()
    assert everything(project) == before
    real = (project.replay() if how is replay else project.run()).summary
    ignored = ("elapsed_ms", "would_deliver")
    dry_steps, real_steps = (
        [{key: value for key, value in each.items() if key not in ignored} for each in one["steps"]]
        for one in (summary, real)
    )
    assert summary["status"] == real["status"]
    assert dry_steps == real_steps
    return summary, diff


@pytest.mark.slow
def test_a_first_run_a_second_and_a_replay_are_each_foretold(project):
    project.define(*ROWS, {"action": "merge"}, ONE_FILE, WRITE)
    project.write("in/a.csv", "id,n\na,1\nb,x\n")
    assert rehearsed(project)[1] == "=== serialize.csv\n+id,n\n+a,1\n"
    project.write("in/b.csv", "id,n\na,2\nc,3\n")
    summary, diff = rehearsed(project)
    assert diff == "=== serialize.csv\n-a,1\n+a,2\n+c,3\n"
    assert summary["steps"][-1]["would_deliver"] == [{"name": "serialize.csv", "change": "changed", "records": 2}]
    project.fix(*project.letters(), n="9")
    summary, diff = rehearsed(project, replay)
    assert summary["fixes_delivered"] == 1
    assert diff == "=== serialize.csv\n+b,9\n"
    assert rehearsed(project)[1] == ""


def test_a_file_that_a_replay_would_remove_is_shown(project):
    project.write("in/a.csv", "id,n\na,1\nb,x\n")
    project.run(*ROWS, ONE_FILE | {"group_by": "id", "file_name": "{{id}}-{{run_id}}"}, WRITE)
    project.fix(letter := project.letters()[0], n="2")
    project.replay()
    project.command("dead-letters", "reopen", ".", letter["id"])
    result = replay(project.path, dry_run=True, diff=True)
    assert [each.change for each in step(result, "write").would_deliver] == ["unchanged", "removed"]
    assert result.diff.endswith("-b,2\n") and len(project.delivered()) == 2


def test_it_fails_where_the_real_run_would(project):
    project.define(READ, WRITE | {"if_exists": "fail"})
    project.write("in/a", "new")
    project.write("out/a", "somebody's")
    assert rehearsed(project)[0]["exit_code"] == 1


def test_a_server_gets_nothing_and_the_diff_is_against_the_last_delivery(project):
    with http_server(lambda _: "") as server:
        project.write("in/a", "one\nboth\n")
        project.run(READ | {"only_new": False}, {"action": "write", "to": f"{server.url}/"})
        project.write("in/a", "both\ntwo\n")
        assert run(project.path, dry_run=True, diff=True).diff == "=== a\n-one\n+two\n"
        assert len(server.seen) == 1


def test_tasks_and_hooks_are_left_out_and_programs_run_and_it_says_so(project):
    project.write("in/a", "")
    where = {"name": "where", "command": "echo out; echo >> told", "output": "TO"}
    steps = (
        where,
        READ | {"only_new": False},
        program("echo >> ../../../ran; echo 1", min_files=0),
        WRITE | {"to": "{{TO}}"},
    )
    project.define(*steps, hooks={"on_success": "echo >> told"}, handlers={"init": "echo >> told"})
    assert "`TO`, which `where` captures, is unknown until a real run" in run(project.path, dry_run=True).notes
    project.run()
    done = project.command("runs", ".", "--json")
    result = run(project.path, dry_run=True)
    assert result.status == "success"
    assert result.records("read")["name"].to_list() == ["a"]
    assert "Programs do run" in result.notes[0]
    assert result.notes[1] == "Left out: `where`"
    assert [(project.path / name).read_text() for name in ("told", "ran")] == ["\n" * 3, "\n" * 3]
    assert json.loads(project.command("runs", ".", "--json").stdout) == json.loads(done.stdout)


def test_what_cannot_be_rehearsed_is_refused(project):
    project.define({"command": "touch ran"})
    for options, message in (({"dry_run": True}, "leaves out tasks"), ({"diff": True}, "give --dry-run too")):
        with pytest.raises(NoevaError, match=message):
            run(project.path, **options)
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("a\nb\n", "b\na\n", "(the same lines, in another order or with other line endings)"),
        ("a\n", "\0", "(it is not text, or is over"),
        ("", "".join(f"{n}\n" for n in range(5000)), "more lines with +)"),
    ],
    ids=["order", "binary", "long"],
)
def test_a_diff_that_would_tell_nothing_says_why(project, before, after, said):
    project.write("out/a.txt", before)
    project.write("in/a.txt", after)
    project.define(READ, WRITE | {"if_exists": "replace"})
    assert said in run(project.path, dry_run=True, diff=True).diff
