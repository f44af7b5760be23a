"""Batches of a few rows, in memory or spilled, give the same bytes, balance and dead letters as one batch."""

import json
import random
import re
import shutil

import pytest

from noeva_dagster.engine import memory
from noeva_dagster.formats.csv import csv_reader
from noeva_dagster.formats.documents import json_reader
from noeva_dagster.model.records import visible
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.sort import batch_sort, held_rows, spill
from tests.support import refusal, step

READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}
VALIDATE = {"action": "validate", "fields": {"k": {"type": "text", "required": False}, "n": "integer", "t": "text"}}
SORT, WRITE = {"action": "sort", "by": ["k", "-n"], "max_records": 10**6}, {"action": "write", "to": "out"}
CSV = {"action": "serialize", "format": "csv"}
GIVING_ROWS = {"parse", "validate", "rules", "sort", "lookup", "aggregate", "transform"}
SPILLED, HELD = "1GB", "4GB"


@pytest.fixture(autouse=True)
def small_batches(project, monkeypatch):
    monkeypatch.setattr(memory.MemoryBudget, "batch_size", property(lambda budget: 2000 if budget.limit else 10**9))
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**9)
    monkeypatch.setattr(
        memory.MemoryBudget, "most_held", property(lambda budget: 5000 if budget.limit == SPILLED else 10**9)
    )
    monkeypatch.setattr(batch_sort, "_MARK_EVERY", 5)
    monkeypatch.setattr(spill, "_BLOCK", 7)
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
    for limit in (None, HELD, SPILLED):
        shutil.rmtree("out", ignore_errors=True)
        result = project.run(*steps, memory_limit=limit)
        folder = folder_of(project, result)
        reports = [report.model_dump(exclude={"elapsed_ms", "progress"}) for report in result.steps]
        delivered = {path.name: path.read_bytes() for path in project.path.glob("out/*")}
        row_steps = [report.name for report in result.steps if report.status == "ok" and report.action in GIVING_ROWS]
        stored = [visible(folder.records(name)).rows() for name in row_steps]
        assert stored == [visible(folder.scan(name).collect()).rows() for name in row_steps]
        ways.append((result.status, reports, delivered, stored, sorted(result.refused().select("id", "record").rows())))
    assert len(folder.streams("parse")) > 5
    assert ways[1] == ways[0]
    assert ways[2] == ways[0]
    return result


def folder_of(project, result):
    return Home.of(project.path).run_folder("p", result.run_id)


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
@pytest.mark.slow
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


@pytest.mark.slow
def test_no_row_left_and_a_failing_step_are_the_same(project):
    assert both_ways(project, READ, PARSE, {"action": "rules", "rules": [{"exclude": True}]}, SORT, CSV, WRITE)
    assert both_ways(project, READ, PARSE, VALIDATE | {"on_error": "fail"}).status == "failure"


@pytest.mark.slow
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


def test_a_limit_has_a_least_size(project):
    assert "at least 1GB" in refusal(project, READ, memory_limit="10MB")


def test_without_a_limit_the_bound_follows_the_machine(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 8e9)
    assert memory.MemoryBudget().bound == 4e9


def test_the_steps_of_a_stage_read_nothing_back_from_the_store(project, monkeypatch):
    loaded, load = [], RunFolder._load
    monkeypatch.setattr(
        RunFolder, "_load", lambda folder, name, *more: loaded.append(name) or load(folder, name, *more)
    )
    project.run(READ, PARSE, VALIDATE, SORT, CSV, WRITE, memory_limit=SPILLED)
    assert project.delivered()
    assert [name for name in loaded if re.fullmatch(r"(parse|validate|sort)(\.\d+)?", name)] == []


def test_nothing_is_left_of_the_steps_that_followed_one_that_failed(project):
    result = both_ways(project, READ, PARSE | {"max_dead_letters": 1}, VALIDATE, SORT, CSV, WRITE)
    assert [report.status for report in result.steps] == ["ok", "error", "skipped", "skipped", "skipped", "skipped"]
    assert list(folder_of(project, result).path.glob("validate*")) == []
    assert set(result.refused()["step"]) == {"parse"}


def test_a_failure_inside_a_stage_names_its_own_step(project):
    result = both_ways(project, READ, PARSE, VALIDATE, SORT | {"max_records": 200}, CSV, WRITE)
    count = step(result, "validate").records_out
    assert step(result, "sort").error == f"{count} records are more than the `max_records` of 200"


@pytest.mark.slow
def test_a_later_file_may_bring_more_decimals(project):
    project.write("in/c.csv", "k,n,t\n" + "x,1.125,c\n" * 50)
    decimals = {"action": "validate", "fields": {"n": {"type": "decimal", "scale": 3}, "t": "text"}}
    doubled = {"action": "rules", "rules": [{"set": {"m": "n * 2"}}]}
    both_ways(project, READ, PARSE, decimals, doubled, SORT | {"by": "-m"}, CSV, WRITE)


def test_totals_and_lookups_are_the_same(project):
    project.write("names/a.csv", "k,name\nx,Ex\ny,Why\n")
    table = READ | {"name": "names", "from": "names"}, PARSE | {"name": "table"}
    named = {"action": "lookup", "table": "table", "match": "k", "take": "name", "unmatched": "drop"}
    totals = {"action": "aggregate", "by": "name", "fields": {"sum": {"sum": "n"}, "rows": "count"}}
    both_ways(project, *table, READ | {"depends": "none"}, PARSE, VALIDATE, named, totals, CSV, WRITE)


@pytest.mark.parametrize("by", [["t"], ["-t"], ["_file", "_row"], ["_file"], ["-_line", "k"]], ids=" ".join)
@pytest.mark.slow
def test_a_sort_is_the_same_whatever_order_its_input_has(project, by):
    both_ways(project, READ, PARSE, SORT | {"by": by})


@pytest.mark.parametrize(
    "rules",
    [
        [{"set": {"y": "x * 1"}}, {"set": {"y": "y / 3"}}],
        [{"set": {"y": "x * 1"}}, {"set": {"z": "concat(y, ' kg')"}}],
        [{"set": {"y": "x * 1"}}, {"keep": "x == '1'"}],
        [{"if": "x != '1'", "set": {"y": "x * 1"}}, {"if": "x == '1'", "set": {"y": 9}}],
        [{"set": {"y": "if(_row == 590, 'none', x * 1)"}}],
    ],
    ids=["divided", "as text", "late rows dropped", "set late", "numbers and a text"],
)
def test_a_new_field_has_the_type_that_all_rows_give_it(project, rules):
    project.write("late/a.csv", "x,t\n" + "1,early\n" * 500 + "1.5,middle\n" * 80 + "10.25,late\n" * 20)
    steps = READ | {"from": "late"}, PARSE, {"action": "rules", "rules": rules}, CSV | {"format": "jsonl"}, WRITE
    assert both_ways(project, *steps).status == "success"


def test_a_function_that_changes_its_type_late_fails_in_batches_too(project):
    project.write("own.py", "def each(r): return r | {'y': 1 if r['_file'] == 'a.csv' else 1.5}")
    result = both_ways(project, READ, PARSE, {"action": "transform", "each": "own:each"})
    assert step(result, "transform").error == "field `y` holds values of several types: float, int"


def test_fields_whose_names_look_like_patterns_are_sorted_in_batches(project, monkeypatch):
    monkeypatch.setattr(held_rows, "_SAMPLE", 25)
    rows = "".join(f"{n % 2},a text that is too long for a column {n % 7},{n}\n" for n in range(400))
    project.write("odd/a.csv", "*,^a$,a\n" + rows)
    result = both_ways(project, READ | {"from": "odd"}, PARSE, SORT | {"by": ["*", "^a$"]}, CSV, WRITE)
    assert result.status == "success"
