"""Serving a feed, previewing rules, and working on many refused records."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import lxml.html
import yaml

from benchmarks.feeds import RULES, catalogue, medians
from benchmarks.measure import SAMPLE, noeva_run

SERVER = """
import socket, sys, time, pathlib
from starlette.responses import FileResponse
from noeva_dagster.console.app import console_app, serving
from noeva_dagster.console.workspace import Workspace
async def bare(scope, receive, send):
    await FileResponse("feed.xml")(scope, receive, send)
app = bare if sys.argv[2] == "bare" else console_app(Workspace(pathlib.Path.cwd(), "http://127.0.0.1", ""), "token")
with serving(app, socket.socket(fileno=int(sys.argv[1]))):
    time.sleep(3600)
"""
PRODUCTS = (
    "import polars as pl\ndef typed(rows): return rows.cast({'price': pl.Decimal(38, 2), 'quantity': pl.Int64})\n"
)


@contextmanager
def _served(project, which):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVER, str(listener.fileno()), which]
        with subprocess.Popen(command, cwd=project, pass_fds=[listener.fileno()]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", server.pid
            finally:
                server.terminate()


def _peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def _download(link):
    subprocess.run(["curl", "-sSf", "--noproxy", "*", "-o", os.devnull, link], check=True)


def console(bench):
    os.environ["NOEVA_HOME"] = bench.environment["NOEVA_HOME"]
    (project := bench.scratch / "console").mkdir()
    (project / "workspace.yaml").touch()
    _feed(bench, project)
    _preview(bench, project)


def _define(project, name, *steps):
    named = [{"name": step["action"]} | step for step in steps]
    (project / f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "steps": named}))
    return project / f"{name}.yaml"


def _feed(bench, project):
    from noeva_dagster.state.feeds import Feed
    from noeva_dagster.state.home import Home

    (project / "feed.xml").write_bytes(b"<item>a product</item>\n" * 4_350_000)
    definition = _define(project, "served", {"action": "read", "from": "feed.xml"}, {"action": "write", "to": "feed:"})
    bench.time(lambda _: noeva_run(definition))
    path = f"/api/feeds/{Feed(Home.of(project), 'served', 'write').current()['token']}"
    with _served(project, "bare") as (bare, _), _served(project, "console") as (ours, pid):
        httpx.head(ours + path, timeout=60, trust_env=False).raise_for_status()
        _download(bare)
        before = _peak_megabytes(pid)
        noeva, starlette = medians("A 100 MB feed", noeva=lambda: _download(ours + path), bare=lambda: _download(bare))
        bench.target("a feed's time, times FileResponse", noeva / starlette, 1 / 0.8)
        bench.target("memory that serving it adds, in MB", _peak_megabytes(pid) - before, 25)


def _preview(bench, project):
    from noeva_dagster import run

    catalogue().write_csv(project / "products.csv")
    (project / "products.py").write_text(PRODUCTS)
    definition = _define(
        project,
        "previewed",
        {"action": "read", "from": "products.csv"},
        {"action": "parse", "format": "csv"},
        {"action": "transform", "function": "products:typed"},
        {"action": "command", "command": "sleep 2"},  # so that the step's time holds none of storing its input
        {"action": "rules", "rules": RULES},
    )
    run(definition)
    with _served(project, "console") as (address, _):
        client = httpx.Client(headers={"Authorization": "Bearer token"}, timeout=60, trust_env=False)
        page = f"{address}/projects/previewed/rules"

        def preview():
            form = dict(lxml.html.fromstring(client.get(page).text).forms[-1].form_values())
            started = time.perf_counter()
            answer = client.post(page, data=form | {"rules.0.when.items.0.value": "1"})
            assert "of 1,000,000 records would pass" in answer.json()["preview"]
            return time.perf_counter() - started

        ours, step = medians(
            "Ten rules", preview=preview, step=lambda: run(definition, no_cache=True).steps[-1].elapsed_ms / 1000
        )
    bench.target("a rule preview, times the step", ours / step, 2)


def triage(bench):
    pages = {}
    for count in (100, 100_000):
        (project := bench.scratch / f"triage-{count}" / "estratti").mkdir(parents=True)
        rows = "".join(f"IT{row % 50};2026-01-01;row {row};n.d.\n" for row in range(count))
        (project / "a.csv").write_text("conto;data;descrizione;importo\n" + rows)
        definition = shutil.copy(SAMPLE, project := project.parent)
        os.environ["NOEVA_HOME"] = str(project / "home")
        for source in ("estratti/none", "estratti"):  # the first run makes the home
            (project / source).mkdir(exist_ok=True)
            command = ["env", f"NOEVA_HOME={project}/home", *noeva_run(definition, input=project / source)]
            refusing = bench.time(lambda _, command=command: command).seconds
        with _served(project, "console") as (address, pid):
            client = httpx.Client(
                base_url=address, headers={"Authorization": "Bearer token"}, timeout=60, trust_env=False
            )
            answers = [client.get("/projects/movimenti_per_conto/triage") for _ in range(15)]
            pages[count] = statistics.median(answer.elapsed.total_seconds() for answer in answers)
            form = lxml.html.fromstring(answers[-1].text).get_element_by_id("many")
            fixed = client.post(
                form.action, data=dict(form.form_values()) | {"do": "fix", "scope": "all", "value": "1"}
            )
            assert f"Fixed {count:,} records" in fixed.text
            fixing, peak = fixed.elapsed.total_seconds(), _peak_megabytes(pid)
        print(f"\n{count:,} open records\n  their run: {refusing:.2f} s\n  a page: {pages[count] * 1000:.0f} ms")
        print(f"  fixing all: {fixing:.2f} s")
    bench.target("a page, times one with 100", pages[100_000] / pages[100], 2)
    bench.target("fixing all, times their run", fixing / refusing, 1)
    bench.target("the console's highest memory, in MB", peak, 400)
