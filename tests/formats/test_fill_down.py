import pytest

from noeva_dagster.formats.csv import csv_reader
from tests.formats.reading import parse, why_unreadable
from tests.formats.workbooks import workbook


@pytest.mark.parametrize("size", [8, 1000])
@pytest.mark.parametrize(
    ("rows", "fill_down", "expected"),
    [
        (
            ["m,Mug,Acme", "m,,", "p,Pan,", "p,,", "m,,"],
            {"fields": ["b", "c"], "within": "a"},
            ["m,Mug,Acme", "m,Mug,Acme", "p,Pan,", "p,Pan,", "m,,"],
        ),
        (["m,Mug,1", ",,2", "p,,3"], {"fields": ["a", "b"], "within": "a"}, ["m,Mug,1", "m,Mug,2", "p,,3"]),
        ([",Mug,1", ",,2"], {"fields": "b", "within": "a"}, [",Mug,1", ",,2"]),
        (["x,one,1", ",two,2", ",,3", "y,,4"], ["a", "b"], ["x,one,1", "x,two,2", "x,two,3", "y,,4"]),
        (["x,,1", "y,,2,ragged", ",,3"], "a", ["x,,1", ",,3"]),
        (["x,,1", "Total,,9", ",,3"], "a", ["x,,1", "x,,3"]),
    ],
)
def test_a_row_takes_only_the_values_of_its_own_group(monkeypatch, size, rows, fill_down, expected):
    monkeypatch.setattr(csv_reader, "_BLOCK", size)
    monkeypatch.setattr(csv_reader, "_HEAD", max(size, 10))
    parsed = parse("\n".join(["a,b,c", *rows, ""]), fill_down=fill_down, skip=[{"line": "^Total"}])
    assert [",".join(row) for row in parsed.rows()] == expected


def test_nothing_comes_from_another_file(project):
    project.write("in/0.csv", "a,b\nx,1\n")
    assert project.parse("a,b\n,2\n", fill_down="a").records("parse")["a"].to_list() == ["x", ""]


def test_a_field_that_the_header_lacks_refuses_the_file():
    assert "which `fill_down` names" in why_unreadable("a,b\n,2\n", fill_down="c")


def test_a_filled_number_cell_stays_one(project):
    content = workbook({"S": [["price", "sku"], [1.25, "a"], [None, "b"]]})
    contract = {"action": "validate", "fields": {"price": {"type": "decimal", "decimal_mark": ","}}}
    result = project.parse(content, contract, name="a.xlsx", format="xlsx", fill_down="price")
    assert list(map(str, result.records("validate")["price"])) == ["1.25", "1.25"]
