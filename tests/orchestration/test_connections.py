"""A run uses its connections to Dagster's SQLite files again, and nobody else can tell."""

import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from noeva_dagster import run
from tests.support import wait_for

pytestmark = pytest.mark.slow

OPEN_FILES = """
from pathlib import Path

def look():
    Path("seen").write_text(" ".join(path.name for path in Path(".noeva/dagster").rglob("*.db-wal")))
"""


def schema(path):
    with closing(sqlite3.connect(path)) as database:
        queries = (
            "SELECT sql FROM sqlite_master ORDER BY name",
            "SELECT * FROM alembic_version",
            "PRAGMA journal_mode",
        )
        return [database.execute(query).fetchall() for query in queries]


def test_the_file_of_a_run_is_as_dagster_would_make_it(project, instance):
    ours = run(project.sample().path)
    theirs = dg.materialize([dg.asset(name="other")(lambda: None)], instance=instance)
    folder = project.path / ".noeva/dagster/history/runs"
    assert schema(folder / f"{ours.run_id}.db") == schema(folder / f"{theirs.run_id}.db")


def test_a_run_opens_dagsters_files_far_less_often_than_it_has_events(project, instance, monkeypatch):
    opened = []

    def connect(path, *arguments, connect=sqlite3.connect, **options):
        opened.append(str(path))
        return connect(path, *arguments, **options)

    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect)
    result = run(project.sample().path)
    times = sum(result.run_id in path for path in opened)
    assert 0 < times < len(instance.all_logs(result.run_id)) / 3


def test_none_is_open_while_a_users_code_runs_or_after_the_run(project):
    project.write("looking.py", OPEN_FILES)
    assert run(project.define({"command": "true"}, {"function": "looking:look"})).status == "success"
    assert (project.path / "seen").read_text() == ""
    assert list(project.path.glob(".noeva/dagster/**/*.db-wal")) == []


def test_the_ui_is_told_of_a_step_while_it_works(project, instance):
    def waits_for(name):
        return {"name": name, "command": f"touch at_{name}; until test -f {name}; do sleep 0.05; done"}

    started = set()
    project.define(waits_for("first"), waits_for("second"))
    with project.start("run", ".") as going:
        try:
            wait_for((project.path / "at_first").exists)
            (dagster_run,) = instance.get_runs()
            instance.watch_event_logs(dagster_run.run_id, None, lambda event, _: started.add(event.step_key))
            project.write("first", "")
            wait_for(lambda: "p__second" in started)
        finally:
            project.write("first", "")
            project.write("second", "")
            going.communicate()
    assert going.returncode == 0
