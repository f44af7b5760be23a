"""What only a definition or a run shows of rules."""

import pytest

from tests.support import letters, refusal, step


def test_a_mistake_is_found_on_loading(project):
    rules = {"action": "rules", "rules": [{"set": {"x": "1 +* {{n}}"}}]}
    steps = [{"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}, rules]
    assert "set.x: expected a field" in refusal(project, *steps, params={"n": 1})


@pytest.mark.slow
def test_the_params_of_a_run_reach_its_formulas(project):
    project.write("in/a.csv", "id,n\na,5\nb,40\n")
    rules = [{"keep": "n > {{least}} or {{all}}"}, {"set": {"x": "concat('{{word}}', {{word}})"}}]
    steps = [
        {"action": "read", "from": "in"},
        {"action": "parse", "format": "csv"},
        {"action": "rules", "rules": rules},
    ]
    word = "') or `id` {{least}} \"'"
    result = project.run(*steps, defaults={"least": 0, "all": False, "word": ""}, params={"least": "10", "word": word})
    assert result.records("rules").select("id", "x").rows() == [("b", word * 2)]


@pytest.mark.slow
def test_a_row_with_no_answer_is_a_dead_letter(project):
    rules = {"action": "rules", "rules": [{"set": {"y": "year(day)"}}]}
    result = project.parse("id,day\na,2026-03-04\nb,04/03/2026\n", rules)
    assert result.records("rules")["y"].to_list() == [2026]
    assert "not a date; give the field `type: date`" in letters(result)[0]["message"]


def run_rules(project, **options):
    fields = {"action": "validate", "fields": {"id": "text", "price": {"type": "decimal", "required": False}}}
    return project.parse("id,price\na,10\nb,0\nc,\n", fields, {"action": "rules", **options})


def test_each_rule_says_what_it_did_and_how(project):
    cheaper = {
        "name": "cheaper",
        "transform": {"price": {"-": [{"var": "price"}, 0.5]}},
        "when": {"!=": [{"var": "id"}, "b"]},
    }
    share = {"transform": {"share": {"/": [19, {"var": "price"}]}}}
    without_a = {"exclude": {"startsWith": [{"var": "id"}, "a"]}}
    result = run_rules(project, rules=[cheaper, share, without_a])
    assert step(result, "rules").figures["rules"] == [
        {"name": "cheaper", "dropped": 0, "changed": 1, "path": "compiled"},
        {"name": "rule 2", "dropped": 0, "changed": 1, "path": "compiled"},
        {"name": "rule 3", "dropped": 1, "changed": 0, "path": "compiled"},
    ]
    assert [letter["message"] for letter in letters(result)] == ["rule 2: division by zero"]
    assert result.records("rules").select("id", "price", "share").rows() == [("c", None, None)]
    assert result.records("validate")["price"].to_list() == [10, 0, None]


def test_an_unknown_operator_is_refused_naming_the_rule(project):
    wrong = {"action": "rules", "rules": [{"name": "mine", "filter": {"startswith": ["a", "b"]}}]}
    assert "rule `mine`: unknown operator `startswith`; did you mean `startsWith`?" in refusal(project, wrong)


@pytest.mark.slow
def test_an_unknown_field_in_a_file_of_rules_fails_the_step_naming_the_rule(project):
    project.write("rules.json", '[{"name": "mine", "filter": {"var": "prize"}}]')
    result = run_rules(project, rules_file="rules.json")
    assert step(result, "rules").error == "`mine` reads `prize`, which the records lack; did you mean `price`?"
