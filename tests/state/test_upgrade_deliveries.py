"""What a release delivered stays right, and its pipelines go on. `homes/make_delivered.py` tells each one's past.

These tests use only commands and destinations, so they hold for any way in which a later release keeps its state.
"""

import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

STATUSES = {0: "success", 2: "partial"}  # by exit code
ACCOUNT_A = ["coffee,-3", "coffee,-3", "rent,-40", "salary,100", "tea,-4"]
ACCOUNT_B = ["gift,10", "interest,2"]
BOOK = sorted(ACCOUNT_A + ACCOUNT_B)
PAYMENTS = ["monday,1", "tuesday,2", "urgent,3"]


class StoredProject:
    """The unpacked project. Rows are given as sorted texts, such as `rent,-40`."""

    def __init__(self, project):
        self.project = project
        facts = json.loads((project.path / "facts.json").read_text())
        self.gap_ids = facts["gaps"]
        self.letter_ids = facts["letters"]

    def arrive(self, pipeline, file, *rows, header="id,amount"):
        self.project.write(f"{pipeline}/in/{file}", "\n".join([header, *rows]) + "\n")

    def run(self, pipeline, command="run"):
        """The status of a run, which must not fail."""
        done = self.project.command(command, f"{pipeline}.yaml")
        assert done.exit_code in STATUSES, done.stderr
        return STATUSES[done.exit_code]

    def replay(self, pipeline):
        return self.run(pipeline, "replay")

    def correct(self, pipeline, deed, letter, *options):
        done = self.project.command("dead-letters", deed, f"{pipeline}.yaml", self.letter_ids[letter], *options)
        assert done.exit_code == 0, done.stderr

    def open_letters(self, pipeline):
        listed = self.project.command("dead-letters", "list", f"{pipeline}.yaml", "--format=jsonl")
        return [json.loads(line)["id"] for line in listed.stdout.splitlines()]

    def names(self, folder):
        return sorted(self.project.delivered(folder))

    def written(self, pipeline):
        files = self.project.delivered(f"{pipeline}/out")
        return sorted(row for content in files.values() for row in content.splitlines()[1:])

    def loaded(self, table):
        with closing(sqlite3.connect(self.project.path / "tables.db")) as database:
            rows = database.execute(f"select id, amount from {table}").fetchall()
        return sorted(f"{name},{amount}" for name, amount in rows)

    def destinations(self, pipeline):
        """The pipeline's files by name, and the rows of its table if it has one."""
        has_table = "action: load" in (self.project.path / f"{pipeline}.yaml").read_text()
        return self.project.delivered(f"{pipeline}/out"), self.loaded(pipeline) if has_table else None

    def send_statement(self, file, opening, closing, *movements):
        rows = [f"{movement},A,{opening},{closing}" for movement in movements]
        self.arrive("book", file, *rows, header="id,date,amount,account,opening,closing")

    def statements(self):
        return self.project.command("statements", "book.yaml").stdout

    def remove_old_runs(self):
        done = self.project.command("gc", "--keep-days=0", "--keep-runs=1")
        assert done.exit_code == 0, done.stderr


@pytest.fixture(params=sorted(ROOT.glob("tests/state/homes/delivered-*.zip")), ids=lambda path: path.stem)
def stored(request, project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(project.path)
    return StoredProject(project)


@pytest.mark.parametrize(
    "pipeline", ["book", "news", "appended", "daily", "totals", "daily_totals", "upserted", "moved", "copies"]
)
def test_with_nothing_new_a_run_and_a_replay_change_nothing_and_ask_nothing(stored, pipeline):
    destinations = stored.destinations(pipeline)
    letters = stored.open_letters(pipeline)

    stored.replay(pipeline)
    assert stored.destinations(pipeline) == destinations
    stored.run(pipeline)
    assert stored.destinations(pipeline) == destinations
    # The gap that was open has become a question.
    assert len(stored.open_letters(pipeline)) == len(letters) + (pipeline == "book")
    assert set(letters) <= set(stored.open_letters(pipeline))


def test_open_dead_letters_keep_their_ids(stored):
    ids = stored.letter_ids
    assert stored.open_letters("daily") == [ids["mistyped"]]
    assert stored.open_letters("moved") == [ids["bad"]]
    assert sorted(stored.open_letters("undone")) == sorted([ids["withdrawn"], ids["due"]])
    for pipeline in ("book", "news", "appended", "totals", "daily_totals", "upserted", "copies", "payments"):
        assert stored.open_letters(pipeline) == []


def test_proved_statements_and_both_gaps_are_known(stored):
    listed = stored.statements()
    for file in ("a-january.csv", "a-overlap.csv", "a-april.csv", "b-january.csv", "b-march.csv"):
        assert file in listed
    assert f"gap {stored.gap_ids['A']} of -20" in listed
    assert f"gap {stored.gap_ids['B']} of 5, accepted" in listed
    assert stored.run("book") == "partial"


def test_the_open_gap_is_accepted_under_its_old_id(stored):
    assert stored.project.command("statements", "book.yaml", "--accept", stored.gap_ids["A"]).exit_code == 0
    assert stored.run("book") == "success"


def test_the_accepted_gap_is_an_answer_that_can_be_undone(stored):
    stored.run("book")
    history = stored.project.command("dead-letters", "history", "book.yaml", "--format=jsonl").stdout
    (entry,) = map(json.loads, history.splitlines())
    assert entry["state"] == "answered"
    assert entry["who"] == "tests"
    assert stored.project.command("dead-letters", "reopen", "book.yaml", entry["id"]).exit_code == 0
    assert entry["id"] in stored.open_letters("book")
    stored.run("book")
    assert entry["id"] in stored.open_letters("book")
    assert "accepted" not in stored.statements()


def test_the_missing_statement_closes_the_gap_and_joins_the_book(stored):
    stored.send_statement("a-march.csv", 54, 34, "books,2026-03-03,-20")
    assert stored.run("book") == "success"
    assert stored.gap_ids["A"] not in stored.statements()
    assert stored.written("book") == stored.loaded("book") == sorted([*BOOK, "books,-20"])
    assert stored.names("book/in") == []
    assert "a-march.csv" in stored.names("book/archive")


def test_a_download_that_overlaps_the_old_book_doubles_nothing(stored):
    stored.send_statement("a-spring.csv", 34, 25, "tea,2026-04-02,-4", "cake,2026-04-09,-5")
    stored.run("book")
    assert stored.written("book") == stored.loaded("book") == sorted([*BOOK, "cake,-5"])


def test_a_row_of_the_book_is_traced_to_its_statement_and_its_file(stored):
    answer = stored.project.command("trace", "book.yaml", "--where", "id=salary").stdout
    assert "a-january.csv" in answer
    assert "A.csv" in answer


def test_a_book_with_emit_new_passes_on_only_what_it_lacks(stored):
    before = stored.project.delivered("news/out")
    stored.arrive("news", "third.csv", "a,1", "c,3", "d,4")
    assert stored.run("news") == "success"
    assert stored.written("news") == stored.loaded("news") == ["a,1", "b,2", "c,3", "d,4"]
    assert before.items() < stored.project.delivered("news/out").items()


def test_an_appended_table_takes_a_new_file_and_the_end_of_a_grown_one(stored):
    stored.arrive("appended", "new.csv", "twin,2", "new,6")
    stored.arrive("appended", "growing.csv", "early,3", "late,4", "latest,5")
    assert stored.run("appended") == "success"
    assert stored.loaded("appended") == ["early,3", "gone,1", "late,4", "latest,5", "new,6", *["twin,2"] * 3]


def test_an_appended_file_is_not_loaded_again_when_it_is_renamed_or_comes_back(stored):
    before = stored.loaded("appended")
    inbox = stored.project.path / "appended/in"
    (inbox / "twins.csv").rename(inbox / "renamed.csv")
    stored.arrive("appended", "gone.csv", "gone,1")
    assert stored.run("appended") == "success"
    assert stored.loaded("appended") == before


def test_a_third_export_of_one_name_deletes_no_row_of_the_other_two(stored):
    stored.arrive("daily", "export.csv", "wednesday,3")
    stored.run("daily")
    assert stored.loaded("daily") == ["monday,1", "tuesday,2", "wednesday,3"]


def test_a_row_of_the_earlier_of_two_exports_can_be_fixed(stored):
    stored.correct("daily", "fix", "mistyped", "--set=amount=9")
    assert stored.replay("daily") == "success"
    assert stored.loaded("daily") == ["mistyped,9", "monday,1", "tuesday,2"]


def test_totals_of_the_whole_inbox_replace_the_old_ones(stored):
    stored.arrive("totals", "third.csv", "b,100")
    assert stored.run("totals") == "success"
    assert stored.loaded("totals") == ["a,13", "b,105"]


def test_totals_of_new_files_join_the_old_ones(stored):
    stored.arrive("daily_totals", "third.csv", "b,100")
    assert stored.run("daily_totals") == "success"
    assert stored.loaded("daily_totals") == ["a,10", "a,3", "b,100", "b,5"]


def test_an_upsert_goes_on_and_an_undone_fix_brings_back_the_earlier_value(stored):
    stored.arrive("upserted", "third.csv", "c,30", "d,40")
    assert stored.run("upserted") == "success"
    assert stored.loaded("upserted") == ["a,10", "b,20", "c,30", "d,40"]

    stored.correct("upserted", "reopen", "b")
    stored.replay("upserted")
    assert stored.loaded("upserted") == ["a,10", "b,2", "c,30", "d,40"]


def test_a_move_that_was_due_is_made(stored):
    stored.run("moved")
    assert stored.names("moved/in") == []
    assert stored.names("moved/archive") == ["good.csv", "stuck.csv"]
    assert stored.written("moved") == ["good,1", "stuck,2"]


def test_a_quarantined_file_goes_to_the_archive_once_its_fix_is_delivered(stored):
    stored.correct("moved", "fix", "bad", "--set=amount=3")
    assert stored.replay("moved") == "success"
    assert stored.written("moved") == ["bad,3", "good,1", "stuck,2"]
    assert stored.names("moved/quarantine") == []
    assert "bad.csv" in stored.names("moved/archive")


def test_the_copy_stays_left_and_a_new_file_is_delivered_beside_the_old_ones(stored):
    stored.arrive("copies", "rent (2).csv", "rent,100")
    stored.arrive("copies", "tax.csv", "tax,20")
    assert stored.run("copies") == "success"
    assert stored.names("copies/out") == ["fee.csv", "rent.csv", "tax.csv"]
    assert stored.written("copies") == ["fee,1", "rent,100", "tax,20"]


def test_a_new_file_under_an_old_name_does_not_overwrite_the_old_delivery(stored):
    stored.arrive("copies", "rent.csv", "raised,110")
    stored.run("copies")
    assert "rent,100" in stored.written("copies")


def test_after_a_run_and_a_replay_the_failed_runs_payment_is_there_once(stored):
    assert stored.written("payments") == PAYMENTS
    stored.run("payments")
    stored.replay("payments")
    assert stored.written("payments") == PAYMENTS


def test_the_next_run_does_not_deliver_the_failed_runs_payment_again(stored):
    stored.run("payments")
    assert stored.written("payments") == PAYMENTS


def test_a_replay_takes_the_undone_fix_out_of_the_file_and_the_table(stored):
    assert stored.written("undone") == stored.loaded("undone") == ["due,7", "good,1", "kept,7"]
    assert stored.replay("undone") == "partial"
    assert stored.written("undone") == stored.loaded("undone") == ["good,1", "kept,7"]


def test_an_undone_fix_keeps_its_history_and_can_be_made_anew(stored):
    arguments = ["dead-letters", "history", "undone.yaml", stored.letter_ids["withdrawn"], "--format=jsonl"]
    history = stored.project.command(*arguments).stdout.splitlines()
    assert [json.loads(line)["state"] for line in history] == ["fixed", "reopened"]

    stored.correct("undone", "fix", "withdrawn", "--set=amount=8")
    stored.correct("undone", "discard", "due")
    assert stored.replay("undone") == "success"
    assert stored.written("undone") == stored.loaded("undone") == ["good,1", "kept,7", "withdrawn,8"]


def test_gc_leaves_what_the_books_the_tables_and_the_corrections_need(stored):
    stored.remove_old_runs()

    stored.send_statement("a-march.csv", 54, 34, "books,2026-03-03,-20")
    assert stored.run("book") == "success"
    assert stored.written("book") == stored.loaded("book") == sorted([*BOOK, "books,-20"])

    stored.arrive("news", "third.csv", "a,1", "d,4")
    stored.run("news")
    assert stored.written("news") == stored.loaded("news") == ["a,1", "b,2", "c,3", "d,4"]

    stored.correct("daily", "fix", "mistyped", "--set=amount=9")
    stored.replay("daily")
    assert stored.loaded("daily") == ["mistyped,9", "monday,1", "tuesday,2"]

    stored.replay("undone")
    assert stored.written("undone") == stored.loaded("undone") == ["good,1", "kept,7"]
