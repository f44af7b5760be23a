"""The manual's examples, run as a reader would run them.

A block with `title=` is saved under that name. In a `console` block each `$` line is run, and the lines below it must
appear in its output in that order, with `…` for anything. A `python` block is run as a script.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from noeva_dagster.definition.actions import ACTIONS
from tests.support import ROOT, needs

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(text):
    return re.findall(r"(?ms)^```(\w*)(?: title=(\S+))?\n(.*?)^```", text)


def check_session(session):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for exchange in re.split(r"(?m)^\$ ", session)[1:]:
        command, *expected = exchange.splitlines()
        ran = subprocess.run(
            command, shell=True, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert ran.returncode == 0, ran.stdout
        printed = iter(ran.stdout.splitlines())
        for line in expected:
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
            assert any(re.fullmatch(pattern, found.strip()) for found in printed), f"{line!r} is not in\n{ran.stdout}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(console|python)", page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_a_page_can_be_followed(project, page):
    for tool in set(re.findall(r"[$|] (jq|sqlite3|age) ", page.read_text())):
        needs(shutil.which(tool), tool)
    for language, title, text in blocks(page.read_text()):
        if title:
            project.write(title, text)
        elif language == "console":
            check_session(text)
        elif language == "python":
            runpy.run_path(str(project.write("example.py", text)))


@pytest.mark.parametrize(
    "recipe",
    (ROOT / "docs/guides/reading-files.md").read_text().split("\n### ")[1:],
    ids=lambda text: text.split("\n")[0],
)
def test_a_recipe_gives_the_rows_it_shows(project, recipe):
    file, steps, rows = (text for _, _, text in blocks(recipe))
    ending = [{"action": "serialize", "format": "csv"}, {"action": "write", "to": "out"}]
    result = project.run({"action": "read", "files": {"a.csv": file}}, *yaml.safe_load(steps), *ending)
    assert result.status == "success"
    assert project.delivered() == {"serialize.csv": rows}


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    pages = made["pages"]()
    assert {path: path.read_text() for path in {*pages, *ROOT.glob("docs/reference/actions/*")}} == pages, (
        "run `make docs`"
    )


@pytest.mark.parametrize("action", ACTIONS)
def test_an_actions_example_is_valid(action):
    assert ACTIONS[action].model_validate(yaml.safe_load(ACTIONS[action].example)).action == action


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)", page.read_text())
    ]
    assert [(page, path) for page, path, _ in links if not (page.parent / path).exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[0].parent / link[1])] == []


def test_each_guide_is_listed_and_says_what_the_reader_will_have():
    for guide in ROOT.glob("docs/guides/*.md"):
        assert f"(guides/{guide.name})" in (ROOT / "docs/README.md").read_text()
        assert guide.read_text().split("\n\n")[1].startswith("By the end of this page")
