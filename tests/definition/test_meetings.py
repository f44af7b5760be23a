import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.definition.meetings import branches_at
from tests.branches import BRANCHES, CHECK, DELIVER, PARSE, READ, meeting, passing
from tests.support import program

OTHER_FILES = READ | {"name": "more", "depends": "none"}, PARSE | {"name": "others"}
TOTALS = {"action": "aggregate", "fields": {"n": "count"}}
LAST = CHECK | {"name": "last"}


def at_last_step(project, steps):
    graph = load_pipeline(project.define(*steps)).graph
    return branches_at(graph, list(graph.steps)[-1])


def sheet(name):
    return {"name": name, "action": "parse", "format": "xlsx", "sheet": name, "depends": "read"}


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([*BRANCHES, CHECK], id="branches that stay apart"),
        pytest.param([READ, PARSE, *OTHER_FILES, meeting(CHECK, "parse", "others")], id="two sources"),
        pytest.param([READ, sheet("Jan"), sheet("Feb"), meeting(CHECK, "Jan", "Feb")], id="two sheets"),
        pytest.param([READ, PARSE, TOTALS, meeting(CHECK, "parse", "aggregate")], id="rows and their totals"),
        pytest.param([*BRANCHES, meeting({"action": "merge"}), CHECK], id="after a merge"),
        pytest.param(
            [*BRANCHES, DELIVER[0], DELIVER[0] | {"name": "b", "depends": "de"}, meeting(DELIVER[1], "serialize", "b")],
            id="files made from each branch",
        ),
    ],
)
def test_records_that_cannot_be_the_same_have_no_branch(project, steps):
    branches = at_last_step(project, steps)
    assert branches.meeting == []
    assert branches.possible == set()


def test_only_the_streams_with_a_source_in_common_meet(project):
    steps = [*BRANCHES, *OTHER_FILES, meeting(CHECK, "de", "others", "fr")]
    branches = at_last_step(project, steps)
    assert branches.meeting == ["de", "fr"]
    assert branches.possible == {"de", "fr"}


def test_a_later_step_has_the_branches_and_no_meeting(project):
    branches = at_last_step(project, [*BRANCHES, meeting(CHECK), LAST])
    assert branches.meeting == []
    assert branches.possible == {"de", "fr"}


def test_each_meeting_adds_to_the_branch(project):
    first_meeting = meeting(CHECK) | {"on_error": "catch"}
    second_meeting = meeting(LAST, "validate", "copy", "de")
    branches = at_last_step(project, [*BRANCHES, first_meeting, passing("copy", "validate.catch"), second_meeting])
    assert branches.possible == {"de", "de/copy", "de/validate", "fr/copy", "fr/validate"}


def test_the_files_of_a_program_stay_on_the_branch_of_their_record(project):
    steps = [*BRANCHES, meeting(program("true")), PARSE | {"name": "made"}]
    branches = at_last_step(project, steps)
    assert branches.meeting == []
    assert branches.possible == {"de", "fr"}
