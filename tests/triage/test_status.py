"""`noeva status`, the run's status and `noeva trace` agree on what the destinations hold."""

import json

import pytest

from tests.runs.failures import failing
from tests.runs.pipelines import (
    BOOK,
    BY_ID,
    CHECK,
    CSV,
    PARSE,
    PER_FILE,
    READ,
    READ_NEW,
    TOTALS,
    WRITE,
    in_files,
    send,
    status,
)


def delivered_fix(project, *steps):
    project.define(*steps)
    send(project, "a.csv", "good,1", "bad,x")
    (letter,) = project.letters()
    project.fix(letter, amount=2)
    project.replay()
    return letter


def trace(project, where):
    return project.command("trace", ".", "--where", where).stdout


def test_a_pipeline_that_never_ran_is_not_right(project):
    project.define(READ, PARSE, CSV, WRITE)
    assert status(project).exit_code == 2


def test_a_refused_record_is_open_until_it_is_discarded(project):
    project.define(READ_NEW, PARSE, CHECK, PER_FILE, WRITE)
    send(project, "a.csv", "good,1", "bad,x")
    assert json.loads(project.command("status", ".", "--json").stdout)["refused"] == 1
    project.command("dead-letters", "discard", ".", project.letters()[0]["id"])
    assert status(project).exit_code == 0


@pytest.mark.slow
def test_an_undone_fix_is_due_until_a_replay_takes_it_out(project):
    letter = delivered_fix(project, READ_NEW, PARSE, CHECK, PER_FILE, WRITE)
    assert status(project).exit_code == 0
    project.command("dead-letters", "reopen", ".", letter["id"])
    project.command("dead-letters", "discard", ".", letter["id"])
    assert status(project).exit_code == 2
    assert project.run().status == "partial"
    assert project.replay().status == "success"
    assert in_files(project) == ["good,1"]
    assert status(project).exit_code == 0


@pytest.mark.slow
def test_a_replay_of_older_files_does_not_hide_that_a_later_run_failed(project):
    project.define(READ_NEW, PARSE, CHECK, PER_FILE, WRITE)
    send(project, "a.csv", "good,1", "bad,x")
    with failing("write"):
        send(project, "b.csv", "later,3")
    project.fix(project.letters()[0], amount=2)
    project.replay()
    assert "made to fail" in status(project).stdout
    project.run()
    assert status(project).exit_code == 0


@pytest.mark.slow
def test_the_file_of_an_emptied_group_goes(project):
    letter = delivered_fix(project, READ_NEW, PARSE, CHECK, BOOK, BY_ID, WRITE)
    send(project, "b.csv", "later,3")
    project.command("dead-letters", "reopen", ".", letter["id"])
    project.replay()
    assert list(project.delivered()) == ["good.csv", "later.csv"]


@pytest.mark.slow
def test_a_fix_whose_delivery_a_later_run_replaced_stays_due(project):
    project.define(READ, PARSE, CHECK, CSV, WRITE)
    send(project, "january.csv", "good,1", "bad,x")
    (project.path / "in/january.csv").unlink()
    send(project, "march.csv", "later,3")
    project.fix(project.letters()[0], amount=2)
    result = project.replay()
    assert result.status == "partial"
    assert result.fixes_delivered == 0
    assert "a later run replaced that delivery" in status(project).stdout
    assert send(project, "january.csv", "good,1", "bad,x").status == "success"
    assert in_files(project) == ["bad,2", "good,1", "later,3"]


@pytest.mark.slow
def test_a_trace_looks_past_a_run_that_failed(project):
    project.define(READ, PARSE, BY_ID, WRITE)
    send(project, "a.csv", "rent,1")
    with failing("write"):
        send(project, "b.csv", "other,2")
    assert "delivered in rent.csv" in trace(project, "id=rent")
    assert "stopped" not in trace(project, "id=rent")
    assert "stopped here" in trace(project, "id=other")


def test_a_trace_knows_the_steps_that_the_run_had(project):
    project.define(READ_NEW, PARSE, PER_FILE, WRITE)
    send(project, "a.csv", "rent,1")
    project.define(READ_NEW, PARSE, CHECK, PER_FILE | {"name": "files", "renamed_from": "serialize"}, WRITE)
    assert "delivered in a.csv" in trace(project, "id=rent")


@pytest.mark.slow
def test_a_row_that_was_sent_twice_is_traced_to_one_delivery(project):
    project.define(READ, PARSE, BOOK, CSV, WRITE)
    send(project, "a.csv", "rent,1")
    send(project, "b.csv", "rent,1", "other,2")
    assert trace(project, "id=rent").count("delivered in") == 1


def test_a_trace_says_that_a_delivery_was_replaced(project):
    project.define(READ, PARSE, CSV, WRITE)
    send(project, "a.csv", "rent,1")
    send(project, "a.csv", "other,2")
    assert "no longer there" in trace(project, "id=rent")


@pytest.mark.slow
def test_totals_that_lack_an_earlier_refused_row_are_not_green_until_it_is_delivered(project):
    project.define(READ_NEW, PARSE, CHECK, BOOK, TOTALS, CSV, WRITE)
    send(project, "export.csv", "a,1", "b,1.5")
    assert send(project, "export.csv", "c,3").status == "partial"
    lenient = CHECK | {"fields": {"id": "text", "amount": "decimal"}}
    project.define(READ_NEW, PARSE, lenient, BOOK, TOTALS, CSV, WRITE)
    assert project.replay().status == "success"
