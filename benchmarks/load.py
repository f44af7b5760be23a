"""A million rows into a database: the whole step, against the driver's own bulk call on rows that are ready for it."""

import os
import sqlite3
import time
import uuid
from contextlib import closing

from benchmarks.feeds import medians

ROWS = 1_000_000
TABLE = "create table t (id bigint primary key, account text, day date, description text, amount numeric(12,2) {})"
CHECK = "check (amount < 50000)"


def load(bench):
    import psycopg

    from tests.servers import postgres

    os.environ["NOEVA_HOME"] = bench.environment["NOEVA_HOME"]
    good, path = _movements(refused=False), bench.scratch / "books.db"
    ready = good.with_columns(good["day"].cast(str), good["amount"].cast(float)).rows()
    text = good.write_csv(include_header=False).encode()

    def executemany(database):
        database.executemany("insert into t values (?, ?, ?, ?, ?)", ready)

    def copy(database):
        with database.cursor().copy("copy t from stdin (format csv)") as stream:
            for start in range(0, len(text), 1 << 17):
                stream.write(text[start : start + (1 << 17)])

    _compare(bench, "SQLite", f"sqlite:///{path}", lambda: sqlite3.connect(path), executemany)
    ready.clear()
    with postgres() as server:
        _compare(bench, "PostgreSQL", server.url, lambda: psycopg.connect(server.url), copy)


def _compare(bench, name, url, connect, bare):
    def change(work):
        with closing(connect()) as database:
            result = work(database)
            database.commit()
            return result

    def into_a_new_table(work, loaded):
        def timed():
            for statement in ("drop table if exists t", "drop table if exists noeva_loads", TABLE.format(CHECK)):
                change(lambda database, statement=statement: database.execute(statement))
            os.sync()
            seconds = work()
            assert change(lambda database: database.execute("select count(*) from t").fetchone()) == (loaded,)
            return seconds

        return timed

    def plain():
        started = time.perf_counter()
        change(bare)
        return time.perf_counter() - started

    good, mixed = _movements(refused=False), _movements(refused=True)
    theirs, ours, refusing = medians(
        f"A million rows into {name}",
        **{
            bare.__name__: into_a_new_table(plain, ROWS),
            "load": into_a_new_table(lambda: _load(url, good), ROWS),
            "load, 0.1% refused": into_a_new_table(lambda: _load(url, mixed), ROWS - ROWS // 1000),
        },
    )
    bench.target(f"a load into {name}, times {bare.__name__}", ours / theirs, 1.5)
    bench.target(f"with 0.1% refused by {name}, times {bare.__name__}", refusing / theirs, 3)
    print(f"  with 0.1% refused, times a load with none: {refusing / ours:.3g}")


def _movements(refused):
    import polars as pl

    n = pl.int_range(ROWS)
    is_bad = (n.shuffle(seed=1) < ROWS // 1000) & refused
    return pl.select(
        id=n,
        account=pl.format("IT{}", n * 31 % 5_000),
        day=(n % 365 + 20_000).cast(pl.Date),
        description=pl.format("Card payment {} at shop {}", n, n % 1_300),
        amount=pl.when(is_bad).then(6_000_000).otherwise(n * 7919 % 100_000).cast(pl.Decimal(38, 2)) / 100,
    )


def _load(url, rows):
    """The seconds of the step, with all that the engine does for it, in a pipeline that has not run before."""
    import polars as pl

    from noeva_dagster import Pipeline
    from noeva_dagster.runs.beginning import begin
    from noeva_dagster.runs.request import RunRequest
    from noeva_dagster.runs.run import PipelineRun
    from noeva_dagster.runs.steps import run_step
    from noeva_dagster.state.batches import Batches

    steps = [
        {"name": "file", "action": "read", "files": {"a.csv": "a,b\n1,2\n"}},
        {"name": "rows", "action": "parse", "format": "csv"},
        {"name": "timed", "action": "load", "url": url, "table": "t"},
    ]
    pipeline = Pipeline(name=f"load_{uuid.uuid4().hex}", dead_letters="dead", steps=steps)
    run = PipelineRun(pipeline, RunRequest(run_id=str(uuid.uuid4()), steps=list(pipeline.graph.steps)))
    begin(run)
    run_step(run, "file")
    first = run_step(run, "rows") and run.folder.records("rows").row(0, named=True)
    number = pl.int_range(pl.len(), dtype=pl.UInt32) + 1
    places = {name: pl.lit(first[name], pl.Categorical) for name in ("_file", "_origin")}
    placed = rows.with_columns(_row=number, _line=number, **places).rechunk()
    run.folder.save_records("rows", placed)
    run.context.streams.hold("rows", Batches.of(placed))
    started = time.perf_counter()
    report = run_step(run, "timed").report
    assert report.status == "ok", report.error
    return time.perf_counter() - started
