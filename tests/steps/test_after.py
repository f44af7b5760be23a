import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import Cursor, Service
from tests import servers
from tests.formats.statements import as_mt940
from tests.kills import killed
from tests.support import NOEVA, needs, program, refusal, without_root_powers

AFTER = {"taken": "done", "refused": "bad"}
READ = {"action": "read", "from": "in", "after": AFTER}
WRITE = {"action": "write", "to": "out"}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"k": "text", "n": "integer"}}
ROWS = PARSE, CHECK, {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"}, WRITE
GOOD = "k,n\na,1\n"
MIXED = "k,n\na,1\nb,?\n"
BAD = "k,n\nb,?\n"

either_way = pytest.mark.parametrize("read", [READ, READ | {"only_new": True}], ids=["alone", "only_new"])


def places(project, *folders):
    """Returns the names of the files in each folder: by default the inbox and the two that `AFTER` names."""
    return {folder: list(project.delivered(folder)) for folder in folders or ("in", "done", "bad")}


def taken(project, *steps, **options):
    result = project.run(*steps, **options)
    assert result.status != "failure", result.first_error
    return result.records("read")["name"].to_list()


def wants_a_run(project):
    return Service(load_pipeline(project.path / "pipeline.yaml"), Services(), Cursor()).wants_a_run()


def why(project):
    return {row["file"]: row["why"] for row in json.loads(project.command("files", ".", "--json").stdout)}


@pytest.fixture
def elsewhere(project):
    """A folder on another file system."""
    shared = Path("/dev/shm")
    needs(shared.is_dir() and shared.stat().st_dev != project.path.stat().st_dev, "a second file system")
    with tempfile.TemporaryDirectory(dir=shared) as folder:
        yield folder


@pytest.mark.slow
@pytest.mark.parametrize("header", [{}, {"memory_limit": "1GB"}])
def test_a_file_is_refused_only_as_a_whole(project, header):
    files = {"good": GOOD, "mixed": MIXED, "empty": "k,n\n", "binary": b"\0\1\2", "large": GOOD * 99, "sub/deep": GOOD}
    wholly = {f"rows{n:02}": BAD for n in range(25)}
    for name, content in (files | wholly | {"other.part": ""}).items():
        project.write(f"in/{name}", content)
    result = project.run(READ | {"recursive": True, "max_size": "100B"}, *ROWS, answers={"copy": "keep"}, **header)
    assert result.status == "partial"
    assert result.warnings is None
    assert places(project) == {
        "in": ["other.part"],
        "done": ["empty", "good", "mixed", "sub/deep"],
        "bad": ["binary", "large", *wholly],
    }
    assert project.run().steps[0].warnings is None


def test_an_archive_is_refused_only_if_every_member_is(project):
    for name, members in {"some": [GOOD, "\0"], "all": [BAD, "\0"]}.items():
        for number, text in enumerate(members):
            project.write(f"{name}/{number}.csv", text)
        shutil.make_archive(f"in/{name}", "zip", name)
    project.run(READ, PARSE, CHECK)
    assert sorted(map(str, Path().glob("*/*.zip"))) == ["bad/all.zip", "done/some.zip"]


@pytest.mark.slow
def test_a_program_that_fails_refuses_its_file_unless_that_is_caught(project):
    fussy = program("grep -q good ingresso/* && echo 0")
    project.write("in/a", "good")
    project.write("in/b", "bad")
    project.run(READ, fussy)
    project.write("in/c", "bad")
    project.run(READ, fussy | {"on_error": "catch"}, WRITE | {"depends": "process.catch"})
    assert places(project) == {"in": [], "done": ["a", "c"], "bad": ["b"]}


@pytest.mark.slow
def test_a_statement_that_does_not_add_up_is_refused(project):
    project.write("in/right", as_mt940(0, 1, [(1, "x", 1)]))
    project.write("in/wrong", as_mt940(1, 5, [(2, "y", 1), (3, "z", 1)]))
    project.run(READ, {"action": "parse", "format": "mt940"}, {"action": "reconcile"})
    assert places(project) == {"in": [], "done": ["right"], "bad": ["wrong"]}


def test_nothing_is_overwritten(project):
    project.write("done/a.csv", "old")
    for text in ("one", "two"):
        project.write("in/a.csv", text)
        project.write("in/a.1.csv", text.upper())
        project.run(READ | {"snapshot": False}, WRITE)
    assert sorted(project.delivered("done").values()) == ["ONE", "TWO", "old", "one", "two"]
    assert project.delivered("done")["a.csv"] == "old"


@either_way
def test_a_file_that_changed_meanwhile_stays_and_is_taken_again(project, read):
    project.write("in/a", "one")
    change = {
        "command": "test -e out/again || { touch -r in/a out/again; printf two > in/a; touch -r out/again in/a; }"
    }
    result = project.run(read | {"snapshot": True}, WRITE, change)
    assert result.warnings == ["`read`: a has changed since it was read, so it was not moved"]
    assert taken(project) == ["a"]
    assert project.delivered("done") == {"a": "two"}


@pytest.mark.slow
@either_way
def test_nothing_moves_before_the_commit_and_a_resume_or_a_replay_moves_it(project, read):
    project.define(read, WRITE, {"name": "last", "command": "test ! -e stop"})
    for name in ("a", "b"):
        project.write(f"in/{name}", name)
        stop = project.write("stop", "")
        failed = project.run()
        assert failed.status == "failure"
        assert places(project)["in"] == [name]
        stop.unlink()
        if name == "a":
            project.run(only=["last"], request={"resumes": failed.run_id})
        else:
            project.replay(failed.run_id)
        assert places(project)["in"] == []
    assert places(project) == {"in": [], "done": ["a", "b"], "bad": []}


def test_nor_in_a_dry_run_or_when_nothing_was_delivered(project):
    project.write("in/a", "one")
    project.define(READ, WRITE)
    assert project.command("run", ".", "--dry-run").exit_code == 0
    project.run(READ, WRITE | {"enabled": False})
    assert places(project) == {"in": ["a"], "done": [], "bad": []}
    assert not (project.path / "done").exists()


@either_way
def test_a_move_that_fails_is_tried_again_and_nothing_is_delivered_twice(project, read):
    project.write("in/a", "one")
    obstacle = project.write("done", "a file")
    project.define(read, WRITE, trigger={"files": "read"})
    for count in (1, 0):
        result = project.run()
        (warning,) = result.warnings
        assert result.status == "success"
        assert result.steps[0].records_in == count
        assert "a was not moved to done" in warning
        assert "Not a directory" in warning
    assert wants_a_run(project)
    assert why(project)["a"].endswith("yet to be moved to done")
    obstacle.unlink()
    assert taken(project) == []
    assert places(project) == {"in": [], "done": ["a"], "bad": []}
    assert not wants_a_run(project)


@pytest.mark.slow
def test_a_move_that_fails_follows_a_mended_definition(project):
    project.write("in/a", "one")
    project.write("wrong", "a file")
    project.run(READ | {"after": {"taken": "wrong"}}, WRITE)
    assert taken(project, READ, WRITE) == []
    assert places(project) == {"in": [], "done": ["a"], "bad": []}


@pytest.mark.slow
@pytest.mark.parametrize(("only_new", "again"), [(False, ["a", "b"]), (True, ["b"]), ("content", [])])
def test_a_file_that_is_sent_again_leaves_the_inbox_too(project, only_new, again):
    project.write("in/a", "one")
    first = project.run(READ | {"only_new": only_new}, WRITE, trigger={"files": "read"})
    project.write("in/a", "one")
    project.write("in/b", "one")
    project.replay(first.run_id)
    assert places(project)["in"] == ["a", "b"]
    assert wants_a_run(project)
    assert taken(project) == again
    assert places(project) == {"in": [], "done": ["a", "a.1", "b"], "bad": []}


@pytest.mark.slow
def test_files_that_were_taken_before_there_was_an_after_are_sorted_too(project):
    project.write("in/a", GOOD)
    project.write("in/b", BAD)
    project.run(READ | {"only_new": True, "after": None}, *ROWS)
    assert taken(project, READ | {"only_new": True}, *ROWS) == []
    assert places(project) == {"in": [], "done": ["a"], "bad": ["b"]}


@pytest.mark.slow
@pytest.mark.parametrize("only_new", [False, True, "content"])
def test_a_refused_file_that_is_put_back_is_taken_again(project, only_new):
    project.write("in/a", BAD)
    project.write("in/b", "k,n\nb,1.5\n")
    project.run(READ | {"only_new": only_new, "snapshot": True}, *ROWS)
    project.write("bad/a", GOOD).rename("in/a")
    Path("bad/b").rename("in/b")
    assert taken(project) == ["a", "b"]
    assert places(project) == {"in": [], "done": ["a"], "bad": ["b"]}
    Path("bad/b").rename("in/b")
    assert "refused it" in why(project)["b"]
    lenient = CHECK | {"fields": {"k": "text", "n": "decimal"}}
    assert taken(project, READ | {"only_new": only_new}, PARSE, lenient, *ROWS[2:]) == ["b"]
    assert places(project) == {"in": [], "done": ["a", "b"], "bad": []}
    assert project.letters() == []
    project.write("in/b", "k,n\nb,1.5\n")
    assert taken(project) == []
    assert [letter["code"] for letter in project.letters()] == ([] if only_new else ["copy"])


@pytest.mark.slow
@either_way
def test_a_fix_and_a_replay_move_a_refused_file_on_to_the_taken_ones(project, read):
    project.write("bad/a", "another")
    project.write("in/a", BAD)
    project.write("in/b", b"\0")
    project.run(read, *ROWS)
    letters = {letter["file"]: letter for letter in project.letters()}
    project.fix(letters["a"], n="2")
    project.command("dead-letters", "discard", ".", letters["b"]["id"])
    project.write("in/a", GOOD)
    assert project.replay().fixes_delivered == 1
    assert project.delivered("done") == {"a": BAD}
    assert places(project) == {"in": ["a"], "done": ["a"], "bad": ["a", "b"]}


def test_with_one_folder_the_other_files_stay(project):
    project.write("in/a", GOOD)
    project.write("in/b", BAD)
    project.run(READ | {"after": {"refused": "bad"}}, *ROWS)
    assert taken(project) == ["a"]
    assert places(project) == {"in": ["a"], "done": [], "bad": ["b"]}
    project.write("in/c", BAD)
    project.run(READ | {"after": {"taken": "done"}}, *ROWS, trigger={"files": "read"})
    assert not wants_a_run(project)
    assert taken(project) == []
    assert places(project) == {"in": ["c"], "done": ["a"], "bad": ["b"]}
    assert "has no folder for that" in why(project)["c"]


@pytest.mark.slow
def test_an_archive_inside_the_inbox_is_not_read_whatever_it_was_called(project):
    project.define(READ | {"recursive": True, "after": {"taken": "in/done/{{run_id}}"}}, WRITE)
    for name in ("a", "sub/b", "done/c"):
        project.write(f"in/{name}", name)
        assert taken(project) == [name]
    assert taken(project) == []
    assert why(project) == {}
    assert len(project.delivered("in/done")) == 3


def test_the_inbox_under_another_name_is_no_archive(project):
    project.write("in/a", "one")
    Path("done").symlink_to("in")
    assert "is the folder that the files are read from" in project.run(READ, WRITE).first_error
    assert "`from` is a folder" in project.run(READ | {"from": "in/a", "after": {"taken": "other"}}).first_error


@pytest.mark.slow
def test_a_move_that_is_due_keeps_its_paths_under_other_params(project):
    project.write("x/in/a", "one")
    project.write("y/in/other", "one")
    obstacle = project.write("x/done", "a file")
    read = READ | {"from": "{{base}}/in", "after": {"taken": "{{base}}/done"}}
    project.run(read, WRITE, defaults={"base": "y"}, params={"base": "x"})
    obstacle.unlink()
    project.run()
    assert places(project, "x", "y") == {"x": ["done/a"], "y": ["done/other"]}


@pytest.mark.slow
def test_a_copy_of_the_project_moves_its_own_files(project):
    project.write("one/in/a", "one")
    obstacle = project.write("one/done", "a file")
    project.define(READ, WRITE, file="one/pipeline.yaml")
    project.run(pipeline="one/pipeline.yaml")
    obstacle.unlink()
    shutil.copytree("one", "two")
    project.run(pipeline="two/pipeline.yaml")
    assert places(project, "one/in", "two/in", "two/done") == {"one/in": ["a"], "two/in": [], "two/done": ["a"]}


@pytest.mark.slow
def test_to_another_file_system(project, elsewhere):
    os.utime(project.write("in/sub/a", "one"), (5, 5))
    Path("in/link").symlink_to("../kept")
    project.write("kept", "two")
    project.run(READ | {"recursive": True, "after": {"taken": elsewhere}}, WRITE)
    assert project.delivered(elsewhere) == {"link": "two", "sub/a": "one"}
    assert project.delivered("in") == {}
    assert Path(elsewhere, "sub/a").stat().st_mtime == 5
    assert Path("kept").exists()


@pytest.mark.slow
@pytest.mark.parametrize("after", [None, AFTER])
def test_a_file_waits_for_every_step_that_reads_its_folder(project, after):
    def run(**options):
        second = {"name": "second", "action": "read", "from": "in", "depends": "none", "after": after, "only_new": True}
        return project.run(READ, WRITE, second | options, PARSE, CHECK, ROWS[2], other)

    other = WRITE | {"name": "other", "to": "rows", "continue_on_error": True}
    project.write("in/a", GOOD)
    project.write("in/b", BAD)
    run(min_age="1h")
    obstacle = project.write("rows", "a file")
    assert run().steps[0].records_in == 0
    assert places(project) == {"in": ["a", "b"], "done": [], "bad": []}
    obstacle.unlink()
    assert run().warnings is None
    assert places(project) == {"in": [], "done": ["a"], "bad": ["b"]}
    assert places(project, "rows") == {"rows": ["a"]}


@pytest.mark.slow
def test_each_run_has_only_new_files_and_the_guards_know_it(project):
    assert "would replace the earlier one" in refusal(
        project, READ, PARSE, {"action": "serialize", "format": "csv"}, WRITE
    )
    project.write("in/a", MIXED)
    project.run(READ | {"snapshot": False}, *ROWS)
    project.write("in/a", GOOD)
    project.write("in/b", MIXED + "c,3\n")
    project.run()
    assert [letter["file"] for letter in project.letters()] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"after": {}}, "give `taken`, `refused` or both"),
        ({"after": {"taken": "./in/"}}, "that the files are read from"),
        ({"after": {"taken": "sftp://host/done"}}, "only to a local folder"),
        ({"from": "sftp://host/in", "after": {"taken": "sftp://other/done"}}, "only within the server"),
        ({"from": "sftp://host/~/in", "after": {"taken": "/done"}}, "alike"),
        ({"from": "s3://bucket/in"}, "moves files only in"),
        ({"from": "https://host/a"}, "moves files only in"),
        ({"from": None, "files": {"a": ""}}, "moves files only in"),
    ],
)
def test_mistakes_are_refused_on_loading(project, options, cause):
    assert cause in refusal(project, READ | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "function", "moment"),
    [
        ("steps.read.step", "move_due_files", 3),
        *(("locations.local_moves", "move", moment) for moment in (1, 2, 4)),
        *(("locations.local_moves", "_rename_to_new", moment) for moment in (4, 5)),  # around the copy's own rename
        ("locations.local_moves", "_copy", 2),
    ],
)
def test_the_next_run_finishes_what_a_killed_one_began(project, elsewhere, owner, function, moment):
    project.write("in/a", GOOD)
    project.write("in/b", BAD)
    project.write(f"{elsewhere}/b", "another")
    project.define(READ | {"after": {"taken": "done", "refused": elsewhere}}, *ROWS)
    killed(owner, function, moment)
    result = project.run()
    assert result.status == "success"
    assert result.steps[0].records_in == 0
    assert result.warnings is None
    assert places(project, "in", "done") == {"in": [], "done": ["a"]}
    assert project.delivered(elsewhere) == {"b": "another", "b.1": BAD}


@pytest.mark.slow
def test_a_file_that_came_after_the_kill_is_not_the_one_that_was_moved(project):
    project.write("in/a", "one")
    project.define(READ, WRITE)
    killed("locations.local_moves", "move", 2)
    project.write("in/a", "one")
    assert taken(project) == ["a"]
    assert places(project) == {"in": [], "done": ["a", "a.1"], "bad": []}


@pytest.fixture(params=["sftp", "ftp"])
def remote(request, project):
    """The options of a step that reads the project's `in` through a server."""
    if request.param == "ftp":
        project.keep(password="ftp-password")
        port = servers.free_port()
        with servers.ftp_server(project.path, port):
            yield {"from": f"ftp://shop@127.0.0.1:{port}/in", "auth": {"password": "password"}}
        return
    (project.path / "server").mkdir()
    with servers.sftp_server(project.path / "server") as server:
        project.keep(key=server.key)
        access = {"auth": {"user": server.user, "key": "key"}, "host_key": server.host_key}
        yield access | {"from": f"sftp://127.0.0.1:{server.port}{project.path}/in"}


@pytest.mark.slow
def test_on_a_server(project, remote):
    for name, text in {"in/a": GOOD, "in/sub/b": BAD, "in/c": GOOD, "in/già fatto/a": "old"}.items():
        project.write(name, text)
    read = READ | remote | {"recursive": True, "after": {"taken": "in/già fatto", "refused": "bad"}}
    result = project.run(read, *ROWS, {"command": "printf 'k,n\\nc,2\\n' > in/c"}, answers={"copy": "keep"})
    assert result.warnings == ["`read`: c has changed since it was read, so it was not moved"]
    assert places(project, "in", "bad") == {"in": ["c", "già fatto/a", "già fatto/a.1"], "bad": ["sub/b"]}
    project.write("in/d", GOOD)
    project.define(read, *ROWS, answers={"copy": "keep", "new_version": "replace"})
    killed("locations.remote_folder:RemoteFolder", "move", 2)
    project.fix(*project.letters(), n="1")
    assert project.replay().warnings is None
    assert taken(project) == []
    assert places(project, "bad") == {"bad": []}
    assert project.delivered("in/già fatto") == {"a": "old", "a.1": GOOD, "c": "k,n\nc,2\n", "d": GOOD, "sub/b": BAD}


@pytest.mark.slow
@pytest.mark.parametrize("remote", ["sftp"], indirect=True)
def test_to_another_file_system_of_a_server(project, remote, elsewhere):
    project.write("in/a", "one")
    project.write("in/b", "two")
    project.define(READ | remote | {"after": {"taken": elsewhere}}, WRITE)
    killed("locations.sftp:Sftp", "remove", 1)
    assert taken(project) == []
    assert project.delivered("in") == {}
    assert project.delivered(elsewhere) == {"a": "one", "b": "two"}


@pytest.mark.slow
def test_an_inbox_that_may_not_be_changed_fills_no_archive(project, elsewhere):
    project.write("in/a", "one").parent.chmod(0o555)
    project.define(READ | {"after": {"taken": elsewhere}}, WRITE)
    for count in (1, 0):
        ran = subprocess.run([*without_root_powers(), NOEVA, "run", ".", "--json"], capture_output=True, check=True)
        summary = json.loads(ran.stdout)
        assert summary["steps"][0]["records_in"] == count
        assert "Permission denied" in summary["warnings"][0]
    Path("in").chmod(0o755)
    assert taken(project) == []
    assert places(project, "in", elsewhere) == {"in": [], elsewhere: ["a"]}


@pytest.mark.slow
def test_a_path_that_is_set_on_the_command_line_starts_where_the_caller_is(project):
    project.write("x/in/a", "one")
    read = READ | {"from": "{{base}}/in", "after": {"taken": "{{base}}/done"}}
    project.define(read, WRITE, file="sub/pipeline.yaml", params={"base": "y"})
    assert project.noeva("run", "sub", "--set", "base=x").returncode == 0
    assert places(project, "x") == {"x": ["done/a"]}


@pytest.mark.slow
def test_an_archive_that_cannot_be_made_is_a_warning_and_the_next_run_moves_the_file(project):
    project.write("in/a.csv", GOOD)
    project.write("done", "a file in the folder's place")
    result = project.run(READ | {"only_new": True}, *ROWS)
    assert result.status == "success"
    assert "moved" in result.warnings[0]
    assert places(project, "in") == {"in": ["a.csv"]}
    (project.path / "done").unlink()
    assert taken(project) == []
    assert places(project) == {"in": [], "done": ["a.csv"], "bad": []}


def test_a_file_that_has_grown_meanwhile_stays(project):
    project.write("in/a.csv", GOOD)
    result = project.run(READ, *ROWS, {"command": "echo b,2 >> in/a.csv"})
    assert "has changed since it was read" in result.warnings[0]
    assert places(project) == {"in": ["a.csv"], "done": [], "bad": []}


@pytest.mark.slow
def test_an_inbox_that_is_gone_after_the_run_is_a_warning(project):
    project.write("in/a.csv", GOOD)
    result = project.run(READ, *ROWS, {"command": "mv in away"})
    assert result.status == "success"
    assert "may not have been moved" in result.warnings[0]
