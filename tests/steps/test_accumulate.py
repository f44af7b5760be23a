import re
from functools import partial

import pytest

from noeva_dagster import replay
from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.state.home import Home
from noeva_dagster.triage.counts import records_behind
from tests.formats.statements import as_camt
from tests.support import letters, refusal, step

READ = {"action": "read", "from": "in", "only_new": True}
PARSE = {"action": "parse", "format": "csv"}
OPTIONAL = {name: {"type": "decimal", "required": False} for name in ("opening", "closing", "balance")}
TYPES = {
    "action": "validate",
    "fields": {"date": "date", "text": "text", "status": {"type": "text", "required": False}, **OPTIONAL},
}
BOOK = {"action": "accumulate", "same": ["date", "text"]}
WRITE = {"action": "write", "to": "out", "max_shrink": "off"}
CSV = {"action": "serialize", "format": "csv", "columns": ["date", "text"]}
ONE = {"twin": "one", "absent": "keep"}


class Book:
    """Runs a pipeline with `accumulate`. Rows are CSV lines parted by spaces, whose date is only a day of January."""

    def __init__(self, project, emit):
        self.project = project
        self.emit = emit

    def run(self, extra="", read=READ, replace="never", answers=None, **files):
        """Adds these files, whose header ends in `extra`. Returns all rows that have been delivered."""
        for name, rows in files.items():
            lines = [f"2026-01-0{row}" for row in rows.split()]
            self.project.write(f"in/{name}", "\n".join([f"date,text{extra}", *lines]))
        accumulate = BOOK | {"emit": self.emit, "replace": replace}
        naming = {"file_name": "{{run_id}}.csv"} if self.emit == "new" else {}
        steps = [read, PARSE, TYPES, accumulate, CSV | naming, WRITE]
        self.result = self.project.run(*steps, memory_limit="1GB", answers=answers)
        assert self.result.status != "failure", self.result.first_error
        return self.delivered()

    def delivered(self):
        lines = [line for text in self.project.delivered().values() for line in text.splitlines()[1:]]
        return " ".join(sorted(line.removeprefix("2026-01-0") for line in lines))


@pytest.fixture(params=["all", "new"])
def book(project, request):
    return Book(project, request.param)


@pytest.mark.slow
@pytest.mark.parametrize("only_new", [True, False])
def test_twins_stay_and_nothing_doubles(book, project, only_new):
    run = partial(book.run, read=READ | {"only_new": only_new}, answers={"absent": "keep"})
    assert run(a="") == ""
    assert run(a="1,a 1,a 2,b 3,c") == "1,a 1,a 2,b 3,c"
    assert run(b="1,a 2,b 2,b 3,c 4,d", c="1,a 1,a 1,a 4,d 5,e") == "1,a 1,a 1,a 2,b 2,b 3,c 4,d 5,e"
    assert run() == "1,a 1,a 1,a 2,b 2,b 3,c 4,d 5,e"
    (project.path / "in/a").unlink()
    project.command("gc", ".", "--keep-days", "0", "--keep-runs", "1")
    assert run(d="1,a 3,c 3,c 6,f") == "1,a 1,a 1,a 2,b 2,b 3,c 3,c 4,d 5,e 6,f"
    assert step(book.result, "accumulate").figures == {"new": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "first", "second", "expected", "asks"),
    [
        ("", "1,a 2,b", "2,b 3,c", "1,a 2,b 3,c", True),
        (",balance", "1,a,1 2,b,2", "2,b,2 3,c,3", "1,a 2,b 3,c", False),
        (",balance", "1,a,1 2,b,2", "2,b,3 3,c,4", "1,a 2,b 2,b 3,c", False),
        (",opening,closing", "1,a,0,2 2,b,0,2", "2,b,1,3 3,c,1,3", "1,a 2,b 3,c", False),
        (",opening,closing", "1,a,0,2 2,b,0,2", "2,b,2,4 3,c,2,4", "1,a 2,b 2,b 3,c", False),
        (",opening,closing", "2,b,0,0", "2,b,0,0 2,c,0,0", "2,b 2,c", False),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_on_an_edge_day_the_balances_decide(book, extra, first, second, expected, asks, order):
    first, second = (first, second)[::order]
    book.run(extra, a=first)
    assert book.run(extra, b=second) == expected
    assert (book.result.status == "partial") == asks


@pytest.mark.slow
def test_a_late_fix_doubles_nothing_and_taking_it_back_loses_nothing(book, project):
    book.run(a="1,a 2, 3,")
    book.run(answers=ONE, b="1,a 2,b 4,d")
    second, third = project.letters()
    project.fix(second, text="b")
    project.fix(third, text="c")
    project.replay()
    assert book.delivered() == "1,a 2,b 3,c 4,d"
    assert book.run(answers=ONE, c="1,a 3,c 5,e") == "1,a 2,b 3,c 4,d 5,e"
    project.command("dead-letters", "reopen", ".", third["id"])
    project.replay()
    assert book.delivered() == "1,a 2,b 3,c 4,d 5,e"
    assert "c (line 3)" in project.command("trace", ".", "--where", "text=c").stdout


@pytest.mark.slow
@pytest.mark.parametrize("together", [True, False])
def test_a_fix_that_is_changed_in_two_exports_leaves_only_its_new_value(book, project, together):
    book.run(a="1,a 2,")
    book.run(answers=ONE, b="2, 3,c")
    both = project.letters()
    for letter in both:
        project.fix(letter, text="typo")
    project.replay()
    assert book.delivered() == "1,a 2,typo 3,c"
    for letter in both:
        project.command("dead-letters", "reopen", ".", letter["id"])
        project.fix(letter, text="b")
        if not together and letter is both[0]:
            project.replay()
            assert book.delivered() == "1,a 2,b 2,typo 3,c"
            project.command("gc", ".", "--keep-days", "0", "--keep-runs", "1")
    assert replay(project.path, dry_run=True, diff=True).diff.count("-2026-01-02,typo") == 1
    result = project.replay()
    assert book.delivered() == "1,a 2,b 3,c"
    assert result.status == "success"
    assert len(result.replayed) <= 2


@pytest.mark.slow
def test_a_version_with_a_refused_row_takes_nothing_back_until_it_is_mended(book, project):
    book.run(replace="file", a="1,a 2,wrong 3,c")
    assert book.run(replace="file", a="1,a 3, 4,d") == "1,a 2,wrong 3,c 4,d"
    project.fix(project.letters()[0], text="c")
    project.replay()
    if book.emit == "new":
        (question,) = project.letters()
        assert book.delivered() == "1,a 2,wrong 3,c 4,d"
        assert question["code"] == "withdrawn"
        assert project.replay(re.search(r"--run (\w+)", question["message"])[1]).status == "success"
    assert book.delivered() == "1,a 3,c 4,d"
    assert project.letters() == []


def test_an_order_that_is_pending_enters(book):
    assert book.run(",status", a="1,a,booked 2,b,pending") == "1,a 2,b"


def test_a_banks_hold_never_enters(project):
    project.write("in/a", as_camt(0, 5, [(1, "a", 5), (2, "b", 9, "<Sts>PDNG</Sts>")]))
    result = project.run(READ, PARSE | {"format": "camt"}, BOOK | {"same": ["date", "amount"]})
    assert result.records("accumulate")["description"].to_list() == ["a"]
    assert step(result, "accumulate").filtered == 1


def test_a_failed_run_adds_nothing(book, project):
    blocked = project.write("out", "in the way")
    with pytest.raises(AssertionError):
        book.run(a="1,a")
    blocked.unlink()
    assert book.run(a="2,b") == "2,b"


def test_a_row_without_its_id_is_refused(project):
    result = project.parse("id,text\n,a\n,b\n1,c\n", {"action": "accumulate", "same": "id"})
    assert len(letters(result)) == 2
    assert result.records("accumulate").height == 1


def test_new_rows_may_not_replace_the_last_delivery(project):
    assert "gives only new rows" in refusal(
        project, READ | {"only_new": False}, PARSE, BOOK | {"emit": "new"}, CSV, WRITE
    )


def test_the_rows_behind_merged_are_no_twins_and_none_that_were_left_out(project, book):
    book.run(",status", a="1,a,booked 1,a,booked 2,b,booked 3,c,booked", b="2,b,booked 3,c,booked 1,a,other")
    pipeline = load_pipeline(project.path / "pipeline.yaml")
    folder = Home.of(project.path).run_folder(pipeline.name, book.result.run_id)
    rows = records_behind(pipeline.graph, folder, "accumulate", "merged").collect()
    assert rows["text"].to_list() == ["b", "c"]
    assert step(book.result, "accumulate").merged == 2


@pytest.mark.slow
def test_one_row_or_two_on_an_edge_day_is_asked_until_it_is_answered(book, project):
    book.run(a="1,a 2,b")
    assert book.run(b="2,b 3,c") == "1,a 2,b 3,c"
    assert book.run(c="5,e") == "1,a 2,b 3,c 5,e"
    (question,) = project.letters()
    assert book.result.status == "partial"
    assert question["choices"] == ["one", "two"]
    assert "a, line 3 and b, line 2" in question["message"]
    project.answer(question, "two")
    assert project.replay().status == "success"
    assert book.delivered() == "1,a 2,b 2,b 3,c 5,e"
    assert project.letters() == []
