"""Dagster's real UI, in headless Chromium. With SCREENSHOTS set to a folder, the pages are saved there."""

import os
import re
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from noeva_dagster import load_pipeline
from noeva_dagster.definition.plan import code_version
from noeva_dagster.state.home import Home
from tests.support import NOEVA, free_port, wait_for

pytestmark = pytest.mark.slow

NAME = "movimenti_per_conto"


@pytest.fixture(autouse=True)
def workspace(project, page):
    project.command("init", ".")
    page.set_viewport_size({"width": 2200, "height": 800})


@contextmanager
def serving(*command):
    port = free_port()
    address = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(OSError), urllib.request.urlopen(f"{address}/server_info"):
            return True

    with subprocess.Popen([*command, "--port", str(port)]) as server:
        try:
            wait_for(answers, 120)
            yield address
        finally:
            server.terminate()


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(3000)
        page.screenshot(path=Path(folder, f"{name}.png"))


def finished(project):
    home = Home.of(project.path)
    return home.exists() and [row for row in home.operations.executions() if row["status"] != "running"]


def test_a_run_launched_in_the_ui_shows_its_lineage_and_its_dead_letter(project, page):
    console = free_port()
    with serving(NOEVA, "serve", f"--console-port={console}") as address:
        page.goto(f"{address}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        [row] = wait_for(lambda: finished(project), 120)
        assert row["status"] == "partial"
        assert len(project.delivered(f"assets/{NAME}/out")) == 2

        page.goto(f"{address}/locations/assets/asset-groups/{NAME}")
        for asset in ("estratti", "righe", "movimenti", "ordina", "componi_file", "file_per_conto", "scarti"):
            expect(page.get_by_text(asset, exact=True).last).to_be_visible()
        screenshot(page, "lineage")

        page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
        expect(page.get_by_text("max_records").first).to_be_visible()
        screenshot(page, "launchpad")

        page.goto(f"{address}/assets/{NAME}/scarti?view=partitions")
        expect(page.get_by_text("Materialized (1)")).to_be_visible()
        page.get_by_text(re.compile(rf"Z_{row['id'][:8]}$")).filter(visible=True).last.click()
        screenshot(page, "dead-letters")
        expect(page.get_by_text(re.compile("importo: .*not a number")).first).to_be_visible()

        page.goto(f"http://127.0.0.1:{console}/sign-in#{(project.path / '.noeva/console-token').read_text()}")
        page.get_by_role("button", name="Sign in").click()
        page.goto(f"http://127.0.0.1:{console}/projects/{NAME}/mapping")
        field = page.get_by_role("group", name="descrizione")
        field.get_by_text("How it is written").click()
        field.get_by_label("Must have a value").check()
        definition = project.path / f"assets/{NAME}/pipeline.yaml"
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#saved")).to_contain_text("Saved.")
        saved = load_pipeline(definition)
        query = {"query": "{ assetNodes { opVersion } }"}
        assert code_version(saved, saved.graph.steps["movimenti"]) in httpx.post(f"{address}/graphql", json=query).text


def test_plain_dagster_dev_shows_a_run_from_the_command_line(project, page):
    project.noeva("run", f"assets/{NAME}")
    with serving(sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1") as address:
        page.goto(f"{address}/runs")
        expect(page.get_by_text("noeva/status: partial")).to_be_visible()
        page.goto(f"{address}/assets/{NAME}/movimenti")
        expect(page.get_by_text("decimal(2)").first).to_be_visible()
        screenshot(page, "asset")
