"""Plays random histories under default settings. Whenever a run or `noeva status` is green, no row is lost or doubled.

`HISTORIES=200 pytest -m slow tests/runs/test_headcount.py` plays more of them, and `FIRST_SEED` others.
"""

import json
import os
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, nullcontext
from itertools import count

import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.runs import retention
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.state.home import Home
from noeva_dagster.triage.fixing import Triage
from noeva_dagster.triage.status import Status
from tests.runs.failures import failing
from tests.runs.headcount import Headcount
from tests.runs.pipelines import (
    BOOK,
    BY_ID,
    BY_RUN,
    CHECK,
    CSV,
    LOAD,
    PARSE,
    PER_FILE,
    READ,
    READ_NEW,
    TELL,
    TOTALS,
    WRITE,
)

ARCHIVE = READ_NEW | {"after": {"taken": "archive"}}
ROWS = [PARSE, CHECK]
PIPELINES = {
    "per_file": [READ_NEW, *ROWS, PER_FILE, WRITE],
    "archived": [ARCHIVE, *ROWS, PER_FILE, WRITE],
    "by_run": [READ_NEW, *ROWS, BY_RUN, WRITE],
    "book": [READ_NEW, *ROWS, BOOK, CSV, WRITE],
    "book_by_id": [READ, *ROWS, BOOK, BY_ID, WRITE],
    "new_rows": [READ_NEW, *ROWS, BOOK | {"emit": "new"}, BY_RUN, WRITE],
    "table": [READ, *ROWS, LOAD],
    "table_of_new": [READ_NEW, *ROWS, LOAD],
    "table_of_book": [ARCHIVE, *ROWS, BOOK, LOAD],
    "totals": [READ, *ROWS, TOTALS, LOAD],
    "totals_of_new": [READ_NEW, *ROWS, TOTALS, LOAD],
}
NAMES = ["export.csv", "export.csv", "b.csv", "c.csv"]
EVENTS = {
    "send": 5,
    "grow": 2,
    "reissue": 1,
    "resend_an_older_one": 1,
    "copy": 1,
    "rename": 1,
    "remove": 1,
    "fail": 3,
    "fix": 3,
    "undo": 1,
    "answer": 4,
    "replay": 2,
    "collect_garbage": 1,
    "damage": 1,
    "restore": 1,
}


class History:
    """Each row has the amount 1, or is bad, so that a total says how often it was counted."""

    def __init__(self, project, kind, seed):
        self.project, self.kind, self.random = project, kind, random.Random(f"{kind} {seed}")
        self.steps = PIPELINES[kind]
        self.headcount, self.numbers, self.log = Headcount(), count(), []
        self.ever_under = {}  # by name, the rows that any file of that name had
        self.safe = set()  # rows that a run which did not fail has read
        self.sent, self.decided = [], []
        self.backup = None
        self.questions = 0
        (project.path / "in").mkdir()
        project.define(*self.steps, TELL)

    def play(self, length):
        self.send()
        for event in self.random.choices(list(EVENTS), list(EVENTS.values()), k=length):
            self.log.append(event)
            getattr(self, event)()
        self.settle()

    # What senders do

    def send(self):
        self.put(self.random.choice(NAMES), self.new_rows(self.random.randint(0, 3)))

    def grow(self):
        if name := self.some_file():
            self.put(name, self.rows_in(name) + self.new_rows(2))

    def reissue(self):
        if name := self.some_file():
            self.put(name, self.rows_in(name)[1:] + self.new_rows(1))

    def resend_an_older_one(self):
        """Where `gc` has removed it, nothing can be compared with it."""
        name, rows = self.random.choice(self.sent)
        if name in NAMES and not {"rename", "copy"} & {*self.log} and "collect_garbage" not in self.log:
            self.put(name, rows + self.new_rows(1))

    def copy(self):
        if name := self.some_file():
            self.put(f"copy{next(self.numbers)}.csv", self.rows_in(name))

    def rename(self):
        if name := self.some_file():
            new = f"renamed{next(self.numbers)}.csv"
            self.ever_under[new] = set(self.ever_under[name])
            (self.inbox / name).rename(self.inbox / new)
            self.run()

    def remove(self):
        """Taking a file away before any run has taken it is someone's word too."""
        if name := self.some_file():
            self.headcount.may_go(self.ever_under[name] - self.safe)
            (self.inbox / name).unlink()
            self.run()

    # What goes wrong

    def fail(self):
        where = self.random.choice(["tell", "commit", self.steps[-1]["action"]])
        self.put(self.random.choice(NAMES), self.new_rows(2), fails_at=where)
        if self.random.random() < 0.3:
            last = self.home.operations.run_ids("p")[0]
            steps = EarlierRun.named(self.pipeline, last).unfinished(self.pipeline)
            if steps:
                self.run(only=steps, request={"resumes": last}, reads=False)

    def collect_garbage(self):
        home = self.home
        in_use = retention.inputs_in_use(home, "p")
        for folder in retention.expired_runs(home, "p", keep_days=-1000, keep_runs=1):
            retention.remove_run(home, "p", folder, keeps_input=folder.run_id in in_use)
        for path in retention.unused_inputs(home, "p", in_use):
            shutil.rmtree(path)
        retention.prune_shares(home, "p")
        for blob in retention.unused_blobs(home, ())[0]:
            blob.unlink()

    def damage(self):
        files = sorted((self.home.store / "shares").glob("*/*/*/*.parquet"))
        if files:
            file = self.random.choice(files)
            self.log.append(f"  {file.parent.name[:8]}/{file.name}")
            file.unlink()
            self.run()
            self.replay()

    def restore(self):
        """An older home has lost the corrections and answers since, and whoever restores it puts the files back."""
        if self.kind not in ("book", "table"):
            return
        if self.backup is None:
            self.backup = shutil.copytree(self.home.path, self.project.path / "backup")
            return
        shutil.rmtree(self.home.path)
        shutil.copytree(self.backup, self.home.path)
        self.headcount.may_go(row for row, _ in self.decided)
        self.headcount.may_go(self.all_rows() - set(self.counts()))
        self.decided = []
        self.is_restored = True
        self.run()

    is_restored = False

    # What people say

    def fix(self):
        letters = [each for each in self.open_letters() if not each["choices"]]
        if letters:
            letter = self.random.choice(letters)
            row = json.loads(letter["record"])["id"]
            self.log.append(f"  {row}")
            assert self.triage.fix({letter["id"]: {"amount": "1"}}) == {}
            self.headcount.fixed(row)
            self.decided.append((row, letter["id"]))
            self.random.choice([self.replay, self.run])()

    def undo(self):
        if self.decided:
            row, letter = self.decided.pop(self.random.randrange(len(self.decided)))
            self.log.append(f"  {row}")
            if not self.triage.reopen([letter]):
                self.headcount.unfixed(row)
                if self.headcount.is_in_doubt(row):
                    self.headcount.may_go([row])
            self.random.choice([self.replay, self.run])()

    def answer(self):
        questions = [each for each in self.open_letters() if each["choices"]]
        for letter in questions:
            self.questions += 1
            choice = self.random.choice(letter["choices"])
            self.log.append(f"  {letter['code']} of {letter['file']}: {choice}")
            assert self.triage.answer({letter["id"]: choice}) == {}
            rows = self.ever_under.get(letter["file"]) if letter["code"] != "new_totals" else None
            rows = self.all_rows() if rows is None else rows
            if choice == "replace":
                self.headcount.may_go(rows)
            elif choice in ("add", "keep"):
                self.headcount.may_come_again(rows)
        if questions:
            self.replay()

    def settle(self):
        """However it went, answering and replaying must lead back to green."""
        self.log.append("settle")
        if self.is_restored:
            return
        for _ in range(6):
            self.run(request={"allow_shrink": True})
            self.answer()
            self.replay()
            status = Status.of(self.pipeline)
            if not (status.questions or status.due or status.failures):
                return
        raise AssertionError("\n".join([*self.log, *status.findings()]))

    # Runs

    def run(self, fails_at=None, reads=True, **options):
        inbox = [row for name in self.names() for row in self.rows_in(name)] if reads else []
        if fails_at == "tell":
            self.project.write("down", "")
        with failing(fails_at) if fails_at not in (None, "tell") else nullcontext():
            result = self.project.run(**options)
        (self.project.path / "down").unlink(missing_ok=True)
        if any(step.action == "read" and step.status == "ok" for step in result.steps):
            good = [row for row, amount in inbox if amount == "1"]
            self.headcount.arrived(good, [row for row, amount in inbox if amount != "1"])
        if result.status != "failure":
            self.safe.update(row for row, _ in inbox)
        said = result.first_error or result.waiting or ""
        self.log.append(f"  {result.run_id[:8]} {options or ''} {result.status} {said}")
        self.check(result)

    def replay(self):
        steps = [step.name for step in self.pipeline.steps if step.gives.is_records]
        self.run(reads=False, only=steps, request={"replays": "", "allow_shrink": True})

    def check(self, result):
        is_replay_after_failure = result.replayed and self.all_rows() - self.safe  # their files wait in the inbox
        status = Status.of(self.pipeline)
        is_settled = not (status.questions or status.due or status.failures)
        if is_settled or (result.status == "success" and not is_replay_after_failure):
            faults = self.headcount.faults(self.counts())
            assert not faults, "\n".join([*self.log, *faults])

    def counts(self):
        lines = [line for text in self.project.delivered().values() for line in text.splitlines()[1:]]
        rows = [line.split(",") for line in lines]
        if (self.project.path / "a.db").exists():
            with closing(sqlite3.connect(self.project.path / "a.db")) as database:
                if database.execute("select 1 from sqlite_master where name = 't'").fetchall():
                    rows = database.execute("select id, amount from t").fetchall()
        counts = Counter()
        for row, amount in rows:
            counts[row] += int(amount)
        return counts

    # The inbox

    def new_rows(self, number):
        return [(f"r{next(self.numbers)}", self.random.choice("111x")) for _ in range(number)]

    def put(self, name, rows, fails_at=None):
        self.log.append(f"  {name}: {' '.join(map('='.join, rows))} {fails_at or ''}")
        self.sent.append((name, rows))
        self.ever_under.setdefault(name, set()).update(row for row, _ in rows)
        self.project.write(f"in/{name}", "id,amount\n" + "".join(f"{row},{amount}\n" for row, amount in rows))
        self.run(fails_at)

    def rows_in(self, name):
        return [tuple(line.split(",")) for line in (self.inbox / name).read_text().splitlines()[1:]]

    def all_rows(self):
        return set().union(*self.ever_under.values())

    def names(self):
        return sorted(path.name for path in self.inbox.iterdir())

    def some_file(self):
        return self.random.choice(self.names()) if self.names() else None

    def open_letters(self):
        return self.triage.letters.open().collect().to_dicts()

    @property
    def inbox(self):
        return self.project.path / "in"

    @property
    def pipeline(self):
        return load_pipeline(self.project.path)

    @property
    def triage(self):
        return Triage(self.pipeline)

    @property
    def home(self):
        return Home.of(self.project.path)


@pytest.mark.parametrize("kind", PIPELINES)
def test_a_green_run_has_lost_and_doubled_no_row(project, kind):
    History(project, kind, seed=0).play(length=6)


FIRST_SEED = int(os.environ.get("FIRST_SEED", "1"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", PIPELINES)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + int(os.environ.get("HISTORIES", "1"))))
def test_nor_has_it_in_a_long_history(project, kind, seed):
    History(project, kind, seed).play(length=14)
