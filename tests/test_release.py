"""What a release's manual showed stays. `releases/promised.py` says what is held, and writes a new release's file."""

import json
import re

import pytest

import noeva_dagster
from noeva_dagster.definition.actions import ACTIONS
from tests.releases.interface import arguments, breaks, interface
from tests.releases.promised import DOCS, LISTED, is_named, promised
from tests.support import ROOT

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("tests/releases/*.json"))}


@pytest.fixture(scope="module")
def offered():
    return interface()


def test_all_that_was_released_is_still_there(offered):
    broken = [f"{version}: {each}" for version, held in RELEASES.items() for each in breaks(held, offered)]
    assert RELEASES
    if broken:
        pytest.fail("\n".join(broken), pytrace=False)


@pytest.mark.parametrize("version", RELEASES)
def test_a_release_holds_only_what_the_manual_shows(version):
    assert promised(RELEASES[version]) == RELEASES[version]


def test_internals_are_not_held(offered):
    held = promised(offered)
    assert [fact for fact in held["python Outcome()"] if "@" in fact or fact == "selection"] == ["records@0"]
    assert held["python Kind"] == ["FILES", "ROWS"]
    assert "watcher" not in held["python run()"]
    assert "noeva/caller" not in held["dagster run tags"]
    assert "progress" not in held["summary.steps[]"]
    assert held.keys().isdisjoint({"python Finished()", "python RunResult()", "console /static"})


def test_each_listed_fact_is_offered_and_each_listed_python_name_is_in_the_manual(offered):
    pages = (DOCS / "reference/python.md").read_text() + (DOCS / "guides/own-steps.md").read_text()
    for subject, facts in LISTED.items():
        assert set(facts.split()) <= set(offered[subject]), subject
        if subject.startswith("python"):
            words = re.findall(r"[A-Za-z_]+", f"{subject} {facts}")
            assert {word for word in words if not is_named(word, pages)} <= {"python", "base"}, subject


def test_the_public_names_are_the_actions_and_those_of_the_python_reference():
    page = (DOCS / "reference/python.md").read_text()
    actions = {action.__name__ for action in ACTIONS.values()}
    assert actions <= set(noeva_dagster.__all__)
    assert {name for name in noeva_dagster.__all__ if not re.search(rf"`{name}[`(]", page)} <= actions


@pytest.mark.parametrize(
    ("today", "said"),
    [
        (lambda a, b=0, c=0: None, []),
        (lambda a=0, b=0: None, []),
        (lambda a, b: None, ["f: `b` is now required"]),
        (lambda a, b=0, *, c: None, ["f: `c` is now required"]),
        (lambda a, c=0, b=0: None, ["f: `b` is no longer at position 1"]),
        (lambda a: None, ["f: `b` is gone", "f: `b` is no longer at position 1"]),
    ],
)
def test_a_change_is_a_break_only_if_a_caller_would_fail(today, said):
    assert list(breaks({"f": list(arguments(lambda a, b=0: None))}, {"f": list(arguments(today))})) == said


def test_a_subject_may_come_but_not_go():
    assert list(breaks({"old": []}, {"new": ["a", "a!"]})) == ["old is gone"]
