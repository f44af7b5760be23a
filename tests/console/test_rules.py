"""What the rule builder makes of a definition, without a browser."""

import json
import re

import polars as pl
import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.console.rules.choices import CHANGES, NEW_FIELD
from noeva_dagster.console.rules.drawn_change import DrawnChange
from noeva_dagster.console.rules.drawn_condition import DrawnCondition
from noeva_dagster.console.rules.drawn_rule import DrawnRule
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.rules.applied import Applied
from noeva_dagster.rules.evaluation import evaluate
from noeva_dagster.rules.rule import Rule
from noeva_dagster.rules.values import exact
from tests.console.pages import SHOP, Editor

RULES = f"{SHOP}/rules?step=marketplace_rules"
GOOGLE = f"{SHOP}/rules?step=google_rules"
TYPES = {"brand": pl.String(), "price": pl.Decimal(38, 2), "new": pl.Boolean()}


def how_it_is_drawn(rule):
    """Returns "formula" or "json" if a part of the rule is drawn as that, and else "form"."""
    match = re.search("formula|json", rule.model_dump_json().lower())
    return match[0] if match else "form"


def commented(shop):
    """Adds comments to two rules, runs the pipeline, and returns the definition's text."""
    text = (shop.path / "pipeline.yaml").read_text().replace("> 0}\n", "> 0}  # why\n")
    text = text.replace("      - {name: commission", "      # their cut\n      - {name: commission")
    shop.write("pipeline.yaml", text)
    shop.run()
    return text


@pytest.mark.parametrize(
    ("rule", "drawn_as"),
    [
        ('{"name": "a", "exclude": {"==": [{"var": "brand"}, "0042"]}}', "form"),
        ('{"filter": {"or": [{"<": [{"var": "price"}, 1.10]}, {"in": [{"var": "brand"}, ["a", "b"]]}]}}', "form"),
        ('{"when": {"==": [{"var": "new"}, true]}, "transform": {"t": {"cat": ["a ", {"var": "brand"}]}}}', "form"),
        ('{"filter": {"in": [{"var": "brand"}, ["a, b"]]}}', "formula"),
        ('{"filter": {"==": [{"var": "brand"}, 42]}}', "formula"),
        ('{"keep": "price > {{least}}"}', "formula"),
        ('{"set": {"price": "round(price * 1.22, 2)"}}', "formula"),
        ('{"filter": {"and": [true]}}', "json"),
        ('{"transform": {"t": {"cat": ["{brand}\\n"]}}}', "json"),
    ],
)
def test_any_rule_comes_back_from_its_drawing_intact(rule, drawn_as):
    drawn = DrawnRule.of(read_json(rule), TYPES)
    assert json_text(drawn.rule(TYPES)) == rule
    assert how_it_is_drawn(drawn) == drawn_as


@pytest.mark.parametrize(
    ("field", "how", "value", "expected"),
    [
        ("price", "raise by %", "15", "11.5"),
        ("price", "lower by %", "7.5", "9.25"),
        ("price", "round to decimals", "0", "10"),
        ("brand", "write in capitals", "", " <B>ACME</B> CO"),
        ("brand", "remove HTML", "", "acme co"),
        ("brand", "cut to a length", "2", " <"),
        ("brand", "replace", "acme", " <b></b> co"),
        ("brand", "if empty, set to", "none", " <b>acme</b> co"),
    ],
)
def test_an_everyday_change_does_what_it_says_and_is_drawn_as_that_again(field, how, value, expected):
    change = DrawnChange(field=field, how=how, value=value)
    logic = change.logic(TYPES)
    result = evaluate(exact(logic), {"price": 10, "brand": " <b>acme</b> co"})
    assert result == (exact(read_json(expected)) if field == "price" else expected)
    assert DrawnChange.of(field, logic, TYPES) == change
    assert how in CHANGES


@pytest.mark.parametrize(
    "written",
    [
        {"drop": "brand != 'x'"},
        {"exclude": {"!=": [{"var": "brand"}, "x"]}},
        {"exclude": {"missing": ["brand"]}},
        {"exclude": {"missing": ["brand"]}, "strict": True},
    ],
)
@pytest.mark.parametrize(
    "other", [[], [DrawnCondition(field="brand", test="is empty")]], ids=["alone", "with no formula"]
)
def test_a_built_comparison_refuses_an_empty_value_however_its_rule_is_saved(written, other):
    drawn = DrawnRule.of(written, TYPES)
    drawn.when.items += [*other, DrawnCondition(field="price", test="is below", value="10")]
    rows = pl.DataFrame({"brand": [None], "price": [None], "new": [None]}, TYPES)
    applied = Applied.of([Rule(**drawn.rule(TYPES))], rows)
    assert "`price` is empty" in applied.faults[0]["message"]


def test_a_new_name_changes_nothing_else():
    written = {"set": {"new": "price < 10"}, "when": {"<": [{"var": "price"}, 99]}}
    drawn = DrawnRule.of(written, TYPES, TYPES)
    drawn.name = "cheap"
    assert drawn.rule(TYPES) == written | {"name": "cheap"}


def test_a_param_stays_a_param_when_its_rule_is_changed():
    drawn = DrawnRule.of({"keep": "price > {{least}}"}, TYPES)
    drawn.name = "dear"
    assert drawn.rule(TYPES) == {"keep": "price > {{least}}", "name": "dear"}


def test_saving_changes_those_lines_alone_and_keeps_comments_and_line_ends(shop, console):
    text = commented(shop).replace("\n", "\r\n")
    definition = shop.write("pipeline.yaml", text)
    editor = Editor(console, RULES)
    assert "There is no change to save" in editor.send().text
    editor.send({"rules.1.changes.0.value": "20"})
    assert "Changes the rule to “commission” (price: raise by 20%)." in editor.text
    assert editor.save()
    assert definition.read_bytes().decode() == text.replace("price * 1.15", '"price * 1.20"')


@pytest.mark.slow
def test_comments_go_with_their_rule_when_it_is_moved_changed_or_removed(shop, console):
    commented(shop)
    assert Editor(console, RULES).send(do="down rules.0").save({"rules.1.when.items.1.value": "5"})
    moved = r"rules:\n +# their cut\n.*commission.*\}\n.*in stock, keep: \".* and quantity > 5\"\}  # why\n"
    assert re.search(moved, (shop.path / "pipeline.yaml").read_text())
    assert Editor(console, RULES).send(do="remove rules.0").save()
    assert re.findall("# why|# their cut", (shop.path / "pipeline.yaml").read_text()) == ["# why"]


@pytest.mark.slow
def test_the_only_item_of_a_list_can_be_removed(shop, console):
    shop.run()
    editor = Editor(console, f"{SHOP}/rules?step=shop_rules")
    assert "Rule 1: add a condition" in editor.send(do="remove rules.0.when.items.0").text
    assert "With no rule" in editor.send(do="remove rules.0").text
    assert editor.save()
    assert load_pipeline(".").graph.steps["shop_rules"].rules == []


@pytest.mark.slow
def test_a_rules_file_keeps_the_text_of_rules_that_were_not_changed(shop, console):
    shop.run()
    old = (shop.path / "google.json").read_text()
    assert Editor(console, GOOGLE).save({"rules.0.name": "priced"})
    assert (shop.path / "google.json").read_text() == old.replace("has a price", "priced")


@pytest.mark.slow
def test_fields_and_values_are_offered_and_a_new_field_is_deliberate(shop, console):
    shop.run()
    editor = Editor(console, RULES).press("+ Rule that changes")
    assert editor.choices("rules.2.changes.0.field")[-3:] == ["price", "quantity", "a new field…"]
    editor.send({"rules.2.changes.0.field": NEW_FIELD, "rules.2.changes.0.how": "work out by a formula"})
    editor.send({"rules.2.changes.0.new_field": "net", "rules.2.changes.0.value": "prise / 1.22"})
    assert "Rule 3: the records have no field “prise”; did you mean “price”?" in editor.text
    assert "Adds the rule “the new field net" in editor.send({"rules.2.changes.0.value": "price / 1.22"}).text
    editor.press("+ Rule that drops").send({"rules.3.when.items.0.field": "brand"})
    assert "net" in editor.choices("rules.3.when.items.0.field")
    assert '<option value="Outlet">' in editor.html


@pytest.mark.slow
def test_the_forecast_is_a_dry_run_of_the_whole_branch(shop, console):
    shop.run()
    shop.command("plan", ".", "--lock")
    before = shop.delivered()
    editor = Editor(console, RULES)
    assert "“marketplace” would get 3 records, as before" in editor.send({"rules.1.changes.0.value": "20"}).forecast()
    forecast = editor.send({"rules.0.when.items.1.value": "100"}).forecast()
    assert "stopped by a safety check: marketplace.csv would shrink from 3 records to 1" in forecast

    editor = Editor(console, GOOGLE).press("+ Rule that changes")
    editor.send({"rules.2.changes.0.field": "price", "rules.2.changes.0.value": "0"})
    assert re.search(r"more records would be refused: price: Google takes no price of 0", editor.forecast())
    assert shop.delivered() == before
    assert shop.letters() == []


@pytest.mark.slow
def test_a_definition_that_is_wrong_is_not_saved(shop, console):
    shop.run()
    editor = Editor(console, RULES)
    assert not editor.save({"rules.1.changes.0.value": "much"})
    assert "Rule 2: write a number" in editor.text


@pytest.mark.slow
def test_a_definition_that_changed_meanwhile_is_not_saved(shop, console):
    shop.run()
    editor = Editor(console, RULES)
    text = (shop.path / "pipeline.yaml").read_text() + "# later\n"
    definition = shop.write("pipeline.yaml", text)
    assert not editor.save({"rules.1.changes.0.value": "2"})
    assert "has changed the pipeline since" in editor.text
    assert definition.read_text() == text


@pytest.mark.slow
def test_a_locked_plan_gets_a_new_version(shop, console):
    shop.run()
    shop.command("plan", ".", "--lock")
    for version, factor in ((2, "2"), (3, "3")):
        editor = Editor(console, RULES)
        assert not editor.save({"rules.1.changes.0.value": factor})
        assert f"to make this version {version}" in editor.text
        assert editor.save(change=f"times: {factor}")
    assert load_pipeline(".").changes == {2: "times: 2", 3: "times: 3"}
    assert shop.command("check", ".").exit_code == 0
    assert list(json.loads((shop.path / "pipeline.lock.json").read_text())["versions"]) == ["1", "2", "3"]
