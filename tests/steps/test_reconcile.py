import re
import shutil
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from noeva_dagster.engine import memory
from noeva_dagster.formats.csv import csv_reader
from tests.formats.statements import FACTS, WRITERS, as_camt, as_csv, as_mt940
from tests.support import letters, step

READ = {"action": "read", "from": "in", "only_new": True}
PROVE = {"action": "reconcile"}
MONEY = dict.fromkeys(("amount", "opening", "closing"), "decimal")
CSV = [
    {"action": "parse", "format": "csv", "columns": ["date", "description", "amount"], "facts": FACTS},
    {"action": "validate", "fields": {"account": "text", "date": "date", "description": "text", **MONEY}},
]
DELIVERY = [
    {
        "action": "serialize",
        "format": "csv",
        "columns": ["amount", "closing"],
        "group_by": "_file",
        "file_name": "{{_file}}",
    },
    {"action": "write", "to": "out"},
]
MOVEMENTS = [(2, "Rent", "-40.00"), (3, "Sale", "10.50"), (4, "Fee", "-1.00")]


@pytest.fixture(params=[None, "1GB"])
def bank(project, request, monkeypatch):
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**8)
    monkeypatch.setattr(csv_reader, "_BLOCK", 30)
    monkeypatch.setattr(csv_reader, "_HEAD", 80)

    def run(steps=(*CSV, PROVE), **files):
        for name, content in files.items():
            project.write(f"in/{name}", content)
        return project.run(READ, *steps, *DELIVERY, memory_limit=request.param)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["csv", *WRITERS])
@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.decimals(-99, 99, places=2).filter(bool), min_size=1, max_size=5), st.data())
def test_any_one_wrong_movement_is_caught(project, format_, amounts, data):
    movements = [(1 + day // 2, "x", amount) for day, amount in enumerate(amounts)]
    at = data.draw(st.integers(0, len(amounts) - 1))
    day, text, amount = movements[at]
    wrong = data.draw(st.sampled_from([[], [movements[at]] * 2, [(day, text, -amount)]]))
    steps = {"csv": CSV}.get(format_, [{"action": "parse", "format": format_}])
    if format_ == "ofx":  # it states no opening balance
        steps = [*steps, {"action": "rules", "rules": [{"set": {"opening": 7}}]}]
        wrong = wrong or [(day, text, 0)] * (len(amounts) == 1)
    shutil.rmtree(project.path / "in", ignore_errors=True)
    for name, own in (("right", movements), ("wrong", [*movements[:at], *wrong, *movements[at + 1 :]])):
        project.write(f"in/{name}", WRITERS.get(format_, as_csv)(7, 7 + sum(amounts), own, name))
    result = project.run(READ | {"only_new": False}, *steps, PROVE)
    assert [(each["code"], each["file"]) for each in letters(result)] == [("unreconciled", "wrong")]
    assert step(result, "reconcile").figures["proved"] == 1
    assert result.records("reconcile").height == len(amounts)


@pytest.mark.parametrize(
    ("movements", "hint"),
    [
        ([MOVEMENTS[0], (3, "Sale", "-10.50"), MOVEMENTS[2]], "the sign turned on line 5"),
        ([*MOVEMENTS, MOVEMENTS[2]], "the row on line 6 and line 7 were not there twice"),
        (
            [(2, "Rent", "?"), *MOVEMENTS[1:]],
            "The row on line 4, which `validate` refused, must have the amount -40.00",
        ),
        ([(2, "Rent", "?"), (3, "Sale", "?")], "2 of its rows were refused"),
    ],
)
def test_the_letter_says_why_and_the_other_statement_passes(bank, project, movements, hint):
    result = bank(a=as_csv(100, "69.50", movements) + as_csv(0, 1, [(1, "x", 1), (1, "bad", "?")], "B"))
    (letter,) = [each for each in letters(result) if each["code"] == "unreconciled"]
    assert hint in letter["message"]
    assert project.delivered() == {"a": "amount,closing\n1.00,1.00\n"}


@pytest.mark.slow
def test_a_fix_of_the_closing_balance_releases_it_until_it_is_taken_back(bank, project):
    report = step(bank(a=as_csv(100, 70, MOVEMENTS), b=as_csv(5, 6, [], "B")), "reconcile")
    assert report.records_in == 4
    assert report.dead_letters == 2
    assert report.merged == 2
    assert report.figures["held"] == 3
    assert "held with its statement: dead letter" in project.command("trace", ".", "--where", "description=Sale").stdout
    first, second = project.letters()
    project.fix(first, closing="69.50")
    project.fix(second, opening="6")
    assert project.replay().status == "success"
    assert project.letters() == []
    assert project.delivered() == {"a": "amount,closing\n-40.00,69.50\n10.50,69.50\n-1.00,69.50\n"}
    project.command("dead-letters", "reopen", ".", first["id"])
    assert project.replay().status == "partial"
    assert project.delivered() == {}
    assert len(project.letters()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "again"])
def test_a_better_file_releases_it(bank, project, name):
    bank(a=as_csv(100, "69.50", MOVEMENTS[:2]))
    assert bank(**{name: as_csv(100, "69.50", MOVEMENTS)}).status == "success"
    assert list(project.delivered()) == [name]
    assert project.letters() == []


@pytest.mark.slow
def test_a_discarded_statement_stays_out(bank, project):
    bank(a=as_csv(100, 70, MOVEMENTS))
    project.command("dead-letters", "discard", ".", project.letters()[0]["id"])
    assert project.replay().status == "success"
    assert project.delivered() == {}
    assert project.letters() == []


@pytest.mark.slow
def test_pending_rows_do_not_count_and_currencies_must_agree(bank):
    steps = [{"action": "parse", "format": "camt"}, PROVE]
    pending = as_camt(0, 5, [(1, "a", 5), (2, "b", 9, "<Sts>PDNG</Sts>")])
    mixed = as_camt(0, 5, [(1, "a", 5)], "B").replace("EUR'>5.00</Amt><Sts", "USD'>5.00</Amt><Sts")
    result = bank(steps, a=pending, b=mixed)
    assert result.records("reconcile").height == 2
    assert [each["message"] for each in letters(result)] == ["the statement is in several currencies: EUR, USD"]


@pytest.mark.slow
def test_a_closing_balance_alone_is_proved_only_by_the_balance_before_it(bank):
    steps = [{"action": "parse", "format": "ofx"}, PROVE]
    report = step(bank(steps, a=WRITERS["ofx"](0, 9, MOVEMENTS)), "reconcile")
    assert report.figures == {"proved": 0, "unproved": 1, "held": 0}
    assert report.records_out == 3
    assert "passed unproved" in report.warnings[0]
    assert step(bank(steps, b=WRITERS["ofx"](9, 10, [(2, "x", 0), (9, "x", 1)])), "reconcile").figures["proved"] == 1
    report = step(bank(steps, c=WRITERS["ofx"](15, 16, [(20, "x", 1)])), "reconcile")
    assert report.figures["proved"] == 0
    assert report.gaps == 1


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("balances", "found"), [("5 3 - 10", None), ("5 3 7 11", "a difference of 1.00"), ("6 3 6 10", "-1.00")]
)
def test_a_running_balance_in_either_order(bank, order, balances, found):
    rows = [
        f"2026-01-0{day + 1},{amount},{balance.strip('-')}"
        for day, (amount, balance) in enumerate(zip((5, -2, 3, 4), balances.split(), strict=True))
    ]
    fields = {
        "date": "date",
        "amount": "decimal",
        "balance": {"type": "decimal", "required": False},
        "closing": {"type": "decimal", "required": False},
    }
    steps = [
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": fields},
        PROVE,
    ]
    result = bank(steps, a="\n".join(["date,amount,balance", *rows[::order]]))
    if found:
        (letter,) = letters(result)
        assert found in letter["message"]
        assert step(result, "reconcile").figures["proved"] == 0
    else:
        assert letters(result) == []
        assert step(result, "reconcile").figures["proved"] == 1


def month(number, opening, closing, *days):
    return as_csv(
        opening, closing, [(day, "x", 0) for day in days] + [(28, "x", Decimal(closing) - opening)], month=number
    )


@pytest.mark.slow
def test_a_gap_keeps_runs_partial_until_it_is_accepted(bank, project):
    assert bank(jan=month(1, 0, 10), feb=month(2, 10, 20)).status == "success"
    (warning,) = step(bank(apr=month(4, 10, 5)), "reconcile").warnings
    assert "a gap of -10.00 in account A1: feb closes with 20.00, but apr opens with 10.00" in warning
    project.command("gc", ".", "--keep-days", "0", "--keep-runs", "1")
    assert bank().status == "partial"
    assert len(project.delivered()) == 3
    gap = re.search(r"gap (\w+) of -10.00", project.command("statements", ".").stdout)[1]
    assert "accepted" in project.command("statements", ".", "--accept", gap).stdout
    assert bank().status == "success"


@pytest.mark.slow
def test_accepting_a_gap_is_an_answer_that_can_be_undone(bank, project):
    bank(jan=month(1, 0, 10), mar=month(3, 15, 20))
    (question,) = project.letters()
    assert question["code"] == "gap"
    assert question["choices"] == ["accept"]
    assert question["file"] == "mar"
    assert "A1 agrees with the bank through 28 January 2026; 1 missing" in project.command("statements", ".").stdout
    project.answer(question, "accept")
    assert bank().status == "success"
    assert project.letters() == []
    assert "through 28 March 2026; 1 accepted as missing" in project.command("statements", ".").stdout
    assert '"who"' in project.command("dead-letters", "history", ".", "--format=jsonl").stdout
    project.command("dead-letters", "reopen", ".", question["id"])
    assert bank().status == "partial"
    assert [letter["id"] for letter in project.letters()] == [question["id"]]
    assert bank(feb=month(2, 10, 15)).status == "success"
    assert project.letters() == []


def test_without_dead_letters_a_gap_stops_no_delivery(project):
    project.write("in/jan", month(1, 0, 10))
    project.write("in/mar", month(3, 15, 20))
    assert project.run(READ, *CSV, PROVE, *DELIVERY, dead_letters=None).status == "partial"
    assert len(project.delivered()) == 2
    project.command(
        "statements", ".", "--accept", re.search(r"gap (\w+) of", project.command("statements", ".").stdout)[1]
    )
    assert project.run().status == "success"


@pytest.mark.slow
def test_a_held_month_is_missing_only_once_it_is_discarded(bank, project):
    bank(jan=month(1, 0, 10), feb=as_csv(10, 15, [(9, "x", 4)], month=2), mar=month(3, 15, 20))
    (letter,) = project.letters()
    assert bank().status == "partial"
    assert "gap" not in project.command("statements", ".").stdout
    project.command("dead-letters", "discard", ".", letter["id"])
    project.replay()
    assert [each["code"] for each in project.letters()] == ["gap"]


def test_two_statements_of_one_period_that_close_differently_leave_no_run_green(bank):
    assert bank(a=month(1, 0, 10, 1), b=month(1, 0, 12, 1)).status == "partial"


@pytest.mark.slow
def test_a_corrected_balance_is_listed_with_the_banks_own(bank, project):
    bank(a=as_csv(100, 70, MOVEMENTS))
    project.fix(*project.letters(), closing="69.5")
    project.replay()
    assert "closing balance corrected to 69.50, where the bank has 70.00" in project.command("statements", ".").stdout


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("rows", "said"),
    [("?,5 2,7 3,10", "on line"), ("5,5 2,7 ?,10", "it must have the amount 3.00")],
    ids=["old", "new"],
)
def test_a_refused_row_at_either_end_of_a_running_balance_holds_its_statement(project, order, rows, said):
    lines = [f"2026-01-0{day},{row}" for day, row in enumerate(rows.split(), 1)]
    project.write("in/a.csv", "\n".join(["date,amount,balance", *lines[::order]]))
    types = {"action": "validate", "fields": {"date": "date", "amount": "decimal", "balance": "decimal"}}
    assert project.run(READ, {"action": "parse", "format": "csv"}, types, PROVE).records("reconcile").is_empty()
    refused, held = project.letters()
    assert said in held["message"]
    project.command("dead-letters", "discard", ".", refused["id"])
    assert project.replay().records("reconcile").height == 2
    assert project.letters() == []


@pytest.mark.slow
def test_overlaps_copies_and_months_out_of_order_are_no_gaps(bank):
    assert bank(feb=month(2, 10, 20, 1)).status == "success"
    overlap = as_csv(15, 22, [(20, "x", 5), (28, "y", 2)], month=2)
    assert (
        bank(jan=month(1, 0, 10), copy=month(2, 10, 20, 1) + "\n", late=overlap, mar=month(3, 22, 1)).status
        == "success"
    )


def test_a_download_may_start_within_the_last_day_of_another(bank):
    first = as_csv(0, 3, [(1, "a", 1), (2, "b", 2)])
    second = as_csv(1, 7, [(2, "b", 2), (3, "c", 4)])
    assert bank(a=first, b=second).status == "success"


def test_a_statement_without_rows_shows_a_gap_too(bank):
    steps = [{"action": "parse", "format": "mt940"}, PROVE]
    result = bank(steps, a=as_mt940(0, 1, [(1, "x", 1)]), b=as_mt940(4, 4, []))
    assert step(result, "reconcile").figures["proved"] == 2
    assert step(result, "reconcile").gaps == 1


@pytest.mark.slow
def test_a_failed_run_remembers_nothing_and_no_file_is_fine(bank, project):
    project.write("out", "in the way")
    assert bank(jan=month(1, 0, 10)).status == "failure"
    for name in ("out", "in/jan"):
        (project.path / name).unlink()
    assert bank().status == "success"
    assert bank(mar=month(3, 50, 60)).status == "success"


def test_amounts_need_their_type(bank):
    assert "`amount` is no exact number" in bank([CSV[0], PROVE], a=month(1, 0, 1)).first_error


RUNNING = [
    {"action": "parse", "format": "csv"},
    {
        "action": "validate",
        "fields": {
            name: {"type": "decimal", "required": False} for name in ("amount", "balance", "opening", "closing")
        },
    },
    PROVE | {"running": "balance"},
]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("-1,19,10,7 -2,17,10,7", "the running balance does not meet the statement's"),
        ("-3,7,10,7 ,7,10,7", "a movement has no amount"),
    ],
)
def test_a_statement_that_adds_up_may_still_be_held(bank, rows, said):
    result = bank(RUNNING, **{"a.csv": "\n".join(["amount,balance,opening,closing", *rows.split()])})
    (letter,) = letters(result)
    assert said in letter["message"]


@pytest.mark.slow
def test_batches_that_hold_parts_of_several_files_prove_each_whole(project, monkeypatch):
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 500_000)
    monkeypatch.setattr(csv_reader, "_BLOCK", 300)
    monkeypatch.setattr(csv_reader, "_HEAD", 100)
    for name in "abc":
        rows = "".join(f"1,{n},0,{200 + (name == 'b')}\n" for n in range(1, 201))
        project.write(f"in/{name}.csv", f"amount,balance,opening,closing\n{rows}")
    read = {"action": "read", "from": "in"}
    sort = {"action": "sort", "max_records": 1000}
    header = {"memory_limit": "1GB", "answers": {"copy": "keep"}}
    result = project.run(read, *RUNNING[:2], sort | {"by": "_file"}, RUNNING[2], **header)
    assert step(result, "reconcile").records_out == 400
    assert [letter["file"] for letter in letters(result)] == ["b.csv"]
    mixed = project.run(read, *RUNNING[:2], sort | {"by": "balance"}, RUNNING[2], **header)
    assert step(mixed, "reconcile").records_out == 400


def test_dates_that_are_text_are_left_out_of_the_proof(bank):
    result = bank(
        [RUNNING[0], RUNNING[1] | {"fields": RUNNING[1]["fields"] | {"date": "text"}}, PROVE],
        **{"a.csv": "date,amount,balance,opening,closing\nMonday,-3,7,10,7\n"},
    )
    assert result.status == "success"
    assert step(result, "reconcile").records_out == 1
