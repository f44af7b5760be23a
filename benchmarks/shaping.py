"""Lookups, totals and formulas: the step alone, against the same work in plain polars."""

import os
import uuid

from benchmarks.feeds import catalogue, medians

ROWS, KEYS = 10_000_000, 100_000


def shaping(bench):
    os.environ["NOEVA_HOME"] = bench.environment["NOEVA_HOME"]
    for benchmark in (_by_key, _by_keyword, _totals, _formula):
        benchmark(bench)


def _step(options, rows, table=None):
    """A function that runs the step's own work on these rows, and the place where it leaves the last result."""
    import polars as pl

    from noeva_dagster import Pipeline
    from noeva_dagster.engine.context import StepContext
    from noeva_dagster.runs.beginning import begin
    from noeva_dagster.runs.request import RunRequest
    from noeva_dagster.runs.run import PipelineRun
    from noeva_dagster.state.summary import StepReport

    def placed(frame):
        number, file = pl.int_range(pl.len(), dtype=pl.UInt32) + 1, pl.lit("a", pl.Categorical)
        return frame.with_columns(_file=file, _row=number, _line=number, _origin=file).rechunk()

    steps = [{"name": "file", "action": "read", "from": "."}, {"name": "table", "action": "parse", "format": "csv"}]
    pipeline = Pipeline(name="shaping", steps=[*steps, {"name": "timed", **options}])
    run = PipelineRun(pipeline, RunRequest(run_id=str(uuid.uuid4()), steps=list(pipeline.graph.steps)))
    begin(run)
    run.folder.save_records("table", placed(rows.clear() if table is None else table))
    context = StepContext(run.context, StepReport(name="timed", action="", status="ok"), run.positions.of("timed"))
    records, results = placed(rows), []

    def work():
        batch_work = run.steps["timed"].batch_work(records.clear(), context)
        outcomes = [*batch_work.add(batch_work.prepare(records)), *batch_work.finish()]
        results[:] = [outcome.records for outcome in outcomes]

    return work, results


def _compare(bench, title, step, plain, at_most):
    (work, results), theirs = step, []
    noeva, polars = medians(title, noeva=work, polars=lambda: theirs.__setitem__(slice(None), [plain()]))
    assert results[0].select(theirs[0].columns).equals(theirs[0])
    bench.target(f"{title}, times polars", noeva / polars, at_most)


def _movements():
    import polars as pl

    n = pl.int_range(ROWS)
    return pl.select(
        account=pl.format("IT{}", n * 7919 % KEYS), amount=(n * 31 % 100_000).cast(pl.Decimal(38, 2)) / 100
    )


def _by_key(bench):
    import polars as pl

    rows, n = _movements(), pl.int_range(KEYS)
    table = pl.select(account=pl.format("IT{}", n), owner=pl.format("Owner number {}", n))
    step = _step({"action": "lookup", "table": "table", "match": "account", "take": "owner"}, rows, table)
    _compare(
        bench, "A lookup by key", step, lambda: rows.join(table, on="account", how="left", maintain_order="left"), 1.3
    )


def _by_keyword(bench):
    import polars as pl

    n = pl.int_range(1_000_000)
    rows = pl.select(text=pl.format("Card payment {} at Shop{}x, branch {}", n, n * 7919 % 1_300, n % 97))
    table = pl.select(
        keyword=pl.format("shop{}x", pl.int_range(1_000)), kind=pl.format("Kind {}", pl.int_range(1_000) % 40)
    )
    options = {"match": {"text": {"contains": "keyword"}}, "take": "kind", "unmatched": "keep"}

    def plain():
        found = pl.col("text").str.to_lowercase().str.extract_many(table["keyword"].implode()).list.first()
        return (
            rows.lazy().with_columns(kind=found.replace_strict(table["keyword"], table["kind"], default=None)).collect()
        )

    _compare(
        bench, "A lookup by keyword", _step({"action": "lookup", "table": "table", **options}, rows, table), plain, 1.5
    )


def _totals(bench):
    import polars as pl

    rows, fields = _movements(), {"total": {"sum": "amount"}, "movements": "count"}
    step = _step({"action": "aggregate", "by": "account", "fields": fields}, rows)
    totals = {"total": pl.col("amount").sum(), "movements": pl.len().cast(pl.Int64)}
    _compare(bench, "Totals", step, lambda: rows.group_by("account", maintain_order=True).agg(**totals), 1.3)


def _formula(bench):
    import polars as pl

    from noeva_dagster.rules.formulas import logic_of

    formula, products = (
        "round(price * (1 - quantity / 100), 2)",
        pl.concat([catalogue().select("price", "quantity")] * 10),
    )
    written, logic = (
        _step({"action": "rules", "rules": [rule]}, products)[0]
        for rule in ({"set": {"sale": formula}}, {"transform": {"sale": logic_of(formula)}})
    )
    # Ten times each, since the time of one depends mostly on whether it finds its memory ready.
    as_formula, as_logic = medians(
        "One rule, ten times",
        formula=lambda: [written() for _ in range(10)],
        JSONLogic=lambda: [logic() for _ in range(10)],
    )
    bench.target("a formula, times its JSONLogic", as_formula / as_logic, 1.1)
