import pytest

from tests.support import letters, program, step

CODE = """
import polars as pl

def drop_and_reorder(rows):
    return rows.filter(pl.col("a") != "2").reverse().select("_record", n=pl.col("a").cast(int), source="_file")

def repeat(rows):
    return pl.concat([rows.head(2), rows.head(1)])

def invent(rows):
    return pl.concat([rows, pl.DataFrame({"a": ["9"]})], how="diagonal")

def forget(rows):
    return rows.select("a")

def crash(rows):
    raise KeyError("rate")

def lazy(rows):
    return rows.lazy().filter(a="1")

def as_list(rows):
    return list(rows)

def renumbered(rows):
    return rows.with_columns(summary=pl.lit("1.50"))

def emptied(rows):
    return rows.select("_record")

def invert(record):
    return {**record, "inverse": 1 / (int(record["a"]) - 2)}
"""


def transform(project, **options):
    project.write("logic.py", CODE)
    return project.parse("a;b\n1;x\n2;y\n3;z\n", {"action": "transform", **options})


def test_dropped_rows_count_as_filtered_and_the_rest_keep_their_lines(project):
    result = transform(project, function="logic:drop_and_reorder")
    assert result.records("transform").select("n", "source", "_line").rows() == [(3, "a.csv", 4), (1, "a.csv", 2)]
    assert result.status == "success"
    assert step(result, "transform").filtered == 1


@pytest.mark.parametrize(
    ("function", "words"),
    [("repeat", "repeated 1"), ("invent", "invented 1"), ("forget", "`_record`"), ("crash", "KeyError: 'rate'")],
)
def test_rows_that_cannot_be_accounted_for_fail_the_step(project, function, words):
    result = transform(project, function=f"logic:{function}")
    assert result.status == "failure"
    assert words in step(result, "transform").error


def test_an_exception_in_each_fails_that_record_alone(project):
    result = transform(project, each="logic:invert")
    [letter] = letters(result)
    assert letter["line"] == 3
    assert letter["record"] == {"a": "2", "b": "y"}
    assert letter["message"] == "ZeroDivisionError: division by zero"
    assert result.records("transform").select("inverse", "_line").rows() == [(-1.0, 2), (1.0, 4)]


def test_each_definition_gets_the_module_beside_it(project):
    steps = {"action": "read", "files": {"a.csv": "a;b\n1;2\n"}}, {"action": "parse", "format": "csv"}
    for folder in ("one", "two"):
        project.write(f"{folder}/helper.py", f"NAME = '{folder}'")
        project.write(f"{folder}/logic.py", "import helper\ndef mark(record): return {'from': helper.NAME}")
        project.define(*steps, {"action": "transform", "each": "logic:mark"}, file=f"{folder}/pipeline.yaml")
    marks = [project.run(pipeline=folder).records("transform")["from"][0] for folder in ("one", "two", "one")]
    assert marks == ["one", "two", "one"]


def test_a_function_takes_no_rows_and_starts_in_the_definitions_folder(project, monkeypatch):
    project.write("beside.py", "def same(rows):\n    open('in/a.csv').close()\n    return rows\n")
    monkeypatch.chdir(project.path.parent)
    assert project.parse("a,b\n", {"action": "transform", "function": "beside:same"}).status == "success"


def test_args_follow_the_record_or_the_frame(project):
    project.write(
        "shaping.py",
        "def one(record, rate):\n    return record | {'b': str(rate * 2)}\n"
        "def every(frame, count):\n    return frame.head(count)\n",
    )
    each = {"name": "each", "action": "transform", "each": "shaping:one", "args": {"rate": 1.1}}
    result = project.parse("a,b\n1,\n2,\n", each, {"action": "transform", "function": "shaping:every", "args": [1]})
    assert result.records("transform").select("a", "b").rows() == [("1", "2.2")]


def test_a_lazy_frame_is_collected(project):
    assert transform(project, function="logic:lazy").records("transform")["b"].to_list() == ["x"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"function": "logic:as_list"}, "must return a polars frame, not list"),
        ({"each": "logic:as_list"}, "must return the record as a dict, not list"),
        ({"function": "logic:emptied"}, "left no field"),
    ],
)
def test_a_result_that_is_no_rows_fails_the_step(project, options, said):
    assert said in transform(project, **options).first_error


def test_with_no_file_the_function_is_not_called(project):
    project.write("logic.py", CODE)
    (project.path / "in").mkdir()
    read = {"action": "read", "from": "in", "only_new": True}
    result = project.run(read, {"action": "parse", "format": "csv"}, {"action": "transform", "function": "logic:crash"})
    assert result.status == "success"
    assert step(result, "transform").records_out == 0


def test_a_summary_that_was_replaced_is_text_like_any_other(project):
    project.write("logic.py", CODE)
    change = {"action": "transform", "function": "logic:renumbered"}
    show = {"name": "show", "action": "transform", "each": "builtins:dict"}
    result = project.run({"action": "read", "files": {"a": "a"}}, program("echo 1"), change, show)
    assert result.records("show")["summary"].to_list() == ["1.50"]
