"""A file that comes again, is renamed or is copied loses no row and doubles none."""

import shutil

import pytest

from tests.runs.pipelines import (
    CHECK,
    CSV,
    LOAD,
    PARSE,
    PER_FILE,
    READ,
    READ_NEW,
    TOTALS,
    WRITE,
    answer,
    in_files,
    in_table,
    send,
)


@pytest.fixture
def two_exports(project):
    project.define(READ_NEW, PARSE, PER_FILE, WRITE)
    send(project, "export.csv", "monday,1")
    assert send(project, "export.csv", "tuesday,2").status == "partial"
    return project


def test_a_second_export_waits_and_the_first_stays(two_exports):
    assert in_files(two_exports) == ["monday,1"]


def test_later_runs_are_partial_while_the_question_is_open(two_exports):
    result = send(two_exports, "other.csv", "other,3")
    assert result.status == "partial"
    assert result.waiting == ["1 earlier question to answer. See `noeva dead-letters list`"]


def test_an_export_that_is_added_gets_a_numbered_name(two_exports):
    assert answer(two_exports, "new_version", "add").status == "success"
    assert two_exports.delivered() == {"export.1.csv": "id,amount\ntuesday,2\n", "export.csv": "id,amount\nmonday,1\n"}


def test_an_export_that_is_added_takes_a_name_that_was_collected(two_exports):
    (two_exports.path / "out/export.csv").unlink()
    answer(two_exports, "new_version", "add")
    assert two_exports.delivered() == {"export.csv": "id,amount\ntuesday,2\n"}


def test_replacing_an_export_can_be_undone(two_exports):
    (question,) = two_exports.letters()
    answer(two_exports, "new_version", "replace")
    assert two_exports.delivered() == {"export.csv": "id,amount\ntuesday,2\n"}
    two_exports.command("dead-letters", "reopen", ".", question["id"])
    assert two_exports.replay().status == "partial"
    assert in_files(two_exports) == ["monday,1"]


@pytest.mark.parametrize("read", [READ, READ_NEW])
def test_a_file_that_only_grew_asks_nothing(project, read):
    project.define(read, PARSE, LOAD)
    send(project, "export.csv", "a,1")
    assert send(project, "export.csv", "b,2", "a,1").status == "success"
    assert in_table(project) == ["a,1", "b,2"]


def test_with_only_new_a_file_of_other_rows_is_further_data(project):
    project.define(READ_NEW, PARSE, LOAD)
    send(project, "export.csv", "a,1")
    assert send(project, "export.csv", "b,2").status == "success"
    assert in_table(project) == ["a,1", "b,2"]


@pytest.mark.parametrize("rows", [["c,3"], []])
def test_a_table_loses_no_row_to_a_file_under_an_old_name(project, rows):
    project.define(READ, PARSE, LOAD)
    send(project, "export.csv", "a,1", "b,2")
    assert send(project, "export.csv", *rows).status == "partial"
    assert in_table(project) == ["a,1", "b,2"]
    answer(project, "new_version", "replace")
    assert in_table(project) == rows


@pytest.mark.parametrize("steps", [[LOAD], [PER_FILE, WRITE]])
def test_a_snapshot_replaces_within_the_shrink_guard(project, steps):
    project.define(READ_NEW | {"snapshot": True}, PARSE, *steps)
    rows = in_table if steps == [LOAD] else in_files
    send(project, "prices.csv", "a,1", "b,2", "c,3")
    assert send(project, "prices.csv", "a,5", "b,2").status == "success"
    assert "--allow-shrink" in send(project, "prices.csv").first_error
    assert rows(project) == ["a,5", "b,2"]


@pytest.mark.parametrize(("choice", "times"), [("keep", 2), ("skip", 1)])
def test_a_copy_counts_only_if_someone_says_so(project, choice, times):
    project.define(READ_NEW, PARSE, LOAD)
    send(project, "a.csv", "rent,100")
    assert send(project, "a (1).csv", "rent,100").status == "partial"
    assert answer(project, "copy", choice).status == "success"
    assert in_table(project) == ["rent,100"] * times


def test_deleting_a_copy_from_a_mirrored_inbox_settles_its_question(project):
    project.define(READ, PARSE, CSV, WRITE)
    send(project, "a.csv", "rent,100")
    send(project, "a (1).csv", "rent,100")
    (project.path / "in/a (1).csv").unlink()
    assert project.run().status == "success"
    assert project.letters() == []


def test_nobody_is_asked_about_a_copy_that_an_upsert_absorbs(project):
    project.define(READ, PARSE, LOAD | {"mode": "upsert", "key": "id"})
    send(project, "a.csv", "rent,100")
    assert send(project, "a (1).csv", "rent,100").status == "success"


def test_a_renamed_file_is_not_delivered_again(project):
    project.define(READ_NEW, PARSE, PER_FILE, WRITE)
    send(project, "a.csv", "rent,100")
    (project.path / "in/a.csv").rename(project.path / "in/a-done.csv")
    assert project.run().status == "success"
    assert list(project.delivered()) == ["a.csv"]


def test_totals_of_another_days_file_are_added(project):
    project.define(READ, PARSE, CHECK, TOTALS, LOAD)
    send(project, "monday.csv", "a,1")
    shutil.rmtree(project.path / "in")
    assert send(project, "tuesday.csv", "a,2").status == "success"
    assert in_table(project) == ["a,1", "a,2"]


def test_totals_of_more_files_replace_the_earlier_ones(project):
    project.define(READ, PARSE, CHECK, TOTALS, LOAD)
    send(project, "monday.csv", "a,1")
    assert send(project, "tuesday.csv", "a,2").status == "success"
    assert in_table(project) == ["a,3"]


def test_totals_that_partly_overlap_are_asked_about(project):
    project.define(READ, PARSE, CHECK, TOTALS, LOAD)
    send(project, "monday.csv", "a,1")
    send(project, "tuesday.csv", "a,2")
    (project.path / "in/monday.csv").unlink()
    assert send(project, "wednesday.csv", "a,4", "b,8").status == "partial"
    assert in_table(project) == ["a,3"]
    assert answer(project, "new_totals", "replace").status == "success"
    assert in_table(project) == ["a,6", "b,8"]


def test_a_corrected_file_replaces_the_one_that_it_resembles_and_not_the_last(project):
    project.define(READ_NEW, PARSE, LOAD)
    send(project, "export.csv", "a,10", "b,20")
    send(project, "export.csv", "c,30", "d,40")
    assert send(project, "export.csv", "a,10", "b,25").status == "partial"
    answer(project, "new_version", "replace")
    assert in_table(project) == ["a,10", "b,25", "c,30", "d,40"]


@pytest.mark.parametrize("between", [[], ["c,3"]])
def test_a_file_that_has_all_of_several_earlier_ones_takes_their_place(project, between):
    project.define(READ_NEW, PARSE, LOAD)
    send(project, "export.csv", "a,1", "b,2")
    send(project, "export.csv", *between)
    assert send(project, "export.csv", "a,1", "b,2", "c,3", "d,4").status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3", "d,4"]


@pytest.mark.parametrize("again", [["a,10", "b,20.5"], ["a,11", "b,21"]])
def test_the_same_ids_with_other_texts_are_not_taken_for_further_data(project, again):
    project.define(READ_NEW, PARSE, LOAD)
    send(project, "export.csv", "a,10.00", "b,20.50")
    assert send(project, "export.csv", *again).status == "partial"
    assert in_table(project) == ["a,10.00", "b,20.50"]


@pytest.mark.parametrize("read", [READ, READ_NEW])
def test_a_second_download_that_has_grown_is_asked_about(project, read):
    project.define(read, PARSE, LOAD)
    send(project, "export.csv", "a,1")
    assert send(project, "export (1).csv", "a,1", "b,2").status == "partial"
    assert answer(project, "new_version", "replace").status == "success"
    assert project.run().status == "success"
    assert in_table(project) == ["a,1", "b,2"]


def test_a_total_is_not_upserted_over_one_of_other_files(project):
    project.define(READ_NEW, PARSE, CHECK, TOTALS, LOAD | {"mode": "upsert", "key": "id"})
    send(project, "monday.csv", "a,10", "a,20")
    assert send(project, "tuesday.csv", "b,1").status == "success"
    assert send(project, "late.csv", "a,5").status == "partial"
    assert in_table(project) == ["a,30", "b,1"]
    assert answer(project, "new_totals", "replace").status == "success"
    assert in_table(project) == ["a,5", "b,1"]


def test_a_copy_that_has_grown_is_compared_with_its_original(project):
    project.define(READ_NEW, PARSE, LOAD, answers={"copy": "skip"})
    send(project, "a.csv", "a,1")
    send(project, "backup.csv", "a,1")
    assert send(project, "backup.csv", "a,1", "b,2").status == "partial"
    answer(project, "new_version", "replace")
    assert in_table(project) == ["a,1", "b,2"]


def test_a_replay_passes_over_a_run_whose_file_has_grown_and_been_fixed_since(project):
    project.write("in/a.csv", "id,amount\n1,1\n2,bad\n3,worse\n")
    project.run(
        {"action": "read", "from": "in"},
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": {"id": "integer", "amount": "decimal"}},
        {"action": "load", "url": "sqlite:///a.db", "table": "rows"},
    )
    project.fix(project.letters()[0], amount=2)
    project.write("in/a.csv", "id,amount\n1,1\n2,bad\n3,worse\n4,4\n")
    second = project.run()
    replayed = project.replay()
    assert replayed.records_from == second.run_id
    assert replayed.status == "partial"
