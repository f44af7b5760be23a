"""What the mapping page makes of a definition, without a browser."""

import re

import pytest
import yaml

from noeva_dagster import load_pipeline
from tests.console.examples import NEW_BANK, OTHER_BANK
from tests.console.pages import BOOKS, SAMPLE, SHOP, Editor, once_ended, read
from tests.formats.workbooks import workbook
from tests.support import HEADER

MAPPING = f"{SAMPLE}/mapping"


def with_sample(console, base, content, name="bank.csv", **query):
    sha256 = console.post(f"{base}/mapping/sample", content=content).text
    return Editor(console, f"{base}/mapping", sample=f"{sha256} {name}", **query)


def definition(project):
    return (project.path / "pipeline.yaml").read_text()


def test_a_sealed_definition_is_neither_shown_nor_changed(project, console):
    project.sample().command("vault", "init")
    project.command("seal", "pipeline.yaml")
    for answer in (console.get(MAPPING), console.post(MAPPING, data={"seen": ""})):
        assert answer.status_code == 400
        assert "sealed" in answer.text


def test_the_mapping_sets_nothing_but_its_own_options(project, console):
    project.sample().run()
    before = definition(project)
    extra = {"options.layouts": "/", "fields.3.options.scale": "3", "fields.3.options.model": "os:system"}
    editor = Editor(console, MAPPING)
    assert editor.save(extra)
    assert definition(project) == before.replace("scale: 2", "scale: 3")
    assert "sample=" in editor.html


def test_a_step_that_shares_its_text_by_an_anchor_is_changed_alone(project, console):
    text = definition(project.sample()).replace("    fields:", "    fields: &shared")
    project.write("pipeline.yaml", text + "  - {name: again, action: validate, depends: righe, fields: *shared}\n")
    assert Editor(console, MAPPING).save({"fields.0.type": "integer"})
    steps = load_pipeline(".").graph.steps
    assert steps["movimenti"].fields["conto"].type == "integer"
    assert steps["again"].fields["conto"].type == "text"


@pytest.mark.slow
@pytest.mark.parametrize("step", ["products_rows", "prices_rows", "stock_rows", "types"])
def test_the_mapping_of_any_format_opens_with_its_rows_and_no_change(shop, console, step):
    shop.run()
    editor = Editor(console, f"{SHOP}/mapping", step=step).send()
    assert re.search("rows would pass, and 0 would be refused.*no change to save", editor.text)


@pytest.mark.slow
def test_each_layout_opens_with_its_own_sample_its_proof_and_no_change(books, console):
    books.run()
    for layout in (books.path / "layouts").iterdir():
        editor = Editor(console, f"{BOOKS}/mapping", layout=layout.stem).send()
        assert re.search("pass, and 0 would be refused.*It adds up.*no change to save", editor.text), layout


def test_the_offered_columns_follow_the_headers_line(project, console):
    project.sample()
    editor = with_sample(console, SAMPLE, "a;b;c\nconto;data;descrizione;importo\nA;2026-01-01;x;1\n")
    assert editor.choices("fields.0.column")[1:] == ["conto", "data", "descrizione", "importo"]
    assert editor.send({"options.header": "1"}).choices("fields.0.column")[2:5] == ["a", "b", "c"]


def test_a_list_of_columns_keeps_its_comments(project, console):
    listed = (
        "columns:\n      - conto  # the IBAN\n      # as booked\n      - data\n      - descrizione\n      - importo"
    )
    project.write(
        "pipeline.yaml", definition(project.sample()).replace("columns: [conto, data, descrizione, importo]", listed)
    )
    assert Editor(console, MAPPING).send(do="remove fields.2").save()
    assert listed.replace("      - descrizione\n", "") in definition(project)
    assert Editor(console, MAPPING).save({"fields.1.column": "Valuta"})
    assert "conto: conto  # the IBAN\n      # as booked\n      data: Valuta\n" in definition(project)


@pytest.mark.slow
def test_a_renamed_field_is_renamed_where_it_is_used(project, console):
    project.sample().run()
    before = project.delivered()
    editor = Editor(console, MAPPING).send({"fields.0.name": "account"})
    assert (
        "Renames “conto” to “account”.It is also renamed where it is used: in “ordina”, “componi_file”." in editor.text
    )
    assert editor.save()
    assert project.run().first_error is None
    assert project.delivered() == {name: text.replace("conto;", "account;") for name, text in before.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("step", "field"), [("prices_rows", "price"), ("products_rows", "title")])
def test_a_rename_reaches_rules_lookups_and_columns_and_leaves_the_result(shop, console, step, field):
    shop.run()
    feed = shop.run().records("google_file")["sha256"]
    marketplace = shop.delivered()["marketplace.csv"]

    editor = Editor(console, f"{SHOP}/mapping", step=step)
    assert editor.save({f"{editor.field(field)}.name": "other"}), editor.text

    assert shop.run().records("google_file")["sha256"].equals(feed)
    assert shop.delivered()["marketplace.csv"] == marketplace


@pytest.mark.slow
def test_a_rename_in_a_lookup_table_leaves_the_result(shop, console):
    shop.run()
    feed = shop.run().records("google_file")["sha256"]
    marketplace = shop.delivered()["marketplace.csv"]
    assert Editor(console, f"{SHOP}/mapping", step="types").press("+ keyword").press("+ product_type").save()

    editor = Editor(console, f"{SHOP}/mapping", step="types")
    assert editor.save({f"{editor.field('keyword')}.name": "other"}), editor.text

    assert shop.run().records("google_file")["sha256"].equals(feed)
    assert shop.delivered()["marketplace.csv"] == marketplace


@pytest.mark.slow
def test_a_rename_that_would_break_a_shared_key_is_refused(shop, console):
    shop.run()
    editor = Editor(console, f"{SHOP}/mapping", step="prices_rows")
    assert not editor.save({"fields.0.name": "sku"})
    assert "since “catalogue” also gets a field of that name" in editor.text


@pytest.mark.slow
def test_a_rename_that_would_break_remembered_records_is_refused(shop, console):
    shop.run()
    shop.write("pipeline.yaml", definition(shop).replace("missing: drop", "missing: keep"))
    editor = Editor(console, f"{SHOP}/mapping", step="prices_rows")
    assert "since “catalogue” remembers earlier records" in editor.send({"fields.1.name": "cost"}).text


def test_a_field_of_several_layouts_is_renamed_in_each(project, console):
    for name in "ab":
        project.write(
            f"layouts/{name}.yaml", f"parse: {{format: csv, columns: {{n: {name}}}}}\nfields: {{n: integer}}  # kept\n"
        )
    steps = [
        {"action": "read", "files": {"1.csv": "a,x\n2,0", "2.csv": "b,x\n1,0"}},
        {"action": "parse", "layouts": "layouts"},
    ]
    project.define(*steps, {"action": "sort", "by": ["-n"], "max_records": 9})
    editor = Editor(console, "/projects/p/mapping", layout="a")
    assert "in the layout “b”, “sort”" in editor.send({"fields.0.name": "m"}).text
    assert editor.save()
    assert (project.path / "layouts/b.yaml").read_text().endswith("{m: b}}\nfields: {m: integer}  # kept\n")
    assert project.run().records("sort")["m"].to_list() == [2, 1]


@pytest.mark.slow
def test_a_second_bank_gets_a_layout_and_the_first_keeps_its_own_and_its_fixes(project, console):
    project.sample(a=HEADER + "A;2026-01-01;x;1\nA;2026-01-02;y;?\nA;2026-01-03;z;??\nA;2026-01-04\n")
    project.write("pipeline.yaml", definition(project).replace("importo]\n", "importo]  # theirs\n"))
    project.run()
    ragged, wrong, junk = sorted(project.letters(), key=lambda letter: (letter["step"] != "righe", letter["row"]))
    project.fix(wrong, importo="2,50")
    project.fix(ragged, importo="4")
    project.command("dead-letters", "discard", ".", junk["id"])
    assert project.run().status == "success"
    before = project.delivered()

    editor = with_sample(console, SAMPLE, OTHER_BANK.encode("cp1252"))
    assert "2 rows would pass, and 0 would be refused" in editor.text
    assert editor.save()
    assert "importo]  # theirs\n" in (project.path / "layouts/first.yaml").read_text()
    project.write("estratti/bank.csv", OTHER_BANK.encode("cp1252"))
    assert project.run().status == "success"
    rows = "IT9;2026-04-03;caffè;-1234.50\nIT9;2026-04-05;affitto;-3000.00\n"
    assert project.delivered() == before | {"movimenti-IT9.csv": HEADER + rows}


def new_bank(books, console):
    books.write("inbox/nordbank-04.csv", NEW_BANK)
    books.run()
    assert "Say how to read this file" in read(console, f"{BOOKS}/triage")
    editor = Editor(console, f"{BOOKS}/mapping")
    currency = editor.field("currency")
    return editor.send({f"{currency}.origin": "constants"}).send({f"{currency}.constant": "GBP"})


@pytest.mark.slow
def test_a_file_that_no_layout_fits_opens_with_a_proposal_its_questions_and_its_proof(books, console):
    editor = new_bank(books, console)
    assert "How is “date” to be read?" in editor.text
    assert "It adds up: 1000.00 and movements of 850.00 give 1850.00." in editor.press("3 April 2026").text
    assert "to be read?" not in editor.text
    amount = editor.field("amount")
    turned = editor.post(**{f"{amount}.debit": "Paid in", f"{amount}.credit": "Paid out"})
    assert "a difference of 1700.00" in turned["preview"]
    assert "Save and deliver nordbank-04.csv" in editor.text


@pytest.mark.slow
def test_saving_a_layout_delivers_the_file_that_waited_for_it(books, console):
    editor = new_bank(books, console).press("3 April 2026")
    assert "“accounts” would get 18 records, where it got 16" in editor.forecast()
    assert editor.save()
    assert "Nothing is waiting" in once_ended(console, BOOKS)
    assert "2026-04-03,-400.00,GBP,Rent" in books.delivered("out/accounts")["9990003.csv"]


def test_signs_skipped_lines_and_title_lines_are_said_without_a_pattern(project, console):
    (project.path / "layouts").mkdir()
    project.define({"action": "read", "from": "in"}, {"action": "parse", "layouts": "layouts"})
    cells = [["Filiale 12", "Nord"], [], ["Datum", "Text", "Betrag", "Art"]]
    cells += [["2026-01-13", "a", 4.5, "X"], ["Seite 1"], ["2026-01-14", "b", 7, "Y"]]
    content = workbook({"S": cells})
    project.write("in/a.xlsx", content)
    editor = with_sample(console, "/projects/p", content, "a.xlsx").press("'X' is money out")
    while "Do not skip these" in editor.html:
        editor.send(do="remove skip.0")
    editor.press("+ Lines to skip").send({"skip.0.text": "Seite"}).press("+ Field")
    new = editor.field("")
    editor.send({f"{new}.name": "branch", f"{new}.origin": "preamble"})
    assert editor.save({f"{new}.line": editor.form.inputs[f"{new}.line"].value_options[1]}), editor.text
    rows = project.run().records("parse").select("amount", "branch").rows()
    assert [(str(amount), branch) for amount, branch in rows] == [("-4.50", "Nord"), ("7.00", "Nord")]
    assert yaml.safe_load((project.path / "layouts/a.yaml").read_text())["parse"]["skip"] == [{"line": "^Seite"}]


def test_before_any_run_a_field_is_not_taken_for_the_merge_key_that_contains_its_name(project, console):
    project.define(
        {"name": "files", "action": "read", "from": "in"},
        {"name": "a", "action": "parse", "format": "csv", "depends": ["files"], "columns": ["product_id", "product"]},
        {"name": "b", "action": "parse", "format": "csv", "depends": ["files"], "columns": ["product_id", "price"]},
        {"action": "merge", "depends": ["a", "b"], "merge_key": "product_id"},
    )
    editor = Editor(console, "/projects/p/mapping", step="a")
    assert editor.save({f"{editor.field('product')}.name": "title"}), editor.text


def test_a_layout_keeps_its_formulas_and_they_follow_a_renamed_field(project, console):
    written = (
        "sources: [a leaflet]\nparse: {format: csv, columns: {n: N}}\nfields: {n: integer}\nset:\n  n: 0 - n  # owed\n"
    )
    project.write("layouts/a.yaml", written)
    project.define({"action": "read", "from": "in"}, {"action": "parse", "layouts": "layouts"})
    assert Editor(console, "/projects/p/mapping", layout="a").save({"fields.0.name": "m"})
    saved = (project.path / "layouts/a.yaml").read_text()
    assert saved.endswith('set:\n  m: "0 - m"  # owed\n')
    assert saved.startswith("sources: [a leaflet]\n")


def test_a_step_with_only_the_library_gets_a_folder_for_its_first_own_layout(project, console):
    project.define({"action": "read", "from": "in"}, {"action": "parse", "layouts": ["builtin"]})
    editor = with_sample(console, "/projects/p", "Date,Description,Amount\n2026-03-02,Tea,-4.50\n")
    assert editor.save({"name": "mine"})
    assert load_pipeline(".").steps[1].layouts == ["builtin", "layouts"]
    assert (project.path / "layouts/mine.yaml").exists()
