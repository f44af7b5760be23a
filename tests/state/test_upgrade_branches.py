"""The ids and corrections of format 2 name no branch. `homes/make_branches.py` says what the home holds."""

import shutil
import zipfile

import pytest

from tests.branches import decide, fix, rows
from tests.support import ROOT


@pytest.fixture(autouse=True)
def stored_home(project):
    zipfile.ZipFile(ROOT / "tests/state/homes/branches-2.zip").extractall()


def letters_of(project, sku):
    return [letter for letter in project.letters() if letter["record"]["sku"] == sku]


def prices_of(project, sku):
    return [row.removeprefix(f"{sku},") for row in rows(project) if row.startswith(sku)]


@pytest.mark.parametrize("again", ["replay", "run"])
def test_each_correction_goes_to_the_branches_that_were_refused(project, again):
    assert prices_of(project, "delivered") == ["DE,2", "FR,2"]
    getattr(project, again)()
    assert prices_of(project, "delivered") == ["DE,1", "FR,2"]
    assert prices_of(project, "waiting") == ["DE,3", "FR,4"]
    assert prices_of(project, "discarded") == ["DE,5"]
    assert prices_of(project, "both fixed") == ["DE,9", "FR,9"]
    assert [letter["record"]["sku"] for letter in project.letters()] == ["open"]


@pytest.mark.slow
def test_a_stored_id_can_be_fixed_and_reopened(project):
    (letter,) = letters_of(project, "open")
    fix(project, letter, amount=8)
    project.replay()
    assert prices_of(project, "open") == ["DE,7", "FR,8"]

    decide(project, "reopen", letter)
    fix(project, letter, amount=6)
    project.replay()
    assert prices_of(project, "open") == ["DE,7", "FR,6"]

    decide(project, "reopen", letter)
    project.replay()
    assert prices_of(project, "open") == ["DE,7"]
    assert len(letters_of(project, "open")) == 1


@pytest.mark.slow
def test_an_id_that_two_letters_share_is_refused_until_each_has_its_own(project):
    shutil.move("shared.yaml", "pipeline.yaml")
    german, french = letters_of(project, "both fixed")
    assert german["id"] == french["id"]
    refused = project.fix(french, amount=8)
    assert refused.exit_code == 1
    assert f"`noeva replay --run {french['run_id'][:8]}` gives each an id of its own" in refused.stderr

    project.replay(french["run_id"][:8])
    german, french = letters_of(project, "both fixed")
    fix(project, french, amount=8)
    project.replay()
    assert [letter["id"] for letter in letters_of(project, "both fixed")] == [german["id"]]
