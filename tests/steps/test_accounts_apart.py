"""Two accounts that a book could take for one, and what `reconcile` says of accounts and refused rows."""

import pytest

from tests.formats.statements import as_ofx
from tests.layouts.test_samples import export_of
from tests.steps.test_book import PROVE, READ, Bank

OFX = [{"action": "parse", "format": "ofx"}]
BUILTIN = [{"action": "parse", "layouts": ["builtin"]}]
CARD = "Transaction Date,Post Date,Description,Category,Type,Amount,Memo\n"
CHECKING = "Details,Posting Date,Description,Amount,Type,Balance,Check or Slip #\n"


@pytest.fixture
def bank(project):
    return Bank(project, "all")


def at_bank(number, closing, *movements):
    return as_ofx(0, closing, movements).replace("<ACCTID>", f"<BANKID>{number}<ACCTID>")


def test_another_banks_account_of_the_same_number_is_held_until_it_is_said_to_be_the_same(bank, project):
    bank.run(OFX, a=at_bank("011", 60, (5, "Rent", -40)))
    assert bank.run(OFX, b=at_bank("22", 58, (15, "Bus", -2))) == "partial"
    (letter,) = project.letters()
    assert "the bank is 22, not 11" in letter["message"]
    assert bank.texts() == "Rent"

    fixed = project.fix(letter, bank="11")
    assert fixed.exit_code == 0, fixed.stderr
    assert project.replay().status == "success"
    assert bank.run(OFX, c=at_bank("22", 55, (25, "Tea", -3))) == "success"
    assert bank.texts() == "Rent Bus Tea"


def test_a_layout_keeps_two_banks_accounts_apart(bank, project):
    for name in ("a", "b"):
        layout = f"match: ^{name}\nparse: {{format: ofx}}\nset:\n  account: concat('{name} ', account)\n"
        project.write(f"layouts/{name}.yaml", layout)
    files = {"a": at_bank("11", 60, (5, "Fee", -4)), "b": at_bank("22", 70, (5, "Fee", -4))}
    assert bank.run([{"action": "parse", "layouts": "layouts"}], **files) == "success"
    assert bank.texts() == "Fee Fee"


def card(*days):
    return CARD + "".join(f"03/{day}/2026,03/{day}/2026,S{day},Food,Sale,-{day}.00,\n" for day in days)


@pytest.mark.parametrize("other", [[15], [15, 25], [10, 15, 17, 20, 25]])
def test_a_row_that_two_cards_may_both_have_is_a_question(bank, project, other):
    bank.run(BUILTIN, a=card(10, 15, 18))
    assert bank.run(BUILTIN, b=card(*other)) == "partial"
    assert "twin" in {letter["code"] for letter in project.letters()}


def test_downloads_of_one_card_that_agree_are_joined(bank):
    assert bank.run(BUILTIN, a=card(10, 15, 18), b=card(15, 18, 25)) == "success"
    assert bank.texts() == "S10 S15 S18 S25"


def test_two_unnamed_accounts_with_balances_are_a_question(bank):
    rows = "DEBIT,03/15/2026,FEE,-5.00,FEE,{}5.00,\nDEBIT,03/20/2026,BILL,-5.00,ACH,{}0.00,\n"
    assert bank.run(BUILTIN, a=CHECKING + rows.format(1, 1), b=CHECKING + rows.format(7, 7)) == "partial"


def test_an_account_that_is_named_after_its_currency_has_it_once(bank):
    bank.run(BUILTIN, a=export_of("wise").decode())
    assert "Wise EUR" in bank.statements()
    assert "Wise EUR EUR" not in bank.statements().splitlines()[0]


@pytest.mark.parametrize(("formulas", "sign", "has_hint"), [("{}", "-", True), ("{balance: 0 - balance}", "", False)])
def test_a_refused_rows_amount_is_not_worked_out_from_a_balance_that_is_set(project, formulas, sign, has_hint):
    fields = "{date: date, amount: decimal, balance: decimal}"
    project.write("layouts/card.yaml", f"parse: {{format: csv}}\nfields: {fields}\nset: {formulas}\n")
    rows = f"2026-03-01,-4.00,{sign}14.00\n2026-03-02,-2.00,{sign}16.00\n2026-03-03,x,{sign}19.00\n"
    project.write("in/a.csv", f"date,amount,balance\n{rows}")
    project.run(READ, {"action": "parse", "layouts": "layouts"}, PROVE)
    (held,) = [letter["message"] for letter in project.letters() if letter["code"] == "unreconciled"]
    assert ("must have the amount" in held) == has_hint
    assert ("amount -3.00" in held) == has_hint
