"""What is made from a file or a row stays on its branch."""

import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.triage.trace import trace
from tests.branches import BRANCHES, CHECK, DELIVER, PARSE, READ, country, decide, fix, meeting, passing, rows, send
from tests.support import program

pytestmark = pytest.mark.slow

COPIES = [{"name": name, "action": "write", "to": name, "depends": "read"} for name in ("one", "two")]
PARSE_BOTH = meeting(PARSE, "one", "two")
LAYOUT = "parse: {format: csv}\nfields: {id: text, amount: integer}\n"


def shown(project):
    """The rows in `out`, without the copies of the input."""
    return (project.path / "out/serialize.csv").read_text().splitlines()[1:]


@pytest.mark.parametrize(
    ("bad_row", "steps"),
    [
        pytest.param("b,oops", [PARSE_BOTH, CHECK], id="refused after the parser"),
        pytest.param("b,2,2", [PARSE_BOTH], id="refused by the parser"),
        pytest.param("b,oops", [meeting({"action": "parse", "layouts": "layouts"}, "one", "two")], id="by a layout"),
    ],
)
def test_a_file_that_comes_to_a_parser_by_two_branches(project, bad_row, steps):
    project.write("layouts/plain.yaml", LAYOUT)
    project.write("in/a.csv", f"id,amount\na,1\n{bad_row}\nc,3\n")
    project.run(READ, *COPIES, *steps, *DELIVER)
    first, second = project.letters()
    assert first["id"] != second["id"]

    fix(project, second, id="b", amount=5)
    project.replay()
    assert shown(project) == ["a,1", "c,3", "a,1", "b,5", "c,3"]
    assert [letter["id"] for letter in project.letters()] == [first["id"]]

    fix(project, first, id="b", amount=4)
    assert project.replay().status == "success"
    assert shown(project) == ["a,1", "b,4", "c,3", "a,1", "b,5", "c,3"]


def test_twin_rows_are_told_apart_on_each_branch_in_a_new_version(project):
    project.write("in/a.csv", "id,amount\nb,oops\nb,oops\n")
    project.run(READ, *COPIES, PARSE_BOTH, CHECK, *DELIVER)
    by_id = sorted(project.letters(), key=lambda letter: letter["id"])
    for letter in by_id:
        fix(project, letter, amount=by_id.index(letter))
    project.replay()
    amounts = shown(project)
    assert sorted(amounts) == ["b,0", "b,1", "b,2", "b,3"]

    project.write("in/a.csv", "id,amount\na,9\nb,oops\nb,oops\n")
    assert project.run().status == "success"
    assert shown(project) == ["a,9", *amounts[:2], "a,9", *amounts[2:]]


def test_an_unreadable_file_is_a_letter_on_each_branch(project):
    project.write("in/a.json", "{")
    project.run(READ, *COPIES, PARSE_BOTH | {"format": "json"})
    first, second = project.letters()
    decide(project, "discard", first)
    project.replay()
    assert [letter["id"] for letter in project.letters()] == [second["id"]]


def test_the_same_file_made_by_a_program_on_two_branches(project):
    send(project, "B,3,4,")
    making = program(r"printf 'id,amount\nx,oops\n'", stdout={"file": "made.csv"})
    project.run(*BRANCHES, meeting(making), PARSE | {"name": "made"}, CHECK, *DELIVER)
    first, second = project.letters()
    fix(project, second, amount=2)
    project.replay()
    assert rows(project) == ["x,2"]
    assert [letter["id"] for letter in project.letters()] == [first["id"]]

    (found,) = trace(load_pipeline(project.path / "pipeline.yaml"), {"sku": "B"}, None, 10)
    assert [stop.step for stop in found.stops].count("made") == 2


def test_a_replay_starts_no_program_again_when_its_records_gain_or_rename_a_branch(project):
    send(project, "B,3,4,")
    log = project.path / "launches"
    logging = program(f'echo "$1" >> {log}; echo {{}}', "sh", record_args=["{{id}}"])
    project.run(READ, PARSE, country("DE"), passing("both", "de"), logging)
    project.define(*BRANCHES, passing("both", ["de", "fr"]), logging)
    project.replay()
    france = country("FR", name="france", renamed_from="fr")
    project.define(READ, PARSE, country("DE"), france, passing("both", ["de", "france"]), logging)
    assert project.replay().status == "success"
    assert log.read_text().split() == ["DE", "FR"]


def test_rows_are_not_reused_for_a_file_that_now_comes_by_another_branch(project):
    project.write("in/a.csv", "id,amount\na,oops\n")
    ids = []
    for kept in ("one", "two"):
        script = f'test "${{1##*/}}" = {kept} && cat'
        picky = program(script, "sh", record_args=["{{destination}}"], stdin=True, stdout={"file": "made.csv"})
        project.run(READ, *COPIES, meeting(picky, "one", "two"), PARSE, CHECK)
        (letter,) = (each for each in project.letters() if each["step"] == "validate")
        ids.append(letter["id"])
    assert ids[0] != ids[1]
