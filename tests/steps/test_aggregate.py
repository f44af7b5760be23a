from datetime import date
from decimal import Decimal

import pytest

from noeva_dagster.engine import memory
from tests.support import refusal, step

READ = {"action": "read", "from": "in"}
PARSE = {"action": "parse", "format": "csv"}
OPTIONAL = {"required": False}
TYPES = {"k": {"type": "text"} | OPTIONAL, "v": {"type": "decimal"} | OPTIONAL}
SUM = {"action": "aggregate", "by": "k", "fields": {"total": {"sum": "v"}}}
CSV = {"action": "serialize", "format": "csv"}
WRITE = {"action": "write", "to": "out"}


@pytest.fixture(params=[None, "1GB"])
def totals(project, request, monkeypatch):
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**8)

    def run(rows, *steps, v="decimal"):
        for number, row in enumerate(rows.split() or [""]):
            project.write(f"in/{number}.csv", f"k,v\n{row}\n")
        contract = {"action": "validate", "fields": TYPES | {"v": {"type": v} | OPTIONAL}}
        return project.run(READ, PARSE, contract, *steps, memory_limit=request.param, answers={"copy": "keep"})

    return run


def rows_of(result):
    return result.records("aggregate").drop("_file", "_row", "_line").rows()


def test_every_kind_passes_over_missing_values(totals):
    kinds = ["count", "sum", "min", "max", "mean", "first", "last", "count_distinct", "list"]
    fields = {"rows": "count"} | {kind: {kind: "v"} for kind in kinds}
    result = totals("b, a,0.10 b,1 ,5 b,-0.20 c, b,1 a,0.20 b,", SUM | {"fields": fields})
    assert ["|".join(map(str, row)) for row in rows_of(result)] == [
        "b|5|3|1.80|-0.20|1.00|0.600000|1.00|1.00|2|['1.00', '-0.20', '1.00']",
        "a|2|2|0.30|0.10|0.20|0.150000|0.10|0.20|2|['0.10', '0.20']",
        "None|1|1|5.00|5.00|5.00|5.000000|5.00|5.00|1|['5.00']",
        "c|1|0|None|None|None|None|None|None|0|[]",
    ]
    report = step(result, "aggregate")
    assert report.records_in == 9
    assert report.records_out == 4
    assert report.merged == 5
    assert report.warnings is None


def test_without_rows_there_is_no_group(totals):
    assert rows_of(totals("", SUM)) == []
    assert rows_of(totals("", {"action": "aggregate", "fields": {"n": "count"}})) == []


def test_without_by_all_rows_are_one_group(totals):
    whole = {"action": "aggregate", "fields": {"n": "count", "mean": {"mean": "v"}}}
    assert rows_of(totals("a,1 b,1 c,0", whole, v="integer")) == [(3, Decimal("0.666667"))]


def test_dates_are_keys_and_a_file_may_be_one(totals):
    result = totals("a,2026-01-02 b,2026-01-02", {"action": "aggregate", "by": ["v", "_file"]}, v="date")
    assert result.records("aggregate").select("v", "_file").rows() == [(date(2026, 1, 2), f"{n}.csv") for n in "01"]


@pytest.mark.parametrize(("kind", "value"), [("integer", 2**63 - 1), ("decimal", "8" * 36)])
def test_overflow_is_an_error(totals, kind, value):
    assert rows_of(totals(f"a,{value} b,1", SUM, v=kind))[1] == ("b", 1)
    assert "`total` overflows" in totals(f"a,{value} a,{value} a,{value} a,{value}", SUM, v=kind).first_error


def test_text_is_not_taken_for_a_number(totals):
    assert "`v` is not a number; give it `type: decimal`" in totals("a,1", SUM, v="text").first_error
    assert "9 comes after 10" in totals("a,9.5 a,10", SUM | {"fields": {"top": {"max": "v"}}}, v="text").first_error


def test_an_unknown_kind_of_total_is_refused(project):
    assert "unknown total `avg`" in refusal(project, READ, PARSE, SUM | {"fields": {"x": {"avg": "v"}}})


def test_totals_say_what_they_lack_until_it_is_fixed(totals, project):
    report = step(totals("a,1 a,x", SUM, CSV, WRITE), "aggregate")
    assert report.warnings == ["the totals lack 1 record that `validate` refused"]
    assert report.figures == {"lacking": 1}
    project.fix(project.letters()[0], v="2")
    assert step(project.replay(), "aggregate").warnings is None
    assert project.delivered() == {"serialize.csv": "k,total\na,3.00\n"}
    traced = project.command("trace", ".", "--where", "v=1").stdout
    assert "counted in k=a, total=3.00" in traced
    assert "delivered in serialize.csv" in traced


@pytest.mark.slow
@pytest.mark.parametrize("only_new", [False, True])
def test_a_refused_total_is_open_as_long_as_it_stands(project, only_new):
    limit = {"name": "limit", "action": "validate", "fields": {"k": "text", "total": {"type": "decimal", "min": 0}}}
    steps = [READ | {"only_new": only_new}, PARSE, {"action": "validate", "fields": TYPES}, SUM, limit]
    for name, value in (("a", -1), ("b", 5)):
        project.write(f"in/{name}.csv", f"k,v\nx,{value}\n")
        project.run(*steps, CSV | {"file_name": "{{run_id}}.csv"}, WRITE)
    assert len(project.letters()) == (1 if only_new else 0)
    for letter in project.letters():
        project.fix(letter, total="0")
        project.replay()
    expected = ["k,total\nx,0.00\n", "k,total\nx,5.00\n"] if only_new else ["k,total\nx,4.00\n"]
    assert sorted(project.delivered().values()) == expected
    assert project.letters() == []


@pytest.mark.slow
def test_totals_of_a_book_lack_what_earlier_runs_refused(project):
    steps = [
        READ | {"only_new": True},
        PARSE,
        {"action": "validate", "fields": TYPES},
        {"action": "accumulate", "same": "k"},
    ]
    for name, rows in (("a", "a,1\nb,x"), ("b", "c,2")):
        project.write(f"in/{name}.csv", f"k,v\n{rows}\n")
        result = project.run(*steps, SUM)
        assert result.status == "partial"
        assert step(result, "aggregate").figures == {"lacking": 1}
    project.fix(project.letters()[0], v="still no number")
    assert step(project.replay(), "aggregate").figures == {"lacking": 1}
    project.fix(project.letters()[0], v="3")
    result = project.replay()
    assert result.status == "success"
    assert step(result, "aggregate").figures == {}


def test_floats_from_a_transform_are_summed_and_averaged(project, totals):
    project.write("logic.py", "def halves(record):\n    return record | {'v': record['v'] / 2}")
    fields = {"total": {"sum": "v"}, "mean": {"mean": "v"}}
    result = totals("a,1 a,2", {"action": "transform", "each": "logic:halves"}, SUM | {"fields": fields}, v="integer")
    assert rows_of(result) == [("a", 1.5, 0.75)]


def test_a_text_field_without_any_value_has_no_sum(totals):
    assert rows_of(totals("a, a,", SUM, v="text")) == [("a", None)]
