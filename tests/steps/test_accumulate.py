import re
from functools import partial

import pytest

from noeva_dagster import replay
from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.state.home import Home
from noeva_dagster.triage.counts import records_behind
from tests.formats.statements import as_camt
from tests.support import letters, refusal, step

READ, PARSE = {"action": "read", "from": "in", "only_new": True}, {"action": "parse", "format": "csv"}
OPTIONAL = {name: {"type": "decimal", "required": False} for name in ("opening", "closing", "balance")}
TYPES = {
    "action": "validate",
    "fields": {"date": "date", "text": "text", "status": {"type": "text", "required": False}, **OPTIONAL},
}
BOOK, WRITE = {"action": "accumulate", "same": ["date", "text"]}, {"action": "write", "to": "out", "max_shrink": "off"}
CSV = {"action": "serialize", "format": "csv", "columns": ["date", "text"]}
ONE = {"twin": "one", "absent": "keep"}


@pytest.fixture(params=["all", "new"])
def book(project, request):
    """Runs on these files, and gives all rows that were delivered. `3a` is the text `a` on the third."""

    def delivered():
        rows = (
            line.removeprefix("2026-01-0").replace(",", "")
            for text in project.delivered().values()
            for line in text.splitlines()[1:]
        )
        return " ".join(sorted(rows))

    def run(extra="", read=READ, replace="never", answers=None, **files):
        for name, rows in files.items():
            lines = (f"2026-01-0{row[0]},{row[1:]}" for row in rows.split())
            project.write(f"in/{name}", "\n".join([f"date,text{extra}", *lines]))
        naming = {"file_name": "{{run_id}}.csv"} if request.param == "new" else {}
        run.result = project.run(
            read,
            PARSE,
            TYPES,
            BOOK | {"emit": request.param, "replace": replace},
            CSV | naming,
            WRITE,
            memory_limit="1GB",
            answers=answers,
        )
        assert run.result.status != "failure", run.result.first_error
        return delivered()

    run.delivered, run.emit = delivered, request.param
    return run


@pytest.mark.parametrize("only_new", [True, False])
def test_twins_stay_and_nothing_doubles(book, project, only_new):
    read = READ | {"only_new": only_new}
    book = partial(book, answers={"absent": "keep"})
    assert book(read=read, a="") == ""
    assert book(read=read, a="1a 1a 2b 3c") == "1a 1a 2b 3c"
    assert book(read=read, b="1a 2b 2b 3c 4d", c="1a 1a 1a 4d 5e") == book(read=read) == "1a 1a 1a 2b 2b 3c 4d 5e"
    (project.path / "in/a").unlink()
    project.command("gc", ".", "--keep-days", "0", "--keep-runs", "1")
    assert book(read=read, d="1a 3c 3c 6f") == "1a 1a 1a 2b 2b 3c 3c 4d 5e 6f"
    assert step(book.func.result, "accumulate").figures == {"new": 2}


@pytest.mark.parametrize(
    ("extra", "first", "second", "expected", "asks"),
    [
        ("", "1a 2b", "2b 3c", "1a 2b 3c", True),
        (",balance", "1a,1 2b,2", "2b,2 3c,3", "1a 2b 3c", False),
        (",balance", "1a,1 2b,2", "2b,3 3c,4", "1a 2b 2b 3c", False),
        (",opening,closing", "1a,0,2 2b,0,2", "2b,1,3 3c,1,3", "1a 2b 3c", False),
        (",opening,closing", "1a,0,2 2b,0,2", "2b,2,4 3c,2,4", "1a 2b 2b 3c", False),
        (",opening,closing", "2b,0,0", "2b,0,0 2c,0,0", "2b 2c", False),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_on_an_edge_day_the_balances_decide(book, extra, first, second, expected, asks, order):
    first, second = (first, second)[::order]
    book(extra, a=first)
    assert (book(extra, b=second), book.result.status == "partial") == (expected, asks)


def test_a_late_fix_doubles_nothing_and_taking_it_back_loses_nothing(book, project):
    book(a="1a 2 3")
    book(answers=ONE, b="1a 2b 4d")
    second, third = project.letters()
    project.fix(second, text="b")
    project.fix(third, text="c")
    project.replay()
    assert book.delivered() == book(answers=ONE, c="1a 3c 5e").removesuffix(" 5e") == "1a 2b 3c 4d"
    project.command("dead-letters", "reopen", ".", third["id"])
    project.replay()
    assert book.delivered() == "1a 2b 3c 4d 5e"
    assert "c (line 3)" in project.command("trace", ".", "--where", "text=c").stdout


@pytest.mark.parametrize("together", [True, False])
def test_a_fix_that_is_changed_in_two_exports_leaves_only_its_new_value(book, project, together):
    book(a="1a 2")
    book(answers=ONE, b="2 3c")
    for letter in (both := project.letters()):
        project.fix(letter, text="typo")
    project.replay()
    assert book.delivered() == "1a 2typo 3c"
    for letter in both:
        project.command("dead-letters", "reopen", ".", letter["id"])
        project.fix(letter, text="b")
        if not together and letter is both[0]:
            project.replay()
            assert book.delivered() == "1a 2b 2typo 3c"
            project.command("gc", ".", "--keep-days", "0", "--keep-runs", "1")
    assert replay(project.path, dry_run=True, diff=True).diff.count("-2026-01-02,typo") == 1
    result = project.replay()
    assert (book.delivered(), result.status) == ("1a 2b 3c", "success")
    assert len(result.replayed) <= 2


def test_a_version_with_a_refused_row_takes_nothing_back_until_it_is_mended(book, project):
    book(replace="file", a="1a 2wrong 3c")
    assert book(replace="file", a="1a 3 4d") == "1a 2wrong 3c 4d"
    project.fix(project.letters()[0], text="c")
    project.replay()
    if book.emit == "new":
        (question,) = project.letters()
        assert (book.delivered(), question["code"]) == ("1a 2wrong 3c 4d", "withdrawn")
        assert project.replay(re.search(r"--run (\w+)", question["message"])[1]).status == "success"
    assert (book.delivered(), project.letters()) == ("1a 3c 4d", [])


def test_an_order_that_is_pending_enters(book):
    assert book(",status", a="1a,booked 2b,pending") == "1a 2b"


def test_a_banks_hold_never_enters(project):
    project.write("in/a", as_camt(0, 5, [(1, "a", 5), (2, "b", 9, "<Sts>PDNG</Sts>")]))
    result = project.run(READ, PARSE | {"format": "camt"}, BOOK | {"same": ["date", "amount"]})
    assert (result.records("accumulate")["description"].to_list(), step(result, "accumulate").filtered) == (["a"], 1)


def test_a_failed_run_adds_nothing(book, project):
    blocked = project.write("out", "in the way")
    with pytest.raises(AssertionError):
        book(a="1a")
    blocked.unlink()
    assert book(a="2b") == "2b"


def test_a_row_without_its_id_is_refused(project):
    result = project.parse("id,text\n,a\n,b\n1,c\n", {"action": "accumulate", "same": "id"})
    assert (len(letters(result)), result.records("accumulate").height) == (2, 1)


def test_new_rows_may_not_replace_the_last_delivery(project):
    assert "gives only new rows" in refusal(
        project, READ | {"only_new": False}, PARSE, BOOK | {"emit": "new"}, CSV, WRITE
    )


def test_the_rows_behind_merged_are_no_twins_and_none_that_were_left_out(project, book):
    book(",status", a="1a,booked 1a,booked 2b,booked 3c,booked", b="2b,booked 3c,booked 1a,other")
    pipeline = load_pipeline(project.path / "pipeline.yaml")
    folder = Home.of(project.path).run_folder(pipeline.name, book.result.run_id)
    rows = records_behind(pipeline.graph, folder, "accumulate", "merged").collect()
    assert (rows["text"].to_list(), step(book.result, "accumulate").merged) == (["b", "c"], 2)


def test_one_row_or_two_on_an_edge_day_is_asked_until_it_is_answered(book, project):
    book(a="1a 2b")
    assert book(b="2b 3c") == book(c="5e").removesuffix(" 5e") == "1a 2b 3c"
    (question,) = project.letters()
    assert (book.result.status, question["choices"]) == ("partial", ["one", "two"])
    assert "a, line 3 and b, line 2" in question["message"]
    project.answer(question, "two")
    assert (project.replay().status, book.delivered(), project.letters()) == ("success", "1a 2b 2b 3c 5e", [])
