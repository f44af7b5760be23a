"""A failure, wherever it comes, neither loses a file nor delivers it twice."""

import shutil

import pytest

from tests.runs.failures import failing
from tests.runs.pipelines import (
    BOOK,
    BY_RUN,
    CHECK,
    CSV,
    LOAD,
    PARSE,
    PER_FILE,
    READ,
    READ_NEW,
    TELL,
    WRITE,
    answer,
    in_files,
    in_table,
    send,
    status,
)
from tests.servers import http_server


@pytest.fixture
def failed_after_delivery(project):
    project.define(READ_NEW, PARSE, BY_RUN, WRITE, TELL)
    project.write("down", "")
    assert send(project, "a.csv", "a,100").status == "failure"
    (project.path / "down").unlink()
    return project


def test_the_next_run_finishes_the_failed_one_and_takes_what_is_new(failed_after_delivery):
    assert send(failed_after_delivery, "b.csv", "b,5").status == "success"
    assert in_files(failed_after_delivery) == ["a,100", "b,5"]


def test_a_file_that_was_collected_meanwhile_does_not_come_again(failed_after_delivery):
    shutil.rmtree(failed_after_delivery.path / "out")
    assert failed_after_delivery.run().status == "success"
    assert in_files(failed_after_delivery) == []


def test_a_run_stops_if_it_cannot_finish_the_failed_one(failed_after_delivery):
    with failing("parse"):
        result = failed_after_delivery.run()
    assert "delivered a part of its files" in result.first_error
    assert "went only part of the way" in status(failed_after_delivery).stdout


def test_a_book_keeps_what_a_failed_run_delivered_though_its_file_is_gone(project):
    project.define(READ_NEW, PARSE, BOOK, CSV, WRITE, TELL)
    project.write("down", "")
    send(project, "export.csv", "monday,1")
    (project.path / "down").unlink()
    assert send(project, "export.csv", "tuesday,2").status == "success"
    assert in_files(project) == ["monday,1", "tuesday,2"]


@pytest.mark.parametrize("steps", [[READ_NEW | {"snapshot": False}, PARSE], [READ, PARSE, BOOK]])
def test_a_file_that_was_overwritten_while_the_destination_was_down_is_due(project, steps):
    project.define(*steps, LOAD)
    with failing("load"):
        send(project, "export.csv", "monday,1")
    result = send(project, "export.csv", "tuesday,2")
    assert result.waiting == ["export.csv was overwritten before it could be delivered. Run `noeva replay`"]
    assert project.replay().status == "success"
    assert in_table(project) == ["monday,1", "tuesday,2"]


def test_a_replay_that_fails_commits_none_of_its_arrivals(project):
    project.define(READ_NEW, PARSE, CHECK, BOOK, CSV, WRITE)
    send(project, "a.csv", "a,x")
    send(project, "b.csv", "b,x")
    for letter in project.letters():
        project.fix(letter, amount=1)
    with failing("write"):
        assert project.replay().status == "failure"
    assert project.replay().fixes_delivered == 2
    assert in_files(project) == ["a,1", "b,1"]


@pytest.mark.parametrize(("choice", "times"), [("send", 2), ("skip", 1)])
def test_a_post_that_may_have_arrived_is_sent_again_only_if_someone_says_so(project, choice, times):
    replies = iter([(504, {}, ""), ""])
    with http_server(lambda _: next(replies)) as server:
        project.define(READ_NEW, PARSE, PER_FILE, {"action": "write", "to": server.url, "method": "POST"})
        assert send(project, "a.csv", "a,100").status == "failure"
        assert project.run().status == "partial"
        assert answer(project, "resend", choice).status == "success"
    assert len(server.seen) == times
