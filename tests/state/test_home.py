import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from noeva_dagster import NoevaError
from noeva_dagster.state import tables
from noeva_dagster.state.console import TOKEN_VARIABLE, console_token
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import logs
from tests.support import HEADER


def test_the_home_is_beside_the_workspace_else_beside_the_definition(project, monkeypatch):
    folder = project.path / "assets/one"
    assert Home.of(folder).path == folder / ".noeva"
    project.write("workspace.yaml", "")
    assert Home.of(folder).path == project.path / ".noeva"
    monkeypatch.setenv("NOEVA_HOME", "elsewhere")
    assert Home.of(folder).create().path == project.path / "elsewhere"
    assert (project.path / "elsewhere").stat().st_mode & 0o777 == 0o700


def test_a_home_from_a_newer_release_is_refused_untouched(project):
    project.write(".noeva/format", "99\n")
    with pytest.raises(NoevaError, match="newer release"):
        project.sample().run()
    assert [path.name for path in (project.path / ".noeva").iterdir()] == ["format"]


def test_the_migrations_give_todays_tables(project):
    project.sample().run()
    with sa.create_engine(
        f"sqlite:///{project.path}/.noeva/operations.db", poolclass=sa.NullPool
    ).connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_each_run_has_its_row(project):
    result = project.sample().run()
    metrics = "json_extract(metrics, '$.exit_code'), json_array_length(metrics, '$.steps')"
    query = f"select id, pipeline, status, records_in, records_out, {metrics} from executions"
    rows = sqlite3.connect(project.path / ".noeva/operations.db").execute(query).fetchall()
    assert rows == [(result.run_id, "movimenti_per_conto", "partial", 6, 6, 2, 6)]


def test_a_dead_letter_is_open_once_until_its_file_is_replaced_or_passes(project):
    def states(run=None):
        letters = DeadLetters(Home.of(project.path), "movimenti_per_conto")
        return (letters.of_run(run.run_id) if run else letters.open()).collect().select("file", "state").rows()

    project.sample(
        a=HEADER + "C;2026-01-01;x;?\n", b=(HEADER + "C;2026-01-01;è;1\n").encode("cp1252"), c=HEADER + "C\n"
    )
    first = project.run()
    project.run()
    assert states() == states(first) == [("b.csv", "open"), ("c.csv", "open"), ("a.csv", "open")]

    project.write("estratti/a.csv", HEADER + "C;2026-01-01;x;1\n")
    (project.path / "estratti/c.csv").unlink()
    definition = project.path / "pipeline.yaml"
    definition.write_text(definition.read_text().replace("action: parse", "action: parse\n    encoding: cp1252"))
    assert project.run(params={"max_records": 1}).status == "failure"
    assert len(states()) == 3
    project.run()
    assert states(first) == [("b.csv", "resolved"), ("c.csv", "open"), ("a.csv", "superseded")]
    assert states() == [("c.csv", "open")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("keep_days: [", "noeva.yaml: while parsing"),
        ("colour: red", "colour"),
        ("broker: redis://x", "needs `database`"),
    ],
)
def test_wrong_settings_are_named(project, text, said):
    project.write("workspace.yaml", "")
    project.write("resources/noeva.yaml", text)
    with pytest.raises(NoevaError, match=said):
        Home.of(project.path).settings  # noqa: B018


def test_a_damaged_format_file_is_named(project):
    project.run({"command": "true"})
    project.write(".noeva/format", "")
    assert "is damaged" in project.command("runs", ".").stderr


@pytest.mark.slow
def test_tables_of_a_newer_release_are_refused(project):
    project.run({"command": "true"})
    with Home.of(project.path).operations.connected() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = '9999'")
    assert "newer release" in project.noeva("runs", ".").stderr


def test_the_consoles_token_can_be_given_but_not_empty(project, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "given\n")
    assert console_token(Home.of(project.path)) == "given"
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(NoevaError, match="is empty"):
        console_token(Home.of(project.path))


def test_the_log_has_a_line_for_each_step_that_ran(project):
    project.run({"name": "a", "command": "true"}, {"name": "b", "command": "false"}, {"name": "c", "command": "true"})
    found = Home.of(project.path).operations.find(logs)
    assert [(row["step"], row["level"]) for row in found] == [("a", "info"), ("b", "error")]
