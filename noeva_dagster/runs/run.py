"""One run of one pipeline: what its beginning, its steps and its end need of it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Stateful
from noeva_dagster.engine.run_context import (
    Decisions,
    Message,
    Rerun,
    RunContext,
    RunOptions,
    RunPaths,
    SharedResources,
    TaskServices,
)
from noeva_dagster.engine.shards import with_shards
from noeva_dagster.engine.step import Step
from noeva_dagster.engine.streams import Streams
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.model.errors import NoevaError, StepError, describe
from noeva_dagster.runs import message
from noeva_dagster.runs.commit import Commit
from noeva_dagster.runs.corrections import corrections_for
from noeva_dagster.runs.earlier_run import fingerprints
from noeva_dagster.runs.hooks import HookRunner
from noeva_dagster.runs.lock import has_lost_lock, nested_environment
from noeva_dagster.runs.positions import StepPositions
from noeva_dagster.runs.request import RunInputs, RunRequest
from noeva_dagster.security.vault import VaultAccess
from noeva_dagster.state.home import Home
from noeva_dagster.state.summary import RunStatus, StepReport, Summary
from noeva_dagster.state.tables import executions

LOCK_LOST = "the run lost its lock, as happens when the database restarts, so it delivers nothing more"


@dataclass(frozen=True)
class Services:
    """What Dagster provides."""

    launcher: Launcher = field(default_factory=Launcher)
    vault: VaultAccess = field(default_factory=VaultAccess)
    log: Callable[[str], object] = logging.getLogger(__name__).info


class PipelineRun:
    def __init__(self, pipeline: Pipeline, request: RunRequest, services: Services | None = None) -> None:
        self.pipeline, self.request, self.services = pipeline, request, services or Services()
        self.home = pipeline.home.create()
        self.folder = self.home.run_folder(pipeline.name, request.run_id)
        self.home.blobs.scratch = self.folder.path  # so a crash leaves nothing elsewhere
        self.corrections = cache(partial(corrections_for, pipeline))
        self.start_now()
        self.reused: list[str] = []  # the steps that a resume did not run again
        self.catching_up: list[str] = []  # steps that were not asked for, and run first since their records are stale
        self.passes: list[PipelineRun] = []  # the older arrivals that it took again first, in order
        self.due: set[int] = set()  # the corrections that were waiting for a replay
        self.commit: Commit | None = None  # what it leaves for later runs, once it has ended well
        self.summary: Summary | None = None
        self.steps: dict[str, Step] = {step.name: step for step in pipeline.steps if step.name in request.steps}
        self.bound = pipeline  # with its params filled, once that has worked
        self.context: RunContext | None = None
        self.error: str | None = None  # why it could not begin
        self.late_error: str | None = None  # why it failed, though none of its own steps did
        self.has_changed = False  # its definition, between its start and this process's

    @classmethod
    def joined(cls, pipeline: Pipeline, run_id: str, services: Services | None = None) -> Self | None:
        """Gives the run that another process began, or None if none did."""
        stored = pipeline.home.run_folder(pipeline.name, run_id).inputs()
        if stored is None:
            return None
        run = cls(pipeline, RunRequest(**stored["request"]), services)
        run.started_at, run.inputs = datetime.fromisoformat(stored["started_at"]), RunInputs.stored(stored)
        try:
            run.bind()
        except NoevaError as error:
            run.error = describe(error)
        run.has_changed = stored["plan"] != fingerprints(pipeline, run.request)["plan"]
        return run

    def become_last(self) -> None:
        """A run comes after its passes, though it began before them."""
        number = {"number": self.home.operations.last_number(executions) + 1}
        self.home.operations.update(executions, number, id=self.request.run_id, pipeline=self.pipeline.name)

    @property
    def reported_passes(self) -> list["PipelineRun"]:
        """An arrival that was taken twice is reported once, unless it failed."""
        last = {each.inputs.arrival: each for each in (*self.passes, self)}
        return [each for each in self.passes if last[each.inputs.arrival] is each or each.commit is None]

    def start_now(self) -> None:
        self.started_at = datetime.now(UTC)
        zone = ZoneInfo(self.pipeline.schedule.timezone) if self.pipeline.schedule else None
        self.inputs = RunInputs(
            run_date=self.started_at.astimezone(zone).date().isoformat(), named_by=self.request.run_id
        )

    def save_inputs(self) -> dict[str, Any]:
        stored = {
            "request": self.request.model_dump(mode="json"),
            "started_at": self.started_at.isoformat(),
            "parsers": {name: self.pipeline.graph.parsers(name) for name in self.pipeline.graph.steps},
            **self.inputs.model_dump(),
            **fingerprints(self.pipeline, self.request),
        }
        self.folder.save_inputs(stored)
        return stored

    def after_commit(self) -> None:
        assert self.context
        if self.context.is_dry:
            return
        for step in self.bound.enabled_steps():
            if isinstance(step, Stateful):
                self._after_commit_of(step, self.with_services(self.context, self.services))

    def _after_commit_of(self, step: Stateful, run: RunContext) -> None:
        report = StepReport(name=step.name, action=step.action, status="running")
        context = StepContext(run, report, StepPosition(sealed_texts=self.pipeline.sealed_texts(step)))
        try:
            step.after_commit(context)
        except (NoevaError, OSError) as error:
            context.warn(describe(error))
        for warning in report.warnings or ():
            self.folder.add_warning(f"`{step.name}`: {warning}")

    def built_in(self) -> dict[str, str]:
        return {
            "run_id": self.inputs.named_by,
            "run_date": self.inputs.run_date,
            "pipeline_dir": str(self.pipeline.folder),
        }

    def bind(self) -> RunContext:
        inputs, name = self.inputs, self.pipeline.name
        bound = self.pipeline.bind(self.request.params, self.built_in(), self.request.caller)
        self.steps = {step.name: step for step in bound.enabled_steps() if step.name in self.request.steps}
        self.bound = bound
        working_dir = self.pipeline.folder / Path(bound.working_dir).expanduser()
        corrections = partial(self.corrections, inputs.corrections_seen)
        self.context = RunContext(
            pipeline=name,
            arrival=inputs.arrival,
            home=self.home,
            folder=self.folder,
            streams=Streams(self.folder),
            memory=MemoryBudget(bound.memory_limit),
            paths=RunPaths(self.pipeline.folder, self.pipeline.code_folder, working_dir),
            values={**bound.params, **self.built_in()},
            secrets=self.services.vault.of(self.home),
            tasks=TaskServices(
                self.services.launcher, bound.env, nested_environment(self.home, name), SharedResources()
            ),
            keys=inputs.keys,
            is_dry=self.request.is_dry,
            options=self._options(),
            rerun=self._rerun(),
            decisions=Decisions(inputs.corrections_seen, corrections, bound.answers),
            log=partial(self._log, self.services),
            require_lock=partial(_require_lock, self.home, name, self.request.lock_owner),
        )
        self.positions = StepPositions(self.pipeline, bound, self.context, list(self.steps))
        return self.context

    def _options(self) -> RunOptions:
        request = self.request
        return RunOptions(request.allow_shrink, request.force, request.wants_diff)

    def _rerun(self) -> Rerun:
        inputs, name = self.inputs, self.pipeline.name
        return Rerun(
            earlier=self.home.replayable_folder(name, inputs.records_from) if inputs.records_from else None,
            reusable=self.home.run_folder(name, inputs.reuses) if inputs.reuses else None,
            is_replay=self.request.replays is not None,
            is_pass=self.request.part_of is not None,
            passes=inputs.passes,
            kept_input=inputs.kept_input,
            leaves_later=inputs.leaves_later,
            restores=inputs.restores,
        )

    def has_lost_lock(self) -> bool:
        return has_lost_lock(self.home, self.pipeline.name, self.request.lock_owner)

    def with_services(self, context: RunContext, services: Services) -> RunContext:
        # The vault is opened anew, since an earlier step may have exported a variable.
        secrets, log = services.vault.of(self.home), partial(self._log, services)
        tasks = replace(context.tasks, launcher=services.launcher, message=self._message)
        return replace(context, secrets=secrets, log=log, tasks=tasks)

    def _message(self) -> Message:
        ended = [report for report in self.reports() if report.status in ("ok", "error")]
        status: RunStatus = "success" if all(report.is_clean for report in ended) else "partial"
        return message.of_run(self.pipeline, self.summarized(status, ended))

    def _log(self, services: Services, step: str, text: str) -> None:
        services.log(text)
        self.folder.add_output(step, text)

    def with_outputs(self, context: RunContext, capturers: Iterable[str]) -> RunContext:
        reports = ((self.pipeline.captures[name], self.folder.report(name)) for name in capturers)
        outputs = {key: report.output for key, report in reports if report and report.output is not None}
        tasks = replace(context.tasks, task_env={**context.tasks.task_env, **outputs})
        return replace(context, values={**context.values, **outputs}, tasks=tasks)

    def hooks(self, context: RunContext) -> HookRunner:
        so_far = self.summary or self.summarized("failure", self.reports())
        quiet = dict.fromkeys(("hooks", "handlers", "handler_on"))  # a pass leaves them to its run
        pipeline = self.pipeline.model_copy(update=quiet) if self.request.part_of or context.is_dry else self.pipeline
        return HookRunner(pipeline, self.with_outputs(context, self.pipeline.captures), so_far)

    def reports(self) -> list[StepReport]:
        """A step that has not started counts as skipped."""
        return [self._report_of(step) for step in self.steps.values()]

    def _report_of(self, step: Step) -> StepReport:
        report = self.folder.report(step.name)
        if report:
            return with_shards(report, self.folder)
        return StepReport(name=step.name, action=step.action, status="skipped", warnings=self._failed_tables(step))

    def _failed_tables(self, step: Step) -> list[str] | None:
        graph = self.pipeline.graph
        warnings = []
        for table in graph.named_inputs(step.name):
            for report in map(self.folder.report, [*graph.lineage(table), table]):
                if report and report.status == "error":
                    warnings.append(f"its table `{table}` is missing, since `{report.name}` failed")
        return warnings or None

    def summarized(self, status: RunStatus, reports: list[StepReport], error: str | None = None) -> Summary:
        earlier = filter(None, map(self.folder.report, self.reused))
        reused = [report.model_copy(update={"reused": True}) for report in earlier]
        in_order = sorted([*reports, *reused], key=lambda report: self.pipeline.graph.position(report.name))
        name, run_id = self.pipeline.name, self.request.run_id
        return Summary.of(name, run_id, status, self.started_at, in_order, error, self.inputs.records_from)


def _require_lock(home: Home, pipeline: str, owner: str) -> None:
    if has_lost_lock(home, pipeline, owner):
        raise StepError(LOCK_LOST)
