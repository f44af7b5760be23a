"""The commands that start no run."""

import csv
import io
import json
import subprocess
import sys

import openpyxl
import pytest

from tests.support import HEADER

BAD = HEADER + "A;2026-01-01;=cmd();x\nA;2026-01-02;fine;1\nA;1;2;3;4\n"


@pytest.fixture
def refused(project):
    return project.sample(a=BAD, b=HEADER + "B;nope;\x1b[2Jcaffè;1\n").run()


def listed(project, *options):
    lines = project.command("dead-letters", "list", "pipeline.yaml", "--format", "jsonl", *options).stdout
    return [json.loads(line) for line in lines.splitlines()]


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    code = "import sys, noeva_dagster.cli.main; print({'dagster', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_init_makes_a_project_that_checks_and_never_overwrites(project):
    assert project.command("init", "new").exit_code == 0
    assert "ok (movimenti_per_conto, 6 steps)" in project.command("check", "new/assets").stdout
    project.write("new/workspace.yaml", "mine")
    assert "exists already" in project.command("init", "new").stderr
    assert (project.path / "new/workspace.yaml").read_text() == "mine"


def test_check_reports_every_wrong_file(project):
    project.define({"action": "raed"}, file="a/pipeline.yaml")
    project.define({"action": "read", "form": "x"}, file="b/pipeline.yaml")
    checked = project.command("check", ".")
    assert checked.exit_code == 1
    assert "a/pipeline.yaml:5: steps[0].action: unknown action `raed`; did you mean `read`?" in checked.stderr
    assert "did you mean `from`?" in checked.stderr


def test_runs_lists_the_newest_first(project, refused):
    second = project.run()
    assert [run["run_id"] for run in json.loads(project.command("runs", "--json").stdout)] == [
        second.run_id,
        refused.run_id,
    ]
    assert project.command("runs", "pipeline.yaml").stdout.count("partial") == 2


def test_dead_letters_as_json_lines_with_filters(project, refused):
    [letter] = listed(project, "--step", "movimenti", "--file", "a.csv")
    assert letter["record"] == {"conto": "A", "data": "2026-01-01", "descrizione": "=cmd()", "importo": "x"}
    assert letter["row"] == 1
    assert letter["line"] == 2
    assert letter["state"] == "open"
    assert letter["errors"][0]["field"] == "importo"
    assert [letter["line"] for letter in listed(project, "--code", "ragged_row")] == [4]
    assert len(listed(project, "--run", refused.run_id[:8])) == 3


def test_the_table_cannot_steer_the_terminal(project, refused):
    table = project.command("dead-letters", "list", "pipeline.yaml").stdout
    assert "\\x1b[2Jcaffè" in table
    assert "\x1b" not in table


def test_exports_keep_text_as_text(project, refused):
    for name in ("sheet.csv", "sheet.xlsx"):
        project.command("dead-letters", "list", "pipeline.yaml", "--step", "movimenti", "-o", name)
    first, _ = csv.DictReader(io.StringIO((project.path / "sheet.csv").read_text("utf-8-sig")))
    assert first["file"] == "a.csv"
    assert first["line"] == "2"
    assert first["descrizione"] == "'=cmd()"
    titles, cells, _ = openpyxl.load_workbook(project.path / "sheet.xlsx").active.rows
    cell = cells[[title.value for title in titles].index("descrizione")]
    assert cell.value == "=cmd()"
    assert cell.data_type == "s"


def test_asking_before_any_run_makes_no_home(project):
    assert listed(project.sample()) == []
    assert "No runs" in project.command("runs").stderr
    assert not (project.path / ".noeva").exists()
