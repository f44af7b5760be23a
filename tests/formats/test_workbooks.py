"""What holds for xlsx, xls and ods alike."""

import io
import re
import zipfile
from datetime import date

import pytest

from tests.formats.reading import parse, why_unreadable
from tests.formats.workbooks import WRITERS, old_workbook, open_document, rewritten, workbook
from tests.support import letters

HEADER = ["Date", "Text", "Amount"]
COLUMNS = {"day": "Date", "text": "Text", "amount": "Amount"}


@pytest.fixture(params=WRITERS)
def read(request):
    def read(rows, merged=(), **options):
        content = WRITERS[request.param]({"Notes": [["Read me"]], "S": rows}, merged)
        return parse(content, format=request.param, columns=COLUMNS, **options)

    return read


def test_cells_come_as_they_are_shown(read):
    parsed = read([["Title"], [], HEADER, [date(2026, 3, 2), (42, "00000"), 0.1 + 0.2], [], ["x", "Bäcker", -4]])
    assert parsed.rows(*COLUMNS, "_line") == [("2026-03-02", "00042", "0.3", 4), ("x", "Bäcker", "-4", 6)]


def test_an_error_cell_is_not_taken_for_an_empty_one(read):
    parsed = read([HEADER, ["d", "a", "#N/A"], ["d", "b", None]])
    assert parsed.rows() == [("d", "b", "")]
    assert "amount: the cell holds a spreadsheet error" in parsed.refused[0].message


def test_a_merged_cell_holds_for_its_rows_and_no_further(read):
    parsed = read([HEADER, [date(2026, 3, 2), "a", 1], [None, "b", 2], [None, "c", 3]], merged=[(1, 2, 0)])
    assert [row[0] for row in parsed.rows()] == ["2026-03-02", "2026-03-02", ""]
    assert parsed.is_clean


def test_a_merged_amount_is_not_doubled_in_silence(read):
    table, merged = [HEADER, [date(2026, 3, 2), "Tea at", 4.5], [None, "the kiosk", None]], [(1, 2, 0), (1, 2, 2)]
    parsed = read(table, merged)
    (refusal,) = parsed.refused
    assert parsed.rows() == [("2026-03-02", "Tea at", "4.5")]
    assert refusal.line == 3
    assert refusal.message.startswith("amount: the cell is merged with the one above")
    assert read(table, merged, continued="text").rows() == [("2026-03-02", "Tea at the kiosk", "4.5")]


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [("-4,50", True), ("€ 1.200,00", True), ("12.00 DR", True), ("02.03.2026", False), ("0042", False), ("A-1", False)],
)
def test_a_merged_text_is_refused_if_it_could_be_an_amount(read, text, is_refused):
    parsed = read([HEADER, ["d", "a", text], ["d", "b", None]], [(1, 2, 2)])
    assert parsed.found == 2
    assert len(parsed.refused) == (1 if is_refused else 0)
    assert parsed.filtered == 0


def test_a_merged_number_may_be_declared_to_hold_for_each_row(read):
    parsed = read([HEADER, [1001, "Mug", 4], [None, "Pan", 9]], [(1, 2, 0)], fill_down="day")
    assert parsed.is_clean
    assert parsed.rows() == [("1001", "Mug", "4"), ("1001", "Pan", "9")]


def test_a_row_that_was_sorted_above_the_header_is_refused(read):
    parsed = read([[date(2026, 3, 2), "Tea", -4.5], HEADER, [date(2026, 3, 3), "Pay", 900]])
    (refusal,) = parsed.refused
    assert refusal.line == 1
    assert refusal.record["amount"] == "-4.5"


def test_a_second_account_and_a_header_in_another_order(read):
    first = [["Account", "111"], HEADER, [date(2026, 3, 2), "Tea", -4.5], []]
    second = [["Account", "222"], ["Amount", "Text", "Date"], [900, "Pay", date(2026, 3, 3)]]
    parsed = read([*first, *second], preamble={"account": r"^Account\t(\d+)"})
    assert parsed.rows(*COLUMNS, "account") == [
        ("2026-03-02", "Tea", "-4.5", "111"),
        ("2026-03-03", "Pay", "900", "222"),
    ]
    assert parsed.is_clean


@pytest.mark.parametrize("form", WRITERS)
def test_a_cut_or_foreign_workbook_is_one_dead_letter(project, form):
    for name, write in WRITERS.items():
        content = write({"S": [["a"], ["x"]]})
        project.write(f"in/{name}", content[: len(content) // 3] if name == form else content)
    messages = {each["file"]: each["message"] for each in letters(project.parse("", format=form))}
    assert messages.pop("a.csv") == "the file is empty"
    assert "damaged" in messages.pop(form)
    assert {name for name, message in messages.items() if f"`format: {name}`" in message} == WRITERS.keys() - {form}


def test_repeated_cells_and_runs_of_spaces_in_ods():
    cell = "<table:table-cell {}><text:p>{}</text:p></table:table-cell>".format
    repeated = cell('table:number-columns-repeated="2"', 'a<text:s text:c="2"/>b')
    content = open_document(
        f"<table:table-row>{cell('', 'x')}{cell('', 'y')}</table:table-row>"
        f'<table:table-row table:number-rows-repeated="2">{repeated}</table:table-row>'
        '<table:table-row><table:table-cell table:formula="of:=1+1"/></table:table-row>'
        '<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="16384"/></table:table-row>'
    )
    parsed = parse(content, format="ods")
    assert parsed.rows() == [("a  b", "a  b")] * 2
    assert "no saved value" in parsed.refused[0].message


@pytest.mark.parametrize(
    ("format_id", "number", "text"),
    [
        *((format_id, 46083, "2026-03-02") for format_id in (27, 31, 36, 50, 58, 71, 81)),
        (32, 0.5, "12:00:00"),
        (79, 1.5, "1 day, 12:00:00"),
        (59, 46083, "46083"),
    ],
)
def test_a_built_in_format_of_another_language_tells_a_date(format_id, number, text):
    content = rewritten(workbook({"S": [["a"], [(number, 14)]]}), ('numFmtId="14"', f'numFmtId="{format_id}"'))
    assert parse(content, format="xlsx").column("a") == [text]


def test_a_built_in_format_of_another_language_tells_a_date_in_xls():
    content = old_workbook({"S": [["a"], [(46083, "M/D/YY")]]})
    # A style's record has its font, and then the number of its format.
    changed, count = re.subn(rb"(\xe0\x00\x14\x00.\x00)\x0e", b"\\1\x1f", content)
    assert count == 1
    assert parse(changed, format="xls").column("a") == ["2026-03-02"]


@pytest.mark.parametrize("target", ["worksheets/sheet1.xml", r"worksheets\sheet1.xml", r"\xl\Worksheets\sheet%31.xml"])
def test_parts_may_be_named_with_backslashes(target):
    content = rewritten(workbook({"S": [["a"], ["x"]]}), ('"worksheets/sheet1.xml"', f'"{target}"'))
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(saved := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name.replace("/", "\\"), old.read(name))
    assert parse(saved.getvalue(), format="xlsx").rows() == [("x",)]


@pytest.mark.parametrize(
    "change", [('<row r="3"', '<row r="1"'), ('<row r="3"', '<row r="-3"'), ('r="A3"', 'r="3"'), ("<v>2<", "<v>-2<")]
)
def test_a_number_that_would_lose_or_swap_a_value_refuses_an_xlsx_file(change):
    assert "damaged" in why_unreadable(rewritten(workbook({"S": [["a"], ["x"], ["y"]]}), change), format="xlsx")


def with_ods_cell(attributes, shown, row_attributes=""):
    row = "<table:table-row {}><table:table-cell {}><text:p>{}</text:p></table:table-cell></table:table-row>".format
    return open_document(row("", "", "a") + row(row_attributes, attributes, shown))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("PT14H30M05S", "14:30:05"),
        ("PT00H00M00S", "00:00:00"),
        ("PT1H2M3.5S", "01:02:03.500000"),
        ("PT26H00M00S", "1 day, 2:00:00"),
    ],
)
def test_an_ods_time_is_its_value_and_not_what_is_shown(value, text):
    content = with_ods_cell(f'office:value-type="time" office:time-value="{value}"', "2:30 PM")
    assert parse(content, format="ods").column("a") == [text]


TEXT_RESULT = 'table:formula="of:=[.B1]" office:value-type="string"'
NUMBER_RESULT = 'table:formula="of:=[.B1]" office:value-type="float" office:value="0"'


@pytest.mark.parametrize("shown", ["#1001", "#A12", "#FF0000", "#12/2026"])
def test_a_text_that_starts_with_a_hash_is_no_ods_error(shown):
    assert parse(with_ods_cell(TEXT_RESULT, shown), format="ods").column("a") == [shown]


@pytest.mark.parametrize(
    ("result", "shown"),
    [(TEXT_RESULT, "#DIV/0!"), (TEXT_RESULT, "#NAME?"), (NUMBER_RESULT, "Err:502"), (NUMBER_RESULT, "#NV")],
)
def test_an_ods_error_is_known_by_its_text(result, shown):
    (refusal,) = parse(with_ods_cell(result, shown), format="ods").refused
    assert "spreadsheet error" in refusal.message


@pytest.mark.parametrize("count", [0, -1])
def test_an_ods_row_or_cell_cannot_stand_less_than_once(count):
    in_row = with_ods_cell("", "x", f'table:number-rows-repeated="{count}"')
    in_cell = with_ods_cell(f'table:number-columns-repeated="{count}"', "x")
    assert "damaged" in why_unreadable(in_row, format="ods")
    assert "damaged" in why_unreadable(in_cell, format="ods")
