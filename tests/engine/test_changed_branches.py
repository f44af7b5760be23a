"""A correction stays with its record when the branches of its pipeline change, and never goes to another."""

import pytest

from tests.branches import (
    BRANCHES,
    CHECK,
    DELIVER,
    DIAMOND,
    PARSE,
    READ,
    country,
    decide,
    fix,
    letter_of,
    meeting,
    passing,
    rows,
    send,
    waiting,
)

pytestmark = pytest.mark.slow

START = (READ, PARSE, country("DE"))
SAME_RECORDS = {
    "reordered": [*BRANCHES, meeting(CHECK, "fr", "de")],
    "renamed": [*START, country("FR", name="france", renamed_from="fr"), meeting(CHECK, "de", "france")],
    "renamed without a word": [*START, country("FR", name="france"), meeting(CHECK, "de", "france")],
    "meeting renamed": [*BRANCHES, meeting(CHECK | {"name": "checked", "renamed_from": "validate"})],
    "meeting moved": [*BRANCHES, passing("both", ["de", "fr"]), CHECK],
}
LONGER = {"step added": [*BRANCHES, passing("later", "fr"), meeting(CHECK, "de", "later")]}


@pytest.mark.parametrize("steps", SAME_RECORDS.values(), ids=SAME_RECORDS)
def test_ids_outlast_names_and_order(project, steps):
    send(project, "B,oops,oops,")
    project.run(*DIAMOND)
    before = {letter["record"]["id"]: letter["id"] for letter in project.letters()}
    project.run(*steps, *DELIVER)
    assert {letter["record"]["id"]: letter["id"] for letter in project.letters()} == before


@pytest.mark.parametrize("steps", (SAME_RECORDS | LONGER).values(), ids=SAME_RECORDS | LONGER)
def test_corrections_outlast_a_change_of_the_steps(project, steps):
    send(project, "A,1,oops,", "B,oops,oops,")
    project.run(*DIAMOND)
    _, first_french, second_french = project.letters()
    fix(project, first_french, amount=2)
    decide(project, "discard", second_french)
    project.run(*steps, *DELIVER)
    assert sorted(rows(project)) == ["DE,1", "FR,2"]
    assert waiting(project) == ["DE"]


@pytest.mark.parametrize(("german", "delivered"), [("3", ["DE,3", "FR,4"]), ("oops", ["FR,4"])])
def test_a_fix_from_before_there_was_a_second_branch(project, german, delivered):
    send(project, f"B,{german},oops,")
    project.run(READ, PARSE, country("FR"), CHECK, *DELIVER)
    fix(project, letter_of(project, "FR"), amount=4)
    project.run(*DIAMOND)
    assert rows(project) == delivered


@pytest.mark.parametrize(("left", "delivered"), [("DE", ["DE,3"]), ("FR", ["FR,4"])])
def test_a_fix_when_only_one_branch_is_left(project, left, delivered):
    send(project, "B,3,oops,")
    project.run(*DIAMOND)
    fix(project, letter_of(project, "FR"), amount=4)
    project.run(READ, PARSE, country(left), CHECK, *DELIVER)
    assert rows(project) == delivered


def test_a_branch_that_takes_the_place_of_another_does_not_get_its_fixes(project):
    send(project, "B,3,,")
    project.run(*DIAMOND)
    fix(project, letter_of(project, "FR"), amount=4)
    project.run(*START, country("IT"), meeting(CHECK, "de", "it"), *DELIVER)
    assert rows(project) == ["DE,3"]
    assert waiting(project) == ["IT"]
    fix(project, letter_of(project, "IT"), amount=5)
    assert project.replay().status == "success"
    assert rows(project) == ["DE,3", "IT,5"]


def test_the_discard_of_a_duplicate_takes_only_one_of_two_equal_records(project):
    project.write("in/a.csv", "id,amount\na,1\n")
    start = (READ, PARSE, passing("copy", "parse"))
    end = ({"action": "merge"}, *DELIVER)
    project.run(*start, passing("both", ["parse", "copy"]), *end)
    decide(project, "discard", *project.letters())
    result = project.run(*start, passing("later", "copy"), passing("both", ["parse", "later"]), *end)
    assert result.status == "success"
    assert result.steps[-3].discarded == 1
    assert rows(project) == ["a,1"]


def test_a_fix_without_a_branch_follows_its_row_into_a_version_with_another_date(project):
    parse = PARSE | {"header": 2, "facts": {"day": r"day (\d+)"}}
    project.write("in/a.csv", "day 1\nsku,DE,FR\nB,3,oops\n")
    project.run(READ, parse, country("FR"), CHECK, *DELIVER)
    fix(project, letter_of(project, "FR"), amount=4)
    project.write("in/a.csv", "day 2\nsku,DE,FR\nA,1,2\nB,3,oops\n")
    project.run(READ, parse, *DIAMOND[2:])
    assert rows(project) == ["DE,1", "DE,3", "FR,2", "FR,4"]
