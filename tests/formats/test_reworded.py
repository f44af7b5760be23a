"""A home may have a movement in the words of an earlier release, which gave only the memo of an OFX entry."""

from contextlib import contextmanager

import pytest

from noeva_dagster.engine import reuse
from noeva_dagster.formats.banks import ofx
from tests.formats.statements import as_ofx

READ = {"action": "read", "from": "in", "only_new": True}
PARSE = {"action": "parse", "format": "ofx"}
WRITE = {"action": "write", "to": "out"}


@contextmanager
def earlier_wording():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ofx, "_description", lambda values: values["MEMO"])
        patch.setattr(reuse, "_code_version", lambda: "earlier")  # so that no later run reuses these rows
        yield


def download(*days, has_ids):
    """Each day's payment is as many euros as its number."""
    entries = [(day, f"Card<NAME>Shop<FITID>{f'x{day}' if has_ids else ''}", -day) for day in days]
    return as_ofx(None, -sum(range(max(days) + 1)), entries)


@pytest.mark.slow
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("emit", ["all", "new"])
@pytest.mark.parametrize("book", [{}, {"same": ["account", "date", "amount", "description"]}])
def test_a_proved_book_takes_no_reworded_movement_twice(project, book, emit, has_ids):
    naming = {"file_name": "{{run_id}}.csv"} if emit == "new" else {}
    serialize = {"action": "serialize", "format": "csv", "columns": ["amount"]} | naming
    steps = [READ, PARSE, {"action": "reconcile"}, {"action": "accumulate", "emit": emit} | book, serialize, WRITE]
    project.write("in/a", download(1, 2, 3, has_ids=has_ids))
    with earlier_wording():
        project.run(*steps)
    project.write("in/b", download(2, 3, 4, has_ids=has_ids))
    assert project.run().status == "success"
    amounts = [line for text in project.delivered().values() for line in text.splitlines()[1:]]
    assert sorted(amounts) == ["-1.00", "-2.00", "-3.00", "-4.00"]


AMOUNTS = {"action": "serialize", "format": "csv", "columns": ["amount"]}


def delivered_amounts(project):
    return sorted(line for text in project.delivered().values() for line in text.splitlines()[1:])


@pytest.mark.slow
@pytest.mark.parametrize("emit", ["all", "new"])
def test_a_book_without_a_proof_takes_no_reworded_movement_twice(project, emit):
    book = {"action": "accumulate", "same": ["account", "date", "amount", "description"], "emit": emit}
    naming = {"file_name": "{{run_id}}.csv"} if emit == "new" else {}
    project.write("in/a", download(1, 2, 3, has_ids=True))
    with earlier_wording():
        project.run(READ, PARSE, book, AMOUNTS | naming, WRITE)
    project.write("in/b", download(3, 4, has_ids=True))
    project.run()
    assert delivered_amounts(project) == ["-1.00", "-2.00", "-3.00", "-4.00"]


@pytest.mark.slow
def test_a_fix_finds_its_reworded_row(project):
    project.write("in/a", download(1, 2, has_ids=True).replace("<TRNAMT>-2", "<TRNAMT>x"))
    with earlier_wording():
        project.run({"action": "read", "from": "in"}, PARSE, AMOUNTS, WRITE)
        project.fix(project.letters()[0], amount="-2")
    assert project.run().status == "success"
    assert delivered_amounts(project) == ["-1.00", "-2.00"]
