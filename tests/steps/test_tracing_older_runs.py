"""A trace says what a run did, though the options of its steps have changed since."""

import zipfile
from pathlib import Path

import polars as pl
import pytest

from noeva_dagster.definition.loading import load_pipeline
from noeva_dagster.state.home import Home
from noeva_dagster.steps.merge.tracing import key_fields_shown_by
from noeva_dagster.triage.counts import records_behind
from tests.support import ROOT

READ = {"action": "read", "from": "in"}
PARSE = {"action": "parse", "format": "csv"}


def trace(project, where, definition="."):
    result = project.command("trace", definition, "--where", where)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        ({"by": ["a"]}, {"by": ["b"]}, "counted in a=x, n=2"),
        ({"by": ["a"]}, {"by": ["a"], "fields": {"other": "count"}}, "counted in a=x, n=2"),
        ({"by": ["a", "b"]}, {"by": ["a"]}, "counted in a=x, b=2, n=1"),
        ({"by": ["_file"]}, {"by": ["a"]}, "counted in _file=1.csv, n=3"),
        ({}, {"by": ["a"]}, "counted in n=3"),
    ],
)
def test_a_row_is_counted_in_the_group_that_its_run_made(project, then, now, expected):
    totals = {"action": "aggregate", "fields": {"n": "count"}}
    project.write("in/1.csv", "a,b\nx,1\nx,2\ny,3\n")
    project.run(READ, PARSE, totals | then)
    before = trace(project, "b=2")
    project.define(READ, PARSE, totals | now)
    assert expected in before
    assert trace(project, "b=2") == before


def test_a_row_is_merged_by_the_key_that_its_run_had(project):
    project.write("in/1.csv", "id,name\n1,old\n2,other\n")
    project.write("in/2.csv", "id,name\n1,new\n")
    run_id = project.run(READ, PARSE, {"action": "merge"}).run_id
    project.define(READ, PARSE, {"action": "merge", "merge_key": "name"})
    assert "merged: id, name from `parse` (2.csv, row 1)" in trace(project, "name=old")
    graph = load_pipeline(project.path / "pipeline.yaml").graph
    merged = records_behind(graph, Home.of(project.path).run_folder("p", run_id), "merge", "merged")
    assert merged.collect()["id"].to_list() == ["1"]


@pytest.mark.parametrize("depends", [["b", "a"], ["b"]])
def test_a_merged_field_is_from_the_source_that_its_run_had(project, depends):
    project.write("a/1.csv", "id,name\n1,one\n")
    project.write("b/1.csv", "id,price\n1,5\n")
    sources = []
    for name in "ab":
        sources.append({"name": f"{name}_files", "action": "read", "from": name, "depends": "none"})
        sources.append(PARSE | {"name": name})
    project.run(*sources, {"action": "merge", "depends": ["a", "b"]})
    project.define(*sources, {"action": "merge", "depends": depends})
    assert "id, price from `b` (1.csv, row 1); name from `a` (1.csv, row 1)" in trace(project, "price=5")


def test_a_row_of_a_book_is_the_same_as_those_that_its_run_took_for_the_same(project):
    project.write("in/1.csv", "id,text\n1,tea\n2,tea\n")
    project.run(READ, PARSE, {"action": "accumulate", "same": ["id"]})
    project.define(READ, PARSE, {"action": "accumulate", "same": ["text"]})
    assert "in the book, from 1.csv (line 2)" in trace(project, "id=1")


@pytest.mark.parametrize(
    ("home", "definition", "then", "now", "where"),
    [
        ("delivered-2", "totals.yaml", "by: [id], fields: {amount:", "by: [amount], fields: {all:", "id=a"),
        ("delivered-2", "news.yaml", "same: [id, amount]", "same: [other]", "id=a"),
        ("full-2", "ledger.yaml", "action: merge", "action: merge, merge_key: amount", "id=b"),
        ("full-1", "ledger.yaml", "action: merge", "action: merge, merge_key: amount", "id=b"),
    ],
)
def test_so_it_is_for_a_run_that_an_older_release_stored(project, home, definition, then, now, where):
    zipfile.ZipFile(ROOT / f"tests/state/homes/{home}.zip").extractall()
    before = trace(project, where, definition)
    text = Path(definition).read_text()
    assert then in text
    Path(definition).write_text(text.replace(then, now))
    assert any(words in before for words in ("counted in", "in the book", "merged: "))
    assert trace(project, where, definition) == before


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["x|y", "z"], ["a"]),
        (["1", "2"], ["copy"]),
        (["1|x\\|y", "2|z"], ["copy", "a"]),
        (["?", "!"], None),
    ],
)
def test_merged_rows_show_which_fields_made_their_keys(keys, expected):
    rows = pl.DataFrame({"a": ["x|y", " z"], "b": [1, 2], "copy": [1, 2], "_key": keys})
    assert key_fields_shown_by(rows, preferred=["copy"]) == expected
