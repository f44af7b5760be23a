"""What changes below a header: another account, another table, a text that runs on."""

import io
from unittest import mock

import pytest

from noeva_dagster.formats.csv import csv_reader
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.records import FAULT

COLUMNS = {"day": "Date", "text": "Text", "amount": "Amount"}
START = "Date;Text;Amount\n2026-03-02;Tea;-4,50\n"
ACCOUNT = {"preamble": {"account": r"Account;(\d+)"}}


def read(text, *shown, **options):
    """The rows, and the cause of each refusal by its line. They are the same wherever the file's blocks end."""

    def once():
        rows = ParseOptions(format="csv", **{"columns": COLUMNS} | options).read_rows(io.BytesIO(text.encode()))
        assert rows.problem is None
        passed = ["|".join(row) for part in rows.passed for row in part.select(shown or ["text", "amount"]).rows()]
        refused = {line: fault["cause"] for part in rows.refused for line, fault in part.select("_line", FAULT).rows()}
        assert rows.found == len(passed) + len(refused) + rows.filtered
        return passed, refused

    whole = once()
    for size in (1, 25, 60):
        with mock.patch.multiple(csv_reader, _HEAD=text.index("Amount") + 10, _BLOCK=size):
            assert once() == whole
    return whole


@pytest.mark.parametrize("between", ["\nAccount;222\nDate;Text;Amount\n", "Account;222\n", "Account;222;\n"])
@pytest.mark.parametrize("skip", [[], [{"line": "^Account"}]])
def test_a_preamble_that_comes_again_holds_from_there(between, skip):
    text = f"Account;111\n{START}{between}2026-03-03;Pay;9,00\n2026-03-04;Bus;-2,00\n"
    assert read(text, "text", "account", skip=skip, **ACCOUNT) == (["Tea|111", "Pay|222", "Bus|222"], {})


def test_a_row_that_quotes_the_preamble_changes_no_account():
    text = f"Account 111\n{START}2026-03-03;From Account 999;9,00\n2026-03-04;Bus;-2,00\n"
    assert read(text, "account", preamble={"account": r"Account (\d+)"}) == (["111"] * 3, {})


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "table", ["Amount;Text;Date\n9,00;Pay;2026-03-03\n", "date;Fee;TEXT;Amount\n2026-03-03;1,00;Pay;9,00\n"]
)
def test_a_header_with_the_named_columns_is_followed(gap, table):
    assert read(START + gap + table + START) == (["Tea|-4,50", "Pay|9,00", "Tea|-4,50"], {})


@pytest.mark.parametrize("header", ["\nDate;Fund;Units", "Date;Fund;Units", "\nDay;Fund;Units", "Date;Text;Units"])
def test_the_rows_of_another_table_are_refused_until_the_header_comes_again(header):
    passed, refused = read(f"{START}{header}\n2026-03-04;World;12\n2026-03-05;Asia;3\n\n{START}")
    assert passed == ["Tea|-4,50"] * 2
    assert ["another table" in cause for cause in refused.values()] == [True] * 3


def test_another_table_can_be_left_out():
    text = f"{START}\nDate;Fund;Units\n2026-03-04;World;12\n{START}"
    assert read(text, skip=[{"table": "^Date;Fund"}]) == (["Tea|-4,50"] * 2, {})


@pytest.mark.parametrize("row", ["\n2026-03-03;Pay;9,00", "nope;Tea;abc", "2026-03-03;Amount;9,00", "\n;Text;9,00"])
def test_a_blank_line_or_an_odd_row_ends_nothing(row):
    passed, refused = read(f"{START}{row}\n2026-03-04;Bus;-2,00\n")
    assert (len(passed), passed[-1], refused) == (3, "Bus|-2,00", {})


def test_a_text_runs_on_over_rows_and_past_a_pages_header():
    text = f"{START};at the;\nDate;Text;Amount\n; kiosk\n2026-03-03;Pay;9,00\n;March;\n"
    assert read(text, continued="text") == (["Tea at the kiosk|-4,50", "Pay March|9,00"], {})


@pytest.mark.parametrize("rest", [";Fee;-1,00", "\n;Note;"])
def test_a_row_with_more_than_text_or_after_a_gap_stays_a_row(rest):
    assert read(f"{START}{rest}\n", continued="text")[0] == ["Tea|-4,50", rest.strip()[1:].replace(";", "|")]


def test_the_rest_of_a_skipped_row_goes_with_it():
    text = f"{START}2026-03-31;Balance;9,00\n;carried forward;\n"
    assert read(text, continued="text", skip=[{"column": "text", "matches": "^Balance$"}]) == (["Tea|-4,50"], {})
