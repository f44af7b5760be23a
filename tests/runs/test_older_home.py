"""A home that is older than its destination, or has lost a part, says so and has a way forward."""

import shutil

import pytest

from noeva_dagster.orchestration.upkeep import collect_garbage
from tests.runs.pipelines import (
    BOOK,
    CHECK,
    CSV,
    LOAD,
    PARSE,
    PER_FILE,
    READ_NEW,
    TOTALS,
    WRITE,
    in_files,
    in_table,
    send,
    status,
)

pytestmark = pytest.mark.slow

ARCHIVE = READ_NEW | {"after": {"taken": "archive"}}


def restored(project, *steps):
    """The home knows the first file, and the destination also has the second."""
    project.define(ARCHIVE, PARSE, *steps)
    send(project, "1.csv", "a,1")
    shutil.copytree(project.path / ".noeva", project.path / "backup")
    send(project, "2.csv", "b,2")
    shutil.rmtree(project.path / ".noeva")
    (project.path / "backup").rename(project.path / ".noeva")


def test_a_restored_home_does_not_overwrite_a_newer_book(project):
    restored(project, BOOK, CSV, WRITE)
    assert "older than the delivery" in send(project, "3.csv", "c,3").first_error
    assert in_files(project) == ["a,1", "b,2"]


def test_a_restored_home_goes_on_with_a_table_once_the_files_are_back(project):
    restored(project, BOOK, LOAD)
    assert "older than the table" in send(project, "3.csv", "c,3").first_error
    shutil.move(project.path / "archive/2.csv", project.path / "in")
    assert project.run().status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3"]


def test_with_force_it_goes_on_without_them_and_deletes_nothing(project):
    restored(project, BOOK, LOAD)
    send(project, "3.csv", "c,3")
    assert project.run(request={"force": True}).status == "success"
    assert send(project, "4.csv", "d,4").status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3", "d,4"]


@pytest.mark.parametrize("steps", [[LOAD], [CHECK, TOTALS, LOAD]])
def test_a_table_with_later_loads_says_so_until_their_files_are_back(project, steps):
    restored(project, PER_FILE, WRITE, steps[0] | {"depends": "parse"}, *steps[1:])
    assert "older than the table" in send(project, "3.csv", "c,3").first_error
    shutil.move(project.path / "archive/2.csv", project.path / "in")
    assert project.run().status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3"]


def test_a_file_that_has_grown_since_a_load_that_the_home_lost_is_not_doubled(project):
    restored(project, LOAD)
    assert send(project, "2.csv", "b,2", "c,3").status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3"]


@pytest.mark.parametrize("steps", [[BOOK, CSV, WRITE], [LOAD]])
def test_gc_keeps_the_files_behind_a_book_or_a_table(project, steps):
    project.define(ARCHIVE, PARSE, *steps)
    first = send(project, "1.csv", "a,1")
    send(project, "2.csv", "b,2")
    assert len(collect_garbage(project.path, keep_days=0, keep_runs=1).runs) == 1
    assert project.replay(first.run_id).status == "success"


def test_lost_and_damaged_shares_are_mended_from_the_input_that_gc_kept(project):
    project.define(ARCHIVE, PARSE, BOOK, LOAD)
    first = send(project, "1.csv", "a,1")
    send(project, "2.csv", "b,2")
    collect_garbage(project.path, keep_days=0, keep_runs=1)
    shares = project.path / ".noeva/store/shares/p/accumulate"
    for rows in shares.glob("*/step.rows.parquet"):
        rows.write_bytes(rows.read_bytes()[:-1] + b"!")
    shutil.rmtree(shares / first.run_id)
    assert "is damaged or gone" in status(project).stdout
    assert project.replay().status == "success"
    assert send(project, "3.csv", "c,3").status == "success"
    assert in_table(project) == ["a,1", "b,2", "c,3"]
