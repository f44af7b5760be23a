from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from pydantic import ValidationError

from noeva_dagster import Field
from noeva_dagster.contracts import contract
from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.contracts.terms import Contract

MARCH_2 = date(2026, 3, 2)
EUROPEAN = {"decimal_mark": ",", "thousands_mark": "."}


def read(kind, text, options, **other_cells):
    """Returns the value that a field of this type makes of the text, or the cause of its refusal."""
    row = pl.DataFrame([{"v": text, **other_cells}])
    verdict = apply_fields(row, {"v": Field(type=kind, **options)})
    if verdict.faults.height:
        return verdict.faults["cause"].item()
    return verdict.values["v"].to_list()[0]


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        *((text, {}, "1234.56") for text in ["1234.56", "1.234,56", "1,234.56", "1 234,56", "1'234.56", " +1234,56 "]),
        *((text, {}, "-12.50") for text in ["-12.5", "−12,50", "12.50-", "(12.50)", "- 12.5000"]),
        ("-.46", {}, "-0.46"),
        ("-0.00", {}, "0.00"),
        ("1.234.567", {}, "1234567.00"),
        ("-3.000", EUROPEAN, "-3000.00"),
        ("3,500", EUROPEAN, "3.50"),
        ("1\u202f234,5", {"decimal_mark": ",", "thousands_mark": " "}, "1234.50"),
        *((text, {"currency": "$"}, "-5.00") for text in ["-$5", "$-5", "($ 5.00)", "5 $-", "-5$", "$(5)"]),
        ("Fr. 5.50", {"currency": "Fr."}, "5.50"),
        ("0.125", {"scale": 3}, "0.125"),
        ("", {"default": "1.5"}, "1.50"),
    ],
)
def test_an_amount_with_one_reading_is_read_exactly(text, options, value):
    assert str(read("decimal", text, options)) == value


@pytest.mark.parametrize(
    ("kind", "text", "options", "words"),
    [
        *(("decimal", text, {}, "`decimal_mark`") for text in ["-3.000", "1,234", "1.005"]),
        *(("decimal", text, {}, "not a number") for text in ["NaN", "1e3", "-5-", "(-5)", "1,23,4", "١٢", "5.", "1 2"]),
        ("decimal", "90.750", {"scale": 3}, "`decimal_mark`"),
        ("decimal", "1234.567", {}, "`scale`"),
        ("decimal", "12.34", EUROPEAN, "marks do not fit"),
        ("decimal", "1,234.50", {"decimal_mark": "."}, "marks do not fit"),
        ("decimal", "€5", {}, "`currency`"),
        ("decimal", "£5", {"currency": "€"}, "`currency`"),
        ("decimal", "9" * 37, {}, "too large"),
        ("decimal", "5.01", {"max": 5}, "`max`"),
        ("integer", "1.5", {}, "whole"),
        ("integer", str(2**63), {}, "too large"),
        ("integer", "0", {"min": 1}, "`min`"),
        *(("date", text, {}, "`format`") for text in ["03/04/2026", "13/04/2026", "1/2/26", "20260302", "1700006400"]),
        ("date", "2026-03-02 09:30", {}, "`format`"),
        ("date", "2026-02-30", {}, "no such day"),
        ("date", "0000-01-01", {}, "no such day"),
        ("date", "2 marzo 2026", {}, "`locale`"),
        ("date", "2026111", {"format": "%Y%m%d"}, "%Y%m%d"),
        ("date", "1/2/26", {"format": "%d/%m/%Y"}, "%d/%m/%Y"),
        ("date", "2025-12-31", {"min": "2026-01-01"}, "`min`"),
        ("datetime", "2026-03-02T09:30:00+01:00", {}, "%z"),
        ("boolean", "maybe", {}, "true or false"),
        ("text", " \t", {}, "missing"),
        ("text", "ABCD", {"pattern": "[A-Z]{3}"}, "`pattern`"),
        ("text", "GBP", {"one_of": ["EUR", "USD"]}, "EUR, USD"),
        ("text", "àèì", {"max_length": 2}, "`max_length`"),
    ],
)
def test_a_refusal_names_its_cause(kind, text, options, words):
    assert words in read(kind, text, options)


@pytest.mark.parametrize(
    ("kind", "text", "options", "value"),
    [
        *(
            ("date", text, {}, MARCH_2)
            for text in [
                "2026-3-2",
                "2026/03/02",
                "2.3.2026",
                "2nd March 2026",
                "MAR 2, 2026",
                "Mon, 02 Mar 2026",
                "2026-03-02T00:00:00",
            ]
        ),
        ("date", "2/3/26 11:59 PM", {"format": "%d/%m/%y %I:%M %p"}, MARCH_2),
        ("date", "2. Mär. 2026", {"format": "%d. %b %Y", "locale": "de"}, MARCH_2),
        ("date", "2 marzo 2026", {"locale": "it"}, MARCH_2),
        ("datetime", "2026-03-02 09:30:00.25", {}, datetime(2026, 3, 2, 9, 30, 0, 250_000)),
        ("datetime", "2026-03-02T00:30:00+01:00", {"format": "%FT%T%z"}, datetime(2026, 3, 1, 23, 30, tzinfo=UTC)),
        ("integer", "1.234", EUROPEAN, 1234),
        ("boolean", " Yes", {}, True),
        ("text", "\u00a00042 ", {}, "0042"),
        ("text", "", {"required": False}, None),
        ("text", "", {"default": 7}, "7"),
        ("list", "a, b,", {"separator": ","}, ["a", "b"]),
        ("list", "a, b", {}, ["a, b"]),
    ],
)
def test_a_text_becomes_a_value_of_the_fields_type(kind, text, options, value):
    assert read(kind, text, options) == value


def read_debit_and_credit(debit, credit, signed):
    return read("decimal", "", {"debit": "d", "credit": "c", "debit_signed": signed}, d=debit, c=credit)


@pytest.mark.parametrize(
    ("debit", "credit", "signed", "amount"),
    [("5", "", False, -5), ("0.00", "+7", False, 7), ("0", "", False, 0), ("-5", "0", True, -5)],
)
def test_debit_and_credit_make_one_amount(debit, credit, signed, amount):
    assert read_debit_and_credit(debit, credit, signed) == Decimal(amount)


@pytest.mark.parametrize(
    ("debit", "credit", "signed", "words"),
    [
        ("-5", "", False, "`debit_signed`"),
        ("5", "", True, "no minus"),
        ("5", "7", False, "both `d` and `c` hold"),
        ("", "", False, "are empty"),
        ("x", "7", False, "not a number"),
    ],
)
def test_debit_and_credit_that_make_no_one_amount_are_refused(debit, credit, signed, words):
    assert words in read_debit_and_credit(debit, credit, signed)


def test_a_default_never_hides_a_bad_value():
    assert read("decimal", "n.d.", {"default": "0"}) == "not a number"
    assert "`signs`" in read("decimal", "5", {"default": "0", "sign": "s", "signs": {"D": -1}}, s="X")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"type": "text", "scale": 2}, "does not apply"),
        ({"type": "decimal", "debit": "d"}, "go together"),
        ({"type": "decimal", "default": "x"}, "not a plain decimal"),
        ({"type": "date", "format": "%d/%m"}, "one year"),
        ({"type": "date", "format": "%d/%m/%Y %Q"}, "`%Q`"),
        ({"type": "text", "pattern": "(?=a)"}, "look-around"),
    ],
)
def test_a_wrong_field_is_refused_when_it_is_defined(options, words):
    with pytest.raises(ValidationError, match=words):
        Field(**options)


MARKS = {"signs": {"DR": -1, "CR": 1}}


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        *((text, MARKS, "-4.50") for text in ["4.50 DR", "4.50DR", "DR 4,50", " 4.5 dr "]),
        ("1,900.00CR", MARKS, "1900.00"),
        ("0.00", MARKS, "0.00"),
        ("USD 4.50 D", {"signs": {"D": -1}, "currency": "USD"}, "-4.50"),
        ("4.50", {"signs": {"CR": 1, "": -1}}, "-4.50"),
        *((text, {}, "450000.00") for text in ["4,50,000.00", "4,50,000"]),
        ("-12,34,56,789.10", {"decimal_mark": ".", "thousands_mark": ","}, "-123456789.10"),
    ],
)
def test_marks_beside_an_amount_and_indian_grouping(text, options, value):
    assert str(read("decimal", text, options)) == value


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("4.50", MARKS, "none of the `signs`"),
        ("4.50", {"signs": {}}, "none of the `signs`"),
        ("-4.50 DR", MARKS, "has a minus"),
        ("CR 4.50 DR", MARKS, "not a number"),
        ("4.50 IDR", MARKS, "not a number"),
        ("4.50 DR", {}, "set `signs`"),
        *((text, {}, "not a number") for text in ["4,50,00.00", "450,00,000.00", "4.50.000,00"]),
    ],
)
def test_a_mark_or_a_grouping_that_leaves_doubt(text, options, words):
    assert words in read("decimal", text, options)


@pytest.mark.parametrize(
    ("locale", "name", "month"),
    [
        ("sv", "maj", 5),
        ("pl", "października", 10),
        ("pl", "PAZ", 10),
        ("cs", "červen", 6),
        ("cs", "července", 7),
        ("tr", "MAYIS", 5),
        ("ca", "d’abril", 4),
        ("hi", "मार्च", 3),
        ("pt-BR", "marco", 3),
        ("fr", "aout", 8),
        ("fr", "juil.", 7),
        ("de", "Mrz", 3),
        ("de", "Jän", 1),
        ("es", "set", 9),
        ("nl", "mrt", 3),
        ("en", "Sept", 9),
    ],
)
def test_month_names_of_any_locale(locale, name, month):
    assert read("date", f"16 {name} 2026", {"format": "%d %B %Y", "locale": locale}) == date(2026, month, 16)


def test_the_start_of_two_months_is_neither():
    assert "not the name of a month" in read("date", "16 jui 2026", {"locale": "fr"})


ROME = {"timezone": "Europe/Rome"}
NAMED_ZONE = ROME | {"format": "%Y-%m-%d %H:%M %Z"}


@pytest.mark.parametrize(
    ("text", "options", "in_utc"),
    [
        ("2026-10-25 01:30:00", ROME, "2026-10-24 23:30"),
        ("2026-10-25 03:30", ROME, "2026-10-25 02:30"),
        ("2026-10-25T02:30:00+01:00", ROME, "2026-10-25 01:30"),
        ("2026-10-25 02:30 CEST", NAMED_ZONE, "2026-10-25 00:30"),
        ("2026-10-25 02:30 CET", NAMED_ZONE, "2026-10-25 01:30"),
        ("2026-10-25 02:30 UTC", NAMED_ZONE, "2026-10-25 02:30"),
    ],
)
def test_local_times_become_utc(text, options, in_utc):
    assert read("datetime", text, options) == datetime.fromisoformat(in_utc).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("2026-10-25 02:30:00", ROME, "came twice"),
        ("2026-03-29 02:30:00", ROME, "no such time"),
        ("2026-07-01 02:30 CET", NAMED_ZONE, "zone's name"),
    ],
)
def test_a_local_time_that_is_not_one_moment(text, options, words):
    assert words in read("datetime", text, options)


def test_a_time_that_already_has_its_zone_keeps_it():
    moment = datetime(2026, 7, 1, 12, tzinfo=UTC)
    assert read("datetime", moment, {"min": "2026-01-01"}) == moment
    assert read("datetime", moment, ROME) == moment


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timezone": "Europe/Roma"}, "did you mean `Europe/Rome`"),
        ({"timezone": "../x"}, "unknown time zone"),
        ({"locale": "swedish"}, "unknown locale"),
        ({"format": "%Y-%m-%d %H:%M %Z"}, "needs `timezone`"),
    ],
)
def test_an_unknown_zone_or_locale_is_named(options, words):
    with pytest.raises(ValidationError, match=words):
        Field(type="datetime", **options)


@pytest.mark.parametrize(("limit", "value"), [("_SLICE", 7), ("_MANY_FIELDS", 1)])
def test_reading_in_slices_or_many_columns_as_one_changes_nothing(monkeypatch, limit, value):
    texts = ["1", " 2 ", "", None, "bad", "12", "2026-01-02", "-3"]
    kinds = ["integer", {"type": "text", "required": False}, {"type": "integer", "max": 5, "required": False}, "text"]
    fields = Contract(fields={f"c{n}": kinds[n % 4] for n in range(9)}).fields
    rows = pl.DataFrame({name: [texts[(row * n // 9) % 8] for row in range(40)] for n, name in enumerate(fields)})

    usual = apply_fields(rows, fields)
    assert 0 < usual.values.height < 40

    monkeypatch.setattr(contract, limit, value)
    result = apply_fields(rows, fields)
    assert result.values.schema == usual.values.schema
    assert result.values.rows() == usual.values.rows()
    assert result.passed.to_list() == usual.passed.to_list()
    assert result.faults.sort("at", maintain_order=True).rows() == usual.faults.sort("at", maintain_order=True).rows()
    assert result.untouched == usual.untouched
