import json
import shutil
from decimal import Decimal

import pytest

from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import corrections
from tests.support import HEADER, Project, program, step

RIGHT = HEADER + "A;2026-01-02;one;1.00\nA;2026-01-02;two;2.00\nB;2026-01-01;three;3.00\nA;2026-01-02;four;4.00\n"


@pytest.fixture
def right(tmp_path_factory):
    """What correct input gives."""
    other = Project(tmp_path_factory.mktemp("right")).sample(a=RIGHT)
    other.run()
    return other.delivered()


def run_with_wrong_row(project, wrong):
    """Runs the sample with `wrong` in place of the end of its second row, and returns the run and its dead letter."""
    first = project.sample(a=RIGHT.replace("two;2.00", wrong)).run()
    (letter,) = project.letters()
    return first, letter


@pytest.mark.parametrize(
    ("wrong", "values"),
    [
        ("two;n.d.", {"importo": "2,00"}),
        ("two", {"importo": "2"}),
        ("t;w;o;2.00", {"descrizione": "two", "importo": "2.00"}),
    ],
)
def test_a_fixed_record_is_replayed_into_its_place_after_the_source_has_gone(project, right, wrong, values):
    first, letter = run_with_wrong_row(project, wrong)
    shutil.rmtree("estratti")

    assert project.fix(letter, **values).exit_code == 0
    assert project.letters() == []
    assert project.letters("--state", "fixed")[0]["id"] == letter["id"]
    replayed = project.replay()

    assert replayed.status == "success"
    assert replayed.records_from == first.run_id
    assert project.delivered() == right
    assert step(replayed, letter["step"]).corrected == 1
    assert project.letters("--run", first.run_id)[0]["state"] == "resolved"
    assert replayed.records("movimenti")["importo"].sum() == Decimal(10)
    assert wrong.encode() in project.stored_bytes(".noeva/store/files")


def test_a_correction_is_recorded_with_who_when_old_and_new(project):
    _, letter = run_with_wrong_row(project, "two;n.d.")
    project.fix(letter, importo="2")
    (said,) = Home.of(project.path).operations.find(corrections)
    assert said["changes"] == {"importo": {"old": "n.d.", "new": "2"}}
    assert said["who"]
    assert said["at"]


@pytest.mark.parametrize(
    ("wrong", "values", "message"),
    [
        ("two;n.d.", {"importo": "1.005"}, "importo"),
        ("two;n.d.", {"descrizione": "still wrong"}, "importo"),
        ("two;n.d.", {"inporto": "2"}, "did you mean `importo`"),
        ("two", {"importo": "x"}, "importo"),
    ],
)
def test_a_correction_that_breaks_the_contract_is_not_recorded(project, wrong, values, message):
    _, letter = run_with_wrong_row(project, wrong)
    answer = project.fix(letter, **values)
    assert answer.exit_code == 1
    assert message in answer.stderr
    assert len(project.letters()) == 1


@pytest.mark.slow
def test_a_correction_holds_when_its_file_is_read_or_sent_again_but_not_for_another(project, right):
    _, letter = run_with_wrong_row(project, "two;n.d.")
    project.fix(letter, importo="2")
    assert project.run().status == "success"
    assert project.delivered() == right
    assert project.sample(a=RIGHT.replace("2.00", "n.d.") + "C;2026-01-01;new;5\n").run().dead_letters == 0
    assert project.sample(b=RIGHT.replace("2.00", "n.d.")).run().dead_letters == 1


@pytest.mark.parametrize("wrong", ["two;n.d.", "two"])
def test_a_discarded_record_counts_as_filtered(project, wrong):
    first, letter = run_with_wrong_row(project, wrong)
    project.command("dead-letters", "discard", ".", letter["id"])
    again = project.run()
    report = step(again, letter["step"])
    assert again.status == "success"
    assert report.records_in == 4
    assert report.filtered == 1
    assert report.discarded == 1
    assert again.records("ordina")["descrizione"].to_list() == ["one", "four", "three"]
    assert project.letters() == []
    assert project.letters("--run", first.run_id)[0]["state"] == "discarded"


@pytest.mark.slow
def test_a_fixed_record_is_resolved_only_once_it_is_delivered(project):
    first, letter = run_with_wrong_row(project, "two;n.d.")
    project.fix(letter, importo="2")
    shutil.rmtree("out")
    project.write("out", "in the way")
    assert project.replay().status == "failure"
    assert project.letters("--run", first.run_id)[0]["state"] == "fixed"


@pytest.mark.slow
def test_a_refused_file_cannot_be_fixed_and_is_mended_by_a_new_definition(project):
    first = project.sample(a=(HEADER + "A;2026-01-01;caffè;1\n").encode("cp1252")).run()
    assert "change the definition and replay" in project.fix(project.letters()[0], importo="1").stderr
    shutil.rmtree("estratti")
    definition = project.path / "pipeline.yaml"
    definition.write_text(definition.read_text().replace("    columns: [", "    encoding: cp1252\n    columns: ["))

    assert project.replay().status == "success"
    assert "caffè" in project.delivered()["movimenti-A.csv"]
    assert project.letters("--run", first.run_id)[0]["state"] == "resolved"


def test_a_typed_field_is_corrected_for_a_later_step(project):
    divide = {"action": "rules", "rules": [{"transform": {"share": {"/": [6, {"var": "n"}]}}}]}
    project.parse("n,m\n2,a\n0,b\n", {"action": "validate", "fields": {"n": "integer"}}, divide)
    assert project.fix(project.letters()[0], n="many").exit_code == 1
    assert project.fix(project.letters()[0], n="3").exit_code == 0
    assert project.replay().records("rules").select("n", "share").rows() == [(2, 3), (3, 2)]


@pytest.mark.slow
def test_a_replay_launches_only_the_records_that_had_not_succeeded(project):
    script = 'echo "$1" >> "$0/launched"; test "$1" != bad && echo "$1" > "uscita/$1" && echo {}'
    launch = program(script, str(project.path), record_args=["{{word}}"])
    project.parse("word,n\na,1\nbad,2\nc,3\n", launch, {"action": "write", "to": "out"})
    project.fix(project.letters()[0], word="b")

    assert project.replay().status == "success"
    assert (project.path / "launched").read_text().split() == ["a", "bad", "c", "b"]
    assert project.delivered() == {name: f"{name}\n" for name in "abc"}

    definition = project.path / "pipeline.yaml"
    definition.write_text(definition.read_text().replace("60000", "50000"))
    project.replay()
    assert len((project.path / "launched").read_text().split()) == 7


@pytest.mark.slow
def test_the_whole_loop_from_the_command_line(project):
    project.sample().noeva("run", ".")
    project.fix(project.letters()[0], importo="45.00")
    replayed = project.noeva("replay", ".")
    assert replayed.returncode == 0
    assert json.loads(replayed.stdout)["steps"][2]["corrected"] == 1
    assert "Rimborso spese;45.00" in project.delivered()["movimenti-IT001.csv"]
    assert "2 files in, 2 out" in project.command("runs", ".").stdout


def test_a_short_listing_of_many_files_is_the_start_of_the_whole_one(project):
    project.sample(**dict.fromkeys("abcd", HEADER + "A;2026-01-01;x;?\n")).run()
    assert project.letters("--limit=2") == project.letters()[:2]
