"""One run of one pipeline: how it begins, and what its steps and its end need of it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

from noeva_dagster.actions.context import RunContext, Shared
from noeva_dagster.actions.memory import Memory
from noeva_dagster.actions.shards import with_shards
from noeva_dagster.actions.step import Step
from noeva_dagster.definition.loading import require_no_seal
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import NoevaError, StepError, describe
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.orchestration.earlier_run import EarlierRun, fingerprints
from noeva_dagster.orchestration.hooks import HookRunner
from noeva_dagster.orchestration.request import RunRequest
from noeva_dagster.orchestration.run_lock import has_lost_lock, nested_environment
from noeva_dagster.records import one_after_another
from noeva_dagster.state.blobs import Blobs
from noeva_dagster.state.deliveries import Age
from noeva_dagster.state.exchange import Exchange
from noeva_dagster.state.home import Home
from noeva_dagster.state.summary import RunStatus, StepReport, Summary
from noeva_dagster.state.vault import VaultAccess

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
        self.home = Home.of(pipeline.folder).create()
        self.folder = self.home.run_folder(pipeline.name, request.run_id)
        self.home.blobs = Blobs(self.home.blobs.folder, scratch=self.folder.path)  # so a crash leaves nothing elsewhere
        self._start_now()
        self.reused: list[str] = []  # the steps that a resume did not run again
        self.summary: Summary | None = None
        self.steps: dict[str, Step] = {step.name: step for step in pipeline.steps if step.name in request.steps}
        self.bound = pipeline  # with its params filled, once that has worked
        self.context: RunContext | None = None
        self.error: str | None = None  # why it could not begin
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
            run.error = describe(error)
        run.has_changed = inputs["plan"] != fingerprints(pipeline, run.request)["plan"]
        return run

    def begin(self) -> None:
        self._start_now()
        earlier = None
        try:
            if earlier := EarlierRun.of(self.pipeline, self.request):
                self._go_on_from(earlier)
        except NoevaError as error:
            self.error = str(error)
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
            self.error = self.error or self._prepare(earlier)
        except (NoevaError, OSError) as error:
            self.error = describe(error)
        if self.error:
            self.folder.abort(self.error)

    def _start_now(self) -> None:
        self.started_at = datetime.now(UTC)
        self._age, self._run_date = (
            Age(self.started_at, self.started_at),
            self.started_at.astimezone().date().isoformat(),
        )

    def _go_on_from(self, earlier: EarlierRun) -> None:
        self._records_from, self._run_date, self._age = earlier.folder.run_id, earlier.inputs["run_date"], earlier.age
        if self.request.replays is not None:
            params = earlier.params_for(self.pipeline)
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
            self.reused = lent if self.request.resumes else []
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
        return self.hooks(context).before_steps()

    def bind(self) -> RunContext:
        run = {
            "run_id": self.request.run_id,
            "run_date": self._run_date,
            "pipeline_dir": str(self.pipeline.folder),
        }
        bound = self.pipeline.bind(self.request.params, run, self.request.caller)
        self.steps = {step.name: step for step in bound.enabled_steps() if step.name in self.request.steps}
        self.bound = bound
        self.context = RunContext(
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
        return self.context

    def has_lost_lock(self) -> bool:
        return has_lost_lock(self.home, self.pipeline.name, self.request.run_id)

    def require_lock(self) -> None:
        if self.has_lost_lock():
            raise StepError(LOCK_LOST)

    def served(self, context: RunContext, services: Services) -> RunContext:
        # The vault is opened anew, since an earlier step may have exported a variable.
        secrets, log = services.vault.of(self.home), partial(self._log, services)
        return replace(context, launcher=services.launcher, secrets=secrets, log=log)

    def _log(self, services: Services, step: str, text: str) -> None:
        services.log(text)
        self.folder.add_output(step, text)

    def with_outputs(self, context: RunContext, capturers: Iterable[str]) -> RunContext:
        reports = ((self.pipeline.graph.steps[name].captures, self.folder.report(name)) for name in capturers)
        outputs = {key: report.output for key, report in reports if key and report and report.output is not None}
        return replace(context, values={**context.values, **outputs}, task_env={**context.task_env, **outputs})

    def hooks(self, context: RunContext) -> HookRunner:
        so_far = self.summary or self.summarized("failure", self.reports())
        capturers = [step.name for step in self.pipeline.steps if step.captures]
        return HookRunner(self.pipeline, self.with_outputs(context, capturers), so_far)

    def hand_over_in_memory(self) -> None:
        """Where every step runs in this process."""
        if self.context:
            self.context.exchange.expect(stream for name in self.steps for stream in self.pipeline.graph.inputs(name))

    def flush(self) -> None:
        """Wait until the records given so far are in the store."""
        if self.context:
            self.context.exchange.flush()

    def reports(self) -> list[StepReport]:
        """A step that has not started counts as skipped."""
        found = ((step, self.folder.report(name)) for name, step in self.steps.items())
        return [
            with_shards(report, self.folder)
            if report
            else StepReport(name=step.name, action=step.action, status="skipped")
            for step, report in found
        ]

    def summarized(self, status: RunStatus, reports: list[StepReport], error: str | None = None) -> Summary:
        name, run_id = self.pipeline.name, self.request.run_id
        reused = (
            report.model_copy(update={"reused": True}) for step in self.reused if (report := self.folder.report(step))
        )
        reports = sorted([*reports, *reused], key=lambda report: self.pipeline.graph.position(report.name))
        return Summary.of(name, run_id, status, self.started_at, reports, error, self._records_from)
