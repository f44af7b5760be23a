"""Whichever stored file is damaged, what comes next gives the right destinations, or fails and names the file."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from noeva_dagster.state.checksums import Damaged
from tests.damage import either_damage, flip_a_bit

STEPS = (
    {"action": "read", "from": "in", "only_new": True},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"id": "text", "amount": "integer"}},
    {"action": "accumulate", "same": ["id", "amount"]},
    {"action": "load", "url": "sqlite:///book.db", "table": "book"},
    {"action": "merge", "depends": "validate"},
    {"action": "serialize", "format": "csv", "file_name": "all.csv"},
    {"action": "write", "to": "out"},
)
FIXED = ["a,1", "b,2", "c,3"]


def destinations(project):
    with closing(sqlite3.connect(project.path / "book.db")) as database:
        table = [f"{key},{amount}" for key, amount in database.execute("select id, amount from book")]
    return sorted(table), sorted(project.delivered()["all.csv"].splitlines()[1:])


@pytest.fixture
def project(project):
    """Two arrivals, each with a dead letter. The first one's is fixed, and waits for a replay."""
    project.write("in/jan.csv", "id,amount\na,1\nb,?\n")
    project.run(*STEPS)
    project.write("in/feb.csv", "id,amount\nc,3\nopen,?\n")
    project.run()
    project.fix(project.letters()[0], amount=2)
    return project


def error_of(action):
    try:
        result = action()
    except Damaged as error:
        return str(error)
    return result.first_error if result.status == "failure" else None


def names_it(error, path):
    """The error may name another link to the same file, or the file whose checksum this is."""
    if path.suffix == ".sum":
        path = path.with_name(path.name[1:].removesuffix(".sum"))
    named = error.partition("the stored file ")[2].partition(" is damaged or gone")[0]
    return named == str(path) or (bool(named) and path.exists() and path.samefile(named))


def copy_with_links(source, target):
    shutil.rmtree(target, ignore_errors=True)
    subprocess.run(["cp", "-a", source, target], check=True)


@pytest.mark.slow
@either_damage
@pytest.mark.parametrize("part", ["files", "runs", "shares", "loads"])
def test_every_file_in_turn(project, tmp_path_factory, monkeypatch, part, damage):
    saved = tmp_path_factory.mktemp("saved") / "project"
    copy_with_links(project.path, saved)
    files = sorted(filter(lambda path: path.is_file(), (project.path / ".noeva/store" / part).rglob("*")))
    # Checksums are all alike, so only those of the rows are tried.
    files = [path for path in files if path.suffix != ".sum" or path.name == ".step.rows.parquet.sum"]
    assert files
    wrong = []
    for path in files:
        copy_with_links(saved, project.path)
        monkeypatch.chdir(project.path)
        damage(path)
        before = destinations(project)
        error = error_of(project.replay)
        expected = FIXED
        if error is None and destinations(project) == (FIXED, FIXED):
            project.write("in/mar.csv", "id,amount\nd,4\n")
            before = destinations(project)
            error = error_of(project.run)
            expected = [*FIXED, "d,4"]
        if error and not names_it(error, path):
            wrong.append((path, error))
        for was, now in zip(before, destinations(project), strict=True):
            if now != expected and not (error and now == was):
                wrong.append((path, now))
    assert wrong == []


@pytest.mark.slow
@either_damage
@pytest.mark.parametrize("name", ["accumulate/*/step.rows.parquet", "merge/*/step.snapshot-*.parquet"])
def test_a_damaged_share_takes_no_row_from_a_destination(project, name, damage):
    project.replay()
    for path in {path.stat().st_ino: path for path in project.path.glob(f".noeva/store/shares/p/{name}")}.values():
        damage(path)
    shutil.rmtree(project.path / ".noeva/store/runs")
    project.write("in/mar.csv", "id,amount\nd,4\n")
    assert "is damaged or gone" in project.run().first_error
    for rows in destinations(project):
        assert rows[:3] == FIXED


@pytest.mark.slow
@either_damage
def test_no_row_is_taken_out_of_a_table_by_a_damaged_copy(project, damage):
    (copy,) = project.path.glob(".noeva/store/loads/p/load/*.parquet")
    damage(copy)
    assert f"{copy} is damaged or gone" in project.replay().first_error
    assert destinations(project)[0] == ["a,1", "c,3"]


@pytest.mark.slow
def test_a_file_that_comes_again_mends_its_copy_though_it_is_not_new(project):
    content = (project.path / "in/jan.csv").read_bytes()
    (blob,) = (path for path in project.path.glob(".noeva/store/files/*/*") if path.read_bytes() == content)
    flip_a_bit(blob)
    assert "the copy of jan.csv" in project.replay().first_error
    project.write("in/jan.csv", content)
    assert project.run().steps[0].records_in == 0
    project.replay()
    assert destinations(project) == (FIXED, FIXED)
