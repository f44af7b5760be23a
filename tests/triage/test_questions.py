"""Questions and their answers, shown with a step that doubts every negative amount."""

import csv
import json

import pytest

from tests.support import refusal

DOUBTING = """
import polars as pl
from noeva_dagster import Kind, Outcome
from noeva_dagster.engine.protocols import Asking
from noeva_dagster.model.questions import Question

CHOICES = {"keep": "delivers it", "turn": "turns its sign"}

class Doubting(Asking):
    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    questions = {"negative": CHOICES}

    def run(self, records, context):
        passed, refused = [records.clear()], []
        for at, record in enumerate(records.to_dicts()):
            question = Question("negative", record["id"], "it is negative", f"{record['id']} is negative", CHOICES)
            choice = context.answers.to(question, record) if record["amount"].startswith("-") else "keep"
            if choice is None:
                refused.append(question.as_refused(records[at]))
            elif choice == "turn":
                passed.append(records[at].with_columns(pl.col("amount").str.strip_prefix("-")))
            else:
                passed.append(records[at])
        return Outcome(pl.concat(passed), refused)
"""
STEPS = [
    {"action": "read", "from": "in", "only_new": True},
    {"action": "parse", "format": "csv"},
    {"name": "doubting", "action": "doubting:Doubting"},
    {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"},
    {"action": "write", "to": "out"},
]


@pytest.fixture(autouse=True)
def inbox(project):
    project.write("doubting.py", DOUBTING)
    project.write("in/a.csv", "id,amount\na,1\nb,-2\n")


@pytest.fixture
def question(project):
    assert project.run(*STEPS).status == "partial"
    (letter,) = project.letters()
    return letter


def test_a_question_lists_its_choices_and_holds_its_record(project, question):
    assert question["choices"] == ["keep", "turn"]
    assert "`turn` turns its sign" in question["message"]
    assert project.delivered() == {"a.csv": "id,amount\na,1\n"}


def test_a_replay_acts_on_the_answer(project, question):
    assert project.answer(question, "turn").exit_code == 0
    assert [letter["id"] for letter in project.letters("--state=answered")] == [question["id"]]
    assert project.replay().status == "success"
    assert project.delivered() == {"a.csv": "id,amount\na,1\nb,2\n"}
    assert project.letters("--state=answered") == []


@pytest.mark.slow
def test_an_answer_can_be_undone_and_given_anew(project, question):
    project.answer(question, "turn")
    project.replay()
    assert project.command("dead-letters", "reopen", ".", question["id"]).exit_code == 0
    (again,) = project.letters()
    assert again["choices"] == ["keep", "turn"]
    project.answer(again, "keep")
    project.replay()
    assert project.delivered() == {"a.csv": "id,amount\na,1\nb,-2\n"}
    history = project.command("dead-letters", "history", ".", "--format=jsonl").stdout.splitlines()
    assert [json.loads(entry)["state"] for entry in history] == ["answered", "reopened", "answered"]


def test_only_one_of_its_choices_settles_a_question(project, question):
    assert "did you mean `turn`" in project.answer(question, "tunr").stderr
    assert "it is a question" in project.fix(question, amount="2").stderr
    assert "it is a question" in project.command("dead-letters", "discard", ".", question["id"]).stderr
    assert len(project.letters()) == 1


@pytest.mark.slow
def test_a_sheet_takes_answers(project, question):
    project.command("dead-letters", "list", ".", "-o", "sheet.csv")
    with (project.path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    with (project.path / "sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, (row | {"your answer": "Turn"}).values()])
    assert "Answered 1" in project.command("dead-letters", "fix", ".", "--from", "sheet.csv").stderr
    project.replay()
    assert project.delivered() == {"a.csv": "id,amount\na,1\nb,2\n"}


def test_a_standing_answer_asks_nobody(project):
    assert project.run(*STEPS, answers={"negative": "turn"}).status == "success"
    assert project.delivered() == {"a.csv": "id,amount\na,1\nb,2\n"}


def test_a_standing_answer_is_checked_on_loading(project):
    assert "did you mean `negative`" in refusal(project, *STEPS, answers={"negativ": "turn"})
    assert "expected one of: keep, turn" in refusal(project, *STEPS, answers={"negative": "drop"})


def test_without_dead_letters_a_question_fails_the_run(project):
    assert "`answers` settles `negative`" in project.run(*STEPS, dead_letters=None).first_error
