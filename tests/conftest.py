import os
import re
import shutil

import dagster as dg
import pytest
from dagster._core.definitions.reconstruct import ReconstructableRepository
from hypothesis import HealthCheck, settings

from noeva_dagster.orchestration.workspace import open_instance
from tests.support import Project, needs

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("NOEVA_HOME", raising=False)
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.delenv("NOEVA_VAULT_IDENTITY", raising=False)
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY_FILE", f"{tmp_path}-identity")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def instance(project):
    with open_instance(project.path) as opened:
        yield opened


@pytest.fixture
def execute(project, instance):
    """As the UI's launcher does it: the job is found again in a module, and run by its executor."""
    module = project.write(
        f"{project.path.name}.py", "from noeva_dagster import load_definitions\ndefs = load_definitions('.')"
    )

    def execute(job, **options):
        found = ReconstructableRepository.for_file(str(module), "defs").get_reconstructable_job(job)
        return dg.execute_job(found, instance, **options)

    return execute


@pytest.fixture
def page():
    """In headless Chromium, which can reach loopback alone."""
    from playwright.sync_api import expect, sync_playwright

    needs(chromium := shutil.which("chromium"), "Chromium on PATH")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(60_000)
        page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        yield page
