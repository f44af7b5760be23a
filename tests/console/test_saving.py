"""What the editors make of a definition, without a browser."""

import html
import json
import re

import lxml.html
import polars as pl
import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.console.drawn_rules import DrawnRule
from noeva_dagster.model.documents import json_text, read_json

RULES, MAPPING = "/projects/product_feed/rules?step=marketplace_rules", "/projects/movimenti_per_conto/mapping"
TYPES = {"brand": pl.String(), "price": pl.Decimal(38, 2), "new": pl.Boolean()}


class Editor:
    def __init__(self, console, address):
        self.console, self.address, self.html = console, address, console.get(address).text

    @property
    def text(self):
        return " ".join(lxml.html.fromstring(self.html).text_content().split())

    def send(self, changes=(), **more):
        form = dict(lxml.html.fromstring(f"<form>{self.html}</form>").xpath("//form")[-1].form_values())
        answer = self.console.post(self.address, data=form | dict(changes) | more).json()
        self.html = answer.get("go") or answer["editor"] + answer["preview"]
        return self

    def save(self, changes=(), **more):
        return "saved=" in self.send(changes).send(do="save", **more).html


@pytest.mark.parametrize(
    ("rule", "is_drawn"),
    [
        ('{"name": "a", "exclude": {"==": [{"var": "brand"}, "0042"]}}', True),
        ('{"filter": {"or": [{"<": [{"var": "price"}, 1.10]}, {"in": [{"var": "brand"}, ["a", "b"]]}]}}', True),
        ('{"when": {"==": [{"var": "new"}, true]}, "transform": {"t": {"cat": ["a ", {"var": "brand"}]}}}', True),
        ('{"filter": {"in": [{"var": "brand"}, ["a, b"]]}}', False),
        ('{"filter": {"<=": [1, {"var": "price"}, 12345678901234567890.10]}}', False),
        ('{"filter": {"==": [{"var": "brand"}, 42]}}', False),
        ('{"filter": {"and": [true]}}', False),
        ('{"transform": {"t": {"cat": ["{brand}\\n"]}}}', False),
    ],
)
def test_any_rule_comes_back_from_its_drawing_intact(rule, is_drawn):
    drawn = DrawnRule.of(read_json(rule), TYPES)
    assert json_text(drawn.rule(TYPES)) == rule
    assert bool(re.search("json|JSON", drawn.model_dump_json())) != is_drawn


def test_saving_changes_those_lines_alone_and_keeps_comments_and_line_ends(shop, console):
    text = (shop.path / "pipeline.yaml").read_text().replace("> 0}\n", "> 0}  # why\n")
    text = text.replace("1.15]}}}\n", "1.15]}}}\n  # the file\n").replace("\n", "\r\n")
    definition = shop.write("pipeline.yaml", text)
    shop.run()
    editor = Editor(console, RULES)
    assert "There is no change to save" in editor.send().text
    assert editor.save({"rules.1.changes.0.value": "1.20"})
    assert definition.read_bytes().decode() == text.replace("1.15", "1.20")


def test_rules_are_reordered_with_their_comments(shop, console):
    text = (shop.path / "pipeline.yaml").read_text().replace("> 0}\n", "> 0}  # why\n")
    definition = shop.write("pipeline.yaml", text)
    shop.run()
    assert Editor(console, RULES).send(do="down rules.0").save()
    assert re.search(r"commission.*\}\n.*in stock.*# why\n", definition.read_text())


def test_a_rules_file_keeps_the_text_of_rules_that_were_not_changed(shop, console):
    shop.run()
    old = (shop.path / "google.json").read_text()
    assert Editor(console, "/projects/product_feed/rules?step=google_rules").save({"rules.0.name": "priced"})
    assert (shop.path / "google.json").read_text() == old.replace("has a price", "priced")


def test_the_preview_counts_and_foresees_the_shrink_guard(shop, console):
    shop.run()
    editor = Editor(console, RULES)
    assert "would not trip" in editor.text
    editor.send({"rules.0.when.items.0.value": "100"})
    assert re.search("marketplace would stop the delivery: from 3 records to 1.*commission changes 1", editor.text)
    assert editor.save()
    assert "would shrink from 3 records to 1" in repr(shop.run().summary)


def test_a_definition_that_changed_meanwhile_or_is_wrong_is_not_saved(shop, console):
    shop.run()
    assert not (editor := Editor(console, RULES)).save({"rules.1.changes.0.value": "much"})
    assert "Rule 2: write a number" in editor.text
    text = (shop.path / "pipeline.yaml").read_text() + "# later\n"
    definition = shop.write("pipeline.yaml", text)
    assert not editor.save({"rules.1.changes.0.value": "2"})
    assert ("has changed since" in editor.text, definition.read_text()) == (True, text)


def test_a_locked_plan_gets_a_new_version(shop, console):
    shop.run()
    shop.command("plan", ".", "--lock")
    for version, factor in ((2, "2"), (3, "3")):
        assert not (editor := Editor(console, RULES)).save({"rules.1.changes.0.value": factor})
        assert f"to make this version {version}" in editor.text
        assert editor.save(change=f"times: {factor}")
    assert (load_pipeline(".").changes, shop.command("check", ".").exit_code) == ({2: "times: 2", 3: "times: 3"}, 0)
    assert list(json.loads((shop.path / "pipeline.lock.json").read_text())["versions"]) == ["1", "2", "3"]


def test_a_sealed_definition_is_neither_shown_nor_changed(project, console):
    project.sample().command("vault", "init")
    project.command("seal", "pipeline.yaml")
    for answer in (console.get(MAPPING), console.post(MAPPING, data={"seen": ""})):
        assert (answer.status_code, "sealed" in answer.text) == (400, True)


def test_the_mapping_sets_nothing_but_its_own_options(project, console):
    project.sample().run()
    before = (project.path / "pipeline.yaml").read_text()
    extra = {"options.command": "x", "fields.3.writing": '{"scale": 3, "model": "os:system"}'}
    assert Editor(console, MAPPING).save(extra)
    assert (project.path / "pipeline.yaml").read_text() == before.replace("scale: 2", "scale: 3")


def test_text_shared_by_an_anchor_is_left_to_be_edited_by_hand(project, console):
    text = (project.sample().path / "pipeline.yaml").read_text().replace("    fields:", "    fields: &shared")
    project.write("pipeline.yaml", text + "  - {name: again, action: validate, depends: righe, fields: *shared}\n")
    assert not (editor := Editor(console, MAPPING)).save({"fields.0.type": "integer"})
    assert "by hand" in editor.text


@pytest.mark.parametrize("step", ["products_rows", "prices_rows", "stock_rows"])
def test_the_mapping_of_any_format_opens_with_its_rows_and_no_change(shop, console, step):
    shop.run()
    editor = Editor(console, f"/projects/product_feed/mapping?step={step}").send()
    assert re.search("rows would pass, and 0 would be refused.*0017.*no change to save", editor.text)


def test_a_formula_stays_one_when_it_is_changed(shop, console):
    shop.run()
    editor = Editor(console, RULES)
    assert "keep quantity > 0" in html.unescape(editor.text)
    assert editor.save({"rules.0.when.items.0.value": "5"})
    assert "keep: quantity > 5" in (shop.path / "pipeline.yaml").read_text().replace('"', "")
