import shutil
import subprocess
from pathlib import Path

import pytest

from tests.servers import http_server
from tests.support import NASTY, capturing, needs, outputs, refusal, step, wait_for

pytestmark = pytest.mark.slow

PAGE = """<title>Portal</title><input id=who><button onclick="setTimeout(() => {
    const p = document.createElement('p'); p.id = 'hello'; p.textContent = who.value; document.body.append(p)
}, 50)">Go</button>"""


@pytest.fixture
def portal():
    needs(shutil.which("chromium"), "Chromium on PATH")
    with http_server(lambda _: (200, {"Content-Type": "text/html"}, PAGE)) as server:
        yield {"action": "navigate", "url": server.url}


def browsers_in(folder):
    """Processes whose profile is in this folder."""
    listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
    return [line for line in listed.splitlines() if f"--user-data-dir={folder}" in line]


def test_one_browser_serves_the_run_and_is_closed(project, portal, monkeypatch):
    short = project.path.parent
    monkeypatch.setenv("TMPDIR", str(short))
    value = NASTY + "`${1}\\\n😀."
    result = project.run(
        capturing(value),
        portal,
        {"action": "wait_load"},
        {"action": "type", "selector": "#who", "text": "<b>"},
        {"action": "click", "selector": "button"},
        {"action": "wait", "selector": "#hello"},
        {"action": "sleep", "duration": "1ms"},
        {"action": "get_html", "selector": "#hello", "output": "HTML"},
        {"action": "evaluate", "expression": """[{{X}}, '{{X}}', "{{X}}", `{{X}}`].join('|') // it's""", "output": "E"},
        {"action": "screenshot", "to": "out/page.png"},
    )
    assert outputs(result)[7:9] == ["&lt;b&gt;", "|".join([value] * 4)]
    assert (project.path / "out/page.png").read_bytes().startswith(b"\x89PNG")
    assert browsers_in(short) == []


def test_a_missing_element_names_its_selector_and_leaves_a_screenshot(project, portal):
    error = step(project.run(portal, {"action": "click", "selector": "#gone", "timeout_ms": 200}), "click").error
    assert error.startswith("waiting for `#gone` timed out after 200 ms")
    assert Path(error.rpartition(" ")[2]).read_bytes().startswith(b"\x89PNG")


def test_a_killed_run_leaves_no_browser(project, portal, monkeypatch):
    short = project.path.parent
    monkeypatch.setenv("TMPDIR", str(short))
    with project.start("run", project.define(portal, {"command": "touch open; sleep 60"})) as run:
        wait_for((project.path / "open").exists)
        assert browsers_in(short)
        run.kill()
    wait_for(lambda: not browsers_in(short))


def test_a_browser_cannot_be_shared_by_parallel_steps(project):
    assert "max_parallel: must be 1" in refusal(project, {"action": "wait_load"}, max_parallel=2)
