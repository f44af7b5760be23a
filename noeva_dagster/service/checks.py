"""A trigger's checks, and when the next one is due. Nothing here leaves a trace unless a run is wanted."""

import json
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.model.options import seconds
from noeva_dagster.model.records import digest
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.service.alerts import ServiceAlerts
from noeva_dagster.state.check_requests import CheckRequests
from noeva_dagster.state.ledger import Ledger
from noeva_dagster.state.summary import StepReport
from noeva_dagster.steps.read.step import Read
from noeva_dagster.tasks.task import Task

_FIRST_PAUSE = 30  # seconds
_LONGEST_PAUSE = 3600  # seconds


@dataclass
class Cursor:
    """What a service remembers between two looks."""

    checked_at: float = 0
    recheck_at: float | None = None  # sooner than `every`, such as when a file becomes old enough
    reason: str = ""
    tried: str = ""  # what the last run was started for
    tries: int = 0
    paused_until: float = 0
    came_at: float = 0  # when work last came, or else the first check
    waiting: str = ""  # fingerprints of the new files and of those taken, at the last check
    taken: str = ""

    @classmethod
    def read(cls, text: str | None) -> "Cursor":
        return cls(**json.loads(text or "{}"))

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def outside_a_run(pipeline: Pipeline, services: Services) -> tuple[Pipeline, RunContext]:
    """Returns the pipeline with its default params, and a context in which its steps can look around."""
    run = PipelineRun(pipeline, RunRequest(run_id="check", steps=list(pipeline.graph.steps)), services)
    run.inputs.keys = pipeline.step_keys(run.home).by_name
    context = replace(run.bind(), log=lambda step, text: None)
    return run.bound, context


def step_context(step: Step, pipeline: Pipeline, run: RunContext) -> StepContext:
    report = StepReport(name=step.name, action=step.action, status="running")
    return StepContext(run, report, StepPosition(sealed_texts=pipeline.sealed_texts(step)))


class Service:
    """Makes the checks of one pipeline's trigger, and notes in the cursor what came of them."""

    def __init__(self, pipeline: Pipeline, services: Services, cursor: Cursor) -> None:
        self._pipeline, self._run = outside_a_run(pipeline, services)
        self._written = pipeline
        self.cursor = cursor
        assert self._pipeline.trigger
        self._trigger = self._pipeline.trigger

    def is_due(self) -> bool:
        """Tells whether it is time for a check, and uses up any request for one."""
        was_requested = CheckRequests(self._run.home, self._pipeline.name).take_due()
        now = time.time()
        clock_went_back = now < self.cursor.checked_at
        return was_requested or clock_went_back or now >= self.next_check

    @property
    def next_check(self) -> float:
        return min(self.cursor.checked_at + seconds(self._trigger.every), self.cursor.recheck_at or float("inf"))

    def wants_a_run(self) -> bool:
        """Makes the checks, and tells whether a run should start. If not, the cursor has the reason."""
        alerts = ServiceAlerts(self._written, self._run)
        try:
            is_wanted = self._check()
        except NoevaError as error:
            alerts.check_failed(str(error))
            raise
        alerts.check_worked()
        if self._trigger.expect_every:
            self._alert_if_overdue(alerts, self._trigger.expect_every)
        return is_wanted

    def _alert_if_overdue(self, alerts: ServiceAlerts, expect_every: str) -> None:
        deadline = self.cursor.came_at + seconds(expect_every)
        if time.time() < deadline:
            self._recheck(deadline)
            alerts.on_time()
        else:
            what = "no new file has come" if self._trigger.files else "its checks have not held"
            alerts.overdue(f"{what} since {clock(self.cursor.came_at)}, and `expect_every` is {expect_every}")

    def _check(self) -> bool:
        cursor = self.cursor
        cursor.came_at = cursor.came_at or time.time()
        cursor.checked_at = time.time()
        cursor.recheck_at = None
        cursor.reason = "the last check failed"  # which stands if an error is raised below

        new = [file for name in self._trigger.files for file in self._new_files(name)]
        if self._trigger.files:
            if self._trigger.expect_every:
                self._note_arrivals(new)
            if not new:
                cursor.reason = "a file is waiting for `min_age`" if cursor.recheck_at else "no new file"
                cursor.tried = ""
                return False
        for task in self._trigger.tasks():
            if not self._holds(task):
                cursor.reason = f"the check `{task.name}` does not hold"
                return False
        if not self._trigger.files:
            cursor.came_at = time.time()
        work = digest(fingerprint(plan_of(self._written)), *new)
        return self._is_worth_a_try(work)

    def _holds(self, task: Task) -> bool:
        context = step_context(task, self._pipeline, self._run)
        try:
            return task.holds(context)
        except (NoevaError, OSError) as error:
            raise NoevaError(context.masks.text(f"the check `{task.name}` failed: {describe(error)}")) from None

    def _note_arrivals(self, new: list[str]) -> None:
        """A file that stays untaken has come once. One that a run by hand took between two checks has come too."""
        cursor = self.cursor
        run = self._run
        ledgers = (Ledger(run.home.operations, run.pipeline, run.key_of(name)) for name in self._trigger.files)
        entries = [entry for ledger in ledgers for entry in ledger.entries().values()]
        waiting = digest(*new)
        taken = digest(*sorted(f"{entry.name} {entry.sha256}" for entry in entries))
        if new and waiting != cursor.waiting:
            cursor.came_at = time.time()
        elif entries and cursor.taken not in ("", taken):
            cursor.came_at = max(cursor.came_at, *(entry.as_of for entry in entries))
        cursor.waiting = waiting
        cursor.taken = taken

    def _new_files(self, name: str) -> list[str]:
        """Returns a text for each file that is new to this `read` step. It changes when the file does."""
        step = self._pipeline.graph.steps[name]
        assert isinstance(step, Read)
        context = step_context(step, self._pipeline, self._run)
        try:
            with step.source(context) as source:
                scan = step.scan(source)
                new = list(step.detector(self._run).new(scan.ready, source, step.originals(self._run)))
        except (NoevaError, OSError) as error:
            raise NoevaError(context.masks.text(f"`{name}` cannot be looked at: {describe(error)}")) from None
        for _, old_enough_at in scan.young:
            self._recheck(old_enough_at)
        return [f"{name} {file.name} {file.size} {file.modified}" for file in new]

    def _is_worth_a_try(self, work: str) -> bool:
        """Work that a run left undone is tried again after a pause that doubles."""
        cursor = self.cursor
        now = time.time()
        last_runs = self._run.home.operations.executions(1, pipeline=self._pipeline.name)
        last_run_failed = any(run["status"] == "failure" for run in last_runs)
        # Files that are still new were not taken. Other checks may well hold again after a good run.
        is_undone = work == cursor.tried and (bool(self._trigger.files) or last_run_failed)
        if is_undone and now < cursor.paused_until:
            cursor.reason = f"the last run left its work undone; the next try is at {clock(cursor.paused_until)}"
            self._recheck(cursor.paused_until)
            return False
        cursor.tried = work
        cursor.tries = cursor.tries + 1 if is_undone else 0
        cursor.paused_until = now + min(_FIRST_PAUSE * 2 ** min(cursor.tries, 10), _LONGEST_PAUSE)
        cursor.reason = "the last check started a run"
        if self._trigger.files:
            self._recheck(cursor.paused_until)
        return True

    def _recheck(self, moment: float) -> None:
        self.cursor.recheck_at = min(moment, self.cursor.recheck_at or moment)


def clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M:%S %Z}"
