import json

import pytest

from noeva_dagster.formats.limits import MAX_COLUMNS, MAX_FIELD, MAX_LINE
from tests.formats.reading import parse, why_unreadable
from tests.support import letters, public, step

AB = ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,x\n2,y\n",
        "a\tb\n1\tx\n2\ty",
        "a|b\r1|x\r2|y\r",
        "\ufeffa;b\r\n1;x\r\n2;y\r\n",
        'Title "open\n\n;;\nb;a\nx;1\ny;2\n',
        "sep=;\n A ; B ;c\n1;x;-\n2;y;-\n",
        "a;b;\n1;x;\n;;\n  \n\n2;y;;\n",
        'a;b\n1;x\n\ufeffa;b\n"2" ;"y"\t\n',
    ],
)
def test_usual_ways_to_save_one_table_give_the_same_rows(text):
    parsed = parse(text, columns=AB)
    assert parsed.is_clean
    assert parsed.rows() == [("1", "x"), ("2", "y")]


def test_lines_are_physical_and_rows_count_records():
    parsed = parse('title\na;b\n1;"x\r\n\ny"\n\n2;"p\rq"\n3\n4;z\n', columns=AB)
    assert parsed.rows("_row", "_line", "b") == [(1, 3, "x\r\n\ny"), (2, 7, "p\rq"), (4, 10, "z")]
    (refusal,) = parsed.refused
    assert refusal.row == 3
    assert refusal.line == 9


def test_a_ragged_row_keeps_all_that_it_held(project):
    result = project.parse("a;b\n1;12;-250.00\n2;y\n")
    [letter] = letters(result)
    assert letter["code"] == "ragged_row"
    assert letter["details"] == {"fields": 3, "expected": 2}
    assert letter["record"] == {"a": "1", "b": "12", "_text": "1;12;-250.00"}
    assert result.records("parse").select(AB).rows() == [("2", "y")]


RAGGED = "a;b\n1;x\n2\n3;y;extra\n"


def test_ragged_rows_can_be_allowed():
    assert parse(RAGGED, ragged_rows="allow").rows() == [("1", "x"), ("2", ""), ("3", "y")]


def test_a_ragged_row_can_refuse_the_whole_file():
    parsed = parse(RAGGED, columns=AB, ragged_rows="reject_file", emit="partial")
    assert parsed.found == 0
    assert parsed.problem.row == 2
    assert parsed.problem.line == 3


def test_inch_marks_merge_no_rows():
    parsed = parse('a;b\n1;12" pipe\n2;3" nail\n3;"6" bolt"\n')
    assert parsed.rows() == [("1", '12" pipe'), ("2", '3" nail'), ("3", '6" bolt')]


@pytest.mark.parametrize("broken", [b'3;"open\n4;z\n', b'3;"open\n4;"z"\n', b"3;caff\xe8\n4;z\n", b"3;\0\0\n"])
@pytest.mark.parametrize(("emit", "passed"), [("atomic", 0), ("partial", 2)])
def test_a_file_that_breaks_part_way_says_where(broken, emit, passed):
    parsed = parse(b'a;b\n1;"x\ny"\n2;y\n' + broken, emit=emit)
    assert len(parsed.rows()) == passed
    assert parsed.refused == []
    assert parsed.problem.row == 3
    assert parsed.problem.line == 5


@pytest.mark.parametrize(("emit", "passed"), [("atomic", 0), ("partial", 2)])
def test_the_rest_of_a_broken_file_is_one_record_and_one_dead_letter(project, emit, passed):
    result = project.parse(b'a;b\n1;"x\ny"\n2;y\n3;"open\n4;z\n', emit=emit)
    assert result.status == "partial"
    report = step(result, "parse")
    assert report.records_in == passed + 1
    assert report.records_out == passed
    assert report.dead_letters == 1
    (letter,) = letters(result)
    assert letter["code"] == "unreadable_file"
    assert letter["row"] == 3
    assert letter["line"] == 5


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", {}, "empty"),
        (" \n\n", {"columns": AB}, "empty"),
        ("a;c\n1;2\n", {"columns": AB}, "lacks `b`"),
        ("1;2\n3;4\n", {"columns": AB}, "`header: false`"),
        ("a;b;B\n1;2;3\n", {"columns": AB}, "`b` twice"),
        ("a;a\n1;2\n", {}, "twice"),
        ("a;b,c\n1;2,3\n", {}, "`delimiter`"),
        ("2026-01-05;-4.50\n2026-01-06;1.00\n", {"columns": {"a": 1}}, "looks like data"),
        ("a;b\n", {"preamble": {"c": "Conto (.*)"}}, "`preamble`"),
        ("Conto 1\nConto 2\na;b\n", {"columns": AB, "preamble": {"c": "Conto (.*)"}}, "different values"),
        ("a;b\n1;2\n", {"last_line": "^END"}, "incomplete"),
        ("a;b\n1;2\n".encode("utf-16"), {}, "`encoding: utf-16`"),
        ("a;b\n1;2\n".encode("utf-16-le"), {}, "`encoding`"),
        ("a;b\n1;2\n".encode("utf-16")[:-1], {"encoding": "utf-16"}, "`encoding`"),
        ("\ufeffa;b\n1;è\n", {"encoding": "cp1252"}, "`encoding: utf-8`"),
        (b"a;b\n1;\x81\n", {"encoding": "cp1252"}, "`encoding`"),
        ("%PDF-1.7\n", {}, "PDF"),
        ("\n<html><body>a;b</body>", {}, "HTML"),
        (b"PK\x03\x04....", {}, "workbook"),
        pytest.param(f"a;b\n1;{'x' * (MAX_FIELD + 1)}\n", {}, "field is longer", id="long field"),
        pytest.param("a;b\n" + "x" * 2 * MAX_LINE, {}, "line is longer", id="long line"),
        pytest.param(";".join(f"c{n}" for n in range(MAX_COLUMNS + 1)), {}, "more columns", id="many columns"),
    ],
)
def test_a_refused_file_says_why(content, options, words):
    assert words in why_unreadable(content, **options)


@pytest.mark.parametrize(
    "content",
    [
        "C1;2026-01-05;4.50\na;b;c\nC1;2026-01-06;1.00\n",
        "C1;2026-01-05;\na;b;c\nC1;2026-01-06;1.00\n",
        "C1;2026-01-05;4.50\na;b;c\n",
        "C1;4.50\na;b\nC1;900\n",
    ],
)
def test_a_row_above_the_header_is_refused(content):
    (refusal,) = parse(content, columns=AB).refused
    assert refusal.line == 1
    assert refusal.record["a"] == "C1"
    assert "looks like a row, but is above the header" in refusal.message


@pytest.mark.parametrize(
    ("above", "options"),
    [
        ("Balance;EUR;100.00", {}),
        ("2026-01-31", {}),
        ("2026-01-01;Opening;100.00", {"header": 2}),
        ("2026-01-01;Opening;100.00", {"skip": [{"line": "Opening"}]}),
        ("2026-01-01;Opening;100.00", {"skip": [{"column": "b", "matches": "^Opening$"}]}),
        ("Summary\n2026-01-01;Opening;100.00", {"skip": [{"table": "^Summary"}]}),
        ("2026-01-01;Opening;100.00", {"facts": {"opening": "Opening;(.+)"}}),
        ("2026-01-01;Opening;100.00", {"preamble": {"opening": "Opening;(.+)"}}),
    ],
)
def test_a_title_or_a_line_that_an_option_names_may_stand_above_the_header(above, options):
    parsed = parse(f"{above}\na;b;c\n2026-01-06;Tea;1.00\n", columns=AB, **options)
    assert parsed.is_clean
    assert parsed.column("b") == ["Tea"]


def test_skipped_rows_and_repeated_headers_count_as_filtered(project):
    skip = [{"column": "c", "matches": "^balance$"}, {"column": 1, "matches": "^$"}, {"line": "^Printed"}]
    result = project.parse("a;b;c\n1;x; balance\n2;y;sale\na;b;c\n;more\nPrinted today\n", columns=AB, skip=skip)
    report = step(result, "parse")
    assert report.records_in == 5
    assert report.filtered == 4
    assert result.records("parse").select(AB).rows() == [("2", "y")]


def test_the_last_line_is_no_row():
    parsed = parse("a;b\n1;x\nEND 1\n\n", last_line=r"^END \d+$")
    assert parsed.is_clean
    assert parsed.found == 1
    assert parsed.rows() == [("1", "x")]


def test_header_line_positions_preamble_and_constants():
    options = {
        "header": 3,
        "columns": {"a": 2, "b": "Long name"},
        "preamble": {"p": r"No\. (\d+)"},
        "constants": {"k": "0042"},
    }
    parsed = parse('No. 007\nLong name;no\n"Long\nname";x\nv;w\n', **options)
    assert parsed.rows("a", "b", "p", "k", "_line") == [("w", "v", "007", "0042", 5)]


def test_names_that_polars_takes_for_patterns_are_plain_names(project):
    serialize = {"action": "serialize", "format": "csv", "group_by": "*", "file_name": "x.csv"}
    steps = {"action": "sort", "by": "^a$", "max_records": 9}, serialize, {"action": "write", "to": "out"}
    result = project.parse("*;^a$;a\n1;z;3\n1;y;4\n1\n", *steps)
    assert project.delivered() == {"x.csv": "*,^a$,a\n1,y,4\n1,z,3\n"}
    assert letters(result)[0]["record"]["*"] == "1"


def test_csv_spectrum():
    files = sorted(public("csv-spectrum/csvs").glob("*.csv"))
    assert files
    for path in files:
        records = parse(path.read_bytes()).table.drop("_row", "_line")
        assert records.to_dicts() == json.loads((path.parents[1] / f"json/{path.stem}.json").read_bytes()), path.name


@pytest.mark.parametrize(
    ("row", "quoting", "cells"),
    [
        ('="0001",=""', "double", ("0001", "")),
        ('"=""0001""",=1+1', "double", ("0001", "=1+1")),
        ('1, "Tea, green"', "double", ("1", "Tea, green")),
        ('1, "Star" mug', "double", ("1", ' "Star" mug')),
        (r'"a \"b\", c","d\\"', "backslash", ('a "b", c', "d\\")),
        (r'a\,b,"C:\new"', "backslash", ("a,b", r"C:\new")),
        ('"Big pan,"Star" mug', "none", ('"Big pan', '"Star" mug')),
    ],
)
def test_ways_of_quoting(row, quoting, cells):
    assert parse(f"x,y\n{row}\n3,4\n", quoting=quoting).rows() == [cells, ("3", "4")]


@pytest.mark.parametrize(("row", "option"), [(r'1,"a \"b\" c"', "backslash"), ('1,"Big pan', "none")])
def test_a_file_that_quotes_otherwise_names_the_option(row, option):
    assert f"`quoting: {option}`" in why_unreadable(f"x,y\n{row}\n3,4\n")


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("sku\nA1\nB2\nC3\n\nD4\n", {}, ["A1", "B2", "C3", "D4"]),
        ("Order ID\n302-1\n302-2\n", {}, ["302-1", "302-2"]),
        ('name\nAnn Lee\n"Ray, Bob"\n', {}, ["Ann Lee", "Ray, Bob"]),
        ("link\nhttps://example.com/a\n", {}, ["https://example.com/a"]),
        ("at\n2026-03-02 09:30:00\n", {}, ["2026-03-02 09:30:00"]),
        ("Guests\nFull name\nAnn Lee\n", {"columns": ["Full name"]}, ["Ann Lee"]),
        ("sku\n", {"columns": ["sku"]}, []),
        ("A1\nB2\n", {"header": False, "columns": ["sku"]}, ["A1", "B2"]),
    ],
)
def test_a_file_of_one_column_needs_no_delimiter(content, options, values):
    parsed = parse(content, **options)
    assert parsed.is_clean
    assert parsed.rows() == [(value,) for value in values]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        *((f"sku{mark}price\nA1{mark}4\nB2{mark}5\n", {}) for mark in [*":^~# /=\x1f\uff1b", "   "]),
        ('"sku":"price"\n"A1":"4"\n', {}),
        ("Report\nsku;price\nA1;4\n", {}),
        ("Report\nsku^price\nA1^4\n", {}),
        ("sku\nsku^price\nA1^4\n", {"columns": ["sku"]}),
        ("price\n4,50\n", {"columns": ["price"]}),
        ("A1^4\nB2^5\n", {"header": False}),
        ("A1x4\nB2x5\n", {"header": False, "columns": AB}),
        ("Unauthorized\n", {}),
    ],
)
def test_a_file_that_may_have_another_delimiter_is_not_one_column(content, options):
    assert "the delimiter is not clear" in why_unreadable(content, **options)


@pytest.mark.parametrize(
    "title", ["Stock\n", "Stock\nMarch\n", "# Stock", "Source: shop", "What we had in stock today"]
)
def test_a_title_is_not_taken_for_the_name_of_one_column(title):
    assert "may be a title" in why_unreadable(f"{title}\nsku\nA1\nB2\n")


def test_the_rows_tell_which_of_two_delimiters_in_the_header_is_text():
    assert parse("sku,size;colour\nA1,red\n").rows("sku", "size;colour") == [("A1", "red")]


@pytest.mark.parametrize("rows", ["", "1;2;3,5;x\n", "1,2\n3;4;5\n", "1,2,3\n"])
def test_rows_that_leave_a_doubt_choose_no_delimiter(rows):
    assert "the delimiter is not clear" in why_unreadable(f"a;b;c,d\n{rows}")


QUOTED = '"Opening";"100,00";""\n"day";"text";"sum"\n"2026-01-05";"Tea";"-40,00"\n"Closing";"60,00";""\n'


@pytest.mark.parametrize("gap", [";", '";"'])
def test_facts_are_found_with_or_without_the_quotes(gap):
    facts = {"opening": f'Opening{gap}([^"]+)', "closing": f'Closing{gap}([^"]+)'}
    parsed = parse(QUOTED, columns=["sum"], facts=facts)
    assert parsed.is_clean
    assert parsed.rows("sum", "opening", "closing") == [("-40,00", "100,00", "60,00")]


def test_a_fact_keeps_a_delimiter_within_its_quotes():
    parsed = parse('"a","b"\n"1","2"\n"Closing","1,060.00"\n', facts={"closing": "^Closing,(.+)"})
    assert parsed.column("closing") == ["1,060.00"]


def test_the_last_line_is_found_without_its_quotes():
    assert parse(QUOTED, columns=["sum"], last_line="^Closing;").rows() == [("-40,00",)]


def test_a_missing_fact_blames_the_pattern_first():
    assert "pattern of `total`; check it" in why_unreadable(QUOTED, columns=["sum"], facts={"total": "^Total;(.+)"})
