"""Reads an invented export of each bank through the whole library of layouts.

To add a bank, write `noeva_dagster/steps/parse/builtin/NAME.yaml`, and `NAME.csv` here in the bank's own encoding.
The sample's first line is no part of the export. It says what the rest must give:

    # 3 booked, 1 pending, total 501.90, from 2026-03-02

The total and the first day are those of the booked rows. Let that day be one whose month could be taken for its day.
"""

import io
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest

from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import FAULT
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.library import builtin_texts, fitting_builtin, loaded

SAMPLES = Path(__file__).parent
LIBRARY = {layout.name: loaded(layout) for layout in builtin_texts()}
WITH_BALANCES = [name for name, layout in LIBRARY.items() if "balance" in layout.schema]


@dataclass
class Reading:
    layout: str
    rows: pl.DataFrame
    refusals: list[str]

    @property
    def booked(self):
        if "status" not in self.rows.columns:
            return self.rows
        return self.rows.filter(status="booked")

    @property
    def pending(self):
        if "status" not in self.rows.columns:
            return self.rows.clear()
        return self.rows.filter(status="pending")


def read(content):
    stream = io.BytesIO(content)
    layout = fitting(LIBRARY.values(), stream, "export.csv").layout
    parsed = layout.parse.read_rows(stream, Rows())
    if parsed.problem:
        raise parsed.problem
    texts = pl.concat(parsed.passed)
    verdict = layout.verdict(texts)
    refused = [*parsed.refused, verdict.refused(texts)]
    refusals = [fault["message"] for rows in refused for fault in rows[FAULT]]
    return Reading(layout.name, verdict.values, refusals)


def expected_of(name):
    first_line, _, _ = (SAMPLES / f"{name}.csv").read_bytes().partition(b"\n")
    return first_line.decode().strip()


def export_of(name):
    _, _, export = (SAMPLES / f"{name}.csv").read_bytes().partition(b"\n")
    return export


@cache
def sample(name):
    return read(export_of(name))


def balances_add_up(rows):
    steps = pairwise(rows.iter_rows(named=True))
    return all(before["balance"] + row["amount"] == row["balance"] for before, row in steps)


def test_each_layout_has_a_sample_and_each_sample_a_layout():
    assert {path.stem for path in SAMPLES.glob("*.csv")} == set(LIBRARY)


def test_each_layout_gives_a_date_an_amount_and_a_description():
    needed = {"date", "amount", "description"}
    assert [name for name, layout in LIBRARY.items() if not needed.issubset(layout.schema)] == []


def test_each_layout_says_what_it_reads():
    assert [name for name, layout in LIBRARY.items() if not layout.written.description] == []


def test_each_layout_names_its_sources():
    assert [name for name, layout in LIBRARY.items() if not layout.written.sources] == []


@pytest.mark.parametrize("name", LIBRARY)
def test_a_sample_fits_its_own_layout_and_no_other(name):
    assert sample(name).layout == name


@pytest.mark.parametrize("name", LIBRARY)
def test_the_first_bytes_of_a_sample_lead_to_its_layout(name):
    assert fitting_builtin(io.BytesIO(export_of(name)), "export.csv").layout.name == name


@pytest.mark.parametrize("name", LIBRARY)
def test_no_row_of_a_sample_is_refused(name):
    assert sample(name).refusals == []


@pytest.mark.parametrize("name", LIBRARY)
def test_a_sample_gives_what_its_first_line_says(name):
    booked = sample(name).booked
    counts = f"{booked.height} booked, {sample(name).pending.height} pending"
    assert f"# {counts}, total {booked['amount'].sum()}, from {booked['date'].min()}" == expected_of(name)


@pytest.mark.parametrize("name", WITH_BALANCES)
def test_the_amounts_lead_from_each_balance_to_the_next(name):
    assert balances_add_up(sample(name).booked.sort("date"))


@pytest.mark.parametrize(
    ("name", "field", "values"),
    [
        ("american_express", "id", ["900000000000000001", "900000000000000002", "900000000000000003"]),
        ("dkb", "counterparty", ["Laternenwerk", "Erlenmarkt", "Ulmenhof"]),
        ("ing_de", "account", ["DE00000000000000000042"] * 3),
        ("revolut", "account", ["Revolut Current EUR"] * 3),
        ("sparkasse_camt", "description", ["Rechnung 17", "Einkauf", "Miete März"]),
        ("stripe", "currency", ["EUR"] * 3),
        ("wise", "counterparty", ["Lantern Works", None, "Elm Court"]),
    ],
)
def test_other_fields(name, field, values):
    assert sample(name).booked.sort("date")[field].to_list() == values


@pytest.mark.parametrize(
    "header",
    [
        "Date,Description,Amount",
        "Date,Description,Amount,Balance",
        "Date,Description,Debit,Credit,Balance",
        "Date,Details,Debit,Credit,Balance",
        "Transaction Date,Post Date,Description,Category,Amount",
        "Date,Transaction type,Description,Paid out,Paid in,Balance",
        "Buchungstag;Verwendungszweck;Betrag",
    ],
)
def test_a_header_that_any_bank_could_have_fits_no_layout(header):
    with pytest.raises(UnreadableFile, match="no layout fits"):
        read(header.encode())


@pytest.mark.parametrize(
    ("name", "usual", "other"),
    [
        pytest.param("natwest", b"000017-00000042", b"500000******0042", id="a card under a current account's header"),
        pytest.param("citi_card", b"Cleared", b"Posted", id="another bank's word for booked"),
        pytest.param("revolut", b"COMPLETED", b"SCHEDULED", id="an unknown state"),
        pytest.param("monzo", b"GBP", b"USD", id="a country that may put the month first"),
    ],
)
def test_rows_that_may_mean_something_else_are_not_booked(name, usual, other):
    assert read(export_of(name).replace(usual, other)).booked.height == 0


def test_a_copy_that_was_saved_again_as_utf8_gives_no_garbled_text():
    export = export_of("sparkasse_camt").decode("cp1252").replace("Hotel Birke", "Hotel Möwe")
    assert read(export.encode("cp1252")).refusals == []
    reading = read(export.encode("utf-8"))
    assert reading.refusals
    assert not reading.rows["description"].str.contains("Ã").any()


def test_an_id_that_a_spreadsheet_has_rounded_is_refused():
    first_id = sample("venmo").rows["id"][0]
    reading = read(export_of("venmo").replace(first_id.encode(), b"4.30112E+18"))
    assert len(reading.refusals) == 1


@pytest.mark.parametrize(
    ("name", "usual", "written", "amount"),
    [
        ("paypal", "1,200.00", "1,200", "1200.00"),
        ("paypal", "1,200.00", "-1.234.567", "-1234567.00"),
        ("paypal", "1,200.00", "1.200,50", "1200.50"),
        ("paypal", "1,200.00", "0.5", "0.50"),
        ("paypal_de", "1.250,00", "1.250", "1250.00"),
    ],
)
def test_paypal_amounts_may_lack_decimals_as_yen_do(name, usual, written, amount):
    reading = read(export_of(name).replace(usual.encode(), written.encode()))
    assert reading.refusals == []
    assert str(reading.rows["amount"][0]) == amount


def test_a_paypal_row_may_lack_its_balance():
    assert read(export_of("paypal").replace(b"1,300.00", b"")).rows["balance"][0] is None
