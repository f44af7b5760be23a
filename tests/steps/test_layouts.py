"""`parse` with `layouts`: one inbox, and each file read and typed as its sender writes it."""

import io
import json
import zipfile

import pytest
import yaml

from noeva_dagster.engine import memory
from tests.formats.workbooks import workbook
from tests.support import letters, refusal, step

READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "layouts": "layouts"}
CSV, WRITE = {"action": "serialize", "format": "csv"}, {"action": "write", "to": "out"}
EUROPEAN = {"type": "decimal", "decimal_mark": ",", "thousands_mark": "."}
GERMAN = {
    "parse": {
        "format": "csv",
        "encoding": "cp1252",
        "columns": {"day": "Tag", "text": "Empfänger", "amount": "Betrag"},
    },
    "fields": {"day": {"type": "date", "format": "%d.%m.%y"}, "text": "text", "amount": EUROPEAN},
}
AMERICAN = {
    "parse": {"format": "csv", "columns": {"day": "Posted", "text": "Payee", "out": "Debit", "in": "Credit"}},
    "fields": {
        "day": {"type": "date", "format": "%m/%d/%Y"},
        "text": "text",
        "amount": {"type": "decimal", "debit": "out", "credit": "in"},
    },
}


def layout(project, name, written):
    project.write(f"layouts/{name}.yaml", yaml.safe_dump(written, sort_keys=False, allow_unicode=True))


def german(project, name, *rows):
    project.write(f"in/{name}", "\n".join(["Tag;Empfänger;Betrag", *rows]).encode("cp1252"))


def american(project, name, *rows):
    project.write(f"in/{name}", "\n".join(["Posted,Payee,Debit,Credit", *rows]))


def delivered(project):
    (content,) = project.delivered().values()
    return content.splitlines()[1:]


@pytest.fixture(params=["whole", pytest.param("in batches", marks=pytest.mark.slow)])
def inbox(project, request, monkeypatch):
    if request.param == "in batches":
        monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**8)
    layout(project, "german", GERMAN)
    layout(project, "american", AMERICAN)
    project.define(READ, PARSE, CSV, WRITE, memory_limit="1GB" if request.param == "in batches" else None)
    return project


def test_each_file_is_typed_by_its_layout_and_keeps_its_place(inbox):
    german(inbox, "1.csv", "03.04.26;Bäcker;-3.000", "04.04.26;Lohn;1,5")
    american(inbox, "2.csv", "03/04/2026,Tea,3.00,")
    german(inbox, "3.csv", "05.04.26;Bus;-2")
    assert inbox.run().status == "success"
    assert delivered(inbox) == [
        "2026-04-03,Bäcker,-3000.00,german",
        "2026-04-04,Lohn,1.50,german",
        "2026-03-04,Tea,-3.00,american",
        "2026-04-05,Bus,-2.00,german",
    ]


@pytest.mark.slow
def test_a_file_waits_for_its_layout_which_changes_no_other(inbox):
    inbox.define(READ | {"only_new": True}, PARSE, CSV | {"file_name": "{{run_id}}.csv"}, WRITE)
    german(inbox, "1.csv", "03.04.26;Bäcker;-3.000")
    inbox.write("in/2.csv", "Posted,Payee,Sum\n2026-01-01,Rent,-9\n")
    (letter,) = letters(inbox.run())
    assert letter["file"] == "2.csv"
    assert letter["code"] == "unreadable_file"
    assert "the closest is `american`: the header lacks `Debit`, `Credit`" in letter["message"]
    before = delivered(inbox)
    columns = {"day": "Posted", "text": "Payee", "amount": "Sum"}
    fields = {"day": "date", "text": "text", "amount": "decimal"}
    layout(inbox, "plain", {"parse": {"format": "csv", "columns": columns}, "fields": fields})
    assert inbox.replay().status == "success"
    assert delivered(inbox) == [*before, "2026-01-01,Rent,-9.00,plain"]
    assert inbox.letters() == []


def test_two_that_fit_are_named_and_the_files_name_tells_them_apart(inbox):
    layout(inbox, "savings", GERMAN)
    german(inbox, "giro_17.csv", "03.04.26;Bus;-2")
    assert "the layouts `german` and `savings` each fit" in letters(inbox.run())[0]["message"]
    layout(inbox, "german", GERMAN | {"match": r"giro_(?P<account>\d+)"})
    layout(inbox, "savings", GERMAN | {"match": "^spar"})
    german(inbox, "other.csv", "03.04.26;Tram;-2")
    (letter,) = letters(inbox.run())
    assert delivered(inbox) == ["2026-04-03,Bus,-2.00,17,german"]
    assert "the closest is `german`: the file's name does not fit its `match`" in letter["message"]


def test_a_correction_is_typed_as_the_file_has_it(inbox):
    german(inbox, "1.csv", "03.04.26;Miete;viel", "04.04.26;Bus;-2;x", "05.04.26;Tee;-1")
    american(inbox, "2.csv", "03/04/2026,Tea,some,")
    inbox.run()
    rent, bus, tea = sorted(inbox.letters(), key=lambda letter: (letter["file"], letter["row"]))
    assert "amount" in inbox.fix(rent, amount="-3,000.50").stderr
    assert "change the layouts" in inbox.fix(rent, _layout="american").stderr
    fixes = inbox.fix(rent, amount="-3.000"), inbox.fix(bus, amount="-2,5"), inbox.fix(tea, out="3,000.00")
    assert [fix.exit_code for fix in fixes] == [0, 0, 0]
    result = inbox.replay()
    assert [row.split(",")[2] for row in delivered(inbox)] == ["-3000.00", "-2.50", "-1.00", "-3000.00"]
    assert result.status == "success"
    assert step(result, "parse").corrected == 3
    assert inbox.letters() == []


@pytest.mark.parametrize("name", ["parse", "renamed"])
@pytest.mark.slow
def test_corrections_follow_their_rows_into_a_file_sent_again(inbox, name):
    limit = {"action": "validate", "fields": {"text": "text", "amount": {"type": "decimal", "min": -100}}}
    rows = ["03.04.26;Miete;viel", "03.04.26;Miete;viel", "04.04.26;Auto;-9.000", "05.04.26;Müll;?"]
    german(inbox, "1.csv", *rows)
    inbox.run(READ, PARSE, limit, CSV, WRITE)
    first, second, car, junk = sorted(inbox.letters(), key=lambda letter: letter["row"])
    inbox.fix(first, amount="-1,5")
    inbox.fix(second, amount="-2,5")
    inbox.fix(car, amount="-90.00")
    inbox.command("dead-letters", "discard", ".", junk["id"])
    german(inbox, "1.csv", "01.04.26;Neu;7", *rows)
    result = inbox.run(READ, PARSE | {"name": name}, limit, CSV, WRITE)
    assert delivered(inbox) == ["Neu,7.00", "Miete,-1.50", "Miete,-2.50", "Auto,-90.00"]
    assert result.status == "success"
    assert step(result, name).records_in == 5
    assert step(result, name).discarded == 1


def test_no_file_and_no_row_still_give_the_fields(inbox):
    (inbox.path / "in").mkdir()
    assert inbox.run().records("parse").columns[:4] == ["day", "text", "amount", "_layout"]
    german(inbox, "1.csv")
    result = inbox.run()
    assert result.status == "success"
    assert str(result.records("parse").schema["day"]) == "Date"


def test_formats_mix_also_in_one_archive(inbox):
    fields = {"day": "date", "text": "text", "amount": "decimal"}
    layout(inbox, "api", {"parse": {"format": "json", "records": "items"}, "fields": fields})
    layout(inbox, "book", {"parse": {"format": "xlsx", "constants": {"bank": "B"}}, "fields": fields})
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.json", json.dumps({"items": [{"day": "2026-01-01", "text": "Fee", "amount": 1.5}]}))
        archive.writestr("b.xlsx", workbook({"S": [["Day", "Text", "Amount"], ["2026-01-02", "Gas", 2.25]]}))
        archive.writestr("c.json", json.dumps({"items": [{"day": "2026-01-01", "text": "Fee"}]}))
        archive.writestr("d.pdf", "%PDF-1.7")
    inbox.write("in/all.zip", packed.getvalue())
    lacking, pdf = (letter["message"] for letter in letters(inbox.run()))
    assert delivered(inbox) == ["2026-01-01,Fee,1.50,,api", "2026-01-02,Gas,2.25,B,book"]
    assert "the closest is `api`: no record has `amount`" in lacking
    assert "PDF" in pdf


def test_fields_of_the_file_pass_on(project):
    layout(project, "german", GERMAN)
    german(project, "7.csv", "03.04.26;Bus;-2")
    project.run(READ | {"match": r"(?P<account>\d+)"}, PARSE, CSV, WRITE)
    assert delivered(project) == ["2026-04-03,Bus,-2.00,7,german"]


def test_an_empty_folder_keeps_every_file_waiting(project):
    (project.path / "layouts").mkdir()
    german(project, "1.csv", "03.04.26;Bus;-2")
    project.write("layouts/README.md", "One file a bank.")
    assert "inspect --layout" in project.command("run", project.define(READ, PARSE)).stderr


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"parse": {"format": "csv"}}, "new.yaml:1: fields: `fields` is required"),
        (GERMAN | {"feilds": {}}, "did you mean `fields`"),
        (GERMAN | {"fields": {"amuont": "decimal"}}, "fields.amuont: `amuont` is none of the `columns`"),
        (GERMAN | {"fields": {"day": "text"}}, "is text here, but a date in the layout `german`"),
        (GERMAN | {"fields": {"amount": {"type": "decimal", "scale": 3}}}, "`scale: 3` here"),
        (GERMAN | {"match": "(?P<day>.*)"}, "`day` is already in use"),
        ({"parse": {"format": "csv", "header": False}, "fields": {"text": "text"}}, "give the layout a `match`"),
        ({"parse": {"format": "json", "delimiter": ";"}, "fields": {"text": "text"}}, "does not apply"),
    ],
)
def test_a_mistake_in_a_layout_is_found_on_loading(project, written, message):
    layout(project, "german", GERMAN)
    layout(project, "new", written)
    assert message in refusal(project, READ, PARSE)


def test_the_step_takes_no_option_of_a_layout(project):
    assert "no such folder" in refusal(project, READ, PARSE)
    assert "belongs under `parse` in each layout" in refusal(project, READ, PARSE | {"encoding": "cp1252"})
    assert "`format` is required" in refusal(project, READ, {"action": "parse"})


@pytest.mark.slow
def test_layouts_are_part_of_the_plan(project):
    layout(project, "german", GERMAN)
    german(project, "1.csv")
    project.define(READ, PARSE, version="1")
    assert project.command("plan", ".", "--lock").exit_code == 0
    layout(project, "german", GERMAN | {"description": "The savings bank"})
    assert project.command("check", ".").exit_code == 0
    layout(project, "german", GERMAN | {"match": "giro"})
    assert 'german.match: not set -> "giro"' in project.command("check", ".").stderr


@pytest.mark.slow
def test_layouts_are_sealed(project):
    layout(project, "german", GERMAN)
    german(project, "1.csv", "03.04.26;Bus;-2")
    project.define(READ, PARSE, CSV, WRITE)
    project.command("vault", "init")
    project.command("seal", "pipeline.yaml")
    layout(project, "german", AMERICAN)
    project.run(pipeline="pipeline.yaml.age")
    assert delivered(project) == ["2026-04-03,Bus,-2.00,german"]


def test_an_empty_file_is_not_said_to_be_close_to_a_layout(inbox):
    inbox.write("in/a.csv", "")
    assert [letter["message"] for letter in letters(inbox.run())] == ["the file is empty"]


@pytest.mark.slow
def test_many_small_files_keep_their_order_around_odd_and_large_ones(inbox):
    for number in range(10, 30):
        american(inbox, f"{number}.csv", f"01/{number}/2026,Rent,9,")
    german(inbox, "15.csv", "15.01.26;Bäcker;-1")
    american(inbox, "20.csv", *["01/20/2026,Rent,9,"] * 3000)
    for number in range(4):
        inbox.write(f"in/unknown{number}.csv", f"a,b\n1,{number}\n")
    assert [letter["file"] for letter in letters(inbox.run())] == [f"unknown{number}.csv" for number in range(4)]
    assert [int(row[8:10]) for row in delivered(inbox)] == [*range(10, 20), *[20] * 3000, *range(21, 30)]


def test_layouts_that_clash_are_refused_on_loading(inbox):
    inbox.write("layouts/german.yml", (inbox.path / "layouts/german.yaml").read_text())
    assert "gives a layout the name `german` too" in refusal(inbox, READ, PARSE)
    layout(inbox, "aaa", {"parse": {"format": "csv"}, "fields": {"_layout": "text"}})
    assert "the field name `_layout` is reserved" in refusal(inbox, READ, PARSE)


@pytest.mark.parametrize(
    ("parse", "match", "content", "option"),
    [
        ({"format": "csv", "constants": {"currency": "EUR"}}, "a", "id,Currency\n1,USD\n", "constants"),
        ({"format": "csv", "preamble": {"currency": "^In (.+)"}}, "a", "In EUR\nid,currency\n1,USD\n", "preamble"),
        ({"format": "csv", "facts": {"currency": "^In (.+)"}}, "a", "id,currency\n1,USD\nIn EUR\n", "facts"),
        ({"format": "csv"}, "(?P<currency>EUR)", "id,currency\n1,USD\n", "match"),
        ({"format": "json"}, "(?P<currency>EUR)", '[{"id": 1, "currency": "USD"}]', "match"),
        ({"format": "xml", "records": "p"}, "(?P<currency>EUR)", "<a><p currency='USD'><id>1</id></p></a>", "match"),
    ],
)
@pytest.mark.slow
def test_a_layout_without_columns_replaces_no_field_of_the_file(project, parse, match, content, option):
    fields = {"id": "text", "currency": "text"}
    project.write("in/a-EUR", content)
    layout(project, "shop", {"parse": parse, "match": match, "fields": fields})
    (letter,) = letters(project.run(READ, PARSE))
    assert f"has its own `currency`, which `{option}` would replace" in letter["message"]

    layout(project, "shop", {"parse": parse | {"columns": ["id"]}, "match": match, "fields": fields})
    assert project.run().records("parse").select("id", "currency").rows() == [("1", "EUR")]
