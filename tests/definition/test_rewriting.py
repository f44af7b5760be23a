from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from noeva_dagster.definition.rewriting import Was, as_yaml, rewritten
from noeva_dagster.model.yaml_file import Document

PATH = Path("a.yaml")
RULES = """# the file
rules:  # in order
  # about a
  - {name: a, keep: x}  # beside a

  # about b
  - name: b  # beside b
    drop: y
    # under b
  - {name: c}
other: 1
"""
A, B, C = {"name": "a", "keep": "x"}, {"name": "b", "drop": "y"}, {"name": "c"}
ABOUT_A = "  # about a\n  - {name: a, keep: x}  # beside a\n"
ABOUT_B = "\n  # about b\n  - name: b  # beside b\n    drop: y\n    # under b\n"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([B, C, A], ABOUT_B + "  - {name: c}\n" + ABOUT_A),
        ([B], ABOUT_B),
        ([A, C], ABOUT_A + "  - {name: c}\n"),
        ([Was(1, B | {"drop": "z"}), Was(0, A)], ABOUT_B.replace("drop: y", "drop: z") + ABOUT_A),
        ([Was(None, {"name": "d"}), Was(1, B), Was(2, C)], "  - {name: d}\n" + ABOUT_B + "  - {name: c}\n"),
        ([], "  []\n"),
    ],
)
def test_comments_move_and_go_with_their_item(rules, expected):
    changed = rewritten(RULES, PATH, {"rules": rules, "other": 1})
    assert changed == f"# the file\nrules:  # in order\n{expected}other: 1\n"


@pytest.mark.parametrize(
    ("text", "new", "expected"),
    [
        ("c:\n- a  # 1\n- b  # 2\n", {"a": "A", "x": Was("b", "B")}, "c:\n  a: A  # 1\n  x: B  # 2\n"),
        ("c:\n  - a  # 1\n  - b  # 2\n", ["x", "b"], "c:\n  - x  # 1\n  - b  # 2\n"),
        ("c: [a,  b]  # 1\n", ["a", "0042"], 'c: [a,  "0042"]  # 1\n'),
        ("c: [a, b]  # 1\n", {"b": "B"}, "c: {b: B}  # 1\n"),
        ("c: [\n  a,  # 1\n  # 2\n  b\n]\n", ["b", "a"], "c: [\n  # 2\n  b,\n  a,  # 1\n  ]\n"),
        ("c:\n  - a\n", [], "c: []\n"),
        ("c: []\n", [{"a": 1}], "c:\n  - {a: 1}\n"),
        ("c:\nd: 1\n", "x", "c: x\nd: 1\n"),
        ("c: |\n  a\n\nd: 1\n", "x", "c: x\n\nd: 1\n"),
        ("c: &e {a: 1}\nd: *e\n", {"a": 2}, "c: &e {a: 2}\nd: {a: 1}\n"),
        ("d: &e {a: 1}\nc: *e\n", {"a": 2}, "d: &e {a: 1}\nc: {a: 2}\n"),
        ("d: &e {a: 1}\nc: {<<: *e, b: 1}\n", {"a": 1, "b": 2}, "d: &e {a: 1}\nc: {<<: *e, b: 2}\n"),
        ("d: &e {a: 1}\nc: {<<: *e, b: 1}\n", {"b": 1}, "d: &e {a: 1}\nc: {b: 1}\n"),
    ],
)
def test_only_what_changed_is_written_anew(text, new, expected):
    data = Document.parse(text, PATH).data
    assert rewritten(text, PATH, data | {"c": new}) == expected


WORDS = st.sampled_from(["a", "b", "it's", "# no", "x: y", "two\nlines", "- z", "", "[", "é"])
DATA = st.recursive(
    WORDS | st.integers(0, 2), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3)
)
MAPS = st.dictionaries(st.sampled_from("abc"), DATA, min_size=1)


@settings(max_examples=300)
@given(MAPS, MAPS, st.sampled_from([True, False, None]))
def test_any_data_can_take_the_place_of_any_other(old, new, style):
    for text in (yaml.safe_dump(old, default_flow_style=style), as_yaml(old)):
        if "? " not in text:  # a key of several lines
            assert Document.parse(rewritten(text, PATH, new), PATH).data == new
