"""The texts and encodings of OFX, and balances among its entries."""

import pytest

from tests.formats.reading import parse, why_unreadable
from tests.formats.statements import as_ofx

SHOP = (2, "Shop<FITID>7", "-80.00")


def with_header(header, text):
    return as_ofx(0, 0, [(2, text, "1")]).replace("CHARSET:1252", header)


@pytest.mark.parametrize("text", ["Saldo Anterior", "S A L D O", "Saldo do dia<FITID>", "Opening balance 01/02"])
def test_a_balance_without_an_id_is_no_movement(text):
    parsed = parse(as_ofx(0, "1420.00", [(1, text, "1500.00"), SHOP]), format="ofx")
    assert parsed.column("amount") == ["-80.00"]
    assert parsed.column("_row") == [2]
    assert parsed.filtered == 1


def test_a_brazilian_balance_may_have_an_id():
    content = as_ofx(0, 0, [(1, "SALDO ANTERIOR<FITID>1", "80.00"), SHOP]).replace("EUR", "BRL")
    assert parse(content, format="ofx").column("amount") == ["-80.00"]


@pytest.mark.parametrize("text", ["Balance transfer", "Saldo", "Wages", "Opening balance<FITID>1"])
def test_other_entries_are_movements(text):
    parsed = parse(as_ofx(0, "2000.00", [(1, text, "1500.00"), SHOP]), format="ofx")
    assert parsed.column("status") == ["booked", "booked"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_balance_of_an_unknown_name_is_shown_by_its_amount(order):
    entries = [(1, "Egyenleg", "1500.00"), SHOP, (2, "Egyenleg", "1420.00")]
    first, shop, last = parse(as_ofx(0, "1420.00", entries[::order]), format="ofx").column("status")
    assert "balance" in first
    assert shop == "booked"
    assert "balance" in last


def test_a_run_accounts_for_balances_and_refuses_a_doubtful_one(project):
    entries = [(1, "Saldo Anterior", "1500.00"), SHOP, (2, "Egyenleg", "1420.00")]
    result = project.parse(as_ofx(0, "1420.00", entries), format="ofx")
    (letter,) = project.letters()
    assert result.records("parse")["description"].to_list() == ["Shop"]
    assert "the account's balance as its amount" in letter["message"]


@pytest.mark.parametrize(
    ("texts", "description"),
    [
        ("Card 12<NAME>Bakery", "Bakery Card 12"),
        ("Bakery on the corner<NAME>Bakery on", "Bakery on the corner"),
        ("Bakery<NAME>The Bakery", "The Bakery"),
        ("Card<NAME>Baker<EXTDNAME>Bakery", "Bakery Card"),
        ("<NAME>Bakery", "Bakery"),
    ],
)
def test_the_description_has_the_name_and_the_memo(texts, description):
    assert parse(as_ofx(0, 0, [(2, texts, "1")]), format="ofx").column("description") == [description]


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("ENCODING:USASCII\nCHARSET:8859-1", "latin-1"),
        ("ENCODING:USASCII\nCHARSET:ISO-8859-15", "iso-8859-15"),
        ("ENCODING:USASCII\nCHARSET:Windows-1250", "cp1250"),
        ("ENCODING:USASCII\nCHARSET:NONE", "utf-8"),
        ("ENCODING:UNICODE\nCHARSET:1252", "utf-8"),
        ("CHARSET:1252", "utf-8-sig"),
        ("CHARSET:1252", "utf-16"),
        ('<?xml version="1.0" encoding="USASCII"?>', "utf-8"),
        ('<?xml version="1.0" encoding="8859-1"?>', "latin-1"),
    ],
)
def test_the_names_of_encodings(header, encoding):
    assert parse(with_header(header, "Café").encode(encoding), format="ofx").column("description") == ["Café"]


def test_the_euro_under_the_label_of_latin_1():
    content = with_header("CHARSET:ISO-8859-1", "5 €").encode("cp1252")
    assert parse(content, format="ofx").column("description") == ["5 €"]


@pytest.mark.parametrize("text", ["Tom\u2019s".encode(), "£5".encode(), "Żabka".encode(), "é é".encode()[:-1]])
def test_utf_8_under_another_label_is_not_garbled(text):
    content = with_header("CHARSET:1252", "#").encode().replace(b"#", text)
    assert "looks like UTF-8" in why_unreadable(content, format="ofx")


@pytest.mark.parametrize("order", [1, -1])
def test_a_balance_of_an_unknown_name_may_have_an_id(order):
    entries = [(1, "Devir<FITID>1", "1500.00"), SHOP, (3, "Kalan<FITID>9", "1420.00")]
    statuses = parse(as_ofx(0, "1420.00", entries[::order]), format="ofx").column("status")
    assert [status == "booked" for status in statuses] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "is_booked"),
    [("Wages", True), ("Saldo<TRNTYPE>DEP", True), ("Devir<TRNTYPE>OTHER", False), ("Saldo precedente", False)],
)
def test_the_oldest_entry_may_open_the_account_or_state_its_balance(text, is_booked):
    content = as_ofx(0, "1420.00", [(1, f"{text}<FITID>1", "1500.00"), SHOP])
    assert (parse(content, format="ofx").column("status")[0] == "booked") == is_booked
