"""What `noeva inspect` prints is pasted into a definition and run."""

import io
import os
import pty
import re
import subprocess
import sys
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import polars as pl
import pytest
import yaml

from noeva_dagster import NoevaError
from tests.support import ROOT


def proposed(project, content, name="bank.csv"):
    project.write(name, content)
    return project.command("inspect", name).stdout


def pasted(project, steps, name="bank.csv"):
    project.write("pipeline.yaml", f"name: p\nsteps:\n  - {{name: files, action: read, from: {name}}}\n{steps}")
    return project.run().records("checked").drop("_file", "_row", "_line").rows()


def test_a_european_export_runs_as_proposed(project):
    text = "Konto 0042\r\n\r\nTag;Text;Betrag;Nr\r\n31/12/2026;Bäcker;-1.234,56;007\r\n01/02/2026;Lohn;12,00;010\r\n"
    assert pasted(project, proposed(project, text.encode("cp1252"))) == [
        (date(2026, 12, 31), "Bäcker", Decimal("-1234.56"), "007"),
        (date(2026, 2, 1), "Lohn", Decimal("12.00"), "010"),
    ]


def test_a_workbook_runs_as_proposed(project):
    steps = proposed(project, (ROOT / "tests/cases/statements/typed_cells.xlsx").read_bytes(), "bank.xlsx")
    assert "format: xlsx" in steps
    assert re.search(r"data: (\{type: )?date", steps)


@pytest.mark.parametrize(
    ("values", "readings"),
    [
        (["03/04/2026", "05/06/2026"], [date(2026, 4, 3), date(2026, 3, 4)]),
        (["1.234", "2.500"], [Decimal("1.234"), 1234]),
    ],
)
def test_two_readings_are_both_shown_and_neither_is_chosen(project, values, readings):
    steps = proposed(project, "name;value\n" + "".join(f"x;{value}\n" for value in values))
    with pytest.raises(NoevaError, match="no records"):
        pasted(project, steps)
    without_the_field = steps[: steps.rindex("      value:")]
    choices = re.findall(r"# (value: .*)", steps)
    assert {pasted(project, f"{without_the_field}      {choice}\n")[0][1] for choice in choices} == set(readings)


def test_a_file_that_is_no_table_is_named(project):
    project.write("bank.csv", b"%PDF-1.7\n")
    assert "PDF" in project.command("inspect", "bank.csv").stderr


class Delivered(NamedTuple):
    rows: pl.DataFrame
    refused: int

    def texts(self, field):
        return [str(value) for value in self.rows[field].to_list()]


def run_as_proposed(project, content, name="bank.csv"):
    header = f"name: p\ndead_letters: dead\nsteps:\n  - {{name: files, action: read, from: {name}}}\n"
    project.write("pipeline.yaml", header + proposed(project, content, name))
    result = project.run()
    return Delivered(result.records("checked"), result.refused().height)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Amount;Balance\n-1.200;3.800,50\n-1.300;2.500,50", ["-1200.00", "-1300.00"]),
        ("Amount;Balance\n500;500\n1.250;1.750\n-900;850", ["500.00", "1250.00", "-900.00"]),
        ("Amount;X;Balance\n5.00;P;5.00\n2.00;Q;3.00\n4.00;P;7.00", ["5.00", "-2.00", "4.00"]),
        ("Amount;DC;Balance\n5.00;D;5.00\n2.00;C;3.00\n4.00;D;7.00", ["-5.00", "2.00", "-4.00"]),
        ("Amount;Type\n5.00;Deposit\n2.00;Withdrawal", ["5.00", "-2.00"]),
        ("Amount;State\n5.00;MA\n2.00;", ["5.00", "2.00"]),
        ("Text;Amount\nTea;4.50\nPay;9.00 CR", ["-4.50", "9.00"]),
        ("Text;Paid out;Paid in\nTea;4.50;\nBus;2.00;", ["-4.50", "-2.00"]),
        ("A;B;Saldo\n;5,00;5,00\n2,00;;3,00\n;4,00;7,00", ["5.00", "-2.00", "4.00"]),
    ],
)
def test_marks_and_directions_follow_the_evidence(project, content, expected):
    delivered = run_as_proposed(project, content)
    assert delivered.texts("amount") == expected
    assert delivered.refused == 0


@pytest.mark.parametrize(
    "content",
    [
        "Amount;Type\n5.00;Sale\n2.00;Refund",
        "Amount;Richtung\n5.00;X\n2.00;Y",
        "Text;Amount;Balance\na;5.00;5.00\nb;2.00;3.00\nc;4.00;7.00",
    ],
)
def test_an_amount_whose_direction_is_in_doubt_is_refused(project, content):
    delivered = run_as_proposed(project, content)
    assert delivered.texts("amount") == []
    assert delivered.refused == content.count("\n")


@pytest.mark.parametrize(
    ("content", "first", "rests_on"),
    [
        ("Date,Amount\n03/11/2026,1\n03/12/2026,1\n04/01/2026,1", "2026-03-11", "in order"),
        ("Date,Amount\n02/04/2026,1\n01/04/2026,1\n12/03/2026,1", "2026-04-02", "in order"),
        ("Date,Due,Amount\n03/04/2026,03/14/2026,1", "2026-03-04", "as in due"),
        ("To 30/04/2026\nDate,Amount\n03/04/2026,1", "2026-04-03", "as in 30/04/2026"),
        ("Date,Amount\n13.04.26,1\n02.04.26,1", "2026-04-13", "the year is the part"),
        ("Date,Amount\n2026-04-03 10:15,1", "2026-04-03 10:15:00", "datetime"),
        ("Date;Belopp\n3 maj 2026;1", "2026-05-03", "locale: sv"),
    ],
)
def test_dates_follow_the_evidence_and_it_is_named(project, content, first, rests_on):
    assert run_as_proposed(project, content).texts("date")[0] == first
    assert rests_on in proposed(project, content)


def test_a_payee_with_the_name_of_a_total_stays(project):
    rows = ["Total,-40.00", "New Balance,-60.00", "Balance transfer,+5.00", "Total,-95.00"]
    content = "Date,Text,Amount\n" + "".join(f"2026-03-02,{row}\n" for row in rows)
    delivered = run_as_proposed(project, content)
    assert delivered.texts("text") == ["Total", "New Balance", "Balance transfer"]
    assert delivered.texts("amount") == ["-40.00", "-60.00", "5.00"]
    assert delivered.refused == 0


def test_a_total_with_no_label_is_refused(project):
    delivered = run_as_proposed(project, "Item,Price\nBolt,1.50\nNut,2.00\n,3.50\n")
    assert delivered.texts("item") == ["Bolt", "Nut"]
    assert delivered.refused == 1


def test_each_account_of_a_file_keeps_its_number(project):
    table = "Account;{}\nDate;Text;Amount\n2026-03-02;Tea;-4,50\n\n"
    delivered = run_as_proposed(project, table.format("0111") + table.format("0222"))
    assert delivered.texts("account") == ["0111", "0222"]
    assert delivered.refused == 0


@pytest.mark.parametrize(
    ("content", "text"),
    [('id,text\n1,"Cafe \\"Luna\\", Rome"\n', 'Cafe "Luna", Rome'), ('id\ttext\n1\t"Big pan\n', '"Big pan')],
)
def test_quoting_is_proposed(project, content, text):
    delivered = run_as_proposed(project, content)
    assert delivered.texts("text") == [text]
    assert delivered.refused == 0


@pytest.mark.parametrize(
    ("content", "rows"), [("Date,Text,Amount\n", []), ("Text\nBolt\nNut, brass\n", ["Bolt", "Nut, brass"])]
)
def test_the_smallest_tables(project, content, rows):
    delivered = run_as_proposed(project, content)
    assert delivered.texts("text") == rows
    assert delivered.refused == 0


def test_json_gets_a_path_for_each_nested_field(project):
    nested = '{"items": [{"sku": "01", "the cost": {"price": 1.5}, "tags": ["a", "b"]}]}'
    delivered = run_as_proposed(project, nested, "a.json")
    assert delivered.texts("sku") == ["01"]
    assert delivered.texts("the_cost_price") == ["1.50"]
    assert delivered.rows["tags"].to_list() == [["a", "b"]]
    assert delivered.refused == 0


def test_xml_gets_a_path_for_each_attribute_and_element(project):
    feed = "<rss xmlns:g='urn:g'><channel>" + "<item id='7'><g:price>9.90 EUR</g:price></item>" * 2 + "</channel></rss>"
    delivered = run_as_proposed(project, feed, "a.xml")
    assert delivered.texts("id") == ["7", "7"]
    assert delivered.texts("price") == ["9.90", "9.90"]
    assert delivered.refused == 0


def test_parquet_keeps_its_dates_and_decimals(project):
    table = io.BytesIO()
    pl.DataFrame({"Day": [date(2026, 3, 2)], "Amount": [Decimal("1.234")]}).write_parquet(table)
    delivered = run_as_proposed(project, table.getvalue(), "a.parquet")
    assert delivered.texts("day") == ["2026-03-02"]
    assert delivered.texts("amount") == ["1.234"]
    assert delivered.refused == 0


def test_another_alphabet_is_not_read_as_latin(project):
    project.write("bank.csv", "Дата;Сумма\n2026-03-02;5\n".encode("cp1251"))
    assert "give --encoding" in project.command("inspect", "bank.csv").stderr


@pytest.mark.slow
def test_on_a_terminal_it_asks_once_for_all_dates(project):
    project.write("bank.csv", "Date,Due\n03/04/2026,05/06/2026\n")
    ours, theirs = pty.openpty()
    os.write(ours, b"2\n")
    command = [sys.executable, "-m", "noeva_dagster", "inspect", "bank.csv"]
    steps = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=60, check=True).stdout
    assert b"2. 03/04/2026 is 4 March 2026" in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)
    assert pasted(project, steps.decode()) == [(date(2026, 3, 4), date(2026, 5, 6))]


def test_layouts_take_the_names_of_their_neighbours(project):
    project.write("in/1.csv", "Day,Memo,Amount\n2026-03-02,Tea,-4.50\n")
    project.write(
        "in/2.csv", "Buchungstag;Verwendungszweck;Soll;Haben\n03.03.2026 10:15;Lohn;;900,00\n;Summe;;900,00\n"
    )
    project.write("in/card_17.csv", "2026-03-04,Bus,-2.00\n")
    for number, file in enumerate(sorted((project.path / "in").iterdir())):
        assert project.command("inspect", file, "--layout", f"layouts/{number}.yaml").stdout.endswith(".yaml.\n")
    result = project.run({"action": "read", "from": "in"}, {"action": "parse", "layouts": "layouts"})
    assert result.status == "success"
    assert result.records("parse").select("date", "amount", "_layout").rows() == [
        (date(2026, 3, 2), Decimal("-4.50"), "0"),
        (date(2026, 3, 3), Decimal("900.00"), "1"),
        (date(2026, 3, 4), Decimal("-2.00"), "2"),
    ]
    assert result.records("parse")["description"].to_list()[:2] == ["Tea", "Lohn"]


def test_a_layout_replaces_no_file_and_names_its_rival(project):
    project.write("bank.csv", "Date,Amount\n03/04/2026,-4.50\n")
    assert "Choose the reading of date" in project.command("inspect", "bank.csv", "--layout", "l/a.yaml").stdout
    assert "exists" in project.command("inspect", "bank.csv", "--layout", "l/a.yaml").stderr
    assert "`a` and `b` each fit" in project.command("inspect", "bank.csv", "--layout", "l/b.yaml").stdout
    assert "date is not settled" in (project.path / "l/a.yaml").read_text()


def test_a_formula_becomes_a_step(project):
    steps = proposed(project, "Date,Type,Amount\n2026-03-02,DEBIT,4.00\n2026-03-03,CREDIT,-9.00\n")
    project.write("pipeline.yaml", f"name: p\nsteps:\n  - {{name: files, action: read, from: bank.csv}}\n{steps}")
    assert project.run().records("computed")["amount"].to_list() == [Decimal("-4.00"), Decimal("9.00")]


def known_export(project):
    _, _, export = (ROOT / "tests/layouts/revolut.csv").read_bytes().partition(b"\n")
    project.write("bank.csv", export)


def test_the_library_is_tried_first(project):
    known_export(project)
    steps = yaml.safe_load(project.command("inspect", "bank.csv").stdout)
    assert steps == [{"name": "rows", "action": "parse", "layouts": ["builtin"]}]


def test_a_known_file_gets_a_copy_of_its_layout(project):
    known_export(project)
    project.command("inspect", "bank.csv", "--layout", "layouts/mine.yaml")
    assert (project.path / "layouts/mine.yaml").read_text().startswith("description: Revolut")


def test_the_library_can_be_left_out(project):
    known_export(project)
    assert "format: csv" in project.command("inspect", "bank.csv", "--no-library").stdout
