"""What holds for xlsx, xls and ods alike."""

from datetime import date

import pytest

from tests.formats.reading import parse
from tests.formats.workbooks import WRITERS, open_document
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
