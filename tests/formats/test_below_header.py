"""What changes below a header: another account, another table, a text that runs on."""

from unittest import mock

import pytest

from noeva_dagster.formats.csv import csv_reader
from tests.formats.reading import parse

COLUMNS = {"day": "Date", "text": "Text", "amount": "Amount"}
START = "Date;Text;Amount\n2026-03-02;Tea;-4,50\n"
TEA = ("Tea", "-4,50")  # the row in START
ACCOUNT = {"preamble": {"account": r"Account;(\d+)"}}


def read(text, **options):
    """Parses the text, and checks that it makes no difference where the file's blocks end."""
    whole = parse(text, columns=COLUMNS, **options)
    assert whole.problem is None
    for size in (1, 25, 60):
        with mock.patch.multiple(csv_reader, _HEAD=text.index("Amount") + 10, _BLOCK=size):
            in_blocks = parse(text, columns=COLUMNS, **options)
        assert in_blocks.problem is None
        assert in_blocks.rows() == whole.rows()
        assert in_blocks.refused == whole.refused
    return whole


def movements(text, **options):
    """Returns the text and the amount of each row, of which none may be refused."""
    parsed = read(text, **options)
    assert parsed.is_clean
    return parsed.rows("text", "amount")


@pytest.mark.parametrize("between", ["\nAccount;222\nDate;Text;Amount\n", "Account;222\n", "Account;222;\n"])
@pytest.mark.parametrize("skip", [[], [{"line": "^Account"}]])
def test_a_preamble_that_comes_again_holds_from_there(between, skip):
    text = f"Account;111\n{START}{between}2026-03-03;Pay;9,00\n2026-03-04;Bus;-2,00\n"
    parsed = read(text, skip=skip, **ACCOUNT)
    assert parsed.is_clean
    assert parsed.rows("text", "account") == [("Tea", "111"), ("Pay", "222"), ("Bus", "222")]


def test_a_row_that_quotes_the_preamble_changes_no_account():
    text = f"Account 111\n{START}2026-03-03;From Account 999;9,00\n2026-03-04;Bus;-2,00\n"
    parsed = read(text, preamble={"account": r"Account (\d+)"})
    assert parsed.is_clean
    assert parsed.column("account") == ["111"] * 3


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "table", ["Amount;Text;Date\n9,00;Pay;2026-03-03\n", "date;Fee;TEXT;Amount\n2026-03-03;1,00;Pay;9,00\n"]
)
def test_a_header_with_the_named_columns_is_followed(gap, table):
    assert movements(START + gap + table + START) == [TEA, ("Pay", "9,00"), TEA]


@pytest.mark.parametrize("header", ["\nDate;Fund;Units", "Date;Fund;Units", "\nDay;Fund;Units", "Date;Text;Units"])
def test_the_rows_of_another_table_are_refused_until_the_header_comes_again(header):
    parsed = read(f"{START}{header}\n2026-03-04;World;12\n2026-03-05;Asia;3\n\n{START}")
    assert parsed.rows("text", "amount") == [TEA, TEA]
    assert len(parsed.refused) == 3
    assert all("another table" in refusal.message for refusal in parsed.refused)


def test_another_table_can_be_left_out():
    text = f"{START}\nDate;Fund;Units\n2026-03-04;World;12\n{START}"
    assert movements(text, skip=[{"table": "^Date;Fund"}]) == [TEA, TEA]


@pytest.mark.parametrize("row", ["\n2026-03-03;Pay;9,00", "nope;Tea;abc", "2026-03-03;Amount;9,00", "\n;Text;9,00"])
def test_a_blank_line_or_an_odd_row_ends_nothing(row):
    rows = movements(f"{START}{row}\n2026-03-04;Bus;-2,00\n")
    assert len(rows) == 3
    assert rows[-1] == ("Bus", "-2,00")


@pytest.mark.parametrize("row", ["soon;Bus;n/a", "Soon;Bus;N/A", "Pending;Bus;-", "soon;Bus;twelve", "?;Text;#VALUE!"])
def test_a_bad_row_after_a_blank_line_is_no_header(row):
    assert movements(f"{START}\n{row}\n2026-03-04;Pay;12\n") == [TEA, tuple(row.split(";")[1:]), ("Pay", "12")]


@pytest.mark.parametrize("header", ["day;fund;units", "Day;Fund;in EUR", "DAY;FUND;%", "Day;Fund;#"])
def test_a_header_in_another_style_is_no_bad_row(header):
    assert read(f"{START}\n{header}\n2026-03-04;World;12\n").rows("text", "amount") == [TEA]


def test_a_preamble_holds_in_a_file_with_every_field_quoted():
    text = (
        '"Account";"111"\n"Date";"Text";"Amount"\n"2026-03-02";"Tea";"1"\n"Account";"222";""\n"2026-03-03";"Pay";"2"\n'
    )
    parsed = read(text, **ACCOUNT)
    assert parsed.is_clean
    assert parsed.rows("text", "account") == [("Tea", "111"), ("Pay", "222")]


def test_a_text_runs_on_over_rows_and_past_a_pages_header():
    text = f"{START};at the;\nDate;Text;Amount\n; kiosk\n2026-03-03;Pay;9,00\n;March;\n"
    assert movements(text, continued="text") == [("Tea at the kiosk", "-4,50"), ("Pay March", "9,00")]


@pytest.mark.parametrize(("line", "row"), [(";Fee;-1,00", ("Fee", "-1,00")), ("\n;Note;", ("Note", ""))])
def test_a_row_with_more_than_text_or_after_a_gap_stays_a_row(line, row):
    assert movements(f"{START}{line}\n", continued="text") == [TEA, row]


def test_the_rest_of_a_skipped_row_goes_with_it():
    text = f"{START}2026-03-31;Balance;9,00\n;carried forward;\n"
    assert movements(text, continued="text", skip=[{"column": "text", "matches": "^Balance$"}]) == [TEA]
