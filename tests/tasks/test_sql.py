import sqlite3
import subprocess
import sys
import uuid

import pytest
import sqlalchemy as sa

from noeva_dagster import run
from tests.servers import postgres
from tests.support import NASTY, capturing, outputs, refusal, wait_for


@pytest.fixture(scope="module")
def server():
    with postgres() as started:
        yield started


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def url(request, project):
    if request.param == "sqlite":
        return "sqlite:///a.db"
    base = request.getfixturevalue("server").url
    name = f"d{uuid.uuid4().hex}"
    with sa.create_engine(base, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(f"create database {name}")
    return base.removesuffix("postgres") + name


def query(url, sql, name="q", **options):
    return {"name": name, "action": "query", "url": url, "sql": sql, "output": name.upper()} | options


def test_values_are_bound(project, url):
    value = f"{NASTY}'); drop table t; -- :n %s"
    insert = "insert into t values ({{X}}, 1), ('{{X}}', 2), ('<{{X}}>''s', :n), ('a :b 5%', 4) -- it's {{X}}"
    result = project.run(
        capturing(value),
        query(url, f"create table t (a text, n integer); {insert}", "made", params={"n": 3}),
        query(url, "select count(*) from t where a = {{X}}", "equal"),
        query(url, "select a from t where n = 3", "inside"),
        query(url, "select a, n from t where n = 4", "rows"),
        query(url, "select a from t where n = 5", "none"),
    )
    assert outputs(result)[1:] == ["4", "2", f"<{value}>'s", '[{"a": "a :b 5%", "n": 4}]', ""]


def test_a_value_cannot_be_a_name(project):
    assert "cannot be a bound parameter" in refusal(
        project, capturing("t"), query("sqlite://", 'select * from "{{X}}"')
    )


def test_a_query_that_times_out_changes_nothing(project, url):
    endless = "with recursive c(n) as (select 1 union all select n from c) select count(*) from c"
    project.run(query(url, "create table t (a text)"))
    slow = project.run(query(url, f"insert into t values ('a'); {endless}", timeout_ms=300))
    assert slow.steps[0].error == "timed out after 300 ms"
    assert outputs(project.run(query(url, "select count(*) from t"))) == ["0"]


def test_a_missing_database_is_not_made_by_looking_at_it(project):
    assert project.run(query("sqlite:///typo.db", "select 1")).steps[0].error.endswith("typo.db: no such database")


def test_each_migration_is_applied_once_and_whole(project, url):
    migrate = {"action": "migrate", "url": url, "from": "sql", "output": "M"}
    count = query(url, "select count(*) from t")
    project.write("sql/2_make.sql", "\ufeffcreate table t (a text);\r\n-- done;\r\n")
    project.write("sql/10_fill.sql", "insert into t values ('a; 5% :b')")
    assert outputs(project.run(migrate, count)) == ["2_make.sql\n10_fill.sql", "1"]
    project.write("sql/2_make.sql", "create table t (a text);\n-- done;\n")
    assert outputs(project.run()) == ["", "1"]

    project.write("sql/11.sql", "create table u (a text); insert into t values ('b'); nonsense")
    assert project.run().steps[0].error.startswith("11.sql: ")
    project.write("sql/11.sql", "begin; create table u (a text); commit;")
    assert "has its own BEGIN" in project.run().steps[0].error
    trigger = "create trigger g after insert on u begin insert into t values ('c'); end;"
    function = "create function f() returns int as $$ begin return 1; end; $$ language plpgsql;"
    project.write("sql/11.sql", f"create table u (a text); {trigger if url.startswith('sqlite') else function}")
    assert outputs(project.run()) == ["11.sql", "1"]

    project.write("sql/10_fill.sql", "insert into t values ('other')")
    assert project.run().steps[0].error.startswith("10_fill.sql changed after it was applied")


WRITER = """
import sqlite3, sys
database = sqlite3.connect("live.db")
database.executescript(f"pragma journal_mode={sys.argv[1]}; create table t (n, pad); insert into t values (0, '')")
open("ready", "w")
while True:
    with database:
        database.execute("update t set n = n + 1 where rowid = 1")
        database.execute("insert into t values (-1, zeroblob(2000))")
"""


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_backup_is_consistent_while_another_process_writes(project, journal):
    with subprocess.Popen([sys.executable, "-c", WRITER, journal]) as writer:
        try:
            wait_for((project.path / "ready").exists)
            for n in range(3):
                assert project.run({"action": "backup", "from": "live.db", "to": f"out/{n}.db"}).status == "success"
        finally:
            writer.kill()
    for copy in sorted((project.path / "out").iterdir()):
        checked = "select sum(n), (select * from pragma_integrity_check) from t"
        assert sqlite3.connect(copy).execute(checked).fetchall() == [(0, "ok")]


def test_a_url_may_be_a_name_in_the_vault(project, url):
    project.keep(books=url, other="no address")
    assert outputs(project.run(query("books", "create table t (a text); select 41 + 1"))) == ["42"]
    assert "the vault's `other` is not a SQLAlchemy URL" in project.run(query("other", "select 1")).first_error


@pytest.mark.slow
def test_in_sqlite_a_number_is_bound_as_a_number_and_a_text_as_text(project):
    values = ["{{a}}", "{{b}}", "{{c}}", "{{d}}", "{{e}}", "{{X}}", "'{{a}}'", ":own"]
    expressions = [f"typeof({value})" for value in values] + ["(3 > {{b}})"]
    sql = "select " + " || ' ' || ".join(expressions)
    project.write(
        "pipeline.yaml",
        f"""
name: p
params: {{a: 1, b: 2.50, c: 0042, d: "12", e: true}}
steps:
  - {{name: count, command: echo 7, output: X}}
  - {{name: ask, action: query, url: "sqlite://", sql: "{sql}", params: {{own: 1.5}}, output: Y}}
""",
    )
    assert outputs(project.run())[1] == "integer real text text integer integer text real 1"
    assert outputs(run(project.path, {"a": "1.5", "b": "3.10"}))[1] == "real real text text integer integer text real 0"
