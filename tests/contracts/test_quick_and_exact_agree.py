"""The quick readings accept nothing that the exact one refuses, and give the same values."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from noeva_dagster.contracts.dates import DateReader
from noeva_dagster.contracts.numbers import NumberReader
from noeva_dagster.contracts.reading import VALUE, Refusal, evaluate, read

MARKS = [
    (None, None),
    (".", None),
    (",", None),
    (".", ","),
    (",", "."),
    (",", " "),
    (".", "'"),
    (None, "."),
    (None, " "),
]
NUMBER_READERS = st.builds(
    lambda scale, marks, currency, unsigned: NumberReader(scale, *marks, currency, unsigned),
    st.sampled_from([None, 0, 2, 3, 4]),
    st.sampled_from(MARKS),
    st.sampled_from([None, "€", "Fr.", "R$"]),
    st.sampled_from([None, "has a minus"]),
)
NUMBER_PIECES = [
    *"0011259.,.,-+() ",
    "000",
    "234",
    ".234",
    ",234",
    ",23",
    "−",
    "\u00a0",
    "'",
    "€",
    "Fr.",
    "R$",
    "e",
    "٣",
    "9" * 17,
]
NUMBER_TEXTS = st.lists(
    st.lists(st.sampled_from(NUMBER_PIECES), min_size=1, max_size=6).map("".join), min_size=30, max_size=60
)
FORMATS = [None, "%d/%m/%Y", "%m/%d/%y", "%Y%m%d", "%d.%m.%Y %H:%M:%S", "%Y-%m-%d %H:%M", "%d-%b-%Y"]


def exactly(reader, texts):
    def canonical(text):
        try:
            return reader.exact(text)
        except Refusal:
            return None

    return evaluate(reader.typed(pl.col(VALUE)), pl.Series([canonical(text) for text in texts], dtype=pl.String))


def assert_agree(reader, texts):
    exact = exactly(reader, texts)
    for reading in reader.quick(pl.col(VALUE)):
        quick = evaluate(reading, pl.Series(texts))
        is_misread = quick.is_not_null() & quick.ne_missing(exact)
        assert pl.Series(texts).filter(is_misread).to_list() == []


@given(NUMBER_READERS, NUMBER_TEXTS)
def test_both_readings_of_a_number_agree(reader, texts):
    assert_agree(reader, texts)


@given(st.booleans(), st.sampled_from(FORMATS), st.datetimes(datetime(1000, 1, 1)), st.data())
def test_both_readings_of_a_date_with_a_slip_agree(with_time, written, moment, data):
    text = moment.strftime(written or data.draw(st.sampled_from(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S"])))
    edits = st.tuples(st.integers(0, len(text) - 1), st.sampled_from([*"0123469 -", "", "00", "60"]))
    near = [text[:at] + other + text[at + 1 :] for at, other in data.draw(st.lists(edits, min_size=20, max_size=40))]
    assert_agree(DateReader(with_time, written), [text, *near])


@given(
    st.lists(st.decimals(-(10**30), 10**30, places=2), min_size=1),
    st.sampled_from([(".", ","), (",", "."), (",", " ")]),
    st.booleans(),
    st.sampled_from(["-{}", "−{}", "{}-", "({})"]),
)
def test_amounts_agree_with_decimal(amounts, marks, declared, negative):
    def written(amount):
        digits = f"{amount.copy_abs():,f}".translate(str.maketrans(".,", "".join(marks)))
        return negative.format(digits) if amount.is_signed() else digits

    reading = read(pl.Series([written(amount) for amount in amounts]), NumberReader(2, *(marks if declared else ())))
    assert reading.values.to_list() == amounts
    assert all(isinstance(value, Decimal) for value in reading.values)


@given(
    st.dates(date(1000, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y"]),
)
def test_dates_with_one_reading_come_back(day, written):
    assert read(pl.Series([day.strftime(written)]), DateReader(False)).values.to_list() == [day]


@given(
    st.sampled_from(["Europe/Rome", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]),
    st.integers(1900, 2200) | st.integers(1996, 2037),
    st.sampled_from([3, 4, 10, 11]),
)
def test_local_times_around_the_changes_of_the_clocks(zone, year, month):
    texts = [f"{year}-{month:02}-{day:02} {hour:02}:15:00" for day in range(1, 31) for hour in (1, 2, 3)]
    assert_agree(DateReader(True, timezone=zone), texts)


def test_reading_each_distinct_value_once_changes_nothing():
    texts = ["2026-03-02", " 2.3.2026", None, "", "2026-02-30", "soon"]
    few = read(pl.Series(texts), DateReader(False))
    many = read(pl.Series(texts * 10_000), DateReader(False))
    assert many.values.to_list() == few.values.to_list() * 10_000
    assert many.faults.rows() == [(at + 6 * n, *rest) for n in range(10_000) for at, *rest in few.faults.rows()]
