"""Two files that say different things of one record."""

import re

import pytest

from tests.support import step

READ = {"action": "read", "from": "in", "only_new": True}
PARSE = {"action": "parse", "format": "csv"}
WRITE = {"action": "write", "to": "out", "max_shrink": "off"}


class Book:
    """Runs a pipeline with `accumulate`. Rows are CSV lines parted by spaces."""

    def __init__(self, project):
        self.project = project

    def run(self, emit="all", header="id,amount", parse=PARSE, answers=None, replace="never", **files):
        """Adds these files, and returns all rows that have been delivered."""
        for name, rows in files.items():
            self.project.write(f"in/{name}", "\n".join([header, *rows.split()]))
        accumulate = {"action": "accumulate", "same": "id", "emit": emit, "replace": replace}
        serialize = {"action": "serialize", "format": "csv", "columns": ["id", "amount"]}
        naming = {"file_name": "{{run_id}}.csv"} if emit == "new" else {}
        self.result = self.project.run(READ, parse, accumulate, serialize | naming, WRITE, answers=answers)
        assert self.result.status != "failure", self.result.first_error
        return self.delivered()

    def delivered(self):
        return " ".join(sorted(line for text in self.project.delivered().values() for line in text.splitlines()[1:]))


@pytest.fixture
def book(project):
    return Book(project)


@pytest.mark.slow
@pytest.mark.parametrize("emit", ["all", "new"])
def test_the_delivered_row_stays_and_every_run_asks_once(book, project, emit):
    book.run(emit, a="1,10 2,20")
    assert book.run(emit, b="1,99 2,20 3,30") == "1,10 2,20 3,30"
    (question,) = project.letters()
    assert "a, line 2 has amount '10', but the same record in b, line 2 has amount '99'" in question["message"]
    assert "an open question about a conflict" in project.command("trace", ".", "--where", "amount=99").stdout

    book.run(emit, c="4,40")
    assert book.result.status == "partial"
    assert [letter["id"] for letter in project.letters()] == [question["id"]]
    project.answer(question, "ignore")
    assert project.replay().status == "success"
    assert book.delivered() == "1,10 2,20 3,30 4,40"
    book.run(emit, d="1,99")
    assert book.result.status == "success"
    assert project.letters() == []


@pytest.mark.slow
def test_replace_can_be_undone(book, project):
    book.run(a="1,10 2,20", b="1,99")
    (question,) = project.letters()
    project.answer(question, "replace")
    assert project.replay().status == "success"
    assert project.delivered() == {"serialize.csv": "id,amount\n1,99\n2,20\n"}
    book.run(c="3,30")
    project.command("dead-letters", "reopen", ".", question["id"])
    assert project.replay().status == "partial"
    assert book.delivered() == "1,10 2,20 3,30"
    assert len(project.letters()) == 1


@pytest.mark.parametrize(("choice", "expected"), [("replace", "1,12"), ("ignore", "1,10")])
def test_the_definition_may_say_which_wins(book, choice, expected):
    assert book.run(answers={"conflict": choice}, a="1,10", b="1,11", c="1,12") == expected
    assert book.result.status == "success"


@pytest.mark.slow
@pytest.mark.parametrize("takes_back", [True, False])
def test_with_emit_new_a_replacement_waits_until_the_delivered_row_is_dealt_with(book, project, takes_back):
    book.run("new", a="1,10")
    assert book.run("new", answers={"conflict": "replace"}, b="1,99") == "1,10"
    (question,) = project.letters()
    if takes_back:
        result = project.replay(re.search(r"--run (\w+)", question["message"])[1])
    else:
        project.answer(question, "leave")
        result = project.replay()
    expected = "1,99" if takes_back else "1,10 1,99"
    assert result.status == "success"
    assert book.delivered() == expected
    assert project.letters() == []
    assert book.run("new", answers={"conflict": "replace"}, c="1,99") == expected


def test_twins_in_another_order_are_no_conflict(book):
    book.run(a="1,10")
    assert book.run(b="1,11 1,10") == "1,10 1,11"
    assert book.result.status == "success"


def test_a_new_field_and_what_a_file_says_of_itself_are_no_conflict(book):
    book.run(parse=PARSE | {"constants": {"batch": "monday"}}, a="1,10")
    book.run(header="id,amount,note", parse=PARSE | {"constants": {"batch": "tuesday"}}, b="1,10,x")
    assert book.result.status == "success"
    assert step(book.result, "accumulate").merged == 1


def test_a_newer_version_settles_it_under_replace_file(book, project):
    book.run(replace="file", a="1,10", b="1,99")
    assert book.run(replace="file", b="1,10") == "1,10"
    assert book.result.status == "success"
    assert project.letters() == []


def test_the_same_row_in_two_accounts_is_not_taken_for_one(book, project):
    book.run(header="id,amount,account", a="1,10,A", b="1,10,B")
    assert "account 'A'" in project.letters()[0]["message"]
