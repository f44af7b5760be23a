import io
import json
import re
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from noeva_dagster import Parse
from tests.formats.reading import parse, why_unreadable
from tests.formats.statements import FACTS, WRITERS, as_camt, as_csv, as_mt940, as_ofx
from tests.formats.workbooks import workbook
from tests.support import letters, public

MOVEMENTS = [(2, "Rent", "-40.00"), (3, "Sale", "10.50")]
FIELDS = (
    "account currency date value_date amount counterparty counterparty_account description reference id status "
    "statement opening closing"
)


def typed_rows(project, format_, content, *fields):
    """Returns these fields as text, after a run has typed them by the format's contract."""
    rows = project.parse(content, name="a.txt", format=format_).records("parse")
    return rows.select(fields).cast(pl.String).rows()


def test_the_public_files_have_their_totals():
    for case in json.loads(public("statements/cases.json").read_text()):
        with public(f"statements/{case['file']}").open("rb") as stream:
            found = Parse(name="rows", format=case["format"]).read_rows(stream)
        amounts = [Decimal(amount) for part in found.passed for amount in part["amount"]]
        assert len(amounts) == case.get("count", 0), case["file"]
        assert sum(amounts) == Decimal(case.get("sum", 0)), case["file"]
        assert case.get("refused", "None") in str(found.problem)


@pytest.mark.parametrize("format_", WRITERS)
def test_each_format_gives_the_same_typed_fields(project, format_):
    rows = project.parse(WRITERS[format_](100, "70.50", MOVEMENTS), format=format_).records("parse")
    assert rows.columns == [*FIELDS.split(), "_file", "_row", "_line"]
    assert rows.select("account", "currency", "date", "amount", "description", "status", "closing").row(0) == (
        *("A1", "EUR", date(2026, 1, 2), Decimal(-40), "Rent", "booked", Decimal("70.5")),
    )


@pytest.mark.parametrize("format_", WRITERS)
@pytest.mark.slow
def test_a_bad_entry_is_one_letter_and_can_be_fixed(project, format_):
    content = re.sub("40[.,]00", "4O.00", WRITERS[format_](100, "70.50", MOVEMENTS))
    result = project.parse(content, format=format_)
    (letter,) = project.letters()
    assert letter["errors"][0]["field"] == "amount"
    assert letter["row"] == 1
    assert result.records("parse").height == 1
    assert project.fix(letter, description="x").exit_code == 1
    assert project.fix(letter, amount="-40").exit_code == 0
    assert list(map(str, project.replay().records("parse")["amount"])) == ["-40.00", "10.50"]


@pytest.mark.parametrize("format_", WRITERS)
def test_a_file_cut_anywhere_gives_no_row_or_all(format_):
    content = WRITERS[format_](100, "70.50", MOVEMENTS).encode()
    parse = Parse(name="rows", format=format_)
    whole = [end for end in range(len(content)) if not parse.read_rows(io.BytesIO(content[:end])).problem]
    assert len(whole) < 6
    assert {parse.read_rows(io.BytesIO(content[:end])).found for end in whole} <= {2}


@pytest.mark.parametrize("format_", WRITERS)
@pytest.mark.slow
def test_inspect_and_layouts_know_them(project, format_):
    for name, write in WRITERS.items():
        project.write(f"in/{name}.txt", write(100, "70.50", MOVEMENTS))
    assert f"format: {format_}" in project.command("inspect", f"in/{format_}.txt").stdout
    project.command("inspect", f"in/{format_}.txt", "--layout", "layouts/bank.yaml")
    result = project.run({"action": "read", "from": "in"}, {"action": "parse", "layouts": "layouts"})
    assert set(result.records("parse")["_file"]) == {f"{format_}.txt"}
    assert len(letters(result)) == 2


def test_mt940_reversals_years_and_wrapped_lines(project):
    entries = [
        ":61:2601020102RCR5,NTRFREF1//B1\n:86:Paid at 10\n:20:15 today\n-\n",
        ":61:2512310102RD5,NTRFNONREF\n:86:166?00GUTSCHRIFT?20EREF+E2E-1?21SVWZ+Miete Janu?22ar?31DE02?32Ann?33Lee\n",
        ":61:2601021231EC1,NTRFNONREF\n:86:/CNTP/NL91ABNA0417164300/ABNANL2A/J Doe//REMI/USTD//Thanks/\n",
    ]
    content = as_mt940(0, 0, []).replace(":62F:", "".join(entries) + ":62F:")
    assert typed_rows(
        project, "mt940", content, "date", "amount", "status", "reference", "counterparty", "counterparty_account"
    ) == [
        ("2026-01-02", "-5.00", "booked", "REF1", None, None),
        ("2026-01-02", "5.00", "booked", "E2E-1", "Ann Lee", "DE02"),
        ("2025-12-31", "1.00", "pending", None, "J Doe", "NL91ABNA0417164300"),
    ]
    assert parse(content, format="mt940").column("description")[:2] == [
        "Paid at 10 :20:15 today -",
        "GUTSCHRIFT EREF+E2E-1 SVWZ+Miete Januar",
    ]


def test_an_mt942_that_has_its_totals_first_and_no_end_keeps_its_last_entry():
    content = ":20:REF\n:25:A1\n:34F:EUR0,\n:90C:2EUR3,\n:61:260102C1,NTRFNONREF\n:61:260102C2,NTRFNONREF\n:86:Last\n"
    assert parse(content, format="mt940").column("amount") == ["1", "2"]


def test_camt_with_a_prefix_interim_balances_and_a_reversal(project):
    parties = "<RltdPties><Dbtr><Nm>We</Nm></Dbtr><Cdtr><Pty><Nm>They</Nm></Pty></Cdtr></RltdPties>"
    movements = [
        (2, "Back", "5", "<RvslInd>true</RvslInd><Sts><Cd>BOOK</Cd></Sts>"),
        (3, "Soon", "1", "<Sts>PDNG</Sts>"),
    ]
    content = as_camt(1, 6, movements, types=("ITBD", "ITBD")).replace("<RmtInf>", parties + "<RmtInf>")
    content = re.sub(r"<(/?)(?=\w)", r"<\1c:", content).replace("xmlns=", "xmlns:c=")
    assert typed_rows(project, "camt", content, "amount", "counterparty", "status", "opening", "closing") == [
        ("5.00", "They", "booked", "1.00", "6.00"),
        ("1.00", "We", "pending", "1.00", "6.00"),
    ]


@pytest.mark.parametrize(
    ("names", "party"), [(["A", "A"], "A"), (["A", "B"], None), (["A", None], None), (["A", "A", None], None)]
)
def test_a_camt_batch_has_a_party_only_if_every_payment_names_it(names, party):
    parties = (f"<RltdPties><Dbtr><Nm>{name}</Nm></Dbtr></RltdPties>" if name else "" for name in names)
    content = as_camt(1, 6, [(2, "Batch", "5")]).replace("<TxDtls>", "<TxDtls>" + "</TxDtls><TxDtls>".join(parties))
    assert parse(content, format="camt").rows("counterparty", "description") == [(party or "", "Batch")]


def test_a_currency_with_three_decimals(project):
    content = as_camt(0, 1, [(2, "Fee", "1")]).replace("EUR", "KWD").replace("1.00", "1.125")
    assert typed_rows(project, "camt", content, "amount", "closing") == [("1.125", "1.125")]


def test_ofx_encodings_commas_and_other_currencies(project):
    foreign = "Hotel<CURRENCY><CURRATE>0.5<CURSYM>USD</CURRENCY>"
    converted = "Taxi<ORIGCURRENCY><CURRATE>0.5<CURSYM>USD</ORIGCURRENCY>"
    content = as_ofx(0, 0, [(2, "Café A&amp;B <3", "-4,50"), (3, foreign, "-10"), (4, converted, "-10")])
    assert typed_rows(project, "ofx", content.encode("cp1252"), "description", "amount", "currency") == [
        ("Café A&B <3", "-4.50", "EUR"),
        ("Hotel", "-5.00", "EUR"),
        ("Taxi", "-10.00", "EUR"),
    ]


def test_ofx_in_another_encoding_than_it_declares(project):
    content = as_ofx(0, 0, [(2, "Café", "1")])
    assert "looks like UTF-8" in letters(project.parse(content, format="ofx"))[0]["message"]
    assert project.parse(content, format="ofx", encoding="utf-8").records("parse")["description"][0] == "Café"


def test_ofx_entries_with_no_end_tag_leave_the_balance_to_the_statement(project):
    content = as_ofx(0, "70.50", MOVEMENTS).replace("</STMTTRN>", "")
    assert typed_rows(project, "ofx", content, "amount", "closing") == [("-40.00", "70.50"), ("10.50", "70.50")]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("<LOANSTMTRS><LOANSTMTTRN><TRNAMT>5</LOANSTMTTRN></LOANSTMTRS>", "a loan statement"),
        ("<invstmtrs><stmttrn><trnamt>5</stmttrn></invstmtrs>", "an investment statement"),
        ("<STMTTRN><DTPOSTED>20260101<TRNAMT>5</STMTTRN>", "outside any statement"),
    ],
)
def test_ofx_entries_of_no_bank_statement_refuse_the_file(other, cause):
    content = as_ofx(0, 0, MOVEMENTS).replace("</OFX>", f"{other}</OFX>")
    assert cause in str(Parse(name="rows", format="ofx").read_rows(io.BytesIO(content.encode())).problem)


def with_facts(content):
    parsed = parse(content, columns=["description"], facts=FACTS)
    assert parsed.is_clean
    return parsed.rows("description", *FACTS)


def test_facts_hold_for_their_own_statement():
    content = (
        as_csv(0, 0, [(1, "a", 0)])
        + as_csv(0, 5, [(1, "b", 5)])
        + as_csv(7, 7, [], "B")
        + as_csv(1, 2, [(1, "c", 1)], "C")
    )
    assert with_facts(content) == [("a", "A1", "0", "0"), ("b", "A1", "0", "5"), ("c", "C", "1", "2")]


def test_facts_on_top_padded_and_on_each_page():
    page = 'Account;A;\nOpening;{};\nClosing;"{}";\ndate;description;amount\n1;{};1\n'
    content = page.format(0, 2, "a") + page.format(0, 2, "b") + page.format(2, 3, "c")
    assert with_facts(content) == [("a", "A", "0", "2"), ("b", "A", "0", "2"), ("c", "A", "2", "3")]


def test_a_missing_fact_refuses_the_file():
    content = as_csv(0, 1, [(1, "a", 1)]).replace("Closing;1\n", "")
    assert "`facts` pattern of `closing`" in why_unreadable(content, columns=["description"], facts=FACTS)


def test_a_fact_in_a_number_cell_needs_no_marks(project):
    content = workbook({"S": [["Opening", 1.25], ["text", "amount"], ["a", "1,50"], ["Closing", 2.75]]})
    fields = {name: {"type": "decimal", "decimal_mark": ","} for name in ("opening", "amount", "closing")}
    patterns = {"opening": r"^Opening\t(.+)", "closing": r"^Closing\t(.+)"}
    result = project.parse(
        content, {"action": "validate", "fields": fields}, format="xlsx", columns=["amount"], facts=patterns
    )
    assert list(map(str, result.records("validate").row(0)[:3])) == ["1.25", "1.50", "2.75"]


def ofx_of_type(kind, amount):
    return as_ofx(0, 0, [(2, "Hotel", amount)]).replace("<TRNAMT>", f"<TRNTYPE>{kind}<TRNAMT>")


def test_an_ofx_entry_of_the_type_hold_is_pending():
    assert parse(ofx_of_type("HOLD", "-25"), format="ofx").column("status") == ["pending"]


def test_an_ofx_debit_in_a_statement_without_signs_is_no_income(project):
    result = project.parse(ofx_of_type("DEBIT", "25"), format="ofx")
    assert result.records("parse").is_empty()
    assert "a debit with no minus" in letters(result)[0]["message"]
