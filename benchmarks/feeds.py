"""Product feeds, on a million products. These time an action in this process, since start-up would hide it."""

import io
import json
import os
import statistics
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.measure import ROUNDS, made_once, noeva_run

PRODUCTS = 1_000_000


def var(name):
    return {"var": name}


RULES = [
    {"filter": {">": [var("quantity"), 0]}},
    {"exclude": {"in": [var("brand"), ["brand 3", "brand 14"]]}},
    {"exclude": {"in": ["refurbished", var("title")]}},
    {"filter": {"<=": [1, var("price"), 950]}},
    {"exclude": {"and": [{"==": [var("brand"), "brand 7"]}, {"<": [var("quantity"), 10]}]}},
    {"filter": {"!": {"missing": ["title", "brand"]}}},
    {"transform": {"price": {"*": [var("price"), 1.22]}}},
    {"transform": {"price": {"-": [var("price"), 5]}}, "when": {">": [var("price"), 500]}},
    {"transform": {"title": {"cat": [var("brand"), " ", var("title")]}}},
    {"transform": {"availability": {"if": [{">": [var("quantity"), 5]}, "in_stock", "backorder"]}}},
]


def catalogue():
    import polars as pl

    n = pl.int_range(PRODUCTS)
    return pl.select(
        id=n.cast(pl.String).str.zfill(8),
        title=pl.format("Pan & lid {}{}", n, pl.when(n % 97 == 0).then(pl.lit(" refurbished")).otherwise(pl.lit(""))),
        description=pl.format("A sturdy thing, number {}, for every kitchen", n),
        link=pl.format("https://shop.example/p/{}", n),
        image_link=pl.format("https://shop.example/i/{}.jpg", n),
        availability=pl.lit("in_stock"),
        brand=pl.format("brand {}", n % 50),
        price=(n * 7919 % 100_000).cast(pl.Decimal(38, 2)) / 100,
        quantity=n * 31 % 40,
    )


def medians(title, **works):
    """Each work returns nothing, or its own seconds."""

    def seconds(work):
        started = time.perf_counter()
        own = work()
        return own if isinstance(own, float) else time.perf_counter() - started

    rounds = [[seconds(work) for work in works.values()] for _ in range(ROUNDS)]
    results = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"\n{title}", *(f"  {name}: {result:.2f} s" for name, result in zip(works, results, strict=True)), sep="\n")
    return results


def step_seconds(steps, params=None):
    """The time of the last step, as the wrapper measures it, without Dagster."""
    from noeva_dagster import Pipeline
    from noeva_dagster.runs.beginning import begin
    from noeva_dagster.runs.finishing import finish
    from noeva_dagster.runs.request import RunRequest
    from noeva_dagster.runs.run import PipelineRun
    from noeva_dagster.runs.stages import form_stages
    from noeva_dagster.runs.steps import run_step

    pipeline = Pipeline(name="feed", params=params or {}, steps=steps)
    run = PipelineRun(pipeline, RunRequest(run_id=str(uuid.uuid4()), steps=list(pipeline.graph.steps), no_cache=True))
    begin(run)
    form_stages(run)
    for name in run.steps:
        run_step(run, name)
    summary = finish(run)
    assert summary.status == "success", summary
    return summary.steps[-1].elapsed_ms / 1000


def feeds(bench):
    os.environ["NOEVA_HOME"] = bench.environment["NOEVA_HOME"]
    products = catalogue()
    for benchmark in (_rules, _merge, _xml_in, _rss_out):
        benchmark(bench, products)


def _rules(bench, products):
    from datalogic_py import Engine

    from noeva_dagster.rules.applied import COMPILED, Applied
    from noeva_dagster.rules.rule import Rule

    rules, engine, kept = [Rule(**rule) for rule in RULES], Engine(), []
    fields = products.select("title", "brand", "quantity", "availability", products["price"].cast(float))
    records = fields.to_dicts()

    def ours():
        applied = Applied.of(rules, products)
        assert {effect.path for effect in applied.effects} == {COMPILED}
        kept.append(applied.rows.filter(applied.alive).height)

    def theirs():
        rows = [dict(record) for record in records]
        started = time.perf_counter()
        for rule in RULES:
            if "transform" not in rule:
                holds = engine.compile(rule.get("filter") or {"!": [rule["exclude"]]}).evaluate
                rows = [row for row in rows if holds(row)]
                continue
            ((name, logic),) = rule["transform"].items()
            value, when = engine.compile(logic).evaluate, "when" in rule and engine.compile(rule["when"]).evaluate
            for row in rows:
                if not when or when(row):
                    row[name] = value(row)
        kept.append(len(rows))
        return time.perf_counter() - started

    noeva, datalogic = medians("Ten rules", noeva=ours, datalogic=theirs)
    assert len(set(kept)) == 1, kept
    bench.target("rules, as a share of datalogic-py", noeva / datalogic, 1 / 30)


def _merge(bench, products):
    import polars as pl

    parts = {
        "products": products.select("id", "title", "description", "brand"),
        "prices": products.select("id", "price").sample(fraction=0.95, shuffle=True, seed=1),
        "stock": products.select("id", "quantity", "brand").sample(fraction=0.9, shuffle=True, seed=2),
    }
    folder = made_once("feed-sources", lambda made: [rows.write_csv(made / name) for name, rows in parts.items()])
    parts = {name: pl.read_csv(folder / name, infer_schema=False) for name in parts}
    steps = [
        step
        for name in parts
        for step in (
            {"name": f"{name}_file", "action": "read", "from": str(folder / name), "depends": "none"},
            {"name": name, "action": "parse", "format": "csv"},
        )
    ]
    steps.append({"name": "merged", "action": "merge", "depends": list(parts)})
    step_seconds(steps)  # so that each timed run has snapshots to read, as every run but the first has

    def joined():
        first, second, third = (rows.lazy() for rows in parts.values())
        how = {"on": "id", "how": "full", "coalesce": True, "maintain_order": "left_right"}
        every = first.join(second, **how).join(third, **how)
        return every.with_columns(brand=pl.coalesce("brand_right", "brand")).drop("brand_right").collect()

    noeva, polars = medians("Merge of three sources", noeva=lambda: step_seconds(steps), polars=joined)
    bench.target("merge with its snapshots, times the join alone", noeva / polars, 2)


def _xml_in(bench, products):
    from lxml import etree

    from noeva_dagster import Parse
    from noeva_dagster.formats.text_writer import xml_writer

    names = ["id", "title", "brand", "price", "quantity"]

    def make(folder):
        with (folder / "a.xml").open("wb") as file:
            file.writelines(
                next(xml_writer(products.schema, "items", "item").files(products, products["quantity"][:1] * 0))
            )

    path = made_once("feed-xml", make) / "a.xml"

    def ours():
        with path.open("rb") as file:
            assert Parse(name="x", format="xml", records="item", columns=names).read_rows(file).found == PRODUCTS

    def bare():
        rows = []
        for _, item in etree.iterparse(str(path), tag="item"):
            rows.append([item.findtext(name) for name in names])
            item.clear()
            while item.getprevious() is not None:
                del item.getparent()[0]

    noeva, lxml = medians("XML in", noeva=ours, iterparse=bare)
    bench.target("XML in, times iterparse", noeva / lxml, 1.5)


def _rss_out(bench, products):
    import polars as pl
    from lxml import etree

    from noeva_dagster import Serialize
    from noeva_dagster.formats.writer import FileGroups, Writing
    from noeva_dagster.steps.serialize.screen import Screen

    table = products.drop("quantity").with_columns(pl.col("price") + 1, gtin=pl.lit("4006381333931"))
    records = table.with_columns(pl.format("{} EUR", "price").alias("price")).rows()
    space = "http://base.google.com/ns/1.0"
    tags = [name if name in ("title", "link", "description") else f"{{{space}}}{name}" for name in table.columns]
    step = Serialize(name="x", format="google_rss", currency="EUR")

    def ours():
        rows, refused = Screen(step.writer, step, []).split(table, {name: name for name in table.columns})
        assert not refused
        files = FileGroups(["x"], [PRODUCTS], pl.DataFrame(), rows, pl.Series([0]), [])
        writer = step.writer.make(step, files, Writing("x", print))
        io.BytesIO().writelines(next(writer.files(files.table, files.starts)))

    def incremental():
        with etree.xmlfile(io.BytesIO(), encoding="utf-8") as file, file.element("rss", nsmap={"g": space}):
            for record in records:
                with file.element("item"):
                    for tag, value in zip(tags, record, strict=True):
                        with file.element(tag):
                            file.write(value)

    noeva, lxml = medians("Google RSS out", noeva=ours, lxml=incremental)
    bench.target("RSS out, as a share of lxml", noeva / lxml, 1 / 3)


def sources(bench):
    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(10)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\nx")

    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a"
        steps = [{"name": f"s{n}", "action": "read", "from": url, "depends": "none"} for n in range(4)]
        (definition := bench.scratch / "slow.yaml").write_text(
            json.dumps({"name": "slow", "max_parallel": 4, "steps": steps})
        )
        (run,) = bench.side_by_side("Four sources of ten seconds each", {"noeva": lambda _: noeva_run(definition)})
        server.shutdown()
    bench.target("four sources, as a share of their sum", run.seconds / 40, 0.5)
