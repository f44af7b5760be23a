"""Beyond its first rows a sheet is read through polars, which must give what reading it cell by cell gives."""

import io
from datetime import date, datetime, time
from unittest.mock import patch

import openpyxl
import pytest

from noeva_dagster.formats.sheets import sheets, xlsx_fast, xlsx_reader
from tests.formats.workbooks import rewritten, workbook
from tests.support import step

USUAL = [["id", "value", "note"], *([f"r{n}", n, "a"] for n in range(1200))]
VALUES = [
    *(date(2026, 3, 2), datetime(2026, 3, 2, 9, 30), time(9, 30), 0.1 + 0.2, 1e-7, 1e20, -0.0, 12.5, 1234567890123456),
    *("0042", True, False, "a\rb", "a\nb", " <&> \"'", "_x0041_", "é€😀", " ", None, "#N/A"),
]
ROWS = [*(["v", value, "z"] for value in VALUES), [], [], ["short"], ["a", "b", "c", "beyond"], [None, None, "last"]]


def outcome(project, content):
    project.write("in/a.xlsx", content)
    steps = {"action": "read", "from": "in"}, {"action": "parse", "format": "xlsx"}
    result = project.run(*steps, request={"no_cache": True})
    report = step(result, "parse").model_dump(exclude={"elapsed_ms", "started_at"})
    return report, result.records("parse").rows(), result.refused().drop("at", "run_id").rows()


def agreed(project, content):
    """What both ways give, and how many blocks the fast one read."""
    with patch.object(xlsx_reader.FastCells, "of", side_effect=sheets.Irregular):
        exact = outcome(project, content)
    with (
        patch.object(sheets, "_grid_of_cells", wraps=sheets._grid_of_cells) as grids,
        patch.object(xlsx_fast, "_BLOCK", 9000),
    ):
        assert outcome(project, content) == exact
    return exact, grids.call_count


def by_openpyxl(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([value for value in row if value != "a\rb"])
    book.save(saved)
    return saved.getvalue()


@pytest.mark.parametrize("write", [lambda rows: workbook({"S": [*rows, ["v", (42, "00000")]]}), by_openpyxl])
def test_every_kind_of_cell(project, write):
    (report, _, _), blocks = agreed(project, write(USUAL + ROWS))
    assert blocks and report["records_out"] > 1215


CELL = '<c r="B1300"><v>1298</v></c>'


@pytest.mark.parametrize(
    ("cell", "is_refused"),
    [
        ('<c r="B1300" t="e"><f>1/0</f><v>#DIV/0!</v></c>', True),
        ('<c r="B1300"><f>1+1</f></c>', True),
        ('<c r="B1300"><f>1+1</f><v></v></c>', True),
        ('<c r="B1300"><f>1+1</f><v>2</v></c>', False),
        ('<c r="B1300" t="str"><f>A1</f><v>a &amp;lt; &#233;</v></c>', False),
        ('<c r="B1300" t="inlineStr"><is><t>in &amp; line</t></is></c>', False),
        ('<c r="B1300" t="inlineStr"><is><r><t>ri</t></r><r><t>ch</t></r></is></c>', False),
        ("<c><v>7</v></c>", False),
        ('<c t="n" r="B1300"><v>7</v></c>', False),
        ('<!-- <c r="B1300"><v>7</v></c> -->', False),
        ('<c r="B1300"><v><![CDATA[7]]></v></c>', False),
        ('<c r="B1300" t="d"><v>2026-03-02</v></c>', False),
        ('<c r="B1300"><v>1E3</v></c>', False),
        ('<c r="B1300" t="s"><v>99999</v></c>', True),
        ('<c r="B1300"><v>7</v>', True),
    ],
)
def test_one_unusual_cell_far_down(project, cell, is_refused):
    content = workbook({"S": [USUAL[0], *([f"r{n}", n, "a"] for n in range(1400))]})
    changed = rewritten(content, (CELL, cell))
    (report, _, refused), blocks = agreed(project, changed)
    assert blocks and bool(refused) == is_refused
    assert report["records_in"] in (1400, 1)
