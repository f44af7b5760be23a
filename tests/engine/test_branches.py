"""Where branches of one row or file meet, each is a record of its own."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.engine import memory
from noeva_dagster.engine.identity_check import IdentityCheck
from noeva_dagster.formats.csv import csv_reader
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import BRANCH, ORIGIN, ROW, digest, same_record
from noeva_dagster.state.home import Home
from noeva_dagster.triage.counts import records_behind
from noeva_dagster.triage.trace import trace
from tests.branches import (
    BRANCHES,
    CHECK,
    DELIVER,
    DIAMOND,
    PARSE,
    READ,
    country,
    decide,
    fix,
    letter_of,
    meeting,
    passing,
    rows,
    send,
    waiting,
)
from tests.support import program, step

SORT = {"action": "sort", "by": ["id"], "max_records": 10_000}
UPSERT = {"action": "load", "url": "sqlite:///t.db", "table": "t", "mode": "upsert", "key": ["id"]}
IS_A_NUMBER = program('test "$1" -gt 0 && echo {}', "sh", record_args=["{{amount}}"])
TIMES_ONE = {"action": "rules", "rules": [{"set": {"amount": "amount * 1"}}]}
FORK = (country("DE", "start"), country("FR", "start"))
PIPELINES = {
    "validate": [*BRANCHES, meeting(CHECK)],
    "rules": [*BRANCHES, meeting(TIMES_ONE)],
    "process": [*BRANCHES, meeting(IS_A_NUMBER), passing("rest", "process")],
    "after rules": [*BRANCHES, passing("both", ["de", "fr"]), CHECK],
    "after sort": [*BRANCHES, meeting(SORT), CHECK],
    "after load": [*BRANCHES, meeting(UPSERT), CHECK],
    "after process": [*BRANCHES, meeting(program("echo {}")), CHECK],
    "after transform": [*BRANCHES, meeting({"action": "transform", "each": "builtins:dict"}), CHECK],
    "two parsers": [
        READ,
        PARSE,
        PARSE | {"name": "again", "depends": "read"},
        country("DE"),
        country("FR", "again"),
        meeting(CHECK),
    ],
    "merged rows": [READ, PARSE, {"name": "start", "action": "merge", "merge_key": "sku"}, *FORK, meeting(CHECK)],
    "booked rows": [READ, PARSE, {"name": "start", "action": "accumulate", "same": ["sku"]}, *FORK, meeting(CHECK)],
    "totals": [READ, PARSE, {"name": "start", "action": "aggregate", "by": ["DE", "FR"]}, *FORK, meeting(CHECK)],
}
each_pipeline = pytest.mark.parametrize("steps", PIPELINES.values(), ids=PIPELINES)


def folder_of(project, result):
    return Home.of(project.path).run_folder("p", result.run_id)


@each_pipeline
@pytest.mark.slow
def test_a_fix_and_a_discard_leave_the_good_branch_alone(project, steps):
    send(project, "B,3,oops,")
    project.run(*steps, *DELIVER)
    (letter,) = project.letters()
    fix(project, letter, amount=4)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "FR,4"]

    decide(project, "reopen", letter)
    assert [each["id"] for each in project.letters()] == [letter["id"]]
    decide(project, "discard", letter)
    assert project.run(request={"allow_shrink": True}).status == "success"
    assert rows(project) == ["DE,3"]


@each_pipeline
@pytest.mark.slow
def test_two_bad_branches_are_two_letters(project, steps):
    send(project, "B,oops,oops,")
    project.run(*steps, *DELIVER)
    german, french = project.letters()
    assert german["id"] != french["id"]
    fix(project, french, amount=4)
    project.replay()
    assert rows(project) == ["FR,4"]
    assert [each["id"] for each in project.letters()] == [german["id"]]


def test_without_a_meeting_there_is_no_branch_and_ids_are_made_as_ever(project):
    send(project, "B,3,oops,")
    result = project.run(*BRANCHES, CHECK)
    records = folder_of(project, result).records("fr")
    assert BRANCH not in folder_of(project, result).records("validate").columns
    assert project.letters()[0]["id"] == f"{digest('p', 'validate', records[ORIGIN][0])}-1"


def test_three_branches(project):
    send(project, "B,x,3,x")
    project.run(*BRANCHES, country("IT"), meeting(CHECK, "de", "fr", "it"), *DELIVER)
    fix(project, letter_of(project, "IT"), amount=4)
    decide(project, "discard", letter_of(project, "DE"))
    assert project.replay().status == "success"
    assert rows(project) == ["FR,3", "IT,4"]


def test_a_diamond_after_a_diamond(project):
    send(project, "B,3,oops,")
    second = passing("both", ["de", "fr"]), passing("copy", "both"), meeting(CHECK, "both", "copy")
    project.run(*BRANCHES, *second, *DELIVER)
    one, other = project.letters()
    fix(project, one, amount=4)
    fix(project, other, amount=5)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "FR,4", "DE,3", "FR,5"]


def test_the_caught_records_of_two_branches(project):
    send(project, "B,3,oops,")
    dates = {"action": "validate", "fields": {"amount": "date"}, "on_error": "catch"}
    catching = [dates | {"name": f"{name}_dates", "depends": name} for name in ("de", "fr")]
    project.run(*BRANCHES, *catching, meeting(CHECK, "de_dates.catch", "fr_dates.catch"), *DELIVER)
    fix(project, letter_of(project, "FR"), amount=4)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "FR,4"]


def test_records_that_are_caught_after_a_meeting_keep_their_branch(project):
    send(project, "B,3,oops,")
    dates = {"name": "dates", "action": "validate", "fields": {"amount": "date"}, "on_error": "catch"}
    project.run(*BRANCHES, meeting(dates), CHECK | {"depends": "dates.catch"}, *DELIVER)
    fix(project, letter_of(project, "FR"), amount=4)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "FR,4"]


def test_a_row_is_fixed_where_it_meets_records_that_have_a_key(project):
    project.write("in/a.csv", "id,amount\na,oops\n")
    project.run(READ, PARSE, {"action": "merge"}, meeting(CHECK, "parse", "merge"), *DELIVER)
    row, merged = project.letters()
    fix(project, row, amount=1)
    fix(project, merged, amount=2)
    assert project.replay().status == "success"
    assert rows(project) == ["a,1", "a,2"]


@pytest.mark.parametrize("action", [{"action": "accumulate", "same": ["id", "amount"]}, {"action": "merge"}])
def test_branches_that_meet_in_a_step_that_remembers(project, action):
    send(project, "B,3,,")
    action = action if "same" in action else action | {"merge_key": "amount"}
    result = project.run(*BRANCHES, meeting(action), *DELIVER)
    assert BRANCH not in folder_of(project, result).records(action["action"]).columns
    fix(project, letter_of(project, "FR"), amount=4)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "FR,4"]


@pytest.mark.parametrize(("deed", "loaded"), [("discard", ["a"]), ("fix", ["a", "b"])])
def test_an_upsert_refuses_the_second_branch_with_a_key_and_keeps_the_first(project, deed, loaded):
    project.write("in/a.csv", "id,amount\na,1\n")
    project.run(READ, PARSE, passing("copy", "parse"), meeting(UPSERT, "parse", "copy"))
    (letter,) = project.letters()
    if deed == "fix":
        fix(project, letter, id="b")
    else:
        decide(project, deed, letter)
    assert project.run().status == "success"
    with closing(sqlite3.connect("t.db")) as database:
        assert [key for (key,) in database.execute("select id from t order by id")] == loaded


def test_a_file_that_is_discarded_on_one_branch_goes_on_on_the_other(project):
    send(project, "B,3,4,")
    copies = [{"name": name, "action": "write", "to": name, "depends": "read"} for name in ("good", "bad")]
    picky = program('test "${1##*/}" = good && echo {}', "sh", record_args=["{{destination}}"])
    project.run(READ, *copies, meeting(picky, "good", "bad"))
    decide(project, "discard", *project.letters())
    result = project.run()
    report = step(result, "process")
    assert result.status == "success"
    assert report.records_out == 1
    assert report.discarded == 1


def test_a_fix_follows_its_row_into_a_new_version_of_the_file(project):
    send(project, "B,3,oops,")
    project.run(*DIAMOND)
    fix(project, letter_of(project, "FR"), amount=4)
    send(project, "A,1,2,", "B,3,oops,")
    assert project.run().status == "success"
    assert rows(project) == ["DE,1", "DE,3", "FR,2", "FR,4"]


def test_a_letter_that_is_resolved_is_not_taken_for_the_other_branchs(project):
    send(project, "B,oops,oops,")
    first = project.run(*DIAMOND)
    fix(project, letter_of(project, "DE"), amount=3)
    project.replay()
    assert [letter["state"] for letter in project.letters("--run", first.run_id)] == ["resolved", "open"]


def test_a_letter_from_before_the_meeting_is_superseded_by_one_on_a_branch(project):
    send(project, "B,3,oops")
    first = project.run(*DIAMOND)
    fix(project, *project.letters(), IT="5")
    project.replay()
    assert waiting(project) == ["FR"]
    assert project.letters("--run", first.run_id)[0]["state"] == "superseded"


def test_in_batches_the_ids_and_the_result_are_the_same(project, monkeypatch):
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 500_000)
    monkeypatch.setattr(csv_reader, "_BLOCK", 700)
    monkeypatch.setattr(csv_reader, "_HEAD", 300)
    send(project, *(f"s{n},{n},{'oops' if n == 250 else n}," for n in range(400)))
    steps = (*BRANCHES, meeting(SORT), CHECK, *DELIVER)
    project.run(*steps)
    whole = letter_of(project, "FR")
    result = project.run(*steps, memory_limit="1GB")
    assert len(folder_of(project, result).batches("fr")) > 1
    assert letter_of(project, "FR")["id"] == whole["id"]
    fix(project, whole, amount=250)
    project.replay()
    assert rows(project) == [f"{code},{n}" for code in ("DE", "FR") for n in range(400)]


def test_a_stored_selection_has_its_branches(project):
    send(project, "A,1,2,", "B,3,4,")
    result = project.run(*BRANCHES, meeting(SORT | {"by": ["-amount"]}), CHECK)
    stored = folder_of(project, result).records("validate")
    assert stored.select("amount", BRANCH).rows() == [(4, "fr"), (3, "de"), (2, "fr"), (1, "de")]
    french = stored.row(0, named=True)
    assert same_record(stored.lazy(), french)["amount"].to_list() == [4]
    assert same_record(stored.lazy(), french | {BRANCH: None})["amount"].to_list() == [4, 3]


@pytest.mark.parametrize(
    "dropping",
    [
        {"action": "rules", "rules": [{"keep": "id == 'DE'"}]},
        {"action": "transform", "function": "polars:DataFrame.head", "args": [1]},
    ],
)
def test_the_records_behind_a_count_are_those_of_the_branch(project, dropping):
    send(project, "B,3,4,")
    result = project.run(*BRANCHES, meeting(dropping))
    graph = load_pipeline(project.path / "pipeline.yaml").graph
    filtered = records_behind(graph, folder_of(project, result), dropping["action"], "filtered")
    assert filtered.collect()["id"].to_list() == ["FR"]


def test_a_trace_follows_each_branch_to_its_own_end(project):
    send(project, "B,3,oops,")
    project.run(*BRANCHES, meeting(CHECK))
    pipeline = load_pipeline(project.path / "pipeline.yaml")

    def ends():
        (found,) = trace(pipeline, {"sku": "B"}, None, 10)
        return [stop.what for stop in found.stops if stop.is_end]

    german, french = ends()
    assert german == "passed"
    assert french.startswith("dead letter")
    fix(project, letter_of(project, "FR"), amount=4)
    project.replay()
    assert ends() == ["passed", "passed, corrected: amount=4"]


@pytest.mark.parametrize("given_back", [[0, 0], [1, 1], [0, 0, 1]])
def test_a_step_that_gives_one_branch_in_place_of_the_other_fails(given_back):
    given = pl.DataFrame({ORIGIN: "a", ROW: 1, BRANCH: ["de", "fr", "it"][: len(given_back)]})
    check = IdentityCheck(given)
    check.add_input(given)
    check.add_output(given[given_back])
    with pytest.raises(StepError, match="gave a record twice"):
        check.check()


def test_a_step_that_loses_the_branch_is_told_so():
    given = pl.DataFrame({ORIGIN: "a", ROW: 1, BRANCH: ["de", "fr"]})
    with pytest.raises(StepError, match=f"lack `{BRANCH}`"):
        IdentityCheck(given).add_output(given.drop(BRANCH))


def test_a_fix_counts_as_delivered_while_the_other_branch_is_still_refused(project):
    send(project, "B,oops,oops,")
    project.run(*DIAMOND)
    fix(project, letter_of(project, "FR"), amount=4)
    assert project.replay().fixes_delivered == 1
    assert rows(project) == ["FR,4"]


def test_a_fix_from_before_the_meeting_is_not_delivered_if_its_row_is_refused_after_it(project):
    send(project, "B,3,oops")
    project.run(*DIAMOND)
    fix(project, *project.letters(), IT="5")
    assert project.replay().fixes_delivered == 0
