import json
import os
import time

import pytest

from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.home import Home
from tests.support import program, refusal

READ = {"action": "read", "from": "in", "only_new": True}
WRITE = {"action": "write", "to": "out"}
PARSE = {"action": "parse", "format": "csv"}


def taken(project):
    return project.run().records("read")["name"].to_list()


def states(project):
    return {
        row["file"]: (row["state"], row["why"]) for row in json.loads(project.command("files", ".", "--json").stdout)
    }


def test_files_are_told_apart_by_content_and_not_by_time(project):
    project.define(READ | {"snapshot": True}, WRITE)
    first = project.write("in/a", "one")
    partial = project.write("in/c.filepart", "three")
    assert taken(project) == ["a"]
    assert taken(project) == []
    os.utime(project.write("in/b", "two"), (0, 0))
    project.write("in/a", "one")
    assert taken(project) == ["b"]
    dates = first.stat()
    os.utime(project.write("in/a", "ONE"), ns=(dates.st_atime_ns, dates.st_mtime_ns))
    partial.rename("in/c")
    assert taken(project) == ["a", "c"]
    assert project.delivered() == {"a": "ONE", "b": "two", "c": "three"}


def test_a_file_is_taken_only_once_it_has_gone_all_the_way(project):
    project.write("in/a", "one")
    project.write("out", "in the way")
    project.define(READ, WRITE | {"continue_on_error": True}, {"command": "test -e fine"})
    project.write("fine", "")
    assert taken(project) == ["a"]
    assert "did not get it all the way" in states(project)["a"][1]
    (project.path / "out").unlink()
    (project.path / "fine").unlink()
    assert taken(project) == ["a"]
    assert states(project)["a"][0] == "waiting"
    project.write("fine", "")
    project.run()
    assert states(project)["a"][0] == "taken"


def test_noeva_files_says_why(project):
    project.define(READ | {"match": "csv", "min_age": "1h"}, WRITE)
    os.utime(project.write("in/done.csv", ""), (0, time.time() - 4000))
    assert taken(project) == ["done.csv"]
    os.utime(project.write("in/new.csv", ""), (0, 1))
    for name in ("young.csv", "other.txt", "a.csv.part"):
        project.write(f"in/{name}", "")
    assert {name: f"{state}: {why[:7]}" for name, (state, why) in states(project).items()} == {
        "done.csv": "taken: by run ",
        "new.csv": "waiting: new",
        "young.csv": "waiting: younger",
        "other.txt": "ignored: does no",
        "a.csv.part": "ignored: a hidde",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("options", "left_open"), [({}, 1), ({"snapshot": True}, 0), ({"only_new": False}, 0)])
def test_only_a_snapshot_supersedes_the_dead_letters_of_its_name(project, options, left_open):
    project.write("in/a.csv", "a,b\n1\n")
    project.run(READ | options, PARSE)
    project.write("in/a.csv", "a,b\n1,2\n")
    project.run()
    assert DeadLetters(Home.of(project.path), "p").open().collect().height == left_open


def test_new_files_alone_never_replace_an_earlier_delivery(project):
    pooled = {"action": "serialize", "format": "csv", "group_by": "account"}
    assert "would replace the earlier one" in refusal(project, READ, PARSE, pooled, WRITE)
    project.write("in/january.csv", "account,n\nA,1\n")
    for steps in (
        [PARSE, pooled, WRITE | {"if_exists": "new_version"}],
        [PARSE, pooled | {"group_by": "_file"}, WRITE],
        [PARSE, pooled, WRITE | {"to": "out/{{run_id}}"}],
    ):
        assert project.run(READ, *steps).status == "success"


def test_nor_does_a_program_that_always_gives_one_name(project):
    project.write("in/january", "1")
    project.run(READ, program("cat ingresso/* > uscita/report; echo 0"), WRITE)
    project.write("in/february", "2")
    project.write("in/march", "3")
    refused = project.run().refused()
    assert refused.select("file", "code").rows() == [("february", "name_clash"), ("march", "name_clash")]
    assert "made from another input file" in refused["message"][0]
    assert project.delivered() == {"report": "1"}


BY_CONTENT = READ | {"only_new": "content"}


def test_of_two_copies_in_one_run_the_shorter_name_is_taken(project):
    for name in ("a (1).csv", "a.csv", "b.csv"):
        project.write(f"in/{name}", name[0])
    result = project.run(BY_CONTENT, WRITE)
    assert result.steps[0].warnings == ["a (1).csv was left, as a copy of a.csv"]
    assert result.steps[0].figures["copies_left"] == 1
    assert taken(project) == []
    assert [*project.delivered()] == ["a.csv", "b.csv"]
    assert states(project)["a (1).csv"] == ("ignored", f"a copy of a.csv as run {result.run_id[:8]} took it")


@pytest.mark.slow
def test_a_copy_is_known_after_its_original_has_changed_or_gone(project):
    project.write("in/a", "one")
    project.run(READ, WRITE)
    project.write("in/a", "two")
    project.run(BY_CONTENT | {"snapshot": True}, WRITE)
    project.write("in/b", "one")
    assert taken(project) == []
    project.write("in/a", "one")  # a name may go back to what it held
    assert taken(project) == ["a"]
    (project.path / "in/a").unlink()
    project.write("in/c", "two")
    project.write("in/b", "three")
    assert taken(project) == ["b"]
    assert project.delivered() == {"a": "one", "b": "three"}


def test_a_copy_is_read_once(project, monkeypatch):
    project.write("in/a", "one")
    project.run(BY_CONTENT, WRITE)
    project.write("in/b", "one")
    time.sleep(0.05)
    assert states(project)["b"][0] == "ignored"
    monkeypatch.delattr("noeva_dagster.locations.local_source.LocalSource.chunks")
    assert states(project)["b"][0] == "ignored"
    assert project.run().status == "success"


@pytest.mark.slow
def test_a_copy_counts_only_once_its_original_was_delivered_and_is_not_replayed_after_it(project):
    project.write("in/copy", "one")
    project.write("out", "in the way")
    failed = project.run(BY_CONTENT, WRITE)
    (project.path / "out").unlink()
    project.write("in/a", "one")
    assert failed.status == "failure"
    assert taken(project) == ["copy"]
    assert project.replay(failed.run_id).status == "success"
    assert project.delivered() == {"copy": "one"}
