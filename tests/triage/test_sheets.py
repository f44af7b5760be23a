import csv
import datetime
import io

import openpyxl
import pytest

from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.home import Home
from tests.support import HEADER

WRONG = HEADER + "0042;2026-01-02;=caffè;n.d.\n12345678901234567890;2026-02-30;x;1.50\nC;2026-01-03;left alone;?\n"


@pytest.fixture(autouse=True)
def refused(project):
    project.sample(a=WRONG).run()


def changes(project):
    said = DeadLetters(Home.of(project.path), "movimenti_per_conto").all_corrections
    return [{name: change["new"] for name, change in each.changes.items()} for each in said]


def saved_as_csv(project, edits, delimiter=",", encoding="utf-8"):
    """Exports the dead letters, makes one edit in each row, saves the rows in reverse, and hands the sheet back."""
    rows = list(csv.DictReader(io.StringIO(project.command("dead-letters", "list", ".", "--format=csv").stdout[1:])))
    with (project.path / "sheet.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(reversed([row | edit for row, edit in zip(rows, edits, strict=True)]))
    return project.command("dead-letters", "fix", ".", "--from", "sheet.csv", "--encoding", encoding)


def test_a_sheet_that_comes_back_untouched_changes_nothing(project):
    assert saved_as_csv(project, [{}] * 3).exit_code == 0
    assert changes(project) == []


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252")])
def test_only_the_edited_cells_of_a_reformatted_csv_are_applied(project, delimiter, encoding):
    edits = [
        {"conto": "42", "data": "02/01/2026", "descrizione": "=caffè", "importo": "12,5"},
        {"conto": "1,23457E+19", "data": "2026-02-28", "importo": "1,5"},
        {"data": "1/3/26"},
    ]
    assert saved_as_csv(project, edits, delimiter, encoding).exit_code == 0
    assert changes(project) == [{"importo": "12,5"}, {"data": "2026-02-28"}]
    assert project.replay().records("movimenti")["conto"].to_list() == ["0042", "12345678901234567890"]


def test_retyped_headings_and_decomposed_accents_are_no_edits(project):
    sheet = project.command("dead-letters", "list", ".", "--format=csv").stdout[1:]
    headings, _, rows = sheet.replace(",n.d.,", ",5,").replace("è", "e\u0300").partition("\n")
    project.write("sheet.csv", headings.upper().replace(",", " , ") + "\n" + rows)
    assert project.command("dead-letters", "fix", ".", "--from", "sheet.csv").exit_code == 0
    assert changes(project) == [{"importo": "5"}]


def test_a_date_with_two_readings_is_refused_and_the_other_rows_are_applied(project):
    answer = saved_as_csv(project, [{"importo": "1"}, {"data": "03/02/2026"}, {}])
    assert answer.exit_code == 1
    assert changes(project) == [{"importo": "1"}]
    assert "data" in answer.stderr


@pytest.mark.slow
def test_a_workbooks_number_and_date_cells_need_no_format(project):
    project.command("dead-letters", "list", ".", "-o", "sheet.xlsx")
    book = openpyxl.load_workbook("sheet.xlsx")
    titles, first, second, _ = book.active.rows
    at = {cell.value: cell.column - 1 for cell in titles}
    first[at["importo"]].value = 1234.5
    first[at["conto"]].value = 42
    second[at["data"]].value = datetime.datetime(2026, 2, 3)
    second[at["data"]].number_format = "dd/mm/yyyy"
    book.save("sheet.xlsx")

    assert project.command("dead-letters", "fix", ".", "--from", "sheet.xlsx").exit_code == 0
    project.replay()
    assert project.delivered()["movimenti-0042.csv"].endswith("0042;2026-01-02;'=caffè;1234.50\n")
    assert "2026-02-03;x;1.50" in project.delivered()["movimenti-12345678901234567890.csv"]


@pytest.mark.parametrize(("content", "message"), [("a,b\n1,2\n", "no column `id`"), (b"id,\xe8\n1,2\n", "--encoding")])
def test_another_file_is_refused(project, content, message):
    assert message in project.command("dead-letters", "fix", ".", "--from", project.write("s.csv", content)).stderr


def test_a_change_from_an_outdated_sheet_is_reported_and_an_untouched_row_undoes_nothing(project):
    project.command("dead-letters", "list", ".", "-o", "old.csv")
    first, _, third = project.letters()
    project.fix(first, importo="1")
    project.fix(third, importo="3")
    project.write(
        "old.csv", (project.path / "old.csv").read_text().replace("n.d.,", "9,").replace(",2026-02-30,", ",2026-02-28,")
    )
    answer = project.command("dead-letters", "fix", ".", "--from", "old.csv")
    assert answer.exit_code == 1
    assert answer.stderr.count("has changed since you saw it") == 1
    assert changes(project) == [{"importo": "1"}, {"importo": "3"}, {"data": "2026-02-28"}]


@pytest.mark.slow
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_fields_name_may_hold_another_delimiter(project, delimiter):
    project.parse(
        "a;b,c|d\tn\nA7\tx\n", {"action": "validate", "fields": {"a;b,c|d": "text", "n": "integer"}}, delimiter="tab"
    )
    sheet = project.command("dead-letters", "list", ".", "--format=csv", "--delimiter", delimiter).stdout
    project.write("sheet.csv", sheet.replace(f"{delimiter}x{delimiter}", f"{delimiter}1{delimiter}"))
    assert project.command("dead-letters", "fix", ".", "--from", "sheet.csv").exit_code == 0
    assert project.replay().records("validate")["n"].to_list() == [1]


def test_an_edit_with_three_long_numbers_is_not_taken_for_a_date(project):
    edit = {"descrizione": "0039 02 12345678901", "importo": "1"}
    assert saved_as_csv(project, [edit, {}, {}]).exit_code == 0
    assert changes(project) == [edit]


@pytest.mark.slow
@pytest.mark.parametrize("headings", ["id,n,code", " ID , N , CODE "])
def test_a_deleted_column_is_not_read_from_one_whose_title_differs_only_in_case(project, headings):
    project.parse("Code,n\nA7,x\n", {"action": "validate", "fields": {"Code": "text", "n": "integer"}})
    (letter,) = project.letters()
    project.write("sheet.csv", f"{headings}\n{letter['id']},1,{letter['code']}\n")
    assert project.command("dead-letters", "fix", ".", "--from", "sheet.csv").exit_code == 0
    assert project.replay().records("validate").select("Code", "n").rows() == [("A7", 1)]
