import csv
import io

import openpyxl
import pytest

from noeva_dagster.formats.csv import csv_writer
from tests.support import step

WRITE = {"action": "write", "to": "out"}


def serialize(project, text, *before, **options):
    return project.parse(
        text, *before, {"action": "serialize", "format": "csv", "file_name": "x.csv"} | options, WRITE, delimiter=";"
    )


@pytest.mark.parametrize("rows_in_slice", [1, 2, 100])
def test_groups_come_in_order_of_first_appearance_wherever_slices_end(project, monkeypatch, rows_in_slice):
    monkeypatch.setattr(csv_writer, "_SLICE", rows_in_slice)
    result = serialize(project, 'v;k\n"1,0";b\n;a\n"3""";b\n4;a\n5;c\n', group_by="k", file_name="{{k}}.csv")
    assert result.records("serialize").select("name", "records").rows() == [("b.csv", 2), ("a.csv", 2), ("c.csv", 1)]
    assert project.delivered() == {"a.csv": "v,k\n,a\n4,a\n", "b.csv": 'v,k\n"1,0",b\n"3""",b\n', "c.csv": "v,k\n5,c\n"}


def test_different_keys_give_different_names_inside_the_folder(project):
    serialize(project, "k\n../up\n..\na/b\na%2Fb\nè :\n", group_by="k", file_name="{{k}}")
    assert set(project.delivered()) == {"..%2Fup", "%2E%2E", "a%2Fb", "a%252Fb", "è %3A"}


def test_formulas_stay_text_and_plain_numbers_stay_plain(project):
    cells = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\tx", " =1", "-4.50", "+39", "-", "a=b"]
    text = "=h;n\n" + "".join(f"{cell};1\n" for cell in cells)
    report = step(serialize(project, text), "serialize")
    written = [row[0] for row in csv.reader(io.StringIO(project.delivered()["x.csv"]))]
    assert written == ["'=h", *(f"'{cell}" for cell in cells[:6]), *cells[6:]]
    assert report.figures["formulas_escaped"] == 6
    serialize(project, text, escape_formulas=False)
    assert "'" not in project.delivered()["x.csv"]


def test_csv_options(project):
    validate = {"action": "validate", "fields": {"t": "text", "d": "date", "n": "decimal"}}
    options = {
        "encoding": "cp1252",
        "line_ending": "crlf",
        "decimal_mark": ",",
        "date_format": "%d/%m/%Y",
        "columns": ["n", "d", "t", "_line"],
    }
    serialize(project, "t;d;n\n5 €;2026-03-02;-1.5\n", validate, **options)
    assert (project.path / "out/x.csv").read_bytes() == b'n,d,t,_line\r\n"-1,50",02/03/2026,5 \x80,2\r\n'


def test_a_character_that_the_encoding_lacks_fails_the_step(project):
    assert (
        "'ł' cannot be written in cp1252" in step(serialize(project, "a\nzł\n", encoding="cp1252"), "serialize").error
    )


def test_a_lone_empty_cell_is_still_a_row(project):
    serialize(project, "a;b\n;1\n;2\nx;3\n", columns="a")
    assert project.delivered() == {"x.csv": 'a\n""\n""\nx\n'}


@pytest.mark.parametrize(
    ("text", "options", "files"),
    [
        ("a;b\n", {}, {"x.csv": "a,b\n"}),
        ("a;b\n", {"group_by": "a"}, {}),
        ("a;b\n1\n", {}, {}),
        ("", {"columns": ["a"]}, {}),
    ],
)
def test_an_empty_file_is_made_only_when_there_truly_are_no_rows(project, text, options, files):
    assert step(serialize(project, text, **options), "write").status == "ok"
    assert project.delivered() == files


def test_no_file_read_gives_no_file(project):
    steps = {"action": "parse", "format": "csv", "columns": ["a"]}, {"action": "serialize", "format": "csv"}, WRITE
    assert project.run({"action": "read", "files": {}}, *steps).status == "success"
    assert project.delivered() == {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"file_name": "{{b}}.csv"}, "add it to `group_by`"),
        ({"file_name": "{{bb}}.csv"}, "expected one of: a, b, c"),
        ({"file_name": "{{c}}/x"}, "not a file's name"),
    ],
)
def test_a_file_name_must_have_one_value(project, options, words):
    assert words in step(serialize(project, "a;b;c\n1;2;\n1;3;\n", **options), "serialize").error


def test_a_name_that_is_both_a_param_and_a_field_is_an_error(project):
    steps = {"action": "parse", "format": "csv"}, {"action": "serialize", "format": "csv", "file_name": "{{a}}"}
    project.define({"action": "read", "files": {"a.csv": "a;b\n1;2\n"}}, *steps, params={"a": "x"})
    assert "both a param and a field" in step(project.run(), "serialize").error


def test_a_workbook_for_each_group_with_the_same_bytes_each_time(project):
    steps = {"action": "serialize", "format": "xlsx", "group_by": "k"}, WRITE
    project.parse("k;v\na;1\nb;2\na;3\n", *steps)
    assert list(openpyxl.load_workbook(project.path / "out/serialize-a.xlsx").active.values) == [
        ("k", "v"),
        ("a", "1"),
        ("a", "3"),
    ]
    assert step(project.run(), "write").figures["unchanged"] == 2


def test_a_map_renames_and_a_refusal_names_our_field(project):
    serialize = {"action": "serialize", "format": "xml", "columns": {"Second": "b", "First": "a", "Again": "a"}}
    result = project.parse("a,b\n1,2\n3,\x01\n", serialize, {"action": "write", "to": "out"})
    assert "<Second>2</Second><First>1</First><Again>1</Again>" in "".join(project.delivered()["serialize.xml"].split())
    assert result.refused()["errors"][0][0]["field"] == "b"
