"""A layout's `set`."""

from decimal import Decimal

import pytest

from noeva_dagster.engine import memory
from tests.steps.test_layouts import CSV, PARSE, READ, WRITE, delivered, layout
from tests.support import letters, refusal

CARD = {"parse": {"format": "csv"}, "fields": {"amount": "decimal", "fee": {"type": "decimal", "required": False}}}
OWED = {
    "parse": {"format": "csv", "facts": {"opening": "^Owed before,(.+)", "closing": "^Owed now,(.+)"}},
    "fields": {"date": "date", "amount": "decimal", "opening": "decimal", "closing": "decimal"},
    "set": {"amount": "0 - amount", "opening": "0 - opening", "closing": "0 - closing"},
}


def run(project, formulas, *rows, **header):
    layout(project, "card", CARD | {"set": formulas})
    project.write("in/a.csv", "\n".join(["amount,fee", *rows]))
    return project.run(READ, PARSE, CSV, WRITE, **header)


def test_each_formula_sees_the_values_from_before(project):
    run(project, {"amount": "0 - amount - fee", "gross": "amount"}, "48.10,1")
    assert delivered(project) == ["-49.10,1.00,48.10,card"]


def test_a_row_without_an_answer_is_refused_as_it_was_written(project):
    result = run(project, {"share": "amount / fee"}, "x,1", "4,0", "6,3")
    letter = letters(result)[1]
    assert letter["message"] == "share: `set`: division by zero"
    assert letter["record"]["amount"] == "4"
    assert letter["line"] == 3
    assert delivered(project) == ["6.00,3.00,2.000000,card"]


def test_a_required_field_is_not_left_empty(project):
    (letter,) = letters(run(project, {"amount": "amount - fee"}, "4,", "6,1"))
    assert "amount: `set` leaves it empty" in letter["message"]


@pytest.mark.slow
def test_a_fix_is_checked_against_the_formulas_and_then_goes_through_them(project):
    run(project, {"amount": "0 - amount / fee"}, "4,0")
    (letter,) = project.letters()
    assert "division by zero" in project.fix(letter, amount="5").stderr
    assert project.fix(letter, fee="2").exit_code == 0
    assert project.replay().status == "success"
    assert delivered(project) == ["-2.00,2.00,card"]
    assert "serialize.csv" in project.command("trace", ".", "--where", "amount=-2.00").stdout


def test_a_new_fields_type_does_not_depend_on_the_rows(project):
    result = run(project, {"rest": "amount % fee"}, "7,2")
    assert result.records("parse")["rest"].to_list() == ["1.00"]


@pytest.mark.slow
def test_the_result_does_not_depend_on_where_a_batch_ends(project, monkeypatch):
    formulas = {"extra": "if(fee, fee % 2, null)", "half": "amount / 2"}
    project.write("in/b.csv", "amount,fee\n3,2.5")
    whole = run(project, formulas, "1,").records("parse")
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**8)
    assert run(project, formulas, "1,", memory_limit="1GB").records("parse").equals(whole)


def test_turned_balances_prove_the_turned_rows(project):
    layout(project, "card", OWED)
    project.write("in/a.csv", "Owed before,10\ndate,amount\n2026-03-02,5\nOwed now,15")
    result = project.run(READ, PARSE, {"action": "reconcile"})
    assert result.status == "success"
    assert result.records("reconcile")["closing"].to_list() == [Decimal(-15)]


def test_a_statement_without_rows_has_its_balances_turned_too(project):
    layout(project, "card", OWED)
    project.write("in/a.csv", "Owed before,10\ndate,amount\nOwed now,15")
    (letter,) = letters(project.run(READ, PARSE, {"action": "reconcile"}))
    assert Decimal(letter["record"]["closing"]) == -15


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"amount": "0 - amuont"}, "set.amount: `amuont` is none of the `fields`; did you mean `amount`?"),
        ({"amount": "0 -"}, "set.amount: "),
        ({"_layout": "'x'"}, "`_layout` is reserved"),
        ({"_row": "1"}, "`_row` is reserved"),
    ],
)
def test_a_mistake_in_a_formula_is_found_on_loading(project, formulas, message):
    layout(project, "card", CARD | {"set": formulas})
    assert message in refusal(project, READ, PARSE)
