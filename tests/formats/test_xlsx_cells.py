"""Every kind of xlsx cell, and every way to write one, also below the rows in which the header is looked for."""

import io
from datetime import date, datetime, time

import openpyxl
import pytest

from noeva_dagster.formats.limits import MAX_LINES_TO_HEADER
from tests.formats.reading import parse, why_unreadable
from tests.formats.workbooks import rewritten, workbook

HEADER = ["id", "value", "note"]
USUAL_ROWS = [[f"r{n}", n, "a"] for n in range(MAX_LINES_TO_HEADER + 10)]
VALUES_AND_TEXTS = [
    (date(2026, 3, 2), "2026-03-02"),
    (datetime(2026, 3, 2, 9, 30), "2026-03-02T09:30:00"),
    (0.1 + 0.2, "0.3"),
    (1e-7, "0.0000001"),
    (1e20, "100000000000000000000"),
    (-0.0, "0"),
    (12.5, "12.5"),
    (1234567890123456, "1234567890123456"),
    (time(9, 30), "09:30:00"),
    ("0042", "0042"),
    (True, "true"),
    (False, "false"),
    ("a\nb", "a\nb"),
    (" <&> \"'", " <&> \"'"),
    ("é€😀", "é€😀"),
    (" ", " "),
    (None, ""),
]


def by_xlsxwriter(rows):
    return workbook({"S": rows})


def by_openpyxl(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


@pytest.mark.parametrize("write", [by_xlsxwriter, by_openpyxl])
def test_every_kind_of_cell_reads_as_its_text(write):
    rows = [["v", value, "z"] for value, _ in VALUES_AND_TEXTS]
    parsed = parse(write([HEADER, *USUAL_ROWS, *rows]), format="xlsx")
    assert parsed.is_clean
    assert parsed.column("value")[len(USUAL_ROWS) :] == [text for _, text in VALUES_AND_TEXTS]


@pytest.mark.parametrize("write", [by_xlsxwriter, by_openpyxl])
def test_a_short_row_is_padded_and_a_wide_one_or_an_error_is_refused(write):
    rows = [["a", 1, "c", "beyond"], ["v", "#N/A", "z"], [], [], ["short"], [None, None, "last"]]
    parsed = parse(write([HEADER, *USUAL_ROWS, *rows]), format="xlsx")
    assert parsed.rows()[len(USUAL_ROWS) :] == [("short", "", ""), ("", "", "last")]
    assert [refusal.code for refusal in parsed.refused] == ["ragged_row", "invalid_record"]


@pytest.fixture(scope="module")
def with_cell():
    """Gives a workbook in whose last row the cell of `value` is this XML."""
    content = by_xlsxwriter([HEADER, *USUAL_ROWS])
    return lambda cell: rewritten(content, ('<c r="B1011"><v>1009</v></c>', cell))


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('<c r="B1011"><f>1+1</f><v>2</v></c>', "2"),
        ('<c r="B1011" t="str"><f>A1</f><v>a &amp;lt; &#233;</v></c>', "a &lt; é"),
        ('<c r="B1011" t="inlineStr"><is><t>in &amp; line</t></is></c>', "in & line"),
        ('<c r="B1011" t="inlineStr"><is><r><t>ri</t></r><r><t>ch</t></r></is></c>', "rich"),
        ("<c><v>7</v></c>", "7"),
        ('<c t="n" r="B1011"><v>7</v></c>', "7"),
        ('<!-- <c r="B1011"><v>7</v></c> -->', ""),
        ('<c r="B1011"><v><![CDATA[7]]></v></c>', "7"),
        ('<c r="B1011" t="d"><v>2026-03-02</v></c>', "2026-03-02"),
        ('<c r="B1011"><v>1E3</v></c>', "1000"),
    ],
)
def test_a_cell_may_be_written_in_any_way_that_xml_allows(with_cell, cell, text):
    parsed = parse(with_cell(cell), format="xlsx")
    assert parsed.is_clean
    assert parsed.found == len(USUAL_ROWS)
    assert parsed.rows()[-1] == ("r1009", text, "a")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ('<c r="B1011" t="e"><f>1/0</f><v>#DIV/0!</v></c>', "spreadsheet error"),
        ('<c r="B1011"><f>1+1</f></c>', "no saved value"),
        ('<c r="B1011"><f>1+1</f><v></v></c>', "no saved value"),
    ],
)
def test_a_formula_without_a_result_refuses_its_row(with_cell, cell, words):
    parsed = parse(with_cell(cell), format="xlsx")
    (refusal,) = parsed.refused
    assert parsed.found == len(USUAL_ROWS)
    assert words in refusal.message


@pytest.mark.parametrize("cell", ['<c r="B1011" t="s"><v>99999</v></c>', '<c r="B1011"><v>7</v>'])
def test_a_broken_cell_refuses_the_workbook(with_cell, cell):
    assert "damaged" in why_unreadable(with_cell(cell), format="xlsx")
