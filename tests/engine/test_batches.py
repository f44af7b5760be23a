"""With `memory_limit`, and batches of a few rows: the same bytes, balance and dead letters as without."""

import json
import random
import shutil

import pytest

from noeva_dagster.engine import memory
from noeva_dagster.formats import csv_reader, json_reader
from noeva_dagster.state.home import Home
from noeva_dagster.steps.sort import on_disk as sort_on_disk
from tests.support import refusal, step

READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}
VALIDATE = {"action": "validate", "fields": {"k": {"type": "text", "required": False}, "n": "integer", "t": "text"}}
SORT, WRITE = {"action": "sort", "by": ["k", "-n"], "max_records": 10**6}, {"action": "write", "to": "out"}
CSV = {"action": "serialize", "format": "csv"}


@pytest.fixture(autouse=True)
def small_batches(project, monkeypatch):
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 500_000)
    monkeypatch.setattr(sort_on_disk, "_LEAST_BLOCK", 7)
    monkeypatch.setattr(csv_reader, "_BLOCK", 700)
    monkeypatch.setattr(csv_reader, "_HEAD", 300)
    monkeypatch.setattr(json_reader, "_BATCH", 40)
    pick = random.Random(1).choice
    for name in "ab":
        rows = (
            f"{pick(['x', 'y', '', 'è'])},{pick('11223?')},={name}{n}{pick([''] * 30 + [',more'])}\n"
            for n in range(400)
        )
        project.write(f"in/{name}.csv", "k,n,t\n" + "".join(rows))


def both_ways(project, *steps):
    ways = []
    for limit in (None, "1GB"):
        shutil.rmtree("out", ignore_errors=True)
        result = project.run(*steps, memory_limit=limit)
        reports = [report.model_dump(exclude={"elapsed_ms", "progress"}) for report in result.steps]
        delivered = {path.name: path.read_bytes() for path in project.path.glob("out/*")}
        ways.append((result.status, reports, delivered, sorted(result.refused().select("id", "record").rows())))
    assert len(Home.of(project.path).run_folder("p", result.run_id).batches("parse")) > 3
    assert ways[0] == ways[1]
    return result


@pytest.mark.parametrize(
    "serialize",
    [
        {"format": "csv", "group_by": "n", "encoding": "utf-16"},
        {"format": "json", "group_by": ["k", "n"]},
        {"format": "jsonl"},
        {"format": "xml", "group_by": "n"},
    ],
    ids=lambda options: options["format"],
)
@pytest.mark.parametrize("ordering", [[], [SORT]], ids=["unsorted", "sorted"])
def test_files_are_the_same(project, ordering, serialize):
    assert both_ways(project, READ, PARSE, VALIDATE, *ordering, CSV | serialize, WRITE).status == "partial"


def test_rules_functions_and_caught_records_are_the_same(project):
    project.write(
        "own.py", "def each(r): return r | {'late': 1 if r['_row'] > 390 else None}\ndef all(f): return f[::-1]"
    )
    rules = {"action": "rules", "rules": [{"exclude": {"==": [{"var": "n"}, 2]}}, {"transform": {"m": {"var": "n"}}}]}
    each, whole = (
        {"action": "transform", "each": "own:each"},
        {"name": "all", "action": "transform", "function": "own:all"},
    )
    caught = [CSV | {"name": "caught", "depends": "validate.catch"}, WRITE | {"name": "too"}]
    result = both_ways(project, READ, PARSE, VALIDATE | {"on_error": "catch"}, rules, each, whole, CSV, WRITE, *caught)
    assert len(project.delivered()) == 2
    assert step(result, "rules").filtered > 100


def test_a_file_that_breaks_late_gives_no_rows_and_files_may_differ_in_columns(project):
    project.write("in/c.csv", "k,n,t\n" + "x,1,c\n" * 900 + '"open')
    project.write("in/d.csv", "other,k\n1,2\n")
    assert set(both_ways(project, READ, PARSE, CSV, WRITE).records("parse")["_file"]) == {"a.csv", "b.csv", "d.csv"}


def test_json_lines_whose_field_becomes_a_list_are_the_same(project):
    project.write("in/a.jsonl", '{"a": "one"}\n' * 2000 + '{"a": ["one", "two"]}\n')
    both_ways(project, READ | {"match": "jsonl"}, PARSE | {"format": "jsonl"}, CSV | {"format": "jsonl"}, WRITE)


def test_no_row_left_and_a_failing_step_are_the_same(project):
    assert both_ways(project, READ, PARSE, {"action": "rules", "rules": [{"exclude": True}]}, SORT, CSV, WRITE)
    assert both_ways(project, READ, PARSE, VALIDATE | {"on_error": "fail"}).status == "failure"


def test_corrections_and_the_trace_work_in_batches(project):
    project.run(READ, PARSE, VALIDATE, CSV, WRITE, memory_limit="1GB")
    letters = project.letters()
    project.command("dead-letters", "fix", ".", *(letter["id"] for letter in letters[::2]), "--set=n=9")
    project.command("dead-letters", "discard", ".", *(letter["id"] for letter in letters[1::2]))
    assert both_ways(project, READ, PARSE, VALIDATE, CSV, WRITE).status == "success"
    (trace,) = json.loads(project.command("trace", ".", "--json", f"--where=t={letters[-2]['record']['t']}").stdout)
    assert trace["stops"][-1]["is_end"]


def test_a_step_that_needs_every_record_says_when_they_do_not_fit(project, monkeypatch):
    monkeypatch.setattr(memory, "_TIMES_THE_RECORDS", 10**6)
    result = project.run(READ, PARSE, {"action": "merge", "merge_key": "t"}, memory_limit="1GB")
    assert "records at once" in step(result, "merge").error


def test_without_a_limit_a_run_that_cannot_fit_does_not_start(project):
    with (project.path / "in/huge.csv").open("wb") as sparse:
        sparse.truncate(int(memory.machine_memory()))
    result = project.run(READ | {"max_size": "100TB"}, PARSE)
    assert ("`memory_limit`" in result.error, result.steps_skipped) == (True, 2)
    assert "at least 1GB" in refusal(project, READ, memory_limit="10MB")
