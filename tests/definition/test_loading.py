import pytest

from noeva_dagster import DefinitionError, Parse, Pipeline, Read, Sort, load_pipeline

GOOD = """\
name: p
params: {input: in, limit: 10}
dead_letters: dead
steps:
  - name: files
    action: read
    from: "{{input}}"
  - name: rows
    action: parse
    format: csv
  - name: checked
    action: validate
    fields:
      a: {type: date}
  - name: sorted
    action: sort
    by: a
    max_records: "{{limit}}"
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dead_letters", "dead_leters", ":3: dead_leters: unknown key `dead_leters`; did you mean `dead_letters`?"),
        ("format:", "fromat:", ":10: steps[1].fromat: unknown key `fromat`; did you mean `format`?"),
        ("action: parse", "action: pars", ":9: steps[1].action: unknown action `pars`; did you mean `parse`?"),
        ("    action: parse\n", "", ":8: steps[1]: `action` is required"),
        ("format: csv", "format: cvs", ":10: steps[1].format: `cvs` is not allowed; did you mean `csv`?"),
        ("{type: date}", "dat", ":14: steps[2].fields.a.type: `dat` is not allowed; did you mean `date`?"),
        ("{type: date}", "{type: date, fromat: '{{input}}'}", ":14: steps[2].fields.a.fromat: unknown key"),
        ('"{{limit}}"', "many", ":18: steps[3].max_records: expected a valid integer"),
        ('"{{limit}}"', "true", ":18: steps[3].max_records: expected a whole number"),
        ("limit: 10", "limit: 0", ":18: steps[3].max_records: expected greater than 0"),
        ('    max_records: "{{limit}}"\n', "", ":15: steps[3].max_records: `max_records` is required"),
        ("{{input}}", "{{inptu}}", ":7: steps[0].from: unknown placeholder `inptu`; did you mean `input`?"),
        ("{{input}}", "{{input | upper}}", ":7: steps[0].from: {{input | upper}} is not a placeholder"),
        ('"{{input}}"', "{{input}}", ":7: a value that starts with {{ needs quotes"),
        ("name: rows", 'name: "{{input}}"', ":8: steps[1].name: cannot hold a placeholder"),
        ("name: rows", "name: files", ":8: steps[1].name: duplicate name"),
        ("name: rows", "name: my rows", ":8: steps[1].name: `my rows` is not a name"),
        ("name: rows", "name: dead", ":3: dead_letters: duplicate name"),
        ("by: a", "by: a\n    by: b", ":18: `by` is given twice"),
        ("by: a", "by: a\n    depends: [row]", ":18: steps[3].depends[0]: unknown step `row`; did you mean `rows`?"),
        ("by: a", "by: a\n    depends: [rows, rows]", "would double its records"),
        ("by: a", "by: a\n    depends: [files]", ":18: steps[3].depends: `sort` takes rows, but `files` gives files"),
        ("by: a", "by: a\n    depends: none", "follows no step that gives any"),
        ("by: a", "by: a\n    depends: [rows.catch]", "`rows` does not have `on_error: catch`"),
        ("by: a", "by: a\n    timeout_ms: 5", ":18: steps[3].timeout_ms: unknown key"),
        ("format: csv", "format: csv\n    depends: [sorted]", "cycle: rows -> checked -> sorted -> rows"),
        ("format: csv", "format: csv\n    on_error: catch", ":11: steps[1].on_error: caught records would be lost"),
        ("format: csv", "format: csv\n    encoding: latin-99", "unknown encoding"),
        ("format: csv", "format: csv\n    skip: [{line: '('}]", ":11: steps[1].skip[0].line: not a regular expression"),
        ("fields:\n      a: {type: date}", "model: nowhere:Row", ":13: steps[2].model: cannot import `nowhere`"),
        ("fields:\n      a: {type: date}", "model: json:lods", "did you mean `loads`?"),
        ("by: a", "by: [a", ":18: expected ',' or ']'"),
        (GOOD, "", ":1: expected keys and values"),
    ],
)
def test_a_wrong_definition_gives_file_line_key_and_the_nearest_name(project, old, new, message):
    assert old in GOOD
    path = project.write("pipeline.yaml", GOOD.replace(old, new))
    with pytest.raises(DefinitionError) as refused:
        load_pipeline(path)
    assert str(refused.value).startswith(f"{path}:")
    assert message in str(refused.value)


def test_yaml_leaves_identifiers_alone(project):
    text = GOOD.replace(
        "format: csv", "format: csv\n    constants: {a: 0042, b: NO, c: 1.10, d: 2026-01-01, e: 1_000, f: 7}"
    )
    constants = load_pipeline(project.write("pipeline.yaml", "\ufeff" + text.replace("\n", "\r\n"))).steps[1].constants
    assert list(constants.values()) == ["0042", "NO", "1.10", "2026-01-01", "1_000", "7"]


def test_params_are_checked_again_and_filled_once(project):
    pipeline = load_pipeline(project.write("pipeline.yaml", GOOD))
    bound = pipeline.bind({"limit": "25", "input": "{{limit}}"})
    assert bound.steps[0].from_ == "{{limit}}"
    assert bound.steps[3].max_records == 25
    with pytest.raises(DefinitionError, match=r":18: steps\[3\].max_records: expected a valid integer"):
        pipeline.bind({"limit": "ten"})
    with pytest.raises(DefinitionError, match="no param `limt`; did you mean `limit`"):
        pipeline.bind({"limt": "1"})


def test_only_a_path_that_starts_with_a_given_param_is_the_callers(project):
    def source(written, **params):
        pipeline = Pipeline(name="p", params={"a": "x"}, steps=[Read(name="r", from_=written)])
        return pipeline.bind(params, caller=project.path).steps[0].from_

    assert source("{{a}}/in", a="y") == f"{project.path}/y/in"
    assert source("in/{{a}}", a="y") == "in/y"
    assert source("{{.a}}") == "x"


def test_python_builds_the_same_model_and_is_checked_alike(project):
    steps = [Read(name="files", from_="{{input}}"), Parse(name="rows", format="csv")]
    loaded = load_pipeline(project.write("pipeline.yaml", GOOD))
    assert [step.model_dump() for step in steps] == [step.model_dump() for step in loaded.steps[:2]]
    with pytest.raises(ValueError, match="unknown placeholder `input`"):
        Pipeline(name="p", steps=steps)
    with pytest.raises(ValueError, match="did you mean `max_records`"):
        Sort(name="s", by="a", max_record=1)
