"""Two files that say different things of one record."""

import re

import pytest

from tests.support import step

READ, PARSE = {"action": "read", "from": "in", "only_new": True}, {"action": "parse", "format": "csv"}
WRITE = {"action": "write", "to": "out", "max_shrink": "off"}


@pytest.fixture
def book(project):
    """Runs on these files, and gives all rows that are delivered."""

    def delivered():
        return " ".join(sorted(line for text in project.delivered().values() for line in text.splitlines()[1:]))

    def run(emit="all", header="id,amount", parse=PARSE, answers=None, replace="never", **files):
        for name, rows in files.items():
            project.write(f"in/{name}", "\n".join([header, *rows.split()]))
        accumulate = {"action": "accumulate", "same": "id", "emit": emit, "replace": replace}
        serialize = {"action": "serialize", "format": "csv", "columns": ["id", "amount"]}
        naming = {"file_name": "{{run_id}}.csv"} if emit == "new" else {}
        run.result = project.run(READ, parse, accumulate, serialize | naming, WRITE, answers=answers)
        assert run.result.status != "failure", run.result.first_error
        return delivered()

    run.delivered = delivered
    return run


@pytest.mark.parametrize("emit", ["all", "new"])
def test_the_delivered_row_stays_and_every_run_asks_once(book, project, emit):
    book(emit, a="1,10 2,20")
    assert book(emit, b="1,99 2,20 3,30") == "1,10 2,20 3,30"
    (question,) = project.letters()
    assert "a, line 2 has amount '10', but the same record in b, line 2 has amount '99'" in question["message"]
    assert "an open question about a conflict" in project.command("trace", ".", "--where", "amount=99").stdout

    book(emit, c="4,40")
    assert (book.result.status, [letter["id"] for letter in project.letters()]) == ("partial", [question["id"]])
    project.answer(question, "ignore")
    assert (project.replay().status, book.delivered()) == ("success", "1,10 2,20 3,30 4,40")
    book(emit, d="1,99")
    assert (book.result.status, project.letters()) == ("success", [])


def test_replace_can_be_undone(book, project):
    book(a="1,10 2,20", b="1,99")
    (question,) = project.letters()
    project.answer(question, "replace")
    assert (project.replay().status, project.delivered()) == ("success", {"serialize.csv": "id,amount\n1,99\n2,20\n"})
    book(c="3,30")
    project.command("dead-letters", "reopen", ".", question["id"])
    assert (project.replay().status, book.delivered(), len(project.letters())) == ("partial", "1,10 2,20 3,30", 1)


@pytest.mark.parametrize(("choice", "expected"), [("replace", "1,12"), ("ignore", "1,10")])
def test_the_definition_may_say_which_wins(book, choice, expected):
    assert book(answers={"conflict": choice}, a="1,10", b="1,11", c="1,12") == expected
    assert book.result.status == "success"


@pytest.mark.parametrize("takes_back", [True, False])
def test_with_emit_new_a_replacement_waits_until_the_delivered_row_is_dealt_with(book, project, takes_back):
    book("new", a="1,10")
    assert book("new", answers={"conflict": "replace"}, b="1,99") == "1,10"
    (question,) = project.letters()
    if takes_back:
        result = project.replay(re.search(r"--run (\w+)", question["message"])[1])
    else:
        project.answer(question, "leave")
        result = project.replay()
    expected = "1,99" if takes_back else "1,10 1,99"
    assert (result.status, book.delivered(), project.letters()) == ("success", expected, [])
    assert book("new", answers={"conflict": "replace"}, c="1,99") == expected


def test_twins_in_another_order_are_no_conflict(book):
    book(a="1,10")
    assert (book(b="1,11 1,10"), book.result.status) == ("1,10 1,11", "success")


def test_a_new_field_and_what_a_file_says_of_itself_are_no_conflict(book):
    book(parse=PARSE | {"constants": {"batch": "monday"}}, a="1,10")
    book(header="id,amount,note", parse=PARSE | {"constants": {"batch": "tuesday"}}, b="1,10,x")
    assert (book.result.status, step(book.result, "accumulate").merged) == ("success", 1)


def test_a_newer_version_settles_it_under_replace_file(book, project):
    book(replace="file", a="1,10", b="1,99")
    assert (book(replace="file", b="1,10"), book.result.status, project.letters()) == ("1,10", "success", [])


def test_the_same_row_in_two_accounts_is_not_taken_for_one(book, project):
    book(header="id,amount,account", a="1,10,A", b="1,10,B")
    assert "account 'A'" in project.letters()[0]["message"]
