"""`layouts: [builtin]`, with a small library that stands for each release."""

import io
from decimal import Decimal

import pytest
import yaml

from noeva_dagster import load_pipeline
from noeva_dagster.state.kept_layouts import LayoutText
from noeva_dagster.steps.parse import library
from tests.steps.test_layouts import CSV, READ, WRITE, layout
from tests.support import ROOT, letters, refusal

BUILTIN = {"action": "parse", "layouts": ["builtin"]}
BOTH = {"action": "parse", "layouts": ["builtin", "layouts"]}
ALDER = {
    "description": "Alder Bank",
    "parse": {"format": "csv", "columns": {"date": "Day", "amount": "Alder sum", "fee": "Fee"}},
    "fields": {"date": "date", "amount": "decimal", "fee": "decimal"},
    "set": {"amount": "amount - fee"},
}
TURNED = ALDER | {"set": {"amount": "0 - amount"}}
EXPORT = "Day,Alder sum,Fee,Kind\n2026-03-02,10,1,x\n"


def with_columns(written, **columns):
    return written | {"parse": {"format": "csv", "columns": written["parse"]["columns"] | columns}}


@pytest.fixture
def release(project, monkeypatch):
    def install(**layouts):
        texts = [LayoutText(name, yaml.safe_dump(written)) for name, written in layouts.items()]
        monkeypatch.setattr(library, "builtin_texts", lambda: texts)

    install(alder=ALDER)
    project.write("in/a.csv", EXPORT)
    project.define(READ, BUILTIN)
    return install


def amounts(result):
    return [int(amount) for amount in result.records("parse")["amount"]]


def test_rows_have_the_librarys_fields_and_no_others(project, release):
    rows = project.run().records("parse")
    assert rows.columns[: len(library.FIELDS) + 1] == [*library.FIELDS, "_layout"]
    assert "fee" not in rows.columns
    assert rows["amount"].to_list() == [Decimal(9)]


def test_an_own_layout_wins_though_it_names_fewer_columns(project, release):
    layout(project, "mine", {"parse": {"format": "csv", "columns": {"amount": "Fee"}}, "fields": {"amount": "decimal"}})
    assert amounts(project.run(READ, BOTH)) == [1]


def test_own_layouts_that_tie_do_not_give_way_to_the_library(project, release):
    layout(project, "one", TURNED)
    layout(project, "other", TURNED)
    assert "`one` and `other` each fit" in letters(project.run(READ, BOTH))[0]["message"]


def test_an_own_layout_replaces_the_one_of_its_name(project, release):
    layout(project, "alder", ALDER | {"match": "other"})
    assert "does not fit its `match`" in letters(project.run(READ, BOTH))[0]["message"]


def test_a_field_of_two_types_refuses_only_the_librarys_file(project, release):
    layout(project, "mine", {"parse": {"format": "csv"}, "fields": {"amount": "integer"}})
    project.write("in/b.csv", "amount,note\n7,x")
    result = project.run(READ, BOTH)
    assert amounts(result) == [7]
    assert "the built-in layout `alder` fits, but `amount` is a decimal" in letters(result)[0]["message"]


def test_a_near_miss_is_told_what_it_lacks(project, release):
    project.write("in/a.csv", "Day,Alder sum,Fees\n2026-03-02,10,1\n")
    assert "the closest is `alder`: the header lacks `Fee`" in letters(project.run())[0]["message"]


def test_a_new_release_reads_a_known_bank_as_before(project, release):
    project.run()
    release(alder=TURNED)
    project.write("in/b.csv", EXPORT.replace("10", "20"))
    assert amounts(project.run()) == [9, 19]


def test_a_new_layout_that_fits_better_gets_only_new_files(project, release):
    project.run()
    release(birch=with_columns(TURNED, kind="Kind"))
    project.write("in/b.csv", EXPORT.replace("10", "20"))
    assert amounts(project.run()) == [9, -20]


@pytest.mark.slow
def test_a_changed_export_is_read_by_the_new_release_beside_the_old_one(project, release):
    project.run()
    release(alder=with_columns(TURNED, amount="Total"))
    project.write("in/b.csv", EXPORT.replace("Alder sum", "Total"))
    assert amounts(project.run()) == [9, -10]
    release()
    assert amounts(project.run()) == [9, -10]


def test_files_that_are_read_together_are_known_too(project, release):
    for number in range(5):
        project.write(f"in/{number}.csv", EXPORT.replace("x", str(number)))
    project.run()
    release(birch=with_columns(TURNED, kind="Kind"))
    assert amounts(project.run()) == [9] * 6


def test_a_damaged_copy_stops_the_run_and_is_named(project, release):
    project.write(".noeva/store/layouts/p/parse.json", "[")
    assert "parse.json is damaged" in project.run().steps[1].error


@pytest.mark.slow
def test_a_dry_run_keeps_no_copy(project, release):
    assert project.command("run", ".", "--dry-run").exit_code == 0
    assert not (project.path / ".noeva/store/layouts").exists()


def test_a_new_release_leaves_a_plan_lock_valid(project, release):
    project.define(READ, BUILTIN, version="1")
    project.command("plan", ".", "--lock")
    release(alder=TURNED, birch=ALDER)
    assert project.command("check", ".").exit_code == 0


@pytest.mark.slow
def test_a_fix_is_checked_by_the_built_in_layout(project, release):
    project.write("in/a.csv", EXPORT.replace("10", "ten"))
    project.run(READ, BUILTIN, CSV, WRITE)
    (letter,) = project.letters()
    assert "not a number" in project.fix(letter, amount="nine").stderr
    project.fix(letter, amount="9")
    assert amounts(project.replay()) == [8]


def test_one_folder_stays_a_text_in_the_plan(project):
    layout(project, "alder", ALDER)
    pipeline = load_pipeline(project.define(READ, {"action": "parse", "layouts": "layouts"}))
    assert pipeline.steps[1].plan(project.path)["layouts"] == "layouts"


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ("builtin", "for the library, write `[builtin]`"),
        ([], "expected a folder"),
        (["builtin", "x"], "no such folder"),
    ],
)
def test_a_mistake_in_the_option_is_found_on_loading(project, layouts, message):
    assert message in refusal(project, READ, {"action": "parse", "layouts": layouts})


def test_the_command_lists_the_library_and_prints_a_layout(project, release):
    assert project.command("layouts").stdout == "alder  Alder Bank\n"
    assert yaml.safe_load(project.command("layouts", "alder").stdout) == ALDER
    assert "did you mean `alder`" in project.command("layouts", "aldre").stderr


def test_only_layouts_that_may_fit_are_loaded():
    assert library.FileStart(io.BytesIO(EXPORT.encode())).candidates(library.builtin_texts()) == []


@pytest.mark.parametrize("name", [layout.name for layout in library.builtin_texts()])
def test_each_banks_sample_is_found_by_its_first_bytes(name):
    _, _, export = (ROOT / f"tests/layouts/{name}.csv").read_bytes().partition(b"\n")
    layout = library.fitting_builtin(io.BytesIO(export), "export.csv").layout
    assert layout.name == name
    assert layout.schema.items() <= library.FIELDS.items()
