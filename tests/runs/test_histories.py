"""Plays random histories through the product's own run loop, and compares what one replay leaves with the oracle."""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from noeva_dagster import load_pipeline
from noeva_dagster.runs import retention
from noeva_dagster.runs import run as lifecycle
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.replay_plan import NOTHING_TO_REPLAY
from noeva_dagster.state.corrections import last_entry
from noeva_dagster.state.home import Home
from noeva_dagster.triage.fixing import Triage
from tests.runs.failures import failing
from tests.runs.oracle import DISCARD, FOREIGN, Oracle
from tests.support import Project, program

pytestmark = pytest.mark.slow
IS_DEEP = os.environ.get("HYPOTHESIS_PROFILE") == "deep"
PER_FILE = {"group_by": "_file", "file_name": "{{_file}}"}
CONTRACT = {"action": "validate", "fields": {"id": "text", "amount": "integer"}}
PROGRAM = program('test "$0" != bad && echo {}', record_args=["{{amount}}"])
KNOWN = "amount,same\n" + "".join(f"{number},{number}\n" for number in range(300))
TABLE = [
    {"name": "table_file", "action": "read", "files": {"known.csv": KNOWN}, "depends": "none"},
    {"name": "known", "action": "parse", "format": "csv"},
]
LOOKUP = {"action": "lookup", "table": "known", "match": "amount", "take": {"amount": "same"}}
FORMULA = {"action": "rules", "rules": [{"set": {"amount": "round(amount * 3 / 3)"}}]}
TOTALS = {"action": "aggregate", "by": ["_file", "id"], "fields": {"amount": {"sum": "amount"}}}
BOOK = {"action": "accumulate", "same": ["id", "amount"]}
# A file with the amount 2 does not add up.
BALANCES = {"action": "rules", "rules": [{"set": {"moved": "if(amount == 2, 1, 0)", "opening": 0, "closing": 0}}]}
LOAD = {"action": "load", "url": "sqlite:///a.db", "table": "t", "max_shrink": "off"}
UPSERT = LOAD | {"mode": "upsert", "key": "id", "max_shrink": None}
# Each has `only_new`, the steps between `parse` and `serialize`, how files are named, and the oracle's view.
# In place of names, some have the options of a `load`.
KINDS = {
    "plain": (False, [CONTRACT], PER_FILE, "by_file"),
    "only_new": (True, [CONTRACT], PER_FILE, "by_file"),
    "named_by_run": (True, [CONTRACT], {"file_name": "{{run_id}}.csv"}, "every_row"),
    "merge": (True, [CONTRACT, {"action": "merge"}], {"file_name": "all.csv"}, "merged"),
    "plain_lookup": (False, [LOOKUP], PER_FILE, "by_file"),
    "plain_aggregate": (False, [CONTRACT, TOTALS], PER_FILE, "totals"),
    "plain_merge": (False, [CONTRACT, {"action": "merge"}], {"file_name": "all.csv"}, "merged"),
    "process": (True, [PROGRAM], PER_FILE, "by_file"),
    "lookup": (True, [LOOKUP], PER_FILE, "by_file"),
    "formula": (True, [FORMULA], PER_FILE, "by_file"),
    "aggregate": (True, [CONTRACT, TOTALS], PER_FILE, "totals"),
    "reconcile": (True, [CONTRACT, BALANCES, {"action": "reconcile", "amount": "moved"}], PER_FILE, "proved"),
    "book": (True, [CONTRACT, BOOK], {"file_name": "all.csv"}, "book"),
    "new_rows": (True, [CONTRACT, BOOK | {"emit": "new"}], {"file_name": "{{run_id}}.csv"}, "book"),
    "append": (False, [CONTRACT], LOAD, "appended"),
    "append_new": (True, [CONTRACT], LOAD, "appended"),
    "append_checked": (True, [], LOAD, "appended"),
    "append_new_rows": (True, [CONTRACT, BOOK | {"emit": "new"}], LOAD, "book"),
    "append_merged": (True, [CONTRACT, {"action": "merge"}], LOAD, "merged"),
    "append_totals": (True, [CONTRACT, TOTALS], LOAD | {"columns": ["id", "amount"]}, "every_total"),
    "upsert": (False, [CONTRACT], UPSERT, "upserted"),
    "upsert_new": (True, [CONTRACT], UPSERT, "upserted"),
    "replace": (True, [CONTRACT, {"action": "merge"}], LOAD | {"mode": "replace"}, "merged"),
}
NAMES = st.sampled_from(["a.csv", "b.csv", "c.csv"])
# `parse` refuses the last as ragged.
ROW = st.tuples(st.sampled_from("xy"), st.sampled_from(["bad", 1, "bad", 2, "1,5"]))
ANY = st.integers(0, 59)


class History(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        only_new, between, naming, self.view = KINDS[kind]
        self.between = between
        self.table = TABLE if LOOKUP in between else []
        self.steps = [
            {"action": "read", "from": "in", "only_new": only_new, "snapshot": not only_new},
            {"action": "parse", "format": "csv"},
            *map(dict, between),
            {"action": "serialize", "format": "csv", "columns": ["id", "amount"], **naming},
            {"action": "write", "to": "out", "if_exists": "replace", "max_shrink": "off", "enabled": "{{deliver}}"},
        ]
        self.loads = "table" in naming
        if self.loads:
            self.steps[-2:] = [naming | {"enabled": "{{deliver}}"}]
        for step in self.steps:
            step["name"] = step["action"]
        self.scratch = Path(tempfile.mkdtemp())
        self.project, self.oracle, self.numbers = Project(self.scratch / "project"), Oracle(only_new), count(100)
        self.inbox, self.sent, self.arrivals, self.decided = {}, [], {}, {}
        self.failed, self.days_ahead = None, 0

    def teardown(self):
        try:
            if self.arrivals and not sys.exception():
                self.replay()
        finally:
            shutil.rmtree(self.scratch)

    @initialize(
        memory_limit=st.sampled_from([None, "1GB"]), rows=st.lists(ROW, min_size=1, max_size=3), fixes=st.none() | ANY
    )
    def begin(self, memory_limit, rows, fixes):
        self.memory_limit = memory_limit
        self.define()
        if self.loads:
            key = "primary key" if self.view == "upserted" else ""
            self.sql(f"create table t (id text {key}, amount integer check (typeof(amount) = 'integer'))")
        if self.view in ("appended", "upserted"):
            self.sql("insert into t values (?, ?)", *FOREIGN)
        self.arrive("a.csv", [("x", "bad"), *rows], then_run=True)
        if fixes is not None:
            self.correct(fixes, fixes=True, then_replay=False)

    @rule(name=NAMES, rows=st.lists(ROW, max_size=3), then_run=st.booleans())
    def arrive(self, name, rows, then_run):
        """Or, if the name is there, come again with more rows. The first row tells each version from the others."""
        self.put(name, ((f"v{next(self.numbers)}", 0), *rows, *self.inbox.get(name, ())[1:4]))
        self.sent.append((name, self.inbox[name]))
        if then_run:
            self.run()

    @rule(which=ANY)
    def an_old_version_comes_back(self, which):
        name, rows = pick(self.sent, which)
        if rows not in self.inbox.values() and not self.oracle.only_new:  # where it would be asked about
            self.put(name, rows)
            self.run()

    @precondition(lambda self: self.inbox)
    @rule(which=ANY, name=NAMES | st.none())
    def rename_or_remove_a_file(self, which, name):
        old = pick(sorted(self.inbox), which)
        rows = self.inbox.pop(old)
        if name:
            self.inbox[name] = rows
            (self.project.path / "in" / old).rename(self.project.path / "in" / name)
        else:
            (self.project.path / "in" / old).unlink()
        self.run()

    @rule(fails_at=ANY, which=ANY)
    def fail_correct_and_resume(self, fails_at, which):
        self.run(fails_at)
        self.correct(which, fixes=True, then_replay=False)
        if self.failed:
            self.resume()

    @rule(fails_at=st.none() | ANY)
    def run(self, fails_at=None):
        arrival = self.oracle.read(self.inbox) if fails_at is None or self.step_at(fails_at) != "read" else None
        result = self.execute(fails_at)
        self.failed = (result.run_id, arrival) if result.status == "failure" else None
        self.note(result, arrival)
        assert (result.status == "failure") == (fails_at is not None)

    @rule()
    def run_without_delivering(self):
        if self.view != "merged" and BOOK not in self.between:  # which would remember the rows
            arrival = self.oracle.read(self.inbox)
            self.arrivals[self.number_of(self.execute(params={"deliver": False}).run_id)] = arrival
            self.failed = None

    @precondition(lambda self: self.failed)
    @rule()
    def resume(self):
        (run_id, arrival), pipeline = self.failed, self.pipeline()
        if steps := EarlierRun.named(pipeline, run_id).unfinished(pipeline):
            self.failed, arrival = None, arrival or self.oracle.read(self.inbox)
            self.note(result := self.execute(only=steps, request={"resumes": run_id}), arrival)
            assert "fixed" not in result.refused()["state"]

    @rule(which=ANY, fixes=st.sampled_from([True, True, False]), then_replay=st.booleans())
    def correct(self, which, fixes, then_replay):
        triage = Triage(self.pipeline())
        if letters := [each for each in triage.letters.open().collect().to_dicts() if is_a_row(each)]:
            letter, value = pick(letters, which), next(self.numbers) if fixes else DISCARD
            name = letter["id"]
            assert (triage.fix({name: {"amount": str(value)}}) if fixes else triage.discard([name])) == {}
            record = self.oracle.record(*self.file_of(letter), letter["row"] - 1)
            self.decided[name] = record, last_entry(self.home.operations, "p")
            self.oracle.corrections[record] = value
        if then_replay:
            self.replay()

    @precondition(lambda self: self.decided)
    @rule(which=ANY)
    def reopen(self, which):
        name = pick(sorted(self.decided), which)
        if not Triage(self.pipeline()).reopen([name]):
            record, entry = self.decided.pop(name)
            del self.oracle.corrections[record]
            # An arrival that was removed holds on to a correction only if one of its runs had made it.
            runs = self.home.operations.runs("p")
            made = {run["arrival"] for run in runs if run["corrections_seen"] >= entry and run["committed"]}
            for arrival in (arrival for number, arrival in self.arrivals.items() if number not in made):
                (arrival.frozen or {}).pop(record, None)

    @rule(fails_at=st.none() | st.none() | ANY)
    def replay(self, fails_at=None):
        result, self.failed = self.execute(fails_at, request={"replays": ""}), None
        self.note_commits()
        if result.status != "failure":
            self.check()

    def note_commits(self):
        """A run may also finish arrivals that others began."""
        read, runs = self.read_key, list(reversed(self.home.operations.runs("p")))
        for run in runs:
            if run["delivered"] and (arrival := self.arrivals.get(run["arrival"])):
                arrival.is_delivered = True
        done = [self.arrivals.get(run["arrival"]) for run in runs if read in (run["committed"] or ())]
        for arrival in filter(None, done):
            self.oracle.complete(arrival)

    @rule()
    def collect_garbage(self):
        for folder in retention.expired_runs(self.home, "p", keep_days=-1000, keep_runs=1):
            retention.remove_run(self.home, "p", folder, keeps_input=False)
        retention.prune_shares(self.home, "p")
        for blob in retention.unused_blobs(self.home, ())[0]:
            blob.unlink()
        kept = {
            run["arrival"]
            for run in self.home.operations.runs("p")
            if self.home.run_folder("p", run["id"]).path.exists()
        }
        for arrival in (arrival for number, arrival in self.arrivals.items() if number not in kept):
            arrival.frozen = dict(self.oracle.corrections) if arrival.frozen is None else arrival.frozen

    @rule(which=st.none() | ANY, says_so=st.booleans())
    def rename_steps(self, which, says_so):
        for step in self.steps if which is None else [pick(self.steps, which)]:
            if "renamed_from" not in step:
                is_needed = says_so or step["action"] in ("read", "merge", "reconcile", "accumulate", "load")
                step |= {"name": f"step{next(self.numbers)}", "renamed_from": step["name"] if is_needed else None}
        self.define()
        self.failed = None

    @rule()
    def move_the_project(self):
        self.project.path = self.project.path.rename(self.scratch / f"moved{next(self.numbers)}")

    @rule(days=st.sampled_from([400, -400, 0]))
    def set_the_clock(self, days):
        self.days_ahead = days

    def check(self):
        files = {name: list(map(as_row, text.splitlines()[1:])) for name, text in self.project.delivered().items()}
        expected, rows = getattr(self.oracle, self.view)(), [row for rows in files.values() for row in rows]
        rows = self.sql("select * from t") if self.loads else rows
        assert files == expected if isinstance(expected, dict) else sorted(rows) == sorted(expected)
        letters = Triage(self.pipeline()).letters.open(("open", "fixed")).collect().to_dicts()
        fixed = [self.file_of(letter) for letter in letters if letter["state"] == "fixed"]
        assert [file for arrival, file in fixed if arrival.is_done and not self.oracle.is_covered(file)] == []
        places = [(file.slot, file.rows, each["row"]) for each in letters for _, file in [self.file_of(each)]]
        assert len(places) == len({*places})
        assert self.oracle.refused() <= {*places}

    def execute(self, fails_at=None, **options):
        with ExitStack() as stack:
            stack.enter_context(clock_ahead(self.days_ahead))
            if fails_at is not None:
                stack.enter_context(failing(self.step_at(fails_at)))
            result = self.project.run(**options)
        if fails_at is None and result.status == "failure":
            assert NOTHING_TO_REPLAY in result.first_error, result.first_error
            assert not any(folder.is_ok(folder.name_of(self.read_key)) for folder in self.home.run_folders("p"))
        return result

    def note(self, result, arrival):
        if arrival:
            self.arrivals[self.number_of(result.run_id)] = arrival
        self.note_commits()

    def step_at(self, which):
        return pick([*(step["action"] for step in self.steps), "commit"], which)

    def number_of(self, run_id):
        return next(run["arrival"] for run in self.home.operations.runs("p") if run["id"] == run_id)

    def arrival_of(self, run_id):
        return self.arrivals.get(self.number_of(run_id))

    def file_of(self, letter):
        arrival = self.arrival_of(letter["run_id"])
        return arrival, next(file for file in arrival.read if file.name == letter["file"])

    def put(self, name, rows):
        self.inbox[name] = rows
        self.project.write(f"in/{name}", "id,amount\n" + "".join(f"{key},{amount}\n" for key, amount in rows))

    def define(self):
        steps = ({key: value for key, value in step.items() if value is not None} for step in self.steps)
        self.project.define(*steps, *self.table, params={"deliver": True}, memory_limit=self.memory_limit)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.project.path / "a.db")) as database, database:
            return database.execute(statement, values).fetchall()

    def pipeline(self):
        return load_pipeline(self.project.path)

    @property
    def read_key(self):
        return self.pipeline().step_keys(self.home).by_name[self.steps[0]["name"]]

    @property
    def home(self):
        return Home.of(self.project.path)


def pick(choices, which):
    return choices[which % len(choices)]


def is_a_row(letter):
    return letter["row"] and "repeats" not in letter["cause"]


def as_row(line):
    key, amount = line.split(",")
    return key, int(amount)


@contextmanager
def clock_ahead(days):
    class Shifted(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=days)

    with patch.object(lifecycle, "datetime", Shifted):
        yield


@pytest.mark.parametrize("kind", KINDS)
def test_one_replay_leaves_what_a_new_home_would(project, kind):
    examples = int(os.environ.get("HISTORIES", 150 if IS_DEEP else 4))
    phases = list(Phase) if IS_DEEP and not os.environ.get("HISTORIES") else [Phase.generate]
    run_state_machine_as_test(
        lambda: History(kind), settings=settings(max_examples=examples, stateful_step_count=20, phases=phases)
    )
