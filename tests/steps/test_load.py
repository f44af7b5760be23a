"""What `load` does with one table. What it does over several runs is in `test_load_again.py`."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
import sqlalchemy as sa

from tests import databases
from tests.databases import CHECK, PARSE, READ, loading, postgres_only, sqlite_only
from tests.support import NASTY, letters, refusal, step

database = databases.database
server = databases.server


def load_text(project, text, *steps):
    project.write("in/a.csv", text)
    return project.run(READ, PARSE, *steps)


def test_it_makes_the_table_with_the_types_of_the_fields(project, database):
    project.write("in/a.csv", 'id,amount,day,n,ok,note\n007,12345678901234567.89,2026-01-02,3,true,"a\n""b"", \\."\n')
    fields = {"id": "text", "amount": "decimal", "day": "date", "n": "integer", "ok": "boolean", "note": "text"}
    result = project.run(READ, PARSE, CHECK | {"fields": fields}, database.load())
    assert database.rows("id, amount, day, n, cast(ok as integer), note") == [
        '007|12345678901234567.89|2026-01-02|3|1|a\n"b", \\.'
    ]
    assert len(database.sql("select * from t")[0]) == 6
    assert step(result, "load").figures.items() >= {"inserted": 1, "updated": 0, "deleted": 0, "unchanged": 0}.items()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "*"}, {"mode": "replace"}])
def test_headings_and_values_stay_data(project, database, options):
    names = ["*", 'a"); drop table t; --', "50% :x $1 ?", "^a$", "select", "n", "source", "rowid"]
    heading = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    table = 'my "t" %s'
    for value in ("first", NASTY.replace('"', "")):
        project.write("in/a.csv", f"{heading}\nk,{','.join([value] * 7)}\n")
        result = project.run(READ, PARSE, database.load(table=table, **options), answers={"new_version": "replace"})
        assert result.first_error is None
        assert database.sql('select * from "my ""t"" %s"') == [("k", *[value] * 7)]


def test_rows_that_constraints_refuse_are_dead_letters(project, database):
    database.sql("create table parent (id text primary key)", "insert into parent values ('p')")
    database.sql(
        "create table t (id text primary key, amount numeric constraint small check (amount < 100), "
        "parent text references parent deferrable initially deferred)"
    )
    project.write("in/a.csv", 'id,amount,parent\n"a\n\n",1,p\nb,500,p\nc,2,p\nc,3,p\nd,4,nobody\ne,5,p\n')
    result = project.run(READ, PARSE, database.load())
    assert result.status == "partial"
    assert database.rows("trim(id, '\n')") == ["a", "c", "e"]
    found = {letter["row"]: letter["message"].lower() for letter in letters(result)}
    assert list(found) == [2, 4, 5]
    assert "small" in found[2]
    assert "unique" in found[4]
    assert "foreign key" in found[5]
    project.fix(project.letters()[0], amount="50")
    project.replay()
    assert database.rows("trim(id, '\n')") == ["a", "b", "c", "e"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("constraint", "bad"),
    [
        ("check (n > 0)", "-1"),
        ("not null", ""),
        ("unique", "1"),
        ("references parent", "-1"),
        ("check (9999 / n > 0 and n > 0)", "0"),
    ],
)
def test_many_refusals_among_many_rows(project, database, constraint, bad):
    numbers = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 9000) select n from c"
    database.sql("create table parent (n integer primary key)", f"insert into parent {numbers}")
    database.sql(f"create table t (n integer {constraint}, note text)")
    rows = "".join(f'{n if n % 97 else bad},"a{chr(10) * (n % 500 == 1)}b"\n' for n in range(1, 9000))
    check = CHECK | {"fields": {"n": {"type": "integer", "required": False}, "note": "text"}}
    result = load_text(project, "n,note\n" + rows, check, database.load())
    assert [letter["row"] for letter in letters(result)] == list(range(97, 9000, 97))
    assert sorted(database.sql("select n from t")) == [(n,) for n in range(1, 9000) if n % 97]


def test_a_parent_may_come_after_its_child(project, database):
    database.sql("create table t (id text primary key, parent text references t)")
    result = load_text(project, "id,parent\na,b\nx,nobody\nb,c\nc,c\n", database.load())
    assert database.rows("id") == ["a", "b", "c"]
    assert [letter["row"] for letter in letters(result)] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("is_typed", [True, False])
@pytest.mark.parametrize("kind", ["numeric(10,2)", "numeric", "bigint", "real", "double precision", "text"])
def test_amounts_stay_exact_or_are_refused(project, database, kind, is_typed):
    amounts = ["2.000", "1.100", "1.005", "-0.001", "1234567.891", "123456789012345678.000", "12345678901234567.891"]
    database.sql(f"create table t (id integer, amount {kind})")
    fields = {"id": "integer", "amount": {"type": "decimal", "scale": 3, "decimal_mark": "."}}
    check = [CHECK | {"fields": fields}] if is_typed else []
    result = load_text(
        project, "id,amount\n" + "".join(f"{n},{x}\n" for n, x in enumerate(amounts)), *check, database.load()
    )
    stored = {n: Decimal(str(amount)) for n, amount in database.sql("select * from t")}
    assert stored == {n: Decimal(amounts[n]) for n in stored}
    assert 0 in stored
    assert sorted([*stored, *(letter["row"] - 1 for letter in letters(result))]) == list(range(len(amounts)))
    if kind == "text":
        assert len(stored) == len(amounts)


def test_an_identifier_keeps_its_zeros(project, database):
    database.sql("create table t (id integer)")
    result = load_text(project, "id\n0017\n17\n0\n", database.load())
    assert database.rows() == ["0", "17"]
    assert "leading zeros" in letters(result)[0]["message"]


@postgres_only
def test_postgresql_schemas_domains_and_dates(project, database):
    database.sql("create schema books", "create domain cents as numeric(8,2)")
    database.sql("create table books.t (serial serial, amount cents, day date, n integer)")
    text = "Amount,day,n\n1.5,2026-01-02,1\n1.555,2026-01-02,1\n1,01/02/2026,1\n1,2026-01-02,x\n"
    result = load_text(project, text, database.load(table="books.t"))
    assert database.rows("amount, day", "books.t") == ["1.50|2026-01-02"]
    assert [letter["errors"][0]["field"] for letter in letters(result)] == ["Amount", "day", "n"]
    assert letters(result)[2]["message"] == 'n: invalid input syntax for type integer (found "x")'
    assert database.rows("file", "books.noeva_loads") == ["a.csv"]


@sqlite_only
def test_a_table_that_would_ignore_a_conflict_loses_no_row_in_silence(project, database):
    database.sql("create table t (id text primary key on conflict ignore) without rowid")
    assert len(letters(load_text(project, "id\na\na\n", database.load()))) == 1
    load_text(project, "id\na\na\nb\n", database.load())
    assert database.rows() == ["a", "b"]


@pytest.mark.parametrize("options", [{"on_error": "fail"}, {"max_dead_letters": 1}, {"max_dead_letters": "50%"}])
def test_a_step_that_fails_loads_nothing(project, database, options):
    database.sql("create table t (id text check (id = 'a'))")
    result = load_text(project, "id\na\nb\nc\n", database.load(**options))
    assert result.status == "failure"
    assert database.rows() == []
    assert not list(project.path.glob(".noeva/store/loads/*/*/*"))


def test_columns_are_chosen_and_a_missing_one_is_named(project, database):
    database.sql("create table t (id text, origin text, other text default 'd')")
    assert "t has no column `extra`" in load_text(project, "id,extra\na,1\n", database.load()).first_error
    project.run(READ, PARSE, database.load(columns={"id": "id", "origin": "_file"}))
    assert database.rows() == ["a|a.csv|d"]


def test_upsert_takes_the_last_file_and_the_first_row(project, database):
    database.sql("create table t (id text unique, amount integer check (amount < 100), note text)")
    database.sql("insert into t values ('a', 0, 'theirs'), ('same', 1, 'theirs')")
    project.write("in/a.csv", "id,amount\na,1\nb,1\nc,1\nsame,1\n")
    project.write("in/b.csv", "id,amount\nb,2\nb,3\nc,500\n,4\n")
    result = project.run(READ, PARSE, database.load(mode="upsert", key="id"))
    assert database.rows() == ["a|1|theirs", "b|2|None", "c|1|None", "same|1|theirs"]
    assert [(letter["file"], letter["row"]) for letter in letters(result)] == [("b.csv", n) for n in (2, 3, 4)]
    report = step(result, "load")
    assert report.filtered == 1
    assert report.figures["inserted"] == 2
    assert report.figures["updated"] == 1
    assert report.figures["unchanged"] == 1


def test_upsert_needs_a_unique_key(project, database):
    database.sql("create table t (id text, n text, primary key (id, n))")
    assert "unique index" in load_text(project, "id,n\na,1\n", database.load(mode="upsert", key="id")).first_error
    assert load_text(project, "id,n\na,1\na,2\n", database.load(mode="upsert", key=["n", "id"])).status == "success"


@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
@pytest.mark.parametrize("index", ["(id)where n > 0", "(lower(id))", "(id, lower(note))"])
def test_a_partial_index_or_one_on_an_expression_is_no_key(project, database, index):
    database.sql("create table t (id text, n integer, note text)", f"create unique index i on t {index}")
    assert "unique index" in load_text(project, "id\na\n", database.load(mode="upsert", key="id")).first_error


@sqlite_only
@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
def test_sqlite_finds_tables_and_keys_whatever_their_case(project, database):
    database.sql("create table Parent (id text primary key)", "insert into parent values ('p')")
    database.sql(
        "create table T (id text primary key, parent text, "
        "foreign key (PARENT) references PARENT deferrable initially deferred)"
    )
    result = load_text(project, "id,parent\na,p\nb,nobody\n", database.load(mode="upsert", key="id"))
    assert database.rows() == ["a|p"]
    assert [letter["row"] for letter in letters(result)] == [2]


def test_a_key_of_integers_gets_no_default(project, database):
    load_text(project, "id,amount\na,1\n", CHECK, database.load(mode="upsert", key="amount"))
    columns = sa.inspect(sa.create_engine(database.url, poolclass=sa.NullPool)).get_columns("t")
    assert [column["default"] for column in columns] == [None, None]


def test_replace_has_the_shrink_guard(project, database):
    load = database.load(mode="replace")
    load_text(project, "id\na\nb\nc\nd\n", load)
    assert "would shrink from 4 rows to 1" in load_text(project, "id\ne\n", load).first_error
    assert "would shrink from 4 rows to 0" in load_text(project, "id\n", load).first_error
    assert database.rows() == ["a", "b", "c", "d"]
    project.run(request={"allow_shrink": True})
    assert database.rows() == []


def test_replace_keeps_rows_that_a_deferred_key_refers_to(project, database):
    database.sql("create table t (id text primary key)", "insert into t values ('a')")
    database.sql("create table child (id text references t deferrable initially deferred)")
    database.sql("insert into child values ('a')")
    load = database.load(mode="replace")
    assert load_text(project, "id\na\nb\n", load).status == "success"
    assert "foreign key" in load_text(project, "id\nb\nc\n", load).first_error.lower()
    assert database.rows() == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "id"}, {"mode": "replace"}])
def test_no_rows_make_no_table(project, database, options):
    assert load_text(project, "id\n", database.load(**options)).status == "success"
    assert not (project.path / "a.db").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "upsert"}, "needs a `key`"),
        ({"key": "id"}, "only for `mode: upsert`"),
        ({"mode": "upsert", "key": "id", "max_shrink": "10%"}, "not for `mode: upsert`"),
        ({"mode": "replace"}, "`read` takes only new files"),
        ({"url": "mysql://host/a"}, "SQLite and PostgreSQL"),
        ({"url": "sqlite://"}, "names no file"),
        ({"table": "noeva_loads"}, "Noeva's own"),
    ],
)
def test_a_wrong_definition_is_refused(project, options, message):
    assert message in refusal(project, READ | {"only_new": True}, PARSE, loading("sqlite:///a.db", **options))


def test_a_url_in_the_vault_stays_there(project, database):
    project.keep(books=database.url)
    result = load_text(project, "id\na\n", loading("books"))
    assert step(result, "load").figures["destination"] == "vault:books#t"
    assert database.rows() == ["a"]


@postgres_only
def test_a_password_is_in_no_message(project, database):
    url = database.url.replace("noeva@", "noeva:first-secret@") + "_gone?password=second-secret"
    result = load_text(project, "id\na\n", loading(url))
    assert "does not exist" in result.first_error
    assert b"-secret" not in project.stored_bytes()


@pytest.mark.slow
@sqlite_only
def test_a_locked_database_times_out_and_is_tried_again(project, database):
    database.sql("create table t (id text)")
    with closing(sqlite3.connect(project.path / "a.db")) as other:
        other.execute("begin immediate")
        result = load_text(project, "id\na\n", database.load(timeout="0.2s", retry={"attempts": 2, "delay": "0s"}))
    assert result.status == "failure"
    assert "attempt 1 of 2 failed" in step(result, "load").warnings[0]
    assert database.rows() == []


@postgres_only
def test_a_load_that_times_out_is_undone(project, database):
    database.sql("create table t (id text check (pg_sleep(30) is not null))")
    assert load_text(project, "id\na\n", database.load(timeout="1s")).first_error == "`load`: timed out after 1000 ms"
    database.sql("set lock_timeout = '5s'", "lock table t")
    assert database.rows() == []


@pytest.mark.slow
@sqlite_only
def test_a_trace_ends_in_the_table(project, database):
    load_text(project, "id\na\n", database.load())
    assert "loaded into t" in project.command("trace", ".", "--where", "id=a").stdout


def test_a_column_that_needs_a_value_fails_the_step(project, database):
    database.sql("create table t (id text, owner text not null)")
    assert "needs a value for `owner`" in load_text(project, "id\na\n", database.load()).first_error


@sqlite_only
@pytest.mark.parametrize("how", ["abort", "fail"])
def test_a_row_that_a_trigger_refuses_stays_out(project, database, how):
    database.sql("create table t (id integer)")
    database.sql(f"create trigger no after insert on t when new.id = 7 begin select raise({how}, 'not seven'); end")
    result = load_text(project, "id\n" + "".join(f"{n}\n" for n in range(100)), database.load())
    assert [letter["message"] for letter in letters(result)] == ["not seven"]
    assert database.sql("select id from t") == [(n,) for n in range(100) if n != 7]


@pytest.mark.slow
@sqlite_only
def test_a_discarded_row_does_not_fail_the_step(project, database):
    database.sql("create table t (id text check (id = 'a'))")
    load_text(project, "id\na\nb\n", {"action": "merge"}, database.load(max_dead_letters=0))
    assert project.command("dead-letters", "discard", ".", project.letters()[0]["id"]).exit_code == 0
    assert project.run().status == "success"
    assert database.rows() == ["a"]


def test_a_list_is_loaded_as_json(project, database):
    lists = {"action": "aggregate", "by": "id", "fields": {"tags": {"list": "tag"}}}
    load_text(project, 'id,tag\na,x\na,"y""z"\n', lists, database.load())
    assert database.rows("id, tags") == ['a|["x","y\\"z"]']


def test_two_fields_never_share_a_column(project, database):
    database.sql("create table t (id text)")
    project.write("in/a.json", '[{"Id": "a", "ID": "b"}]')
    result = project.run(READ, {"action": "parse", "format": "json"}, database.load())
    assert "would both go into the column `id`" in result.first_error
    assert database.rows("id") == []


def test_what_a_param_or_the_vault_gives_is_checked_like_what_is_written(project):
    project.write("in/a.csv", "id,amount\na,1\n")
    load = {"action": "load", "url": "sqlite:///a.db", "table": "t"}
    chosen = load | {"mode": "{{mode}}"}
    new = READ | {"only_new": True}
    assert (
        "only" in project.run(new, PARSE, chosen, defaults={"mode": "append"}, params={"mode": "replace"}).first_error
    )
    project.keep(books="mysql://host/db")
    assert "the vault's `books`" in project.run(READ, PARSE, load | {"url": "books"}).first_error
