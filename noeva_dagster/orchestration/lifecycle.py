"""One run of one pipeline, from its first handler to its row in the operations database."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

from noeva_dagster.actions.context import RunContext, Shared, Wiring
from noeva_dagster.actions.memory import Memory
from noeva_dagster.actions.shards import run_shard, with_shards
from noeva_dagster.actions.step import Step
from noeva_dagster.actions.wrapper import Result, run_step
from noeva_dagster.definition.loading import require_no_seal
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import NoevaError, StepError, describe
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.orchestration.earlier_run import EarlierRun, fingerprints
from noeva_dagster.orchestration.hooks import HookRunner
from noeva_dagster.orchestration.request import RunRequest
from noeva_dagster.orchestration.run_lock import has_lost_lock, nested_environment
from noeva_dagster.records import one_after_another, step_of
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.deliveries import Age
from noeva_dagster.state.exchange import Exchange
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Link, Operations
from noeva_dagster.state.summary import RunStatus, StepReport, Summary
from noeva_dagster.state.vault import VaultAccess

_LOCK_LOST = "the run lost its lock, as happens when the database restarts, so it delivers nothing more"


class NotStarted(NoevaError):
    """The run was aborted before this step."""


@dataclass(frozen=True)
class Services:
    """What Dagster provides."""

    launcher: Launcher = field(default_factory=Launcher)
    vault: VaultAccess = field(default_factory=VaultAccess)
    log: Callable[[str], object] = logging.getLogger(__name__).info


class PipelineRun:
    def __init__(self, pipeline: Pipeline, request: RunRequest, services: Services | None = None) -> None:
        self.pipeline, self.request, self.services = pipeline, request, services or Services()
        self.home = Home.of(pipeline.folder).create()
        self.folder = self.home.run_folder(pipeline.name, request.run_id)
        self.home.blobs = Blobs(self.home.blobs.folder, scratch=self.folder.path)  # so a crash leaves nothing elsewhere
        self._start_now()
        self._reused: list[str] = []
        self.summary: Summary | None = None
        self.steps: dict[str, Step] = {step.name: step for step in pipeline.steps if step.name in request.steps}
        self.bound = pipeline  # with its params filled, once that has worked
        self._context: RunContext | None = None
        self._error: str | None = None
        self._records_from: str | None = None
        self.has_changed = False  # its definition, between its start and this process's

    @classmethod
    def joined(cls, pipeline: Pipeline, run_id: str, services: Services | None = None) -> Self | None:
        """A run that another process began, or None if none did."""
        inputs = Home.of(pipeline.folder).run_folder(pipeline.name, run_id).inputs()
        if inputs is None:
            return None
        run = cls(pipeline, RunRequest(**inputs["request"]), services)
        run.started_at, run._run_date = datetime.fromisoformat(inputs["started_at"]), inputs["run_date"]
        run._age, run._records_from = Age(*map(datetime.fromisoformat, inputs["age"])), inputs["records_from"]
        try:
            run.bind()
        except NoevaError as error:
            run._error = describe(error)
        run.has_changed = inputs["plan"] != fingerprints(pipeline, run.request)["plan"]
        return run

    def begin(self) -> None:
        self._start_now()
        earlier = None
        try:
            if earlier := EarlierRun.of(self.pipeline, self.request):
                self._go_on_from(earlier)
        except NoevaError as error:
            self._error = str(error)
        self.folder.save_inputs(
            {
                "request": self.request.model_dump(mode="json"),
                "started_at": self.started_at.isoformat(),
                "run_date": self._run_date,
                "age": [moment.isoformat() for moment in self._age],
                "records_from": self._records_from,
                **fingerprints(self.pipeline, self.request),
            }
        )
        self.home.operations.begin(self.pipeline.name, self.request.run_id, self.started_at)
        try:
            self._error = self._error or self._prepare(earlier)
        except (NoevaError, OSError) as error:
            self._error = describe(error)
        if self._error:
            self.folder.abort(self._error)

    def _start_now(self) -> None:
        self.started_at = datetime.now(UTC)
        self._age, self._run_date = (
            Age(self.started_at, self.started_at),
            self.started_at.astimezone().date().isoformat(),
        )

    def _go_on_from(self, earlier: EarlierRun) -> None:
        self._records_from, self._run_date, self._age = earlier.folder.run_id, earlier.inputs["run_date"], earlier.age
        if self.request.replays is not None:
            params = {name: value for name, value in earlier.request.params.items() if name in self.pipeline.params}
            self.request = self.request.model_copy(update={"params": params, "caller": earlier.request.caller})
            self._age = earlier.age._replace(made_at=self.started_at)
        elif not any(
            step.gives.is_records and earlier.folder.is_ok(step.name)
            for step in self.pipeline.steps
            if step.name not in self.steps
        ):
            self._age = Age(self.started_at, self.started_at)  # all its records are read anew

    def _prepare(self, earlier: EarlierRun | None) -> str | None:
        if not self.pipeline.is_sealed:
            require_no_seal(self.pipeline.folder, f"`{self.pipeline.name}` is not sealed")
        Lock.of(self.pipeline).check()
        context = self.bind()
        if earlier:
            lent = earlier.lend(self.pipeline, self.request, self.folder, self.home)
            self._reused = lent if self.request.resumes else []
            for name, step in self.steps.items():
                streams = self.pipeline.graph.inputs(name)
                if step.locations and streams and all(map(earlier.folder.has_records, streams)):
                    step.foresee(
                        one_after_another({stream: earlier.folder.records(stream) for stream in streams}), context
                    )
        for step in self.steps.values():
            step.require_room(
                [self.steps[name] for name in self.pipeline.graph.inputs(step.name) if name in self.steps], context
            )
        return self._hooks(context).before_steps()

    def bind(self) -> RunContext:
        run = {
            "run_id": self.request.run_id,
            "run_date": self._run_date,
            "pipeline_dir": str(self.pipeline.folder),
        }
        bound = self.pipeline.bind(self.request.params, run, self.request.caller)
        self.steps = {step.name: step for step in bound.enabled_steps() if step.name in self.request.steps}
        self.bound = bound
        self._context = RunContext(
            pipeline=self.pipeline.name,
            home=self.home,
            folder=self.folder,
            exchange=Exchange(self.folder),
            values={**bound.params, **run},
            code_folder=self.pipeline.code_folder,
            working_dir=self.pipeline.folder / Path(bound.working_dir).expanduser(),
            env=bound.env,
            launcher=self.services.launcher,
            secrets=self.services.vault.of(self.home),
            log=partial(self._log, self.services),
            age=self._age,
            task_env=nested_environment(self.home, self.pipeline.name),
            shared=Shared(),
            allow_shrink=self.request.allow_shrink,
            force=self.request.force,
            earlier=self.home.run_folder(self.pipeline.name, self._records_from) if self._records_from else None,
            is_replay=self.request.replays is not None,
            memory=Memory(bound.memory_limit),
            require_lock=self.require_lock,
        )
        return self._context

    @property
    def is_bound(self) -> bool:
        return self._context is not None

    def has_lost_lock(self) -> bool:
        return has_lost_lock(self.home, self.pipeline.name, self.request.run_id)

    def require_lock(self) -> None:
        if self.has_lost_lock():
            raise StepError(_LOCK_LOST)

    def run_step(self, name: str, services: Services | None = None) -> Result | None:
        """None for a step that is disabled, or that needs records which a tolerated failure left unmade."""
        if (context := self._context_of(name, services)) is None:
            return None
        step = self.steps[name]
        result = run_step(step, self._wiring(step), context, partial(self._completed, name, context))
        if result.report.status == "error":
            if not step.continue_on_error:
                self.folder.abort(f"{name} failed")
            self._hooks(context).after_failure_of(result.report)
        return result

    def run_shard(self, name: str, number: int, services: Services) -> None:
        if context := self._context_of(name, services):
            run_shard(self._wiring(self.steps[name]), context, partial(self._completed, name, context), number)

    def shards_of(self, name: str, services: Services) -> int:
        """How many to run before the step itself, which counts as running from now on."""
        if (context := self._context_of(name, services)) is None or (
            count := self._completed(name, context).shard_count
        ) == 1:
            return 0
        self.folder.save_report(StepReport(name=name, action=self.steps[name].action, status="running"))
        return count

    def _context_of(self, name: str, services: Services | None) -> RunContext | None:
        if self.has_changed and not self.folder.aborted():
            self.folder.abort("the definition changed during the run")
        reason = self.folder.aborted() or (self.folder.is_cancelled() and "the run was cancelled")
        if (reason := reason or (self.has_lost_lock() and _LOCK_LOST)) or self._context is None:
            raise NotStarted(f"not started: {reason or self._error}")
        if name not in self.steps or not all(map(self.folder.is_ok, self.pipeline.graph.needs(name))):
            return None
        return self._with_outputs(self._served(self._context, services or self.services), self._capturers(name))

    def _wiring(self, step: Step) -> Wiring:
        graph, name = self.bound.graph, step.name
        lineage = graph.lineage(name)
        return Wiring(
            lineages={stream: [*graph.lineage(step_of(stream)), step_of(stream)] for stream in graph.inputs(name)},
            upstream=graph.upstream(name),
            sources=[earlier for earlier in lineage if not graph.inputs(earlier) or graph.steps[earlier].remembers],
            on_error=self.pipeline.on_error(step),
            read_by=[other.action for other in self.steps.values() if name in graph.inputs(other.name)],
            only_new=any(graph.paths_of_new_files(name)),
            after_merge=any(graph.steps[earlier].remembers for earlier in lineage),
            sealed_texts=self.pipeline.sealed_texts(step),
        )

    def _served(self, context: RunContext, services: Services) -> RunContext:
        # The vault is opened anew, since an earlier step may have exported a variable.
        secrets, log = services.vault.of(self.home), partial(self._log, services)
        return replace(context, launcher=services.launcher, secrets=secrets, log=log)

    def _log(self, services: Services, step: str, text: str) -> None:
        services.log(text)
        self.folder.add_output(step, text)

    def _capturers(self, name: str) -> list[str]:
        return [step for steps in self.pipeline.captured_before(name).values() for step in steps]

    def _with_outputs(self, context: RunContext, capturers: Iterable[str]) -> RunContext:
        reports = ((self.pipeline.graph.steps[name].captures, self.folder.report(name)) for name in capturers)
        outputs = {key: report.output for key, report in reports if key and report and report.output is not None}
        return replace(context, values={**context.values, **outputs}, task_env={**context.task_env, **outputs})

    def _completed(self, name: str, context: RunContext) -> Step:
        captured = self.pipeline.captured_before(name)
        if not (used := self.pipeline.graph.steps[name].placeholders() & captured.keys()):
            return self.steps[name]
        for missing in used - context.values.keys():
            raise StepError(f"`{missing}` was not captured in this run: `{captured[missing][-1]}` gave no output")
        return self.pipeline.completed(name, context.values, self.request.params, self.request.caller)

    def _hooks(self, context: RunContext) -> HookRunner:
        so_far = self.summary or self._summary("failure", self.reports())
        capturers = [step.name for step in self.pipeline.steps if step.captures]
        return HookRunner(self.pipeline, self._with_outputs(context, capturers), so_far)

    def hand_over_in_memory(self) -> None:
        """Where every step runs in this process."""
        if self._context:
            self._context.exchange.expect(stream for name in self.steps for stream in self.pipeline.graph.inputs(name))

    def flush(self) -> None:
        """Wait until the records given so far are in the store."""
        if self._context:
            self._context.exchange.flush()

    def reports(self) -> list[StepReport]:
        """A step that has not started counts as skipped."""
        found = ((step, self.folder.report(name)) for name, step in self.steps.items())
        return [
            with_shards(report, self.folder)
            if report
            else StepReport(name=step.name, action=step.action, status="skipped")
            for step, report in found
        ]

    def finish(self, error: str | None = None) -> Summary:
        """`error` is what ended the run from outside its steps."""
        try:
            self.flush()
        except NoevaError as unstored:
            error = error or str(unstored)
        if self._context:
            self._context.shared.close()
        found = self.reports()
        reports = [_ended(report) for report in found]
        if died := next((report.name for report in found if report.status == "running"), None):
            self.folder.abort(f"{died} failed")
            self.clean_up()
        error = (
            self._error
            or error
            or (_LOCK_LOST if self.has_lost_lock() else None)
            or _unexplained_skip(reports, self.folder.aborted())
        )
        status = "failure" if error else self._status(reports)
        self.summary = self._summary(
            "failure" if status == "partial" and self.request.strict else status, reports, error
        )
        with self.home.operations.transaction() as operations:  # before the hooks, so that they can read it
            operations.finish(self.summary, self._links(reports))
            if self._context and status != "failure":
                self._commit(self._context, operations)
        if self._context:
            self._hooks(self._served(self._context, self.services)).after_steps()
        if warnings := [warning for warning in self.folder.warnings() if warning != error]:
            self.summary.warnings = warnings
            self.home.operations.amend(self.summary)
        return self.summary

    def clean_up(self) -> None:
        """After its worker died."""
        for temporary in self.folder.path.glob(".*.tmp"):
            temporary.unlink(missing_ok=True)
        for step in self.steps.values() if self._context else ():
            assert self._context
            step.clean_up(self._context)

    def _summary(self, status: RunStatus, reports: list[StepReport], error: str | None = None) -> Summary:
        name, run_id = self.pipeline.name, self.request.run_id
        reused = (
            report.model_copy(update={"reused": True}) for step in self._reused if (report := self.folder.report(step))
        )
        reports = sorted([*reports, *reused], key=lambda report: self.pipeline.graph.position(report.name))
        return Summary.of(name, run_id, status, self.started_at, reports, error, self._records_from)

    def _status(self, reports: list[StepReport]) -> RunStatus:
        if self.folder.aborted():
            return "failure"
        borrowed = {
            earlier for name in self.steps for earlier in self.pipeline.graph.lineage(name)
        } - self.steps.keys() | {*self._reused}
        reports = reports + [report for name in borrowed if (report := self.folder.report(name))]
        return "success" if all(report.is_clean for report in reports) else "partial"

    def _links(self, reports: list[StepReport]) -> list[Link]:
        if self._context is None or self.pipeline.is_sealed:
            return []
        return [
            Link(report.name, role, address, report.status)
            for report in reports
            if report.status != "skipped"
            for role, address in self.steps[report.name].places(self._context.working_dir).items()
        ]

    def _commit(self, context: RunContext, operations: Operations) -> None:
        enabled = {step.name: step for step in self.bound.enabled_steps()}
        if any(
            step.gives.is_records and name not in self.steps and not self.folder.report(name)
            for name, step in enabled.items()
        ):
            return  # some of the steps alone
        for name, step in enabled.items():
            if self.folder.is_ok(name):
                reached = [other for other in self.pipeline.graph.downstream(name) if other in enabled]
                step.commit(context, operations, all(map(self.folder.is_ok, reached)))


def close_abandoned_runs(pipeline: Pipeline, services: Services) -> list[str]:
    """With the pipeline's lock held, any run of it that is still open has lost its worker."""
    home = Home.of(pipeline.folder)
    abandoned = [row["id"] for row in home.operations.executions(pipeline=pipeline.name, status="running")]
    for run_id in abandoned:
        run = PipelineRun.joined(pipeline, run_id, services) or PipelineRun(
            pipeline, RunRequest(run_id=run_id, steps=[])
        )
        run.clean_up()
        run.finish("the run's worker died")
    return abandoned


def _unexplained_skip(reports: list[StepReport], reason: str | None) -> str | None:
    """Dagster may drop a step for reasons of its own, and such a run must not pass for a success."""
    statuses = {report.status: report.name for report in reversed(reports)}
    if "skipped" in statuses and "error" not in statuses:
        return f"`{statuses['skipped']}` never started" + (
            f": {reason}" if reason else "; Dagster's log of this run says why"
        )
    return None


def _ended(report: StepReport) -> StepReport:
    if report.status == "running":
        return report.model_copy(update={"status": "error", "error": "the step's worker died"})
    return report
