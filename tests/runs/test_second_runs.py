"""Where two features meet, or on a later run: the cases that the random histories do not play."""

import json
import sqlite3
from contextlib import closing

import openpyxl
import pytest

from noeva_dagster import load_pipeline, replay, run
from noeva_dagster.runs import run as lifecycle
from noeva_dagster.runs.replay_plan import ReplayPlan
from tests.servers import http_server
from tests.support import program, refusal, step

pytestmark = pytest.mark.slow

READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}
READ_NEW, MERGE = READ | {"only_new": True}, {"action": "merge"}
CHECK = {"action": "validate", "fields": {"id": "text", "amount": "integer"}}
WHOLE = {"action": "serialize", "format": "csv", "file_name": "all.csv"}
PER_FILE, WRITE = WHOLE | {"group_by": "_file", "file_name": "{{_file}}"}, {"action": "write", "to": "out"}


def send(project, name, *rows):
    project.write(f"in/{name}.csv", "\n".join(["id,amount", *rows, ""]))


def rows(project):
    return [line for text in project.delivered().values() for line in text.splitlines()[1:]]


def workbook(project, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line.split(","))
    book.save(project.write("in/book.xlsx", ""))


def decide(project, deed, *letters):
    return project.command("dead-letters", deed, ".", *(letter["id"] for letter in letters))


@pytest.mark.parametrize("wrong", ["Jan", "Feb"])
def test_a_fix_stays_in_its_sheet_though_the_other_says_the_same(project, wrong):
    workbook(project, Jan=["id,amount", "a,?"], Feb=["id,amount", "a,?"])
    sheets = [
        {"name": name, "action": "parse", "format": "xlsx", "sheet": name, "depends": "read"} for name in ("Jan", "Feb")
    ]
    project.run(READ, *sheets, CHECK | {"depends": ["Jan", "Feb"]}, WHOLE, WRITE)
    project.fix(project.letters()[wrong == "Feb"], amount=1)
    assert project.replay().dead_letters == 1
    assert rows(project) == ["a,1"]


def test_a_sheet_that_a_param_chose_has_letters_and_fixes_of_its_own(project):
    workbook(project, Jan=["id,amount", "a,?"], Feb=["id,amount", "a,?"])
    project.run(READ, PARSE | {"format": "xlsx", "sheet": "{{month}}"}, CHECK, WHOLE, WRITE, defaults={"month": "Jan"})
    project.run(params={"month": "Feb"})
    january, february = project.letters()
    project.fix(january, amount=1)
    assert project.run(params={"month": "Feb"}).dead_letters == 1
    assert project.run().status == "success"
    assert rows(project) == ["a,1"]
    assert [each["id"] for each in project.letters()] == [february["id"]]


def test_a_fix_keeps_its_row_when_the_header_moves(project):
    project.write("in/a.csv", "id,amount\nid,amount\na,?\nb,2\n")
    project.run(READ, PARSE | {"header": 1}, CHECK, WHOLE, WRITE)
    project.fix(next(each for each in project.letters() if each["record"]["id"] == "a"), amount=1)
    project.run(READ, PARSE | {"header": 2}, CHECK, WHOLE, WRITE)
    assert rows(project) == ["a,1", "b,2"]


@pytest.mark.parametrize("between", [[], [CHECK | {"name": "other", "fields": {"id": "text", "amount": "text"}}]])
def test_a_fix_goes_to_the_step_that_now_refuses_its_row(project, between):
    send(project, "a", "a,?")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    project.fix(project.letters()[0], amount=1)
    project.run(READ, PARSE, *between, CHECK | {"name": "renamed"}, WHOLE, WRITE)
    assert rows(project) == ["a,1"]
    assert project.letters() == []


def test_a_discarded_file_loses_no_row_once_it_can_be_read(project):
    project.write("in/a.csv", "id,amount\nx,1\nè,2\n".encode("cp1252"))
    project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    decide(project, "discard", *project.letters())
    assert project.run().status == "success"
    project.run(READ, PARSE | {"encoding": "cp1252"}, CHECK, WHOLE, WRITE)
    assert rows(project) == ["x,1", "è,2"]


def test_a_replay_through_dagster_covers_every_run_and_says_so(project, instance):
    project.define(READ_NEW, PARSE, CHECK, PER_FILE, WRITE, hooks={"on_partial": "echo once >> hooks"})
    runs = [send(project, name, f"{name},?", f"{name},left") or project.run().run_id for name in "abc"]
    for letter in project.letters():
        if letter["record"]["amount"] == "?" and letter["file"] != "b.csv":
            project.fix(letter, amount=7)
    result = replay(".")
    assert result.replayed == runs[::2]
    assert result.fixes_delivered == 2
    assert rows(project) == ["a,7", "c,7"]
    assert result.dead_letters == 2
    assert result.refused()["file"].to_list() == ["a.csv", "c.csv"]
    assert (project.path / "hooks").read_text() == "once\n" * 4
    assert project.replay().fixes_delivered == 0


def test_a_part_of_a_replay_that_fails_fails_it_and_holds_up_no_other(project, instance):
    project.define(READ_NEW, PARSE, CHECK, PER_FILE, WRITE)
    for name in "ab":
        send(project, name, f"{name},?")
        project.run()
    for letter in project.letters():
        project.fix(letter, amount=7)
    (project.path / "out/a.csv").mkdir(parents=True)
    result = replay(".")
    assert result.status == "failure"
    assert result.fixes_delivered == 1
    assert rows(project) == ["b,7"]
    assert instance.get_run_by_id(result.run_id).is_failure
    (project.path / "out/a.csv").rmdir()
    assert project.replay().fixes_delivered == 1
    assert rows(project) == ["a,7", "b,7"]


def test_a_replay_removes_the_file_whose_only_fix_was_taken_back(project):
    send(project, "a", "a,?")
    project.run(READ_NEW, PARSE, CHECK, PER_FILE, WRITE | {"if_exists": "fail"})
    project.fix(letter := project.letters()[0], amount=1)
    project.replay()
    assert rows(project) == ["a,1"]
    assert decide(project, "reopen", letter).exit_code == 0
    assert [(each["id"], each["record"]["amount"]) for each in project.letters()] == [(letter["id"], "?")]
    project.replay()
    assert project.delivered() == {}
    assert "no fixed, discarded or answered record" in decide(project, "reopen", letter).stderr


def test_the_history_says_who_changed_what(project, monkeypatch):
    monkeypatch.setenv("LOGNAME", "first")
    send(project, "a", "a,?")
    project.run(READ, PARSE, CHECK)
    project.fix(letter := project.letters()[0], amount=1)
    monkeypatch.setenv("LOGNAME", "second")
    decide(project, "reopen", letter)
    entries = map(json.loads, project.command("dead-letters", "history", ".", "--format=jsonl").stdout.splitlines())
    assert [(each["who"], each["state"], each["changes"]) for each in entries] == [
        ("first", "fixed", {"amount": {"old": "?", "new": "1"}}),
        ("second", "reopened", {}),
    ]
    assert "reopened" in decide(project, "history", letter).stdout


@pytest.mark.parametrize("parallel", [1, 2])
def test_a_resume_through_dagster_takes_the_fixes_made_since(project, parallel):
    send(project, "a", "a,?", "b,2")
    project.write("out", "in the way")
    failed = project.run(READ_NEW, PARSE, CHECK, PER_FILE, WRITE, max_parallel=parallel)
    project.fix(project.letters()[0], amount=1)
    send(project, "a", "changed,3")
    (project.path / "out").unlink()
    assert run(".", resume=failed.run_id).status == "success"
    assert rows(project) == ["a,1", "b,2"]
    assert project.letters() == []


def test_a_commit_that_fails_fails_the_run_its_hooks_and_dagsters_run(project, instance):
    send(project, "a")
    project.run(READ_NEW, WRITE, hooks={"on_failure": "echo {{Error}} > failed"})
    with closing(sqlite3.connect(".noeva/operations.db")) as database:
        database.execute("create trigger f before insert on taken_files begin select raise(abort, 'no room'); end")
        send(project, "b")
        result = run(".")
        database.execute("drop trigger f")
    assert result.exit_code == 1
    assert instance.get_run_by_id(result.run_id).is_failure is True
    assert "no room" in (project.path / "failed").read_text()
    assert project.run().replayed == [result.run_id]


@pytest.mark.parametrize(("position", "former"), [(0, "read"), (2, "merge")])
def test_a_renamed_step_does_not_start_empty_unasked(project, position, former):
    steps = [READ_NEW, PARSE, MERGE, WHOLE, WRITE | {"max_shrink": "off"}]
    send(project, "a", "a,1")
    project.run(*steps)
    send(project, "b", "b,2")
    steps[position] = steps[position] | {"name": "new"}
    stopped = project.run(*steps)
    assert f"renamed_from: {former}" in stopped.error
    assert stopped.steps_ok == 0
    forced = project.run(request={"force": True})
    assert (forced.steps[0].records_in, rows(project)) == ((2, ["a,1", "b,2"]) if former == "read" else (1, ["b,2"]))
    assert project.run().status == "success"


def test_renamed_from_carries_the_state_over_and_may_then_go(project):
    send(project, "a", "a,1")
    project.run(READ_NEW, PARSE, MERGE, WHOLE, WRITE | {"to": "feed:"})
    link = project.command("feeds", ".").stdout.split()[1]
    for name, says_so in (("b", True), ("c", False)):
        send(project, name, f"{name},1")
        steps = [READ_NEW, PARSE, MERGE, WHOLE, WRITE | {"to": "feed:"}]
        result = project.run(
            *(
                each | {"name": f"new_{each['action']}", "renamed_from": each["action"] if says_so else None}
                for each in steps
            )
        )
        assert result.steps[0].records_in == 1
    assert result.records("new_merge")["id"].to_list() == [*"abc"]
    assert project.command("feeds", ".").stdout.split()[1] == link
    assert "already" in refusal(project, READ, PARSE | {"renamed_from": "read"})


def test_a_merge_source_that_is_renamed_while_down_keeps_its_fields(project):
    def steps(name):
        other = [
            READ | {"name": f"{name}_files", "from": "other", "depends": "none", "continue_on_error": True},
            PARSE | {"name": name},
        ]
        return [READ, PARSE, *other, MERGE | {"depends": ["parse", name]}, WHOLE, WRITE]

    send(project, "a", "a,1")
    project.write("other/stock.csv", "id,stock\na,5\n")
    project.run(*steps("stock"))
    (project.path / "other").rename("down")
    assert project.run(*steps("levels")).status == "partial"
    assert rows(project) == ["a,1,5"]


def test_a_merge_by_several_fields_and_by_file(project):
    merge = MERGE | {"merge_key": ["id", "amount"], "missing": "drop_by_file"}
    send(project, "a", "x,1", "x,2")
    project.run(READ_NEW, PARSE, merge, WHOLE, WRITE | {"max_shrink": "off"})
    send(project, "b", "x,3")
    project.run()
    send(project, "a", "x,2")
    assert project.run().status == "success"
    assert sorted(rows(project)) == ["x,2", "x,3"]


@pytest.mark.parametrize(("choice", "expected"), [("keep", ["a,1", "b,1"]), ("drop", ["b,1"])])
def test_plain_drop_asks_about_the_rows_of_files_that_were_not_read_again(project, choice, expected):
    send(project, "a", "a,1")
    project.run(READ_NEW, PARSE, MERGE | {"missing": "drop"}, WHOLE, WRITE | {"max_shrink": "off"})
    send(project, "b", "b,1")
    assert project.run().status == "partial"
    assert rows(project) == ["a,1", "b,1"]
    project.run()
    project.answer(*project.letters(), choice)
    assert project.replay().status == "success"
    assert rows(project) == expected
    assert project.letters() == []


@pytest.mark.parametrize("missing", ["drop", "drop_by_file"])
@pytest.mark.parametrize("only_new", [True, False])
@pytest.mark.parametrize(("choice", "expected"), [("keep", ["a,1"]), ("drop", [])])
def test_a_source_that_has_become_empty_is_asked_about(project, missing, only_new, choice, expected):
    send(project, "a", "a,1")
    project.run(READ_NEW | {"only_new": only_new}, PARSE, MERGE | {"missing": missing})
    assert project.run().status == "success"
    send(project, "a")
    result = project.run()
    assert result.status == "partial"
    assert result.records("merge").height == 1
    project.answer(*project.letters(), choice)
    for result in (project.replay(), project.run()):
        assert result.status == "success"
        assert result.records("merge").height == len(expected)


def test_a_name_clash_refuses_one_file_and_delivers_the_others(project):
    convert = program('cp "$0" "uscita/$1.out"; echo {}', record_args=["ingresso/{{name}}", "{{stem}}"])
    for name in ("a.doc", "a.txt", "b.txt"):
        project.write(f"in/{name}", name)
    result = project.run(READ_NEW, convert, WRITE)
    assert result.status == "partial"
    assert project.delivered() == {"a.out": "a.doc", "b.out": "b.txt"}
    assert [(each["file"], each["code"]) for each in project.letters()] == [("a.txt", "name_clash")]


def test_a_remote_delivery_stops_once_its_run_has_lost_the_lock(project, monkeypatch):
    with http_server(lambda _: "") as server:
        monkeypatch.setattr(lifecycle, "has_lost_lock", lambda *_: bool(server.seen))
        result = project.run({"action": "read", "files": {"a": "1", "b": "2"}}, WRITE | {"to": f"{server.url}/"})
    assert result.status == "failure"
    assert len(server.seen) == 1


def test_a_write_joins_a_folder_that_another_has_made_meanwhile(project, monkeypatch):
    def other_write(*_):
        if any(project.path.glob(".*.tmp/a")):
            project.write("out/b", "2")

    monkeypatch.setattr(lifecycle, "has_lost_lock", other_write)
    result = project.run({"action": "read", "files": {"a": "1"}}, WRITE)
    assert result.status == "success"
    assert project.delivered() == {"a": "1", "b": "2"}


@pytest.mark.parametrize("limit", [None, "1GB"])
def test_a_fix_is_counted_once_in_a_step_that_was_renamed(project, limit):
    send(project, "a", "a,1", "b,?")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE, memory_limit=limit)
    project.fix(*project.letters(), amount=2)
    result = project.run(READ, PARSE, CHECK | {"name": "strict"}, WHOLE, WRITE, memory_limit=limit)
    assert result.status == "success"
    assert rows(project) == ["a,1", "b,2"]
    assert step(result, "strict").records_in == 2
    assert step(result, "strict").corrected == 1


def test_a_row_is_fixed_at_one_step_and_then_at_the_next(project):
    send(project, "a", "a,?")
    short = {
        "name": "short",
        "action": "validate",
        "fields": {"id": {"type": "text", "pattern": "x"}, "amount": "integer"},
    }
    project.run(READ, PARSE, CHECK, short, WHOLE, WRITE)
    project.fix(*project.letters(), amount=2)
    project.replay()
    project.fix(*project.letters(), id="x")
    assert project.run(READ, PARSE, short | {"name": "both"}, WHOLE, WRITE).status == "success"
    assert rows(project) == ["x,2"]


def test_ragged_twins_are_fixed_one_after_the_other(project):
    send(project, "a", "a,1,x", "b,2", "a,1,x")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    project.fix(project.letters()[0], id="a", amount=5)
    project.replay()
    project.fix(*project.letters(), id="a", amount=6)
    assert project.replay().status == "success"
    assert rows(project) == ["a,5", "b,2", "a,6"]


def test_a_fix_whose_row_has_moved_is_found_after_other_lines_are_skipped(project):
    send(project, "a", "total,1", "total,2", "b,?")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE | {"max_shrink": "off"})
    project.fix(*project.letters(), amount=3)
    project.run(READ, PARSE | {"skip": [{"line": "^total"}]}, CHECK, WHOLE, WRITE | {"max_shrink": "off"})
    assert rows(project) == ["b,3"]


def test_a_list_is_corrected_as_json_or_as_one_value(project):
    project.write("in/a.json", '[{"id": "?", "tags": ["a"]}, {"id": "??", "tags": ["a"]}]')
    check = {"action": "validate", "fields": {"id": "integer", "tags": "list"}}
    project.run(READ, PARSE | {"format": "json"}, check)
    for letter, tags in zip(project.letters(), ['["x", "y"]', "z"], strict=True):
        project.fix(letter, id=1, tags=tags)
    assert project.replay().records("validate")["tags"].to_list() == [["x", "y"], ["z"]]


def test_a_fix_in_a_second_file_of_one_name_leaves_the_first_files_output_alone(project):
    send(project, "january", "a,1")
    project.run(READ_NEW | {"snapshot": False}, PARSE, CHECK, PER_FILE, WRITE)
    send(project, "january", "a,?")
    project.run()
    project.fix(letter := project.letters()[0], amount=5)
    project.replay()
    assert sorted(rows(project)) == ["a,1", "a,5"]
    decide(project, "reopen", letter)
    project.replay()
    assert rows(project) == ["a,1"]


def test_a_replay_says_so_when_no_kept_run_read_its_files(project):
    project.run(READ, PARSE)
    assert "nothing to replay: no run that is still kept read its files" in project.replay().first_error


def test_a_replay_with_no_run_says_so(project):
    project.define(READ, PARSE)
    assert "nothing to replay" in project.command("replay", ".").stderr
    assert "has no run `abc`" in project.command("replay", ".", "--run", "abc").stderr


def test_a_replay_takes_the_kept_input_under_a_changed_definition(project):
    send(project, "a", "a,1.5")
    first = project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    send(project, "a", "a,9")
    project.define(READ, PARSE, CHECK | {"fields": {"id": "text", "amount": "decimal"}}, WHOLE, WRITE)
    assert project.replay(first.run_id).status == "success"
    assert rows(project) == ["a,1.50"]


def test_a_fix_does_not_land_on_a_neighbour_in_a_file_that_was_sent_again(project):
    send(project, "a", "a,1", "b,?")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    project.fix(*project.letters(), amount=2)
    send(project, "a", "b,?", "c,?", "a,1")
    assert project.run().dead_letters == 1
    assert rows(project) == ["b,2", "a,1"]


def test_without_only_new_a_replay_leaves_a_failed_run_alone(project):
    send(project, "a", "a,1", "b,?")
    gate = {"command": "test -f open", "depends": "write"}
    project.run(READ, PARSE, CHECK, WHOLE | {"file_name": "{{run_id}}.csv"}, WRITE, gate)
    project.write("open", "")
    send(project, "a", "c,3")
    last = project.run()
    assert [each.folder.run_id for each in ReplayPlan(load_pipeline("pipeline.yaml"), None, []).runs] == [last.run_id]


@pytest.mark.parametrize("limit", [None, "1GB"])
def test_a_fix_whose_step_is_gone_waits_until_another_refuses_its_row(project, limit):
    send(project, "a", "a,1", "b,?")
    loose = CHECK | {"fields": {"id": "text", "amount": "text"}}
    project.run(READ, PARSE, loose, CHECK | {"name": "strict"}, WHOLE, WRITE, memory_limit=limit)
    project.fix(*project.letters(), amount=2)
    project.run(READ, PARSE, loose, WHOLE, WRITE, memory_limit=limit)
    assert rows(project) == ["a,1", "b,?"]
    report = step(project.run(READ, PARSE, CHECK, WHOLE, WRITE, memory_limit=limit), "validate")
    assert rows(project) == ["a,1", "b,2"]
    assert report.records_in == 2
    assert report.corrected == 1


def test_a_replay_passes_over_a_source_that_was_added_since(project):
    send(project, "a", "a,?")
    project.run(READ, PARSE, CHECK, WHOLE, WRITE)
    project.fix(*project.letters(), amount=1)
    added = {"name": "added", "action": "read", "files": {"x": "x"}, "depends": "none"}
    project.define(READ, PARSE, CHECK, WHOLE, WRITE, added)
    result = project.replay()
    assert rows(project) == ["a,1"]
    assert "did not run this step" in step(result, "added").warnings[0]
