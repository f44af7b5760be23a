"""What a table would drop without an error: a part of a value, or a whole row."""

import json
import uuid
from datetime import UTC, datetime

import polars as pl
import pytest

from noeva_dagster.clients.tables.postgres_times import TimeColumn, time_column
from tests import databases
from tests.databases import PARSE, READ, loading, postgres_only
from tests.support import letters, step

database = databases.database
server = databases.server

LOSSES = [
    ("date", "2026-01-02 10:30", "the time of day"),
    ("date", "2026-01-02T00:00:00+02:00", "the offset"),
    ("timestamp", "2026-01-02T10:30:00-05:00", "the offset"),
    ("timestamp", "2026-01-02 10:30 Europe/Paris", "the offset"),
    ("timestamp", "2026-01-02 10:30:00.1234567", "a fraction"),
    ("timestamp(0)", "2026-01-02 10:30:00.5", "a fraction"),
    ("timestamptz(3)", "2026-01-02 10:30:00.1234+02", "a fraction"),
    ("time", "2026-01-02 10:30", "the date"),
    ("time", "10:30+02", "the offset"),
    ("time(0)", "10:30:00.5", "a fraction"),
    ("timetz(1)", "10:30:00.25+02", "a fraction"),
]


def load_text(project, text, load):
    project.write("in/a.csv", text)
    return project.run(READ, PARSE, load)


def add_trigger(database, event, condition):
    """Makes the table `t` pass over the rows for which the condition holds."""
    start = f"create trigger skips before {event} on t"
    if database.url.startswith("sqlite"):
        database.sql(f"{start} when {condition} begin select raise(ignore); end")
    else:
        database.sql("create function nothing() returns trigger language plpgsql as 'begin return null; end'")
        database.sql(f"{start} for each row when ({condition}) execute function nothing()")


@pytest.mark.parametrize(("kind", "text", "lost"), LOSSES)
def test_a_narrower_column_refuses_what_it_would_drop(kind, text, lost):
    assert lost in time_column("c", kind).refusals(pl.Series([text]))[0].cause


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("date", " 2026-01-02 "),
        ("date", "2026-01-02T00:00:00.000Z"),
        ("timestamp", "2026-01-02"),
        ("timestamp", "2026-01-02 1:30 PM"),
        ("timestamp(1)", "2026-01-02 10:30:00.500+00:00"),
        ("timestamptz", "2026-01-02 10:30 Europe/Paris"),
        ("time", "9:30"),
        ("timetz", "10:30:00+02:00"),
    ],
)
def test_a_value_that_fits_passes(kind, text):
    assert time_column("c", kind).refusals(pl.Series([text, None])) == {}


def test_a_typed_moment_fits_a_timestamp_and_no_date():
    moments = pl.Series([datetime(2026, 1, 2, 10, 30, tzinfo=UTC)])
    assert time_column("c", "timestamp").refusals(moments) == {}
    assert list(time_column("c", "date").refusals(moments)) == [0]


@postgres_only
def test_postgresql_names_its_types_of_time_as_we_expect(project, database):
    names = [f"c{n}" for n in range(len(LOSSES))]
    columns = [f"{name} {kind}" for name, (kind, _, _) in zip(names, LOSSES, strict=True)]
    database.sql(f"create table t ({', '.join(columns)})")
    records = [{name: text} for name, (_, text, _) in zip(names, LOSSES, strict=True)]
    project.write("in/a.json", json.dumps(records))
    result = project.run(READ, {"action": "parse", "format": "json"}, database.load())
    assert database.rows() == []
    for letter, (_, _, lost) in zip(letters(result), LOSSES, strict=True):
        assert lost in letter["message"]


@postgres_only
def test_a_row_that_was_loaded_with_a_loss_can_still_give_way(project, database, monkeypatch):
    database.sql("create table t (day date)")
    with monkeypatch.context() as unchecked:
        unchecked.setattr(TimeColumn, "refusals", lambda *_: {})
        load_text(project, "day\n2026-01-02 10:30\n", database.load())
    project.write("in/a.csv", "day\n2026-01-03\n")
    project.run(READ, PARSE, database.load(), answers={"new_version": "replace"})
    assert database.rows() == ["2026-01-03"]


def test_a_row_that_a_trigger_drops_is_a_dead_letter(project, database):
    database.sql("create table t (id integer)")
    add_trigger(database, "insert", "new.id in (7, 99)")
    result = load_text(project, "id\n" + "".join(f"{n}\n" for n in range(100)), database.load())
    assert [letter["row"] for letter in letters(result)] == [8, 100]
    assert "dropped the row" in letters(result)[0]["message"]
    assert step(result, "load").figures["inserted"] == 98
    assert len(database.rows()) == 98


def test_an_update_that_a_trigger_drops_is_a_dead_letter(project, database):
    database.sql("create table t (id text primary key, n integer)", "insert into t values ('a', 0), ('b', 0)")
    add_trigger(database, "update", "new.id = 'a'")
    result = load_text(project, "id,n\na,1\nb,1\n", database.load(mode="upsert", key="id"))
    assert [letter["row"] for letter in letters(result)] == [1]
    assert database.rows() == ["a|0", "b|1"]


def test_a_table_whose_rows_cannot_be_deleted_is_not_replaced(project, database):
    database.sql("create table t (id text)", "insert into t values ('a')")
    add_trigger(database, "delete", "old.id = 'a'")
    assert "keeps some of its rows" in load_text(project, "id\na\n", database.load(mode="replace")).first_error
    assert database.rows() == ["a"]


@postgres_only
def test_a_row_that_a_trigger_moves_to_a_child_table_is_loaded(project, database):
    body = "begin if new.id <> 2 then insert into child values (new.id); end if; return null; end"
    database.sql(
        "create table t (id integer)",
        "create table child () inherits (t)",
        f"create function move() returns trigger language plpgsql as '{body}'",
        "create trigger moves before insert on t for each row execute function move()",
    )
    result = load_text(project, "id\n1\n2\n3\n", database.load())
    assert database.rows() == ["1", "3"]
    assert [letter["row"] for letter in letters(result)] == [2]


def with_row_security(database, *policies):
    """Creates the table `t`, and returns the URL of a user to whom these policies apply."""
    user = f"u{uuid.uuid4().hex}"
    database.sql(
        f"create role {user} login",
        f"grant create on schema public to {user}",
        "create table t (id text primary key, owner text, n integer)",
        f"grant all on t to {user}",
        "insert into t values ('x', 'them', 0)",
        "alter table t enable row level security",
        *(f"create policy p{n} on t {policy}" for n, policy in enumerate(policies)),
    )
    return database.url.replace("noeva@", f"{user}@")


@postgres_only
@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "id"}, {"mode": "replace"}])
def test_a_table_with_row_level_security_takes_what_its_policy_allows(project, database, options):
    load = loading(with_row_security(database, "using (owner = 'us')"), **options)
    result = load_text(project, "id,owner,n\na,us,1\nb,them,2\nc,us,three\nd,us,4\n", load)
    against_policy, no_number = letters(result)
    assert "row-level security" in against_policy["message"]
    assert no_number["errors"][0]["field"] == "n"
    project.fix(project.letters()[0], owner="us")
    project.replay()
    assert database.rows("id") == ["a", "b", "d", "x"]


@postgres_only
def test_a_row_that_its_loader_could_not_see_again_is_refused(project, database):
    url = with_row_security(database, "for insert with check (true)")
    assert len(letters(load_text(project, "id\na\n", loading(url)))) == 1
    assert database.rows("id") == ["x"]


@postgres_only
def test_a_missing_privilege_fails_the_step(project, database):
    url = with_row_security(database, "using (true)")
    database.sql(f"revoke insert on t from {url.split('//')[1].split('@')[0]}")
    assert "permission denied" in load_text(project, "id\na\n", loading(url)).first_error
