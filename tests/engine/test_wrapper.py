from typing import Literal

import polars as pl
import pytest

from noeva_dagster import Parse, Pipeline, Read
from noeva_dagster.engine.identity_check import IdentityCheck
from noeva_dagster.engine.protocols import NamedInputs
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import KEY, ORIGIN, ROW, Kind
from noeva_dagster.state.run_folder import RunFolder
from tests.support import letters, step

READ = {"action": "read", "files": {"a.csv": "n;d\n1;2026-01-01\nx;soon\n3;2026-01-03\n4;2026-01-04\n"}}
PARSE = {"action": "parse", "format": "csv"}
VALIDATE = {"action": "validate", "fields": {"n": "integer", "d": "date"}}
DELIVER = {"action": "serialize", "format": "csv"}, {"action": "write", "to": "out"}


def statuses(result):
    return {report.name: report.status for report in result.steps}


def test_a_dead_letter_has_the_record_as_it_arrived_and_every_failing_field(project):
    result = project.run(READ, PARSE, VALIDATE)
    [letter] = letters(result)
    assert letter["file"] == "a.csv"
    assert letter["row"] == 2
    assert letter["line"] == 3
    assert letter["step"] == "validate"
    assert letter["state"] == "open"
    assert letter["record"] == {"n": "x", "d": "soon"}
    assert [error["field"] for error in letter["errors"]] == ["n", "d"]
    assert letters(project.run())[0]["id"] == letter["id"]


@pytest.mark.parametrize(("header", "options"), [({"dead_letters": None}, {}), ({}, {"on_error": "fail"})])
def test_a_bad_record_can_fail_the_run(project, header, options):
    result = project.run(READ, PARSE, VALIDATE | options, *DELIVER, **header)
    assert step(result, "validate").error.startswith("a.csv, line 3 (row 2): n: not a number (found 'x')")
    assert result.exit_code == 1
    assert result.steps_skipped == 2
    assert result.dead_letters == 0
    assert project.delivered() == {}


def test_caught_records_go_to_their_own_steps_and_the_run_succeeds(project):
    serialize = DELIVER[0] | {"depends": ["validate.catch"], "columns": ["_line", "n", "error"]}
    result = project.run(READ, PARSE, VALIDATE | {"on_error": "catch"}, serialize, DELIVER[1])
    assert result.status == "success"
    assert step(result, "validate").caught == 1
    assert result.dead_letters == 0
    assert project.delivered()["serialize.csv"].startswith("_line,n,error\n3,x,\"n: not a number (found 'x')")


@pytest.mark.parametrize(
    ("limit", "status"), [(1, "partial"), (0, "failure"), ("25%", "partial"), ("24.9%", "failure")]
)
def test_max_dead_letters(project, limit, status):
    result = project.run(READ, PARSE, VALIDATE | {"max_dead_letters": limit}, *DELIVER)
    assert result.status == status
    assert len(letters(result)) == 1
    assert bool(project.delivered()) == (status == "partial")


@pytest.mark.parametrize(("tolerated", "status", "later"), [(True, "partial", "ok"), (False, "failure", "skipped")])
def test_a_failure_aborts_the_run_unless_it_is_tolerated(project, tolerated, status, later):
    result = project.run(
        {"name": "gone", "action": "read", "from": "gone", "continue_on_error": tolerated}, PARSE, READ
    )
    assert result.status == status
    assert statuses(result) == {"gone": "error", "parse": "skipped", "read": later}


def test_a_disabled_step_takes_its_readers_with_it(project):
    project.define(READ | {"name": "off", "enabled": "{{wanted}}"}, PARSE, READ, params={"wanted": False})
    assert statuses(project.run()) == {"read": "ok"}
    assert project.run(params={"wanted": "true"}).steps_ok == 3


def test_retry_tries_again_with_a_doubling_pause(project, monkeypatch):
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 2:
            project.write("late/a.csv", "x")

    monkeypatch.setattr("time.sleep", pause)
    report = step(project.run({"action": "read", "from": "late", "retry": {"attempts": 4, "delay": "500ms"}}), "read")
    assert report.status == "ok"
    assert pauses == [0.5, 1]
    assert len(report.warnings) == 2


def test_several_inputs_come_one_after_the_other_and_must_agree(project):
    def run(second):
        other = READ | {"name": "read2", "files": {"b.csv": second}}, PARSE | {"name": "parse2"}
        return project.run(READ, PARSE, *other, VALIDATE | {"depends": ["parse2", "parse"]})

    assert run("d;n\n2026-01-09;9\n").records("validate")["n"].to_list() == [9, 1, 3, 4]
    assert "only `parse2` has m (String); only `parse` has n (String)" in step(run("d;m\n1;2\n"), "validate").error


class Leaky(Step):
    action: Literal["leaky"] = "leaky"
    takes, gives = Kind.ROWS, Kind.ROWS

    def run(self, records, context):
        return Outcome(records.head(3))


def test_a_step_that_loses_a_record_fails(project):
    steps = [Read(name="read", files=READ["files"]), Parse(name="parse", format="csv"), Leaky(name="leaky")]
    result = project.run(pipeline=Pipeline(name="p", steps=steps))
    assert step(result, "leaky").error.startswith("the records do not balance: 4 in, but 3 out")


class Picking(Leaky):
    rows: list[int]

    def run(self, records, context):
        return Outcome(records[self.rows], filtered=records.height - len(self.rows))


@pytest.mark.parametrize(("rows", "status"), [([0, 0, 2, 3], "error"), ([1, 1], "error"), ([3, 1], "ok")])
def test_the_balance_is_by_identity(project, rows, status):
    steps = [Read(name="read", files=READ["files"]), Parse(name="parse", format="csv"), Picking(name="p", rows=rows)]
    assert step(project.run(pipeline=Pipeline(name="p", steps=steps)), "p").status == status


class Without(NamedInputs):
    action: Literal["without"] = "without"
    table: str
    takes, gives, named_inputs = Kind.ROWS, Kind.ROWS, frozenset({"table"})

    def run(self, records, context):
        kept = records.join(context.named_input(self.table), on="id", how="anti")
        return Outcome(kept, filtered=records.height - kept.height)


def test_a_named_input_is_made_first_and_is_not_part_of_the_balance(project):
    def source(name, text):
        return [Read(name=f"{name}_file", files={"a.csv": text}, depends="none"), Parse(name=name, format="csv")]

    steps = [*source("rows", "id,n\n1,1\n2,2\n"), Without(name="w", table="gone"), *source("gone", "id,n\n2,0\n3,0\n")]
    for only in (None, ["w"]):
        result = project.run(pipeline=Pipeline(name="p", steps=steps), only=only)
        assert result.records("w")["id"].to_list() == ["1"]
        assert step(result, "w").records_in == 2
    with pytest.raises(ValueError, match="unknown step `gone`"):
        Pipeline(name="p", steps=steps[:3])


def test_one_cause_is_said_once_and_a_wholly_refused_file_is_named(project):
    files = {
        "a.csv": "n;d\n" + "".join(f"{n};13/04/2026\n" for n in range(50)),
        "b.csv": "n;d\n1;2026-01-01\nx;2026-01-01\n",
    }
    report = step(project.run(READ | {"files": files}, PARSE, VALIDATE), "validate")
    assert report.files_refused == ["a.csv"]
    assert [reason.count for reason in report.reasons] == [50, 1]
    assert "set `format`" in report.reasons[0].cause
    assert report.reasons[0].examples == [f"a.csv, line {line}: '13/04/2026'" for line in (2, 3, 4)]


def test_a_long_value_is_cut_in_the_message_and_whole_in_the_record(project):
    [letter] = letters(project.run(READ | {"files": {"a.csv": f"n;d\n{'x' * 50_000};2026-01-01\n"}}, PARSE, VALIDATE))
    assert len(letter["message"]) < 200
    assert len(letter["record"]["n"]) == 50_000


def test_records_that_cannot_be_stored_stop_the_delivery(project, monkeypatch):
    save = RunFolder.save_records

    def full_disk(self, stream, *arguments):
        if stream == "validate":
            raise OSError(28, "No space left on device")
        save(self, stream, *arguments)

    monkeypatch.setattr(RunFolder, "save_records", full_disk)
    result = project.run(READ, PARSE, VALIDATE, *DELIVER)
    assert step(result, "validate").error == "could not store the records of `validate`: No space left on device"
    assert project.delivered() == {}


@pytest.mark.parametrize("lost", [KEY, ROW])
def test_records_that_lose_their_identity_fail_the_step(lost):
    merged = pl.DataFrame({ORIGIN: ["a", "a"], ROW: [1, 1], KEY: ["x", "y"]})
    check = IdentityCheck(merged)
    check.add_input(merged)
    with pytest.raises(StepError):
        check.add_output(merged.drop(lost))
        check.check()


def test_a_catch_with_nothing_caught_still_has_its_error_field(project):
    same = {"action": "transform", "each": "builtins:dict", "on_error": "catch"}
    errors = {"action": "serialize", "format": "csv", "columns": ["error"], "depends": "transform.catch"}
    assert project.parse("k,n\na,1\n", same, errors).status == "success"
