"""A proposed layout gives what the file proves, and nothing while a question is open."""

import re

import pytest

from tests.inspection.proposed import findings_of, layout_text, read_as_proposed, read_by_layout


def table(header, *rows):
    """Gives each row a date, from 14 March on."""
    delimiter = ";" if ";" in header else ","
    dated = [f"2026-03-{day}{delimiter}{row}" for day, row in enumerate(rows, 14)]
    return "\n".join([header, *dated, ""])


def newest_first(content):
    header, *rows = content.splitlines()
    return "\n".join([header, *reversed(rows), ""])


FEE_ON_TOP = table(
    "Date,Text,Amount,Fee,Balance", "In,90.00,0.00,90.00", "Cash,-20.00,1.50,68.50", "Plan,0.00,8.00,60.50"
)
OWED = table("Date,Text,Debit,Credit,Balance", "Tea,4.00,,104.00", "Bus,2.00,,106.00", "Paid,,50.00,56.00")
BEFORE = table("Datum,Omschrijving,Saldo,Bedrag", "a,10.00,90.00", "b,100.00,-60.00", "c,40.00,-2.50")
POSITIVE_PURCHASES = table("Date,Text,Amount", "Tea,4.00", "Bus,2.00", "Shoes,-30.00")
FEE_UNPROVED = table("Date,Text,Amount,Fee", "Cash,-20.00,1.50", "Tea,-4.00,0.00")

SETTLED = {
    "net, by the balance": (
        table(
            "Datum;Text;Brutto;Entgelt;Netto;Guthaben",
            "a;10,00;-1,00;9,00;9,00",
            "b;20,00;-2,00;18,00;27,00",
            "c;-5,00;0,00;-5,00;22,00",
        ),
        "9.00 18.00 -5.00",
    ),
    "net, beside a column called amount": (
        table("Date,Text,Amount,Fee,Net", "a,10.00,1.00,9.00", "b,20.00,2.00,18.00"),
        "9.00 18.00",
    ),
    "a fee on top": (FEE_ON_TOP, "90.00 -21.50 -8.00"),
    "a fee that the amount includes": (
        table("Date,Text,Amount,Total fees,Balance", "In,90.00,0.00,90.00", "Out,-21.50,1.50,68.50"),
        "90.00 -21.50",
    ),
    "a fee on top of an amount with a mark": (
        table(
            "Date,Amount,D/C,Fee,Balance",
            "90.00,C,0.00,90.00",
            "20.00,D,1.50,68.50",
            "5.00,D,0.00,63.50",
            "9.00,C,0.00,72.50",
        ),
        "90.00 -21.50 -5.00 9.00",
    ),
    "a foreign amount, by its heading": (
        table("Date,Text,Original amount,Amount", "a,-900.00,-81.00", "b,-4.00,-4.00"),
        "-81.00 -4.00",
    ),
    "a foreign amount, by the currency": (
        table("Datum;Text;Betrag;Währung;Betrag in EUR", "a;-4,00;EUR;-4,00", "b;-900,00;SEK;-81,00"),
        "-4.00 -81.00",
    ),
    "a foreign amount, by the balance": (
        table(
            "Date,Text,Amount,Charged,Balance", "a,-4.00,-4.00,96.00", "b,-900.00,-81.00,15.00", "c,-5.00,-5.00,10.00"
        ),
        "-4.00 -81.00 -5.00",
    ),
    "money in, with money out under an unknown heading": (
        table("Date,Text,Credit,Spesa", "a,9.00,", "b,,4.00"),
        "9.00 -4.00",
    ),
    "two columns beside a foreign amount": (
        table("Date,Text,Debit,Credit,Transfer amount", "a,4.00,,40.00", "b,,9.00,"),
        "-4.00 9.00",
    ),
    "a card that shows what is owed": (OWED, "-4.00 -2.00 50.00"),
    "the same with no header": (
        "2026-03-14,Tea,4.00,,104.00\n2026-03-15,Bus,2.00,,106.00\n2026-03-16,PAYMENT - THANK YOU,,50.00,56.00\n",
        "-4.00 -2.00 50.00",
    ),
    "two unknown columns, with dates out of order": (
        "2026-03-17,a,,5.00,5.00\n2026-03-14,b,2.00,,3.00\n2026-03-18,c,0.50,,2.50\n2026-03-19,d,1.00,,1.50\n",
        "5.00 -2.00 -0.50 -1.00",
    ),
    "minus signs in the credit column": (table("Date,Text,Debit,Credit", "a,4.00,", "b,,-30.00"), "-4.00 30.00"),
    "purchases that are positive": (
        table("Date,Text,Amount", "Tea,4.00", "Bus,2.00", "Payment received,-30.00"),
        "-4.00 -2.00 30.00",
    ),
    "debits that are positive": (
        table("Date,Type,Amount", "DEBIT,4.00", "DEBIT,2.00", "CREDIT,-30.00"),
        "-4.00 -2.00 30.00",
    ),
    "mostly income": (table("Date,Text,Amount", "Salary,40.00", "Bob,20.00", "Rent,-30.00"), "40.00 20.00 -30.00"),
    "a hold under any heading": (
        table("Tag;Text;Betrag;Info", "a;-7,00;Umsatz gebucht", "b;-6,00;Umsatz vorgemerkt"),
        "-7.00",
    ),
    "a cancelled row": (table("Date,Text,Amount,State", "a,-7.00,COMPLETED", "b,-6.00,REVERTED"), "-7.00"),
    "a hold in place of a date": (
        "Date,Text,Amount\nPending,a,-6.00\n2026-03-14,b,-7.00\n2026-03-13,c,-8.00\n",
        "-7.00 -8.00",
    ),
    "a pending row that moves the balance": (
        table("Date,Status,Amount,Balance", "Completed,9.00,9.00", "Pending,-2.00,7.00", "Completed,-3.00,4.00"),
        "9.00 -2.00 -3.00",
    ),
    "a payee that is called like a state": (table("Date,Text,Amount", "Hold,-7.00", "Tea,-6.00"), "-7.00 -6.00"),
    "rows narrower than the header": (table("Date,Text,Amount,Note,Tag", "a,-7.00", "b,-6.00"), "-7.00 -6.00"),
    "rows wider than the header": (table("Date,Text,Amount", "a,-7.00,x,y", "b,-6.00,z,"), "-7.00 -6.00"),
    "rows with empty cells beyond the header": (table("Date,Text,Amount", "a,-7.00,,,", "b,-6.00,,,"), "-7.00 -6.00"),
}


@pytest.mark.parametrize("kind", SETTLED)
def test_what_the_file_settles_is_read(tmp_path, kind):
    content, amounts = SETTLED[kind]
    read = read_as_proposed(tmp_path, content)
    assert read.texts("amount") == amounts.split()
    assert read.refused == 0


OPEN = {
    "a sign": POSITIVE_PURCHASES,
    "a sign, with no negative row": table("Date,Merchant,Amount", "Tea,4.00", "Bus,2.00"),
    "a balance that falls with positive amounts": table("Date,Text,Amount,Balance", "a,4.00,96.00", "b,2.00,94.00"),
    "a fee": FEE_UNPROVED,
    "a fee in the oldest row alone": table("Date,Text,Amount,Fee,Balance", "a,-20.00,1.50,68.50", "b,-4.00,0.00,64.50"),
    "two amounts": table("Date,Text,Amount,Account amount", "a,-900.00,-81.00", "b,-4.00,-4.00"),
    "an amount with a twin under an unknown heading": table(
        "Date,Text,Amount,Upphæð", "a,-900.00,-81.00", "b,-4.00,-4.00"
    ),
    "two unknown headings": table("Дата;Описание;Приход;Расход", "а;410,50;0", "б;0;70"),
    "a thousands mark in one row": table("Date;Text;Amount", "a;-1.200", "b;-4"),
    "a thousands mark in two columns": table("Date;Text;Debit;Credit", "a;1.200;", "b;;4"),
}


@pytest.mark.parametrize("kind", OPEN)
def test_a_layout_with_an_open_question_delivers_nothing(tmp_path, kind):
    assert findings_of(OPEN[kind]).open_fields == ["amount"]
    assert read_as_proposed(tmp_path, OPEN[kind]).rows.is_empty()


@pytest.mark.parametrize(
    ("content", "answer", "amounts"),
    [
        (POSITIVE_PURCHASES, "positive is money out", "-4.00 -2.00 30.00"),
        (POSITIVE_PURCHASES, "positive is money in", "4.00 2.00 -30.00"),
        (FEE_UNPROVED, "fee is charged on top", "-21.50 -4.00"),
        (OPEN["two amounts"], "account_amount is what was booked", "-81.00 -4.00"),
        (OPEN["two unknown headings"], "расход is money out, and приход money in", "410.50 -70.00"),
    ],
)
def test_an_answer_gives_what_it_says(tmp_path, content, answer, amounts):
    findings = findings_of(content)
    findings.settle(lambda _, meanings: meanings.index(answer))
    layout_text(tmp_path, findings)
    assert read_by_layout(tmp_path, content).texts("amount") == amounts.split()


def test_a_question_is_answered_by_the_lines_in_the_comments(tmp_path):
    text = layout_text(tmp_path, findings_of(POSITIVE_PURCHASES))
    text = re.sub(r"# (amount: .*)\n.*", r"\1", text)
    text = re.sub(r"# (set: .*money out)\n.*", r"\1", text)
    (tmp_path / "bank.yaml").write_text(text)
    assert read_by_layout(tmp_path, POSITIVE_PURCHASES).texts("amount") == ["-4.00", "-2.00", "30.00"]


@pytest.mark.parametrize(
    ("content", "balances"),
    [
        (OWED, "-104.00 -106.00 -56.00"),
        (newest_first(OWED), "-56.00 -106.00 -104.00"),
        (BEFORE, "100.00 40.00 37.50"),
        (newest_first(BEFORE), "37.50 40.00 100.00"),
        (table("Date,Text,Amount,Balance", "a,-4.00,4.00", "b,-2.00,6.00", "c,5.00,1.00"), "-4.00 -6.00 -1.00"),
        (table("Date,Amount,Balance,Dr/Cr", "5.00,5.00,Cr", "-8.00,3.00,Dr", "-1.00,4.00,Dr"), "5.00 -3.00 -4.00"),
        (table("Date,Amount,Balance", "5.00,5.00", "-8.00,3.00 OD", "-1.00,4.00 OD"), "5.00 -3.00 -4.00"),
        (table("Date,Amount,Balance before,Balance after", "-5.00,9.00,4.00", "-3.00,4.00,1.00"), "4.00 1.00"),
        (table("Datum;Betrag;Saldo nach Buchung", "-5,00;4,00", "-3,00;1,00"), "4.00 1.00"),
    ],
)
def test_the_balance_is_the_holders_after_each_row(tmp_path, content, balances):
    assert read_as_proposed(tmp_path, content).texts("balance") == balances.split()


def test_each_currency_may_have_its_own_balance(tmp_path):
    rows = ["EUR,9.00,9.00", "USD,50.00,50.00", "EUR,-2.00,7.00", "USD,-5.00,45.00"]
    read = read_as_proposed(tmp_path, table("Datum,Währung,Betrag,Saldo", *rows))
    assert read.texts("currency") == ["EUR", "USD", "EUR", "USD"]


def in_own_columns(closing):
    rows = [
        "ann,,,,$10.00,,",
        ",2026-03-14,a,+ $20.00,,,",
        ",2026-03-15,b,- $12.25,,,",
        f",,,,,{closing},",
        ",,,,,,Call us",
    ]
    return "\n".join(["User,Date,Note,Amount (total),Beginning Balance,Ending Balance,Terms", *rows, ""])


def test_balances_in_columns_of_their_own_are_the_statements(tmp_path):
    read = read_as_proposed(tmp_path, in_own_columns("$17.75"))
    assert read.texts("opening") == ["10.00", "10.00"]
    assert read.texts("closing") == ["17.75", "17.75"]
    assert read.refused == 0


def test_balances_that_do_not_add_up_are_named_so(tmp_path):
    assert "which the movements do not prove" in layout_text(tmp_path, findings_of(in_own_columns("$30.00")))
    assert read_by_layout(tmp_path, in_own_columns("$30.00")).texts("amount") == ["20.00", "-12.25"]


def test_rows_that_do_not_add_up_are_not_said_to(tmp_path):
    rows = ["-1.00,9.00", "-1.00,8.00", "-1.00,7.00", "-1.00,6.00", "-1.00,2.00"]
    text = layout_text(tmp_path, findings_of(table("Date,Amount,Balance", *rows)))
    assert "adds up" not in text
    assert "only 3 of 4 rows" in text


def test_a_state_that_nobody_knows_is_refused(tmp_path):
    read = read_as_proposed(tmp_path, table("Date,Amount,Status", "-7.00,Posted", "-6.00,Disputed"))
    assert read.texts("amount") == ["-7.00"]
    assert read.refused == 1


def test_a_state_that_only_sometimes_moves_the_balance_is_refused(tmp_path):
    rows = ["Completed,9.00,9.00", "Pending,5.00,14.00", "Pending,-3.00,14.00", "Completed,-3.00,11.00"]
    assert read_as_proposed(tmp_path, table("Date,Status,Amount,Balance", *rows)).refused == 2


def test_a_hold_is_known_though_the_sample_had_none(tmp_path):
    read_as_proposed(tmp_path, table("Date,Amount,Info", "-7.00,Posted"))
    read = read_by_layout(tmp_path, table("Date,Amount,Info", "-5.00,Posted", "-6.00,Pending"))
    assert read.texts("amount") == ["-5.00"]
    assert read.refused == 0


def test_cancelled_orders_stay_in_a_list_of_orders(tmp_path):
    read = read_as_proposed(tmp_path, table("Date,Order,Amount,Status", "A1,7.00,Paid", "A2,6.00,Cancelled"))
    assert read.texts("amount") == ["7.00", "6.00"]


def test_short_rows_whose_cells_have_shifted_are_refused():
    findings = findings_of(table("Date,Code,Amount,Text", "-7.00,Tea", "-6.00,Bus"))
    assert findings.rows.is_empty()


@pytest.mark.parametrize("header", ["Valuta;Buchungstag", "Value date;Date", "Date;Posting date", "Data valuta;Data"])
def test_the_date_is_the_booking_date(tmp_path, header):
    read = read_as_proposed(tmp_path, f"{header};Amount\n2026-03-14;2026-03-16;-4,00\n")
    assert read.texts("date") == ["2026-03-16"]


@pytest.mark.parametrize("header", ["Naam;Omschrijving", "Account name;Payee", "Description;Details"])
def test_the_description_is_not_the_holders_name(tmp_path, header):
    content = table(f"Date;{header};Amount", "Ann;Tea;-4,00", "Ann;Bus;-2,00")
    assert read_as_proposed(tmp_path, content).texts("description") == ["Tea", "Bus"]


@pytest.mark.parametrize(
    ("line", "january", "february"),
    [
        ("Closing balance at {},60.00", "31st January 2026", "28th February 2026"),
        (",Total for {},-40.00", "January", "February"),
        ("Erstellt am {}", "3. Jan. 2026", "3. März 2026"),
    ],
)
def test_a_layout_from_one_month_reads_the_next(tmp_path, line, january, february):
    rows = table("Date,Text,Amount", "a,-30.00", "b,-10.00")
    read_as_proposed(tmp_path, rows + line.format(january) + "\n")
    read = read_by_layout(tmp_path, rows + line.format(february) + "\n")
    assert read.texts("amount") == ["-30.00", "-10.00"]
    assert read.refused == 0


def test_a_file_with_no_header_may_be_named_after_another_month(tmp_path):
    content = "2026-03-14,Tea,-4.00\n"
    layout_text(tmp_path, findings_of(content, "card_March_2026.csv"))
    assert read_by_layout(tmp_path, content, "card_April_2026.csv").texts("amount") == ["-4.00"]


def test_one_product_is_not_its_shipping_rates():
    rates = "<shipping><country>SE</country></shipping><shipping><country>NO</country></shipping>"
    findings = findings_of(f"<rss><channel><item><id>P1</id>{rates}</item></channel></rss>", "feed.xml")
    assert findings.rows["id"].to_list() == ["P1"]
