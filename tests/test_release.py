"""What a release offered stays. `releases/interface.py` says what is held, and writes the file of a new release."""

import json

import pytest

from tests.releases.interface import arguments, breaks, interface
from tests.support import ROOT


def test_all_that_was_released_is_still_there():
    now, releases = interface(), sorted(ROOT.glob("tests/releases/*.json"))
    broken = [f"{path.stem}: {each}" for path in releases for each in breaks(json.loads(path.read_text()), now)]
    assert releases
    if broken:
        pytest.fail("\n".join(broken), pytrace=False)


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
