"""One run of one pipeline, from taking its lock to writing its row in the operations database."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import Timeout

from noeva_dagster.actions.context import RunContext
from noeva_dagster.actions.step import Step
from noeva_dagster.actions.wrapper import Result, Wiring, run_step
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Param, Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.errors import NoevaError, describe
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.orchestration.earlier_run import borrow_records
from noeva_dagster.records import ORIGIN, Kind
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.exchange import Exchange
from noeva_dagster.state.home import Home
from noeva_dagster.state.summary import RunStatus, StepReport, Summary


class NotStarted(NoevaError):
    """The run was aborted before this step."""


@dataclass(frozen=True)
class Request:
    """What a run was asked to do."""

    run_id: str
    steps: Collection[str]
    params: Mapping[str, Param] = field(default_factory=dict)
    caller: Path | None = None  # where paths in `params` start from
    strict: bool = False


class PipelineRun:
    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self.pipeline, self.request = pipeline, request
        self.home = Home.of(pipeline.folder).create()
        self.folder = self.home.run_folder(pipeline.name, request.run_id)
        self.started_at = datetime.now(UTC)
        self.summary: Summary | None = None
        self.steps: dict[str, Step] = {step.name: step for step in pipeline.steps if step.name in request.steps}
        self._context: RunContext | None = None
        self._error: str | None = None
        self._records_from: str | None = None

    @contextmanager
    def locked(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        lock = self.home.lock(self.pipeline.name)
        while True:
            try:
                lock.acquire(timeout=0.2)
                break
            except Timeout:
                while_waiting()
        try:
            yield
        finally:
            lock.release()

    def close_abandoned_runs(self) -> list[str]:
        """With the lock held, any run of this pipeline that is still open has lost its worker."""
        name, operations = self.pipeline.name, self.home.operations
        abandoned = operations.executions(pipeline=name, status="running")
        for row in abandoned:
            folder = self.home.run_folder(name, row["id"])
            reports = [_ended(step, folder.report(step.name)) for step in self.pipeline.steps]
            started_at = row["started_at"].replace(tzinfo=UTC)
            operations.finish(Summary.of(name, row["id"], "failure", started_at, reports, "the run's worker died"))
        return [row["id"] for row in abandoned]

    def begin(self) -> None:
        self.started_at = datetime.now(UTC)
        self.home.operations.begin(self.pipeline.name, self.request.run_id, self.started_at)
        try:
            self._prepare()
        except (NoevaError, OSError) as error:
            self._error = describe(error)

    def _prepare(self) -> None:
        Lock.of(self.pipeline).check()
        run = {"run_id": self.request.run_id, "run_date": self.started_at.astimezone().date().isoformat()}
        run["pipeline_dir"] = str(self.pipeline.folder)
        bound = self.pipeline.bind(self.request.params, run, self.request.caller)
        self.steps = {step.name: step for step in bound.enabled_steps() if step.name in self.request.steps}
        inputs = {"plan": fingerprint(plan_of(self.pipeline)), "params": bound.params, "steps": list(self.steps), **run}
        self.folder.save_inputs(inputs)
        self._records_from = borrow_records(self.pipeline, self.steps, inputs, self.folder, self.home)
        reads = [stream for name in self.steps for stream in self.pipeline.graph.inputs(name)]
        self._context = RunContext(
            pipeline=self.pipeline.name,
            home=self.home,
            folder=self.folder,
            exchange=Exchange(self.folder, reads),
            values={**bound.params, **run},
            code_folder=self.pipeline.folder,
            working_dir=self.pipeline.folder / Path(bound.working_dir).expanduser(),
            env=bound.env,
            launcher=Launcher(),
        )

    def run_step(self, name: str, launcher: Launcher | None = None) -> Result | None:
        """None for a step that is disabled, or that needs records which a tolerated failure left unmade."""
        if self._context is None:
            raise NotStarted(f"not started: {self._error}")
        if reason := self.folder.aborted():
            raise NotStarted(f"not started: {reason}")
        graph = self.pipeline.graph
        if name not in self.steps or not all(map(self._is_ok, graph.needs(name))):
            return None
        step = self.steps[name]
        sources = [earlier for earlier in graph.needs(name) if not graph.inputs(earlier)]
        wiring = Wiring(graph.inputs(name), graph.upstream(name), sources, self.pipeline.on_error(step))
        result = run_step(step, wiring, replace(self._context, launcher=launcher or self._context.launcher))
        if result.report.status == "error" and not step.continue_on_error:
            self.folder.abort(f"{name} failed")
        return result

    def flush(self) -> None:
        """Wait until the records given so far are in the store."""
        if self._context:
            self._context.exchange.flush()

    def reports(self) -> list[StepReport]:
        return [_ended(step, self.folder.report(name)) for name, step in self.steps.items()]

    def finish(self, error: str | None = None) -> Summary:
        """`error` is what ended the run from outside its steps."""
        try:
            self.flush()
        except NoevaError as unstored:
            error = error or str(unstored)
        reports = self.reports()
        error = self._error or error or _unexplained_skip(reports)
        status = "failure" if error else self._status(reports)
        whole = len(self.request.steps) == len(self.pipeline.steps)
        if whole and status != "failure" and all(report.status == "ok" for report in reports):
            self._settle_dead_letters()
        if status == "partial" and self.request.strict:
            status = "failure"
        name, run_id = self.pipeline.name, self.request.run_id
        self.summary = Summary.of(name, run_id, status, self.started_at, reports, error, self._records_from)
        self.home.operations.finish(self.summary)
        return self.summary

    def _status(self, reports: list[StepReport]) -> RunStatus:
        if self.folder.aborted():
            return "failure"
        borrowed = {earlier for name in self.steps for earlier in self.pipeline.graph.needs(name)} - self.steps.keys()
        reports = reports + [report for name in borrowed if (report := self.folder.report(name))]
        return "partial" if any(report.dead_letters or report.status == "error" for report in reports) else "success"

    def _settle_dead_letters(self) -> None:
        sources = [name for name, step in self.steps.items() if step.takes is Kind.NOTHING is not step.gives]
        origins = (origin for name in sources for origin in self.folder.records(name)[ORIGIN])
        DeadLetters(self.home, self.pipeline.name).settle(self.request.run_id, origins)

    def _is_ok(self, name: str) -> bool:
        report = self.folder.report(name)
        return report is not None and report.status == "ok"


def _unexplained_skip(reports: list[StepReport]) -> str | None:
    """Dagster may drop a step for reasons of its own, and such a run must not pass for a success."""
    statuses = {report.status: report.name for report in reversed(reports)}
    if "skipped" in statuses and "error" not in statuses:
        return f"`{statuses['skipped']}` never started; Dagster's log of this run says why"
    return None


def _ended(step: Step, report: StepReport | None) -> StepReport:
    if report is None:
        return StepReport(name=step.name, action=step.action, status="skipped")
    if report.status == "running":
        return report.model_copy(update={"status": "error", "error": "the step's worker died", "progress": None})
    return report
