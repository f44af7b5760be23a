"""A book gives the same whether its shares are read one by one or from bundles."""

import shutil

import pytest

from noeva_dagster import run
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.accumulate import bundles

STEPS = [
    {"action": "read", "from": "in", "only_new": True},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"id": "text", "n": "integer"}},
]


class Book:
    def __init__(self, project, emit):
        self.project = project
        self.path = project.path / ".noeva/store/bundles/p/accumulate"
        naming = {"file_name": "{{run_id}}.csv"} if emit == "new" else {}
        project.define(
            *STEPS,
            {"action": "accumulate", "same": ["id"], "emit": emit},
            {"action": "serialize", "format": "csv", "columns": ["id", "n"]} | naming,
            {"action": "write", "to": "out"},
        )

    def add(self, *days):
        """Each day's file repeats the row of the day before."""
        for day in days:
            self.project.write(f"in/{day}.csv", f"id,n\n{day - 1},{day - 1}\n{day},{day}\n")
            assert self.project.run().first_error is None

    def numbers(self):
        lines = (line for text in self.project.delivered().values() for line in text.splitlines()[1:])
        return sorted(int(line.split(",")[1]) for line in lines)


@pytest.fixture(params=["all", "new"])
def book(project, request, monkeypatch):
    monkeypatch.setattr(bundles, "SHARES_A_BUNDLE", 3)
    return Book(project, request.param)


def test_the_rows_of_bundled_shares_are_not_read(book, monkeypatch):
    book.add(1, 2, 3, 4)
    scanned = set()

    def scan(folder, stream, scan=RunFolder.scan):
        scanned.add(folder.path)
        return scan(folder, stream)

    monkeypatch.setattr(RunFolder, "scan", scan)
    book.add(5)
    assert len([path for path in scanned if "shares" in path.parts]) == 1
    assert book.numbers() == [0, 1, 2, 3, 4, 5]
    traced = book.project.command("trace", ".", "--where", "id=2").stdout
    assert "in the book, from 2.csv (line 3) and 3.csv (line 2)" in traced


@pytest.mark.slow
def test_a_replay_outdates_the_bundle_of_its_arrival(book, project):
    project.write("in/0.csv", "id,n\nx,wrong\ny,-2\n")
    project.run()
    book.add(1, 2, 3)
    (before,) = book.path.iterdir()
    project.fix(project.letters()[0], n="-1")
    assert project.replay().status == "success"
    book.add(4)
    (after,) = book.path.iterdir()
    assert after != before
    assert book.numbers() == [-2, -1, 0, 1, 2, 3, 4]


@pytest.mark.slow
def test_shares_with_other_fields_or_no_rows_are_bundled_apart(book, project):
    book.add(1)
    project.run()
    definition = project.path / "pipeline.yaml"
    wider = "n: integer\n    remark: {type: text, required: false}"
    definition.write_text(definition.read_text().replace("n: integer", wider))
    project.write("in/wider.csv", "id,n,remark\n7,7,late\n")
    project.run()
    book.add(2, 3)
    (bundle,) = book.path.iterdir()
    assert len(list(bundle.glob("*/step.rows.parquet"))) > 1
    assert book.numbers() == [0, 1, 2, 3, 7]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*/*/step.rows.parquet", "*/*/step.new.parquet", "*/step.note.json"])
def test_a_damaged_bundle_is_made_again(book, pattern):
    book.add(1, 2, 3, 4)
    (file,) = book.path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-5])
    book.add(5)
    assert book.numbers() == [0, 1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_dry_run_leaves_the_bundles_as_they_are(book, project):
    book.add(1, 2, 3, 4, 5, 6)
    before = sorted(book.path.rglob("*"))
    assert run(project.path, dry_run=True).status == "success"
    assert sorted(book.path.rglob("*")) == before
    shutil.rmtree(book.path)
    book.add(7)
    assert book.numbers() == [0, 1, 2, 3, 4, 5, 6, 7]
