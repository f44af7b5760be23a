"""The mistakes that a newcomer makes are answered with their cause and the way out."""

import pytest

from noeva_dagster import DefinitionError, load_pipeline
from noeva_dagster.model.errors import nearest
from tests.support import refusal

NAMES = ["from", "wait_load", "migrate", "sort", "csv", "integer", "Amount", "serialize", "date", "datetime"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("form", "from"), ("int", "integer"), ("AMOUNT", "Amount"), ("serialise", "serialize"), ("dat", "date")],
)
def test_a_name_that_was_mistyped_or_cut_short_is_suggested(typed, meant):
    assert nearest(typed, NAMES) == f"did you mean `{meant}`?"


@pytest.mark.parametrize("typed", ["load", "aggregate", "export", "tsv", "s"])
def test_another_word_gets_the_list(typed):
    assert nearest(typed, NAMES).startswith("expected one of: from, wait_load")


@pytest.mark.parametrize(("text", "said"), [("", "but it is empty"), ("steps:\n\t- a", ":2: a tab cannot stand here")])
def test_a_file_that_is_no_definition(project, text, said):
    with pytest.raises(DefinitionError, match=said):
        load_pipeline(project.write("pipeline.yaml", text))


def test_wildcards_are_pointed_to_match(project):
    assert r"write \.csv$" in refusal(project, {"action": "read", "from": "in", "match": "*.csv"})
    assert "choose its files with `match`" in project.run({"action": "read", "from": "in/*.csv"}).first_error


def test_a_placeholder_that_is_no_param_says_where_params_are_declared(project):
    assert "under `params`" in refusal(project, {"action": "read", "from": "{{inbox}}"})


READ, PARSE = {"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}
PROCESS = {"action": "process", "executable": "cat", "timeout": "1s"}
LOOKUP = {"action": "lookup", "table": "parse", "match": {"a": "a"}, "take": ["b"]}
SERIALIZE = {"action": "serialize", "format": "csv"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (SERIALIZE | {"depends": None}, "write `none` to follow nothing"),
        (SERIALIZE | {"depends": {"a": "b"}}, "expected a list of step names"),
        (SERIALIZE | {"max_dead_letters": "few"}, "expected a count, or a share"),
        (SERIALIZE | {"group_by": ["a", "a"]}, "group_by: names a field twice"),
        (SERIALIZE | {"file_name": "../a.csv"}, "file_name: must be a relative path"),
        ({"action": "read"}, "give either `from` or `files`"),
        ({"action": "read", "files": {"../a": ""}}, "a file's name is a relative path"),
        ({"action": "accumulate", "same": ["a", "a"]}, "same: names a field twice"),
        ({"action": "aggregate"}, "give `by` or `fields`"),
        ({"action": "aggregate", "by": ["a", "a"]}, "by: names a field twice"),
        ({"action": "aggregate", "fields": {"n": "sum"}}, "as in `{sum: amount}`"),
        ({"action": "aggregate", "by": "a", "fields": {"a": "count"}}, "`a` is already in use"),
        ({"action": "load", "url": "sqlite:///a.db", "table": "t", "mode": "upsert", "key": ["a", "a"]}, "twice"),
        (LOOKUP | {"take": []}, "take: name at least one field"),
        (LOOKUP | {"take": ["_row"]}, "`_row`"),
        (LOOKUP | {"match": {"a": {"contains": "a"}, "c": {"contains": "c"}}}, "only one field may be matched"),
        ({"action": "merge", "merge_key": ["a", "a"]}, "a list of different names"),
        ({"action": "rules"}, "give either `rules` or `rules_file`"),
        ({"action": "rules", "rules_file": "none.json"}, "none.json: no such file beside the definition"),
        ({"action": "rules", "rules_file": "cut.json"}, "cut.json: Expecting value"),
        ({"action": "rules", "rules_file": "wrong.json"}, "wrong.json: rule 1: "),
        ({"action": "sort", "by": [], "max_records": 1}, "by: name at least one field"),
        ({"action": "transform"}, "give either `function` or `each`"),
        (PROCESS | {"executable": " "}, "executable: is empty"),
        (PROCESS | {"input": 5}, "expected a path"),
        (PROCESS | {"output_name": "../a"}, "output_name: must be a relative path"),
        (PROCESS | {"pass_env": ["MY-KEY"]}, "`MY-KEY` is not a variable's name"),
        (PROCESS | {"bundle": {"from": "nowhere", "to": "tool"}}, "nowhere is not a folder"),
        ({"action": "write", "to": "out", "max_shrink": "150%"}, "expected a share such as 30%"),
        ({"action": "write", "to": "feed:", "if_exists": "fail"}, "cannot tell what exists"),
    ],
)
def test_an_option_that_cannot_work_is_refused_on_loading(project, options, said):
    project.write("cut.json", "[")
    project.write("wrong.json", "[1]")
    assert said in refusal(project, READ, PARSE, options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"action": "accumulate", "same": ["b"]}, "`b` is a list, which cannot tell whether two rows are the same"),
        ({"action": "aggregate", "fields": {"n": {"max": "b"}}}, "`b` is a list, which has no `max`"),
        (LOOKUP | {"match": {"b": "a"}, "take": {"c": "a"}}, "`b` is a list in"),
        ({"action": "merge", "merge_key": "b"}, "has no single `b` to merge by"),
        ({"action": "load", "url": "sqlite:///a.db", "table": "t", "mode": "upsert", "key": "c"}, "`c`"),
        (PROCESS | {"stdin": True}, "rows have no file to give"),
    ],
)
def test_a_field_of_the_wrong_kind_is_named(project, options, said):
    project.write("in/a.csv", "a,b\n1,2\n")
    lists = {"name": "lists", "action": "aggregate", "by": "a", "fields": {"b": {"list": "b"}}}
    assert said in project.run(READ, PARSE, lists, options).first_error
