"""A layout proposed from one file books nothing wrong from the sender's next."""

import json

import pytest

from tests.inspection.proposed import findings_of, layout_text, read_as_proposed, read_by_layout
from tests.inspection.test_evidence import table


def read_later(folder, header, sample_rows, later_rows):
    assert read_as_proposed(folder, table(header, *sample_rows)).refused == 0
    return read_by_layout(folder, table(header, *later_rows))


@pytest.mark.parametrize("heading", ["Account Number", "Acct #", "Card No.", "IBAN", "Auftragskonto", "N° de compte"])
def test_the_holders_number_is_the_account(tmp_path, heading):
    sample = ["1111,Tea,-4.00", "1111,Bus,-2.00"]
    read = read_later(tmp_path, f"Date,{heading},Text,Amount", sample, ["2222,Rent,-7.00"])
    assert read.texts("account") == ["2222"]


@pytest.mark.parametrize(
    ("heading", "values"),
    [("Payee account", "11 11 11"), ("Account type", "a a a"), ("IBAN", "11 22 11"), ("Account No", "11 22 33")],
)
def test_another_partys_number_is_not_the_account(tmp_path, heading, values):
    rows = [f"{value},Tea,-4.00" for value in values.split()]
    assert "account" not in read_as_proposed(tmp_path, table(f"Date,{heading},Text,Amount", *rows)).rows.columns


@pytest.mark.parametrize("nothing", ["0.00", ""])
@pytest.mark.parametrize("balance", ["Balance", "Note"])
def test_a_fee_is_refused_if_the_sample_had_none(tmp_path, nothing, balance):
    sample = [f"Tea,-4.00,{nothing},96.00", f"Bus,-2.00,{nothing},94.00"]
    later = ["Cash,-20.00,4.00,70.00", "Tea,-3.00,0.00,67.00"]
    read = read_later(tmp_path, f"Date,Text,Amount,Fee,{balance}", sample, later)
    assert read.texts("amount") == ["-3.00"]
    assert read.refused == 1


def test_a_net_amount_may_have_a_fee_later(tmp_path):
    read = read_later(tmp_path, "Date,Text,Net,Fee", ["Tea,-4.00,0.00"], ["Cash,-24.00,4.00"])
    assert read.texts("amount") == ["-24.00"]


def read_with_label(folder, label, header="Date;Payee;Debit;Credit"):
    return read_later(folder, header, ["Shop;20.00;", "Salary;;900.00"], ["Shop;22.00;", f"{label};;800.00"])


@pytest.mark.parametrize(
    "label", ["Closing balance", "BALANCE B/F", "Balance as at 30 Apr 2026", "Total for April", "Subtotal", "Total:"]
)
def test_a_later_balance_or_total_is_skipped(tmp_path, label):
    read = read_with_label(tmp_path, label)
    assert read.texts("amount") == ["-22.00"]
    assert read.refused == 0


def test_a_later_balance_may_be_in_the_headers_language(tmp_path):
    read = read_with_label(tmp_path, "Neuer Kontostand am 30.04.2026", "Datum;Text;Soll;Haben")
    assert read.texts("amount") == ["-22.00"]


@pytest.mark.parametrize("label", ["Total", "NEW BALANCE"])
def test_a_later_row_that_may_be_a_firm_is_refused(tmp_path, label):
    read = read_with_label(tmp_path, label)
    assert read.texts("amount") == ["-22.00"]
    assert read.refused == 1


@pytest.mark.parametrize("label", ["Balance transfer", "TOTAL 12/03", "Total Wine", "Balance of invoice 12", "Tot", ""])
def test_a_later_movement_with_such_a_word_stays(tmp_path, label):
    assert read_with_label(tmp_path, label).texts("amount") == ["-22.00", "800.00"]


@pytest.mark.parametrize(
    "rows",
    [
        ["AMAZON,25.00", "SHELL,40.00", "DIRECT DEPOSIT PAYROLL SVC FEE,12.00", "ACH PMT,-65.00"],
        ["AMAZON,25.00", "SHELL,40.00", "PAYROLL SOFTWARE,12.00", "ACH PMT,-65.00"],
        ["AMAZON,25.00", "SHELL,40.00", "PURCHASE RETURN,-5.00"],
        ["AMAZON,25.00", "ACH PMT,-10.00", "ACH PMT,-15.00"],
        ["AMAZON,25.00", "TRANSFER,-25.00"],
        ["Salary,900.00", "Ann,40.00", "AUTOPAY PAYMENT,-65.00"],
    ],
)
def test_weak_or_mixed_evidence_of_the_direction_is_a_question(tmp_path, rows):
    content = table("Date,Description,Amount", *rows)
    assert "positive is money out" in layout_text(tmp_path, findings_of(content))
    assert read_by_layout(tmp_path, content).rows.is_empty()


@pytest.mark.parametrize("header", ["Merchant city,Merchant", "Notes,Merchant", "Category,Counterparty"])
def test_the_other_party_may_be_the_description(tmp_path, header):
    content = table(f"Date,{header},Amount", "x,Tea,-4.00", "x,Bus,-2.00")
    assert read_as_proposed(tmp_path, content).texts("description") == ["Tea", "Bus"]


@pytest.mark.parametrize("label", ["Closing balance", "Total for April", "Balance b/f", "TOTAL"])
def test_a_later_total_outside_the_description_is_refused(tmp_path, label):
    later = ["Balance transfer,Tea,-3.00", f"{label},,800.00"]
    read = read_later(tmp_path, "Date,Type,Description,Amount", ["Card,Tea,-4.00", "Card,Bus,-2.00"], later)
    assert read.texts("amount") == ["-3.00"]
    assert read.refused == 1


def as_json(*rows):
    return json.dumps([{"date": "2026-03-13", "text": text, "amount": amount} for text, amount in rows])


def as_xml(*rows):
    entries = (
        f"<row><date>2026-03-13</date><text>{text}</text><amount>{amount}</amount></row>" for text, amount in rows
    )
    return f"<rows>{''.join(entries)}</rows>"


@pytest.mark.parametrize("written", [as_json, as_xml])
def test_a_later_total_is_refused_where_the_format_cannot_skip(tmp_path, written):
    read_as_proposed(tmp_path, written(("Tea", "-4.00"), ("Bus", "-2.00")))
    read = read_by_layout(tmp_path, written(("Total Wine", "-3.00"), ("Closing balance", "80.00")))
    assert read.texts("amount") == ["-3.00"]
    assert read.refused == 1


@pytest.mark.parametrize(
    "rows",
    [
        ["AMAZON,25.00", "SHELL,-4.00", "TARGET,-10.00"],
        ["AMAZON,250.00", "TARGET,-10.00"],
        ["AMAZON,250.00", *["AMAZON,-10.00"] * 5],
    ],
)
def test_negative_rows_that_may_be_a_cards_refunds_are_a_question(rows):
    assert findings_of(table("Date,Description,Amount", *rows)).open_fields == ["amount"]


def test_a_bank_accounts_headings_rule_out_a_card():
    rows = ["DE11,Ann,25.00", "DE22,Ben,-4.00", "DE33,Cem,-10.00"]
    assert findings_of(table("Date,IBAN,Description,Amount", *rows)).open_fields == []


@pytest.mark.parametrize(
    ("header", "rows", "is_open"),
    [
        ("Tarih,Açıklama,Tutar", ["Devir,90.00", "Çay,-4.00", "Kira,-2.00", "Kitap,-3.00", "Ekmek,-1.00"], True),
        ("Tarih,Açıklama,Tutar,Bakiye", ["Devir,90.00,90.00", "Çay,-4.00,86.00", "Kira,-2.00,84.00"], True),
        ("Tarih,Açıklama,Tutar,Bakiye", ["Ekmek,-1.00,90.00", "Çay,-4.00,86.00", "Kira,-2.00,84.00"], False),
    ],
)
def test_an_unknown_language_is_a_question_unless_a_balance_proves_each_row(tmp_path, header, rows, is_open):
    content = table(header, *rows)
    assert ("language is not known" in layout_text(tmp_path, findings_of(content))) == is_open
    assert read_by_layout(tmp_path, content).rows.is_empty() == is_open


def test_in_an_unknown_language_a_new_state_is_refused(tmp_path):
    header = "Tarih,Açıklama,Tutar,Durum"
    findings = findings_of(table(header, "Çay,-4.00,Tamam", "Kira,-2.00,Tamam"))
    findings.settle(lambda field, meanings: 0)
    layout_text(tmp_path, findings)
    read = read_by_layout(tmp_path, table(header, "Çay,-3.00,Tamam", "Otel,-90.00,Beklemede"))
    assert read.texts("amount") == ["-3.00"]
    assert read.refused == 1


@pytest.mark.parametrize(
    "content",
    ["Datum;Text;Betrag\n22.02.18;Miete;-36,99\n", "Date,Text,Amount\n20180222120000[0:GMT],Rent,-36.99\n"],
)
def test_a_single_date_may_be_settled(tmp_path, content):
    assert read_as_proposed(tmp_path, content).texts("date") == ["2018-02-22"]


def test_the_headings_of_two_joined_columns_show_the_language():
    content = table("Date,Ref,Debit Amount,Credit Amount", "Tea,4.00,", "Ann,,9.00")
    assert findings_of(content).open_fields == []
