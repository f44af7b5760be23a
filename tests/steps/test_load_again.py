"""Each record reaches the table once, whatever happens between runs."""

import shutil
from unittest.mock import patch

import pytest

from noeva_dagster import Read, run
from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.runs import retention
from noeva_dagster.state.home import Home
from tests import databases
from tests.databases import CHECK, PARSE, READ, sqlite_only
from tests.formats.workbooks import workbook
from tests.support import letters, step

database = databases.database
server = databases.server
NEW = READ | {"only_new": True}
UPSERT = {"mode": "upsert", "key": "id"}
SNAPSHOTS = READ | {"snapshot": True}
TOTALS = {"action": "aggregate", "by": "id", "fields": {"amount": {"sum": "amount"}}}


def send(project, name, *rows):
    project.write(f"in/{name}.csv", "\n".join(["id,amount", *rows, ""]))


def figures(result):
    """Returns the load's counts of rows, without those that are 0."""
    assert result.first_error is None
    counts = step(result, "load").figures
    return {name: counts[name] for name in ("inserted", "updated", "deleted", "unchanged") if counts[name] != 0}


def take_back(project, letter):
    assert project.command("dead-letters", "reopen", ".", letter["id"]).exit_code == 0
    return project.replay()


def run_without_commit(project):
    with patch.object(Read, "commit", side_effect=NoevaError("made to fail")):
        assert project.run().status == "failure"


def dry_run(project):
    result = run(project.path, dry_run=True, diff=True)
    (planned,) = step(result, "load").would_deliver
    lines = result.diff.splitlines()[2:]  # after the table's name and its heading
    return {"change": planned.change, "records": planned.records, "diff": lines, "refused": len(letters(result))}


def test_a_fix_goes_in_and_out_and_leaves_its_twins(project, database):
    database.sql("create table t (id text, amount integer)", "insert into t values ('a', 1)")
    send(project, "a", "a,1", "a,1", "a,oops")
    assert figures(project.run(READ, PARSE, CHECK, database.load())) == {"inserted": 2}
    assert figures(project.run()) == {"unchanged": 2}
    letter = project.letters()[0]
    project.fix(letter, amount=1)
    assert figures(project.replay()) == {"inserted": 1, "unchanged": 2}
    assert database.rows() == ["a|1"] * 4
    assert figures(take_back(project, letter)) == {"deleted": 1, "unchanged": 2}
    assert database.rows() == ["a|1"] * 3


@pytest.mark.parametrize(("snapshot", "rows"), [(True, ["a|1", "c|3"]), (False, ["a|1", "a|1", "b|2", "c|3"])])
def test_a_file_that_is_sent_again(project, database, snapshot, rows):
    send(project, "a", "a,1", "b,2")
    project.run(READ | {"snapshot": snapshot}, PARSE, database.load())
    send(project, "a", "a,1", "c,3")
    assert project.run().status == "success"
    assert database.rows() == rows


@pytest.mark.slow
@sqlite_only
@pytest.mark.parametrize("read", [READ, NEW])
def test_a_file_that_is_renamed_removed_or_unreadable_keeps_its_rows(project, database, read):
    send(project, "a", "a,1")
    project.run(read, PARSE, database.load())
    (project.path / "in/a.csv").rename(project.path / "in/b.csv")
    project.run()
    project.write("in/b.csv", b"id,amount\n\xff\xfe\0,1")
    assert [letter["code"] for letter in letters(project.run())] == ["unreadable_file"]
    (project.path / "in/b.csv").unlink()
    assert project.run().status == "success"
    assert database.rows() == ["a|1"]


@pytest.mark.slow
@pytest.mark.parametrize("between", [[], [TOTALS], [{"action": "accumulate", "same": "id", "emit": "new"}]])
def test_a_run_that_fails_after_the_databases_commit(project, database, between):
    send(project, "a", "a,1")
    project.run(NEW, PARSE, CHECK, *between, database.load())
    send(project, "b", "b,2")
    run_without_commit(project)
    send(project, "c", "c,3")
    project.run()
    assert database.rows() == ["a|1", "b|2", "c|3"]


@pytest.mark.slow
@sqlite_only
def test_a_replay_passes_over_a_run_that_read_nothing(project, database):
    send(project, "a", "a,1")
    project.run(READ, PARSE, database.load())
    shutil.rmtree(project.path / "in")
    assert project.run().status == "failure"
    assert figures(project.replay()) == {"unchanged": 1}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, UPSERT])
@pytest.mark.parametrize("read", [READ, NEW])
def test_a_fix_is_taken_back_that_was_the_only_row(project, database, read, options):
    send(project, "a", "a,oops")
    project.run(read, PARSE, CHECK, database.load(**options))
    letter = project.letters()[0]
    project.fix(letter, amount=1)
    project.replay()
    assert figures(take_back(project, letter)) == {"deleted": 1}
    assert database.rows() == []


def test_a_lost_home_doubles_nothing(project, database):
    database.sql("create table t (id text, amount integer check (amount < 100))")
    send(project, "a", "a,1", "a,500")
    send(project, "b", "b,2")
    project.run(SNAPSHOTS, PARSE, database.load())
    project.run()
    shutil.rmtree(project.path / ".noeva")
    (project.path / "in/a.csv").rename(project.path / "in/c.csv")
    (project.path / "in/b.csv").unlink()
    result = project.run()
    assert figures(result) == {"unchanged": 1}
    assert len(letters(result)) == 1
    send(project, "c", "c,3")
    assert figures(project.run()) == {"inserted": 1, "deleted": 1}
    send(project, "b", "b,4")
    assert "this home has no copy" in project.run().first_error
    assert database.rows() == ["b|2", "c|3"]


@pytest.mark.slow
@sqlite_only
def test_a_new_home_knows_a_renamed_file_from_then_on(project, database):
    send(project, "a", "a,1")
    project.run(NEW, PARSE, database.load())
    shutil.rmtree(project.path / ".noeva")
    (project.path / "in/a.csv").rename(project.path / "in/b.csv")
    assert figures(project.run()) == {"unchanged": 1}
    assert figures(project.replay()) == {"unchanged": 1}


@pytest.mark.slow
@sqlite_only
def test_each_table_that_a_param_chooses_is_loaded(project, database):
    sheets = {"x": [["id", "n"], ["a", 1]], "y": [["id", "n"], ["b", 1]], "z": [["id", "n"]]}
    project.write("in/a.xlsx", workbook(sheets))
    parse = {"action": "parse", "format": "xlsx", "sheet": "{{sheet}}"}
    project.run(READ, parse, database.load(columns="id"), defaults={"sheet": "x"})
    for sheet in "yzx":
        assert project.run(params={"sheet": sheet}).first_error is None
    assert database.rows() == ["a", "b"]


@pytest.mark.slow
@sqlite_only
def test_a_new_field_in_the_definition_doubles_nothing(project, database):
    database.sql("create table t (id text, amount integer, note text)")
    send(project, "a", "a,1")
    project.run(READ, PARSE, database.load(columns=["id"]))
    project.run(READ, PARSE, database.load())
    assert database.rows() == ["a|1|None"]
    project.run(READ, PARSE, CHECK, database.load(columns={"note": "id"}))
    assert database.rows() == ["None|None|a"]


@pytest.mark.slow
@sqlite_only
def test_a_lost_home_doubles_no_totals(project, database):
    send(project, "a", "a,1")
    project.run(NEW, PARSE, CHECK, TOTALS, database.load())
    shutil.rmtree(project.path / ".noeva")
    send(project, "b", "a,2")
    assert "older than the table" in project.run().first_error
    (project.path / "in/b.csv").unlink()
    assert project.run().status == "success"
    assert database.rows() == ["a|1"]


@pytest.mark.parametrize("statement", ["drop table t", "delete from t"])
def test_a_table_that_was_emptied_is_filled_again(project, database, statement):
    send(project, "a", "a,1")
    project.run(READ, PARSE, database.load())
    database.sql(statement)
    assert "starts again" in step(project.run(), "load").warnings[0]
    assert database.rows() == ["a|1"]


@pytest.mark.slow
@sqlite_only
def test_a_table_that_others_drain_gets_no_row_twice(project, database):
    send(project, "a", "a,1", "b,oops")
    project.run(NEW, PARSE, CHECK, database.load())
    database.sql("delete from t")
    project.fix(project.letters()[0], amount=2)
    project.replay()
    assert database.rows() == ["b|2"]


def test_a_row_that_was_edited_is_not_doubled(project, database):
    send(project, "a", "a,1")
    project.run(SNAPSHOTS, PARSE, database.load())
    database.sql("update t set amount = '5'")
    send(project, "a", "a,2")
    assert "--force" in project.run().first_error
    project.run(request={"force": True})
    assert database.rows() == ["a|2", "a|5"]


@pytest.mark.slow
def test_a_late_fix_never_beats_a_newer_value(project, database):
    database.sql("create table t (id text primary key, amount integer)", "insert into t values ('theirs', 7)")
    send(project, "0", "older,1")
    project.run(NEW, PARSE, CHECK, database.load(**UPSERT))
    send(project, "a", "newer,?", "older,?", "theirs,?", "only,?", "edited,1")
    project.run()
    send(project, "b", "newer,3")
    project.run()
    database.sql("update t set amount = 9 where id = 'edited'")
    fixed = project.letters()
    for letter in fixed:
        project.fix(letter, amount=2)
    project.replay()
    assert database.rows() == ["edited|9", "newer|3", "older|2", "only|2", "theirs|2"]
    for letter in fixed:
        take_back(project, letter)
    assert database.rows() == ["edited|9", "newer|3", "older|1", "theirs|7"]


@pytest.mark.slow
def test_a_fix_of_a_refused_row_is_taken_back(project, database):
    database.sql("create table t (id text primary key, amount integer check (amount < 100))")
    database.sql("insert into t values ('a', 0)")
    send(project, "a", "a,500", "b,500")
    project.run(NEW, PARSE, CHECK, database.load(**UPSERT))
    fixed = project.letters()
    for letter in fixed:
        project.fix(letter, amount=5)
    assert project.replay().status == "success"
    assert database.rows() == ["a|5", "b|5"]
    for letter in fixed:
        take_back(project, letter)
    assert database.rows() == ["a|0"]


@sqlite_only
@pytest.mark.parametrize("between", [[], [TOTALS]])
def test_upsert_keeps_what_a_later_file_lacks(project, database, between):
    send(project, "a", "a,1", "b,1")
    project.run(READ, PARSE, CHECK, *between, database.load(**UPSERT))
    send(project, "a", "b,2")
    assert figures(project.run()) == {"updated": 1}
    assert database.rows() == ["a|1", "b|2"]


@pytest.mark.slow
@sqlite_only
@pytest.mark.parametrize("options", [{"max_shrink": "off"}, UPSERT, {"mode": "replace", "max_shrink": "off"}])
def test_after_a_merge_the_table_follows_it(project, database, options):
    send(project, "a", "a,1", "b,1")
    project.run(NEW, PARSE, {"action": "merge", "missing": "drop"}, database.load(**options))
    send(project, "a", "b,2")
    project.run()
    assert database.rows() == ["b|2"]


@pytest.mark.slow
@sqlite_only
@pytest.mark.parametrize("options", [{}, {"mode": "replace"}])
def test_a_replay_of_an_old_run_leaves_a_later_one(project, database, options):
    send(project, "a", "a,1")
    old = project.run(SNAPSHOTS, PARSE, database.load(**options))
    send(project, "a", "a,2")
    project.run()
    report = step(project.replay(old.run_id), "load")
    if options:
        assert "a later" in report.error
    else:
        assert report.filtered == 1
    assert database.rows() == ["a|2"]
    project.run(request={"replays": old.run_id, "force": True})
    assert database.rows() == ["a|1" if options else "a|2"]


@pytest.mark.slow
@sqlite_only
def test_gc_leaves_the_copy_that_is_needed_and_no_other_stays(project, database):
    for amount in range(3):
        send(project, "a", f"a,{amount}")
        project.run(SNAPSHOTS, PARSE, database.load())
        home = Home.of(project.path)
        for folder in retention.expired_runs(home, "p", keep_days=-1, keep_runs=0):
            retention.remove_run(home, "p", folder, keeps_input=False)
    assert database.rows() == ["a|2"]
    assert len(list(project.path.glob(".noeva/store/loads/*/*/*.parquet"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, UPSERT, {"mode": "replace"}])
def test_batches_are_one_transaction(project, database, options):
    database.sql("create table t (id text primary key, amount integer check (amount < 100))")
    rows = {name: [f"{name}{n},{n % 101}" for n in range(3000)] for name in "ab"}
    for name in rows:
        send(project, name, *rows[name])
    with (
        patch.object(MemoryBudget, "batch_size", 10_000),
        patch.object(MemoryBudget, "batch_size_for", return_value=10_000),
    ):
        failed = project.run(READ, PARSE, CHECK, database.load(max_dead_letters=50, **options), memory_limit="1GB")
        assert failed.status == "failure"
        assert database.rows() == []
        assert len(Home.of(project.path).run_folder("p", failed.run_id).batches("validate")) > 1
        project.run(READ, PARSE, CHECK, database.load(**options), memory_limit="1GB")
        letter = project.letters()[-1]
        project.fix(letter, amount=1)
        project.replay()
        assert len(database.rows()) == 6000 - 57
        take_back(project, letter)
    assert database.rows() == sorted(row.replace(",", "|") for row in rows["a"] + rows["b"] if ",100" not in row)
    assert not list(project.path.rglob("*.tmp"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, UPSERT, {"mode": "replace"}])
def test_a_dry_run_says_what_would_change(project, database, options):
    send(project, "a", "a,1", "b,2")
    project.define(SNAPSHOTS, PARSE, CHECK, database.load(**options))
    assert dry_run(project) == {"change": "new", "records": 2, "diff": ["+a,1", "+b,2"], "refused": 0}
    assert not (project.path / "a.db").exists()
    database.sql("create table t (id text primary key, amount integer check (amount < 100))")
    project.run()
    assert dry_run(project) == {"change": "unchanged", "records": 2, "diff": [], "refused": 0}
    send(project, "a", "a,1", "b,3", "c,500")
    kept = list(project.path.glob(".noeva/store/loads/*/*/*"))
    assert dry_run(project) == {"change": "changed", "records": 2, "diff": ["-b,2", "+b,3"], "refused": 1}
    assert database.rows() == ["a|1", "b|2"]
    assert list(project.path.glob(".noeva/store/loads/*/*/*")) == kept


@pytest.mark.slow
@sqlite_only
def test_bytes_that_a_fix_overwrote_come_back_as_bytes(project, database):
    database.sql("create table t (id text primary key, amount)", "insert into t values ('a', x'00ff')")
    send(project, "a", "a,oops", "b,1")
    project.run(READ, PARSE, CHECK, database.load(**UPSERT))
    letter = project.letters()[0]
    project.fix(letter, amount=1)
    project.replay()
    take_back(project, letter)
    assert database.sql("select amount from t where id = 'a'") == [(b"\x00\xff",)]


@pytest.mark.slow
def test_an_upsert_in_a_new_home_says_what_it_cannot_take_back(project, database):
    send(project, "a", "a,1", "b,2")
    project.run(READ, PARSE, CHECK, database.load(**UPSERT))
    shutil.rmtree(".noeva")
    result = project.run(
        READ,
        PARSE,
        CHECK | {"fields": {"id": "text", "amount": {"type": "integer", "max": 1}}},
        database.load(**UPSERT),
    )
    assert "older than the table" in result.first_error
    assert project.run(request={"force": True}).status == "partial"
    assert database.rows() == ["a|1", "b|2"]
