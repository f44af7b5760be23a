import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from noeva_dagster.formats import xlsx_reader
from noeva_dagster.formats.xlsx_writer import write_xlsx
from noeva_dagster.model.errors import StepError
from tests.support import letters


def workbook(sheets, **options):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy", **options}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for position, value in enumerate(row):
                    if value == "#N/A":
                        sheet.write_formula(number, position, "=NA()", None, value)
                    elif isinstance(value, tuple):
                        sheet.write(number, position, value[0], book.add_format({"num_format": value[1]}))
                    else:
                        sheet.write(number, position, value)
    return buffer.getvalue()


def parse(project, content, *steps, **options):
    return project.parse(content, *steps, name="a.xlsx", format="xlsx", **options)


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_read_as_excel_shows_them(project, date_1904):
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
    result = parse(
        project,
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
    assert result.records("parse").select("_line", "v").rows() == list(enumerate(expected, 4))


def test_declared_formats_apply_to_text_cells_alone(project):
    rows = [["day", "amount"], [date(2026, 4, 3), 1.234], ["03/04/2026", "1.234"]]
    fields = {
        "day": {"type": "date", "format": "%d/%m/%Y"},
        "amount": {"type": "decimal", "scale": 3, "decimal_mark": ",", "thousands_mark": "."},
    }
    steps = {"action": "transform", "each": "builtins:dict"}, {"action": "validate", "fields": fields}
    result = parse(project, workbook({"S": rows}), *steps)
    assert result.records("validate").select("day", "amount").rows() == [
        (date(2026, 4, 3), Decimal("1.234")),
        (date(2026, 4, 3), 1234),
    ]


def test_an_error_cell_is_a_dead_letter_only_in_a_column_that_is_used(project):
    result = parse(
        project, workbook({"S": [["a", "b", "c"], ["x", "#N/A", 1], ["y", None, "#N/A"]]}), columns=["a", "b"]
    )
    [letter] = letters(result)
    assert (letter["line"], letter["record"]["b"], letter["errors"][0]["field"]) == (2, "#N/A", "b")
    assert result.records("parse").select("a", "b").rows() == [("y", "")]


def test_a_sheet_is_chosen_or_must_be_the_only_table(project):
    content = workbook({"Notes": [["Read me"]], "March": [["a"], ["m"]], "April": [["a", "b"], ["x", "y"]]})
    assert parse(project, content, columns=["a", "b"]).records("parse")["a"].to_list() == ["x"]
    assert parse(project, content, sheet="march").records("parse")["a"].to_list() == ["m"]
    assert parse(project, content, sheet=3).records("parse")["a"].to_list() == ["x"]
    assert "set `sheet` (found 'March', 'April')" in letters(parse(project, content, columns=["a"]))[0]["message"]
    assert "no sheet `May`" in letters(parse(project, content, sheet="May"))[0]["message"]


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"a;b\n", "`format: csv`"), (b"<html>", "HTML"), (workbook({"S": []})[:900], "damaged")],
    ids=range(3),
)
def test_what_is_no_workbook_is_refused(project, content, words):
    assert words in letters(parse(project, content))[0]["message"]


def test_a_workbook_that_unpacks_too_large_is_refused(project, monkeypatch):
    monkeypatch.setattr(xlsx_reader, "MAX_UNPACKED_WORKBOOK", 100_000)
    buffer = io.BytesIO(workbook({"S": [["a"]]}))
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", " " * 100_000)
    assert "unpacks to more than" in letters(parse(project, buffer.getvalue()))[0]["message"]


def test_written_cells_have_their_types_and_text_stays_text():
    texts = ["=1+1", "0042", "http://example.com", "<r><t>x</t></r>"]
    amounts = [Decimal("-4.50"), Decimal("99999999999999.99"), None, Decimal("0.10")]
    rows = pl.DataFrame({"text": texts, "amount": amounts, "day": [date(2026, 3, 2), date(1850, 1, 1), None, None]})
    content = write_xlsx(rows)
    text, amount, day = (column[1:] for column in openpyxl.load_workbook(io.BytesIO(content)).active.columns)
    assert [(cell.value, cell.data_type) for cell in text] == [(value, "s") for value in texts]
    assert [cell.value for cell in amount] == [-4.5, "99999999999999.99", None, 0.1]
    assert (amount[0].number_format, day[0].value, day[1].value) == ("0.00", datetime(2026, 3, 2), "1850-01-01")
    assert b"2000-01-01T00:00:00Z" in zipfile.ZipFile(io.BytesIO(content)).read("docProps/core.xml")


def test_a_text_too_long_for_a_cell_is_never_cut():
    with pytest.raises(StepError, match="32,767"):
        write_xlsx(pl.DataFrame({"a": ["x" * 40_000]}))
