import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from noeva_dagster.formats.sheets import workbooks
from noeva_dagster.formats.sheets.xlsx_writer import write_xlsx
from noeva_dagster.model.errors import StepError
from tests.formats.reading import parse, why_unreadable
from tests.formats.workbooks import rewritten, workbook


def parse_xlsx(content, **options):
    return parse(content, format="xlsx", **options)


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_read_as_excel_shows_them(date_1904):
    cells = [
        date(2026, 3, 2),
        datetime(2026, 3, 2, 9, 30),
        0.1 + 0.2,
        1e-7,
        1e20,
        -0.0,
        "0042",
        (42, "00000"),
        True,
        "a\rb",
    ]
    result = parse_xlsx(
        workbook({"S": [["Title"], [], ["v"], *([cell] for cell in cells)]}, date_1904=date_1904),
        columns=["v"],
    )
    expected = [
        "2026-03-02",
        "2026-03-02T09:30:00",
        "0.3",
        "0.0000001",
        f"1{'0' * 20}",
        "0",
        "0042",
        "00042",
        "true",
        "a\rb",
    ]
    assert result.rows("_line", "v") == list(enumerate(expected, 4))


def test_declared_formats_apply_to_text_cells_alone(project):
    rows = [["day", "amount"], [date(2026, 4, 3), 1.234], ["03/04/2026", "1.234"]]
    fields = {
        "day": {"type": "date", "format": "%d/%m/%Y"},
        "amount": {"type": "decimal", "scale": 3, "decimal_mark": ",", "thousands_mark": "."},
    }
    steps = {"action": "transform", "each": "builtins:dict"}, {"action": "validate", "fields": fields}
    result = project.parse(workbook({"S": rows}), *steps, format="xlsx")
    assert result.records("validate").select("day", "amount").rows() == [
        (date(2026, 4, 3), Decimal("1.234")),
        (date(2026, 4, 3), 1234),
    ]


def test_an_error_cell_is_a_dead_letter_only_in_a_column_that_is_used():
    result = parse_xlsx(workbook({"S": [["a", "b", "c"], ["x", "#N/A", 1], ["y", None, "#N/A"]]}), columns=["a", "b"])
    (refusal,) = result.refused
    assert refusal.line == 2
    assert refusal.record["b"] == "#N/A"
    assert refusal.fields == ["b"]
    assert result.rows("a", "b") == [("y", "")]


@pytest.mark.parametrize("saved", ["<v>0</v>", "<v></v>", ""])
def test_a_formula_that_was_never_calculated_is_refused(saved):
    content = rewritten(
        workbook({"S": [["a", "b"], ["=2*4", None], [5, "x"]]}), ("<v>0</v></c></row>", f"{saved}</c></row>")
    )
    result = parse_xlsx(content)
    assert result.column("a") == ["5"]
    (refusal,) = result.refused
    assert refusal.record["a"] == "=2*4"
    assert "no saved value" in refusal.message


def test_a_formula_that_gave_zero_or_no_text_is_read():
    content = rewritten(
        workbook({"S": [["a", "b"], ["=1-1", '=""']]}),
        (' fullCalcOnLoad="1"', ""),
        ('><f>""</f><v>0</v>', ' t="str"><f>""</f><v></v>'),
    )
    assert parse_xlsx(content).rows("a", "b") == [("0", "")]


def test_a_long_integer_keeps_every_digit():
    content = rewritten(
        workbook({"S": [["a"], [4111111111111113], [77]]}), ("<v>77</v>", "<v>12345678901234567891</v>")
    )
    assert parse_xlsx(content).column("a") == ["4111111111111113", "12345678901234567891"]


@pytest.mark.parametrize("constant_memory", [False, True])
def test_an_escape_is_undone_once(constant_memory):
    texts = ["code_x0041_1", "_x005F_", "bell\x07"]
    content = workbook({"S": [["a"], *([each] for each in texts)]}, constant_memory=constant_memory)
    assert parse_xlsx(content).column("a") == texts


def test_a_strict_workbook_is_read():
    content = rewritten(
        workbook({"S": [["day", "n"], [date(2026, 3, 2), 4.5]]}),
        ("http://schemas.openxmlformats.org/spreadsheetml/2006/main", "http://purl.oclc.org/ooxml/spreadsheetml/main"),
        (
            "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
            "http://purl.oclc.org/ooxml/officeDocument/relationships",
        ),
        ("><v>46083</v>", ' t="d"><v>2026-03-02T00:00:00</v>'),
    )
    assert parse_xlsx(content).rows("day", "n") == [("2026-03-02", "4.5")]


def test_a_sheet_is_chosen_or_must_be_the_only_table():
    content = workbook({"Notes": [["Read me"]], "March": [["a"], ["m"]], "April": [["a", "b"], ["x", "y"]]})
    assert parse_xlsx(content, columns=["a", "b"]).column("a") == ["x"]
    assert parse_xlsx(content, sheet="march").column("a") == ["m"]
    assert parse_xlsx(content, sheet=3).column("a") == ["x"]
    assert "set `sheet` (found 'March', 'April')" in why_unreadable(content, columns=["a"], format="xlsx")
    assert "no sheet `May`" in why_unreadable(content, sheet="May", format="xlsx")


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"a;b\n", "`format: csv`"), (b"<html>", "HTML"), (workbook({"S": []})[:900], "damaged")],
    ids=range(3),
)
def test_what_is_no_workbook_is_refused(content, words):
    assert words in why_unreadable(content, format="xlsx")


def test_a_workbook_that_unpacks_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_WORKBOOK", 100_000)
    buffer = io.BytesIO(workbook({"S": [["a"]]}))
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", " " * 100_000)
    assert "unpacks to more than" in why_unreadable(buffer.getvalue(), format="xlsx")


def test_written_cells_have_their_types_and_text_stays_text():
    texts = ["=1+1", "0042", "http://example.com", "<r><t>x</t></r>"]
    amounts = [Decimal("-4.50"), Decimal("99999999999999.99"), None, Decimal("0.10")]
    rows = pl.DataFrame({"text": texts, "amount": amounts, "day": [date(2026, 3, 2), date(1850, 1, 1), None, None]})
    content = write_xlsx(rows)
    text, amount, day = (column[1:] for column in openpyxl.load_workbook(io.BytesIO(content)).active.columns)
    assert [(cell.value, cell.data_type) for cell in text] == [(value, "s") for value in texts]
    assert [cell.value for cell in amount] == [-4.5, "99999999999999.99", None, 0.1]
    assert amount[0].number_format == "0.00"
    assert day[0].value == datetime(2026, 3, 2)
    assert day[1].value == "1850-01-01"
    assert b"2000-01-01T00:00:00Z" in zipfile.ZipFile(io.BytesIO(content)).read("docProps/core.xml")


def test_a_text_too_long_for_a_cell_is_never_cut():
    with pytest.raises(StepError, match="32,767"):
        write_xlsx(pl.DataFrame({"a": ["x" * 40_000]}))
