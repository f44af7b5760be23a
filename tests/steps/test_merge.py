from decimal import Decimal

import pytest

from tests.support import letters, step


def source(name, /, **fields):
    return [
        {"name": f"{name}_files", "action": "read", "from": name, "depends": "none", "continue_on_error": True},
        {"name": f"{name}_rows", "action": "parse", "format": "csv"},
        {
            "name": name,
            "action": "validate",
            "fields": {"id": "text"} | {key: {"required": False} | field for key, field in fields.items()},
        },
    ]


@pytest.fixture
def merged(project):
    def run(a=None, b=None, after=(), **options):
        for name, text in (("a", a), ("b", b)):
            if text is not None:
                project.write(f"{name}/1.csv", text)
        sources = [
            *source("a", name={"type": "text"}, price={"type": "integer"}),
            *source("b", price={"type": "decimal"}),
        ]
        result = project.run(*sources, {"action": "merge", "depends": ["a", "b"]} | options, *after)
        return result, result.records("merge").select("id", "name", "price").rows()

    return run


A = "id,name,price\n01,one,1\n1,other,2\n"
B = "id,price\n1,\n3,3.50\n01,1.50\n"


def test_the_later_source_wins_unless_its_value_is_missing(merged):
    result, rows = merged(A, B)
    assert rows == [("01", "one", Decimal("1.50")), ("1", "other", 2), ("3", None, Decimal("3.50"))]
    report = step(result, "merge")
    assert report.records_in == 5
    assert report.records_out == 3
    assert report.merged == 2
    assert report.figures["added"] == 3


@pytest.mark.parametrize(
    ("missing", "ids", "dropped"), [("keep", ["01", "1", "4", "3"], 0), ("drop", ["1", "4", "3", "01"], 1)]
)
def test_a_new_row_replaces_the_old_and_a_missing_one_stays_or_goes(merged, missing, ids, dropped):
    merged(A, B, missing=missing)
    result, rows = merged("id,name,price\n1,,2\n4,four,4\n", missing=missing)
    assert [row[0] for row in rows] == ids
    assert ("1", None, 2) in rows
    report = step(result, "merge")
    assert report.filtered == dropped
    assert report.figures == {"added": 1, "changed": 1 + dropped, "removed": 0}


def test_a_row_that_became_a_dead_letter_keeps_its_last_values(merged):
    merged(A, B, missing="drop")
    result, rows = merged(b="id,price\n 01 ,oops\n1,5\n", missing="drop")
    assert rows == [("01", "one", Decimal("1.50")), ("1", "other", 5)]
    assert step(result, "merge").figures["removed"] == 1


def test_within_a_file_the_first_stays_and_between_files_the_later_wins(project):
    files = {"1.csv": "id,v\nx,1\nx,2\n,3\ny,4\n", "2.csv": "id,v\ny,5\n"}
    result = project.run({"action": "read", "files": files}, {"action": "parse", "format": "csv"}, {"action": "merge"})
    assert result.records("merge").select("id", "v").rows() == [("x", "1"), ("y", "5")]
    assert sorted((letter["line"], letter["message"][:11]) for letter in letters(result)) == [
        (3, "id: repeats"),
        (4, "id: missing"),
    ]


def test_a_failed_run_saves_no_checkpoint(merged):
    merged(A, B)
    merged("id,name,price\n9,nine,9\n", after=[{"command": "false"}])
    assert "9" not in [row[0] for row in merged(A)[1]]


def test_with_only_new_the_whole_is_built_from_the_parts(project):
    steps = [
        {"action": "read", "from": "in", "only_new": True},
        {"action": "parse", "format": "csv"},
        {"action": "merge"},
    ]
    project.define(*steps, {"action": "serialize", "format": "csv"}, {"action": "write", "to": "out"})
    for name, row in (("jan", "1,a"), ("feb", "2,b"), ("feb", "2,b")):
        project.write(f"in/{name}.csv", f"id,v\n{row}\n")
        assert project.run().status == "success"
    assert project.delivered() == {"serialize.csv": "id,v\n1,a\n2,b\n"}


def test_a_merged_records_dead_letter_follows_its_key(merged):
    after = [{"action": "validate", "fields": {"name": "text"}}]
    first, second = (letters(merged(A, b, after=after)[0]) for b in (B, "id,price\n3,1\n"))
    assert [letter["id"] for letter in first] == [letter["id"] for letter in second] != []


def test_a_number_stays_one_through_rules_and_a_merge_but_a_text_like_it_is_asked_about(project):
    project.write("a/1.json", '[{"id": "x", "n": 1.234}, {"id": "y", "n": 1.234}]')
    project.write("b/1.csv", "id,n\nx,\ny,2.345\n")
    numbers = [source("a")[0], {"name": "a_rows", "action": "parse", "format": "json"}]
    rules = {"action": "rules", "rules": [{"set": {"note": "'seen'"}}]}
    check = {"action": "validate", "fields": {"id": "text", "n": {"type": "decimal", "scale": 3}}}
    result = project.run(*numbers, rules, *source("b")[:2], {"action": "merge", "depends": ["rules", "b_rows"]}, check)
    assert result.records("validate").select("id", "n").rows() == [("x", Decimal("1.234"))]
    (letter,) = letters(result)
    assert "decimals or for thousands" in letter["message"]


def test_a_new_key_does_not_silently_forget_the_merged_rows(project):
    project.write("a/1.csv", "id,name\n1,one\n")
    steps = source("a", name={"type": "text"})
    project.run(*steps, {"action": "merge"})
    assert "would start empty" in project.run(*steps, {"action": "merge", "merge_key": "name"}).first_error
    assert project.run(request={"force": True}).status == "success"


def test_a_row_that_a_handler_catches_is_not_dropped_from_the_merge(project):
    steps = source("a", n={"type": "integer"})
    steps[-1]["on_error"] = "catch"
    caught = {"name": "caught", "action": "serialize", "format": "csv", "depends": "a.catch"}
    merge = {"action": "merge", "depends": "a", "missing": "drop"}
    project.write("a/1.csv", "id,n\nx,1\ny,2\n")
    assert project.run(*steps, caught, merge).first_error is None
    project.write("a/1.csv", "id,n\nx,3\ny,?\n")
    assert project.run().records("merge").select("id", "n").rows() == [("x", 3), ("y", 2)]
