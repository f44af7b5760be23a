import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from noeva_dagster.model.records import visible
from noeva_dagster.state import run_folder
from noeva_dagster.state.home import Home
from tests.damage import either_damage
from tests.support import Project, program, step

READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}
VALIDATE = {"action": "validate", "fields": {"id": "text", "amount": "integer"}}
SORT = {"action": "sort", "by": "amount", "max_records": 100}
FILES = {"action": "serialize", "format": "csv", "group_by": "id", "file_name": "{{id}}.csv"}
WRITE = {"action": "write", "to": "out", "max_shrink": "off"}
STEPS = READ, PARSE, VALIDATE, SORT, FILES, WRITE
PURE = ["parse", "validate", "sort", "serialize"]
DELIVERED = {"x.csv": "id,amount\nx,1\nx,3\n", "y.csv": "id,amount\ny,2\n"}


@pytest.fixture
def project(project):
    project.write("in/a.csv", "id,amount\nx,3\ny,bad\nx,1,ragged\n")
    project.write("in/b.csv", "id,amount\ny,2\nx,1\n")
    return project


def reused(result):
    assert result.status != "failure", result.first_error
    return [report.name for report in result.steps if report.reused]


def counts(result):
    return [report.model_dump(exclude={"reused", "elapsed_ms", "started_at"}) for report in result.steps]


def refusals(project):
    return sorted(
        (each["step"], each["file"], each["line"] or 0, each["id"], each["message"]) for each in project.letters()
    )


@pytest.mark.parametrize("memory_limit", [None, "1GB"])
def test_with_nothing_changed_only_reading_and_delivering_are_done_again(project, memory_limit):
    first, letters = project.run(*STEPS, memory_limit=memory_limit), refusals(project)
    for _ in range(2):
        again = project.run()
        assert reused(first) == []
        assert reused(again) == PURE
        assert again.status == "partial"
        assert counts(again)[1:-1] == counts(first)[1:-1]
        assert project.delivered() == DELIVERED
        assert refusals(project) == letters
        assert again.refused().height == 2


def test_a_changed_or_deleted_destination_file_is_delivered_again(project):
    project.run(*STEPS)
    project.write("out/x.csv", DELIVERED["x.csv"].replace("3", "4"))
    (project.path / "out/y.csv").unlink()
    assert reused(project.run()) == PURE
    assert project.delivered() == DELIVERED


@pytest.mark.slow
def test_the_command_says_what_was_reused_and_can_be_told_not_to(project):
    project.run(*STEPS)
    summary = json.loads(project.noeva("run", ".").stdout)
    assert [each["name"] for each in summary["steps"] if each.get("reused")] == PURE
    assert "reused" not in project.noeva("run", ".", "--no-cache").stdout


def test_a_changed_option_or_param_reaches_its_step_and_the_later_ones(project):
    sort = SORT | {"by": "{{by}}"}
    project.run(READ, PARSE, VALIDATE, sort, FILES, WRITE, defaults={"by": "amount", "other": 1})
    assert reused(project.run(params={"other": 2})) == PURE
    assert reused(project.run(params={"by": "-amount"})) == ["parse", "validate"]
    assert project.delivered()["x.csv"] == "id,amount\nx,3\nx,1\n"


def test_a_changed_file_beside_the_definition_counts_as_a_changed_option(project):
    steps = READ, PARSE, VALIDATE, {"action": "rules", "rules_file": "rules.json"}
    for limit, kept in ((1, [3, 2]), (2, [3])):
        project.write("rules.json", json.dumps([{"filter": {">": [{"var": "amount"}, limit]}}]))
        assert project.run(*steps).records("rules")["amount"].to_list() == kept


def test_an_option_that_is_given_its_default_in_a_layout_counts_as_changed(project):
    project.write("xml/a.xml", '<?xml version="1.0" encoding="cp1252"?><r><i><n>é</n></i></r>')
    steps = READ | {"from": "xml"}, {"action": "parse", "layouts": "layouts"}
    for more, names in (("", ["Ã©"]), (", encoding: utf-8", ["é"])):
        project.write("layouts/a.yaml", f"parse: {{format: xml, records: i{more}}}\nfields: {{n: text}}\nmatch: a")
        assert project.run(*steps).records("parse")["n"].to_list() == names


def test_a_changed_table_is_looked_up_again(project):
    table = READ | {"name": "table_file", "from": "table", "depends": "none"}, PARSE | {"name": "names"}
    lookup = {"action": "lookup", "table": "names", "match": "id", "take": "name"}
    for name, expected in (("X", []), ("X", ["parse", "names", "lookup"]), ("Z", ["parse"])):
        project.write("table/t.csv", f"id,name\nx,{name}\ny,Y\n")
        result = project.run(READ, PARSE, lookup, *table)
        assert sorted(reused(result)) == sorted(expected)
        assert result.records("lookup")["name"][0] == name


def test_a_fix_and_taking_it_back_are_not_missed(project):
    project.run(*STEPS)
    letter = next(each for each in project.letters() if each["step"] == "validate")
    project.fix(letter, amount=7)
    for _ in range(2):
        again = project.run()
        assert project.delivered()["y.csv"] == "id,amount\ny,2\ny,7\n"
    assert reused(again) == PURE
    assert step(again, "validate").corrected == 1
    assert project.command("dead-letters", "reopen", ".", letter["id"]).exit_code == 0
    project.run()
    assert project.delivered() == DELIVERED


def test_users_code_and_what_follows_it_always_run(project):
    project.write("mine.py", "import pydantic\nclass Row(pydantic.BaseModel):\n    id: str\n    amount: int\n")
    by_model = {"action": "validate", "model": "mine:Row"}
    for between in (by_model, program("echo >> $0; echo {}", str(project.path / "calls"))):
        project.run(READ, PARSE, between, SORT)
        assert reused(project.run()) == ["parse"]
    assert (project.path / "calls").read_text() == "\n" * 8


def test_files_named_by_their_run_are_made_again(project):
    project.run(READ, PARSE, VALIDATE, {"action": "serialize", "format": "csv", "file_name": "{{run_id}}.csv"}, WRITE)
    assert reused(project.run()) == ["parse", "validate"]
    assert len(project.delivered()) == 2


def test_a_reused_result_outlives_the_run_that_made_it(project):
    first = project.run(*STEPS)
    project.run()
    shutil.rmtree(Home.of(project.path).run_folder("p", first.run_id).path)
    shutil.rmtree(project.path / "out")
    third = project.run()
    assert reused(third) == PURE
    assert project.delivered() == DELIVERED
    assert third.records("sort").height == 3


@pytest.mark.parametrize(
    "ending", ["parse.parquet", "validate.parquet", "sort.preview.parquet", "reuse.note.json", ".zpack"]
)
def test_a_store_that_was_cut_short_is_not_reused(project, ending):
    project.run(*STEPS)
    damaged = list((project.path / ".noeva/store").rglob(f"*{ending}"))
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-9])
    shutil.rmtree(project.path / "out")
    assert damaged and reused(project.run()) != PURE
    assert project.delivered() == DELIVERED


def test_a_pack_with_a_changed_byte_is_made_anew(project):
    project.run(*STEPS)
    (pack,) = (project.path / ".noeva/store").rglob("*.zpack")
    pack.write_bytes(pack.read_bytes().replace(b"x,3", b"x,9"))
    shutil.rmtree(project.path / "out")
    assert reused(project.run()) == PURE[:-1]
    assert project.delivered() == DELIVERED


@either_damage
@pytest.mark.parametrize("has_new_file", [False, True])
@pytest.mark.parametrize("name", ["parse.parquet", "parse.dead.parquet", "parse.json", "validate.layout"])
@pytest.mark.slow
def test_a_damaged_result_is_worked_out_again(project, name, has_new_file, damage):
    project.run(*STEPS)
    letters = refusals(project)
    (path,) = project.path.glob(f".noeva/store/runs/p/*/{name}")
    damage(path)
    if has_new_file:
        project.write("in/c.csv", "id,amount\n")
    result = project.run()
    report = step(result, name.partition(".")[0])
    assert result.status == "partial"
    assert report.reused is None
    assert project.delivered() == DELIVERED
    assert refusals(project) == letters


def test_with_one_more_file_nothing_is_reused(project):
    project.run(*STEPS)
    project.write("in/ab.csv", "id,amount\nx,2\n")
    result = project.run()
    assert reused(result) == []
    assert result.records("parse")["_file"].to_list() == ["a.csv", "a.csv", "ab.csv", "b.csv", "b.csv"]
    assert step(result, "parse").records_in == 6
    assert result.refused().height == 2


LINES = st.lists(st.sampled_from(["x,1", "y,2", "x,bad", "x,1,ragged", "", "total,9", "id,amount"]), max_size=4)
HEADERS = st.sampled_from(["id,amount"] * 6 + ["amount,id", "id,amount,more", "", "id,id"])
CONTENTS = st.builds(lambda header, lines: "\n".join([header, *lines, ""]), HEADERS, LINES)
INBOXES = st.dictionaries(st.sampled_from("abcdef"), CONTENTS | st.none(), min_size=1, max_size=3)
OPTIONS = st.sampled_from([{}, {"columns": ["id", "amount"]}, {"skip": [{"line": "^total"}]}])


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("HISTORIES", settings().max_examples // 4)), phases=[Phase.generate])
@given(
    options=OPTIONS, first=st.lists(CONTENTS, min_size=2, max_size=6), changes=st.lists(INBOXES, min_size=1, max_size=3)
)
def test_files_that_come_change_and_go_give_what_working_all_out_would(project, options, first, changes):
    def seen(twin, no_cache):
        result = twin.run(READ, PARSE | options, VALIDATE, FILES, WRITE, request={"no_cache": no_cache})
        if result.status == "failure":
            return [result.first_error]
        rows = visible(result.records("parse"))
        return [*counts(result)[:-1], rows.columns, rows.rows(), twin.delivered(), refusals(twin)]

    twins = [Project(Path(tempfile.mkdtemp(dir=project.path))) for _ in range(2)]
    for change in [dict(zip("abcdef", first, strict=False)), *changes]:
        for twin in twins:
            for name, content in change.items():
                path = twin.write(f"in/{name}.csv", content or "")
                content or path.unlink()
        assert seen(twins[0], no_cache=False) == seen(twins[1], no_cache=True)


def test_numbers_that_are_stored_as_differences_come_back_whole(project, monkeypatch):
    def stored():
        result = project.run(*STEPS, request={"no_cache": True})
        folder = Home.of(project.path).run_folder("p", result.run_id)
        frames = [*map(folder.records, PURE[:3]), folder.scan("parse").filter(id="x").collect()]
        return folder.stored_schema("parse").names(), [(rows.schema, rows.rows()) for rows in frames]

    _, usual = stored()
    monkeypatch.setattr(run_folder, "_LONG", 1)
    names, again = stored()
    assert "noeva.difference._line" in names and again == usual
