"""Runs a pipeline's hooks and handlers. Each is claimed first, so none runs twice whichever process gets to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.definition.hooks import Hooks
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import RunContext, StepContext, StepPosition
from noeva_dagster.engine.step import with_retries
from noeva_dagster.model.errors import cut, describe
from noeva_dagster.state.summary import StepReport, Summary
from noeva_dagster.tasks.command import Shell


@dataclass(frozen=True)
class HookRunner:
    pipeline: Pipeline
    context: RunContext
    so_far: Summary

    def before_steps(self) -> str | None:
        """Why the run cannot start, if so."""
        for handler in self.pipeline.all_handlers.init:
            if (failure := self._run(handler, None, "running")) and not handler.continue_on_error:
                return failure
        return None

    def after_failure_of(self, step: StepReport) -> None:
        if hook := self._hooks.on_step_error:
            self._once(f"on_step_error.{step.name}", [hook], step, "failure")

    def after_steps(self) -> None:
        failed = [step for step in self.so_far.steps if step.status == "error"]
        for step in failed:  # those that were cancelled, or whose worker died
            self.after_failure_of(step)
        status, handlers = self.so_far.status, self.pipeline.all_handlers
        hook = getattr(self._hooks, f"on_{status}")
        commands = [*([hook] if hook else []), *(handlers.failure if status == "failure" else handlers.success)]
        self._once("ending", [*commands, *handlers.exit], failed[-1] if failed else None, status)

    @property
    def _hooks(self) -> Hooks:
        return self.pipeline.hooks or Hooks()

    def _once(self, action: str, commands: Sequence[Shell], step: StepReport | None, status: str) -> None:
        if commands and self.context.folder.claim(action):
            for command in commands:
                self._run(command, step, status)

    def _run(self, command: Shell, step: StepReport | None, status: str) -> str | None:
        variables, run = self._variables(step, status), self.context
        never_captured = dict.fromkeys(self.pipeline.captures.values(), "")
        run = replace(run, values={**never_captured, **run.values, **variables}, task_env={**run.task_env, **variables})
        report = StepReport(name=command.name, action=command.action, status="running")
        context = StepContext(run, report, StepPosition(sealed_texts=self.pipeline.sealed_texts(command)))
        try:
            if (command := command.filled(run.values)).enabled:
                with_retries(lambda: command.run(pl.DataFrame(), context), command.retry, context)
        except Exception as error:
            failure = context.masks.text(f"`{command.name}` failed: {describe(error)}")
            context.say(failure)
            run.folder.add_warning(failure)
            return failure
        return None

    def _variables(self, step: StepReport | None, status: str) -> dict[str, str]:
        summary = self.so_far
        variables = {
            "Name": summary.name,
            "Status": status,
            "ExitCode": {"running": "", "failure": 1}.get(status, summary.exit_code),
            "DurationMs": summary.duration_ms,
            "StepsTotal": summary.steps_total,
            "StepsOk": summary.steps_ok,
            "StepsFailed": summary.steps_failed,
            "StepName": step.name if step else "",
            "Error": cut((step.error if step else summary.error) or "", 4000).replace("\0", ""),
        }
        return {name: str(value) for name, value in variables.items()}
