"""Runs a pipeline's hooks and handlers. Each is claimed first, so none runs twice whichever process gets to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.definition.hooks import YIELDING_VARIABLES, Hooks
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Delivery, FileSource, retrying
from noeva_dagster.engine.run_context import Message, RunContext, SharedResources
from noeva_dagster.engine.step import with_retries
from noeva_dagster.model.errors import cut, describe
from noeva_dagster.runs import message
from noeva_dagster.state.alerts import Alert
from noeva_dagster.state.summary import StepReport, Summary
from noeva_dagster.tasks.notify import Notify
from noeva_dagster.tasks.task import Task


@dataclass(frozen=True)
class Occasion:
    """What a hook is told."""

    status: str
    step: StepReport | None = None
    message: Message | None = None  # in place of the run's


@dataclass(frozen=True)
class HookRunner:
    pipeline: Pipeline
    context: RunContext
    so_far: Summary

    def before_steps(self) -> str | None:
        """Runs the `init` handlers. Returns the reason if the run cannot start."""
        for handler in self.pipeline.all_handlers.init:
            failure = self._run(handler, Occasion("running"))
            if failure and not handler.continue_on_error:
                return failure
        return None

    def after_failure_of(self, step: StepReport) -> None:
        hook = self._hooks.on_step_error
        if hook and self.context.folder.claim(f"on_step_error.{step.name}"):
            self.alert(f"step-{step.name}", step.error or "", [hook], Occasion("failure", step))

    def after_steps(self) -> None:
        summary, pipeline = self.so_far, self.pipeline
        failed = [step for step in summary.steps if step.status == "error"]
        for step in failed:  # those that were cancelled, or whose worker died
            self.after_failure_of(step)
        has_any = pipeline.hooks or pipeline.handlers or pipeline.handler_on
        if not has_any or not self.context.folder.claim("ending"):
            return
        occasion = Occasion(summary.status, failed[-1] if failed else None)
        if summary.status == "failure":
            self.alert("run", summary.first_error or "", pipeline.on_failure, occasion)
        else:
            self._after_good_run(occasion)
        self._tell_of_recovered_steps()
        for task in pipeline.all_handlers.exit:
            self._run(task, occasion)

    def _after_good_run(self, occasion: Occasion) -> None:
        run_id = self.so_far.run_id or ""
        self.recover("run", self.pipeline.on_failure, f"Run {run_id[:8]} did not fail.")
        hook = getattr(self._hooks, f"on_{self.so_far.status}")
        if hook:
            self._run(hook, occasion)
        for task in self.pipeline.all_handlers.success:
            self._run(task, occasion)

    def _tell_of_recovered_steps(self) -> None:
        hook = self._hooks.on_step_error
        if hook is None:
            return
        for step in self.so_far.steps:
            if step.status == "ok":
                self.recover(f"step-{step.name}", [hook], f"`{step.name}` ended well.")

    def alert(self, subject: str, cause: str, tasks: Sequence[Task], occasion: Occasion) -> None:
        """A service sends one message for one cause. Other tasks may be cleaning up, and run every time."""
        alert = Alert(self.context.home, self.pipeline.name, subject)
        is_repeat = self.pipeline.is_service and alert.was_sent(cause)
        has_failed_to_tell = False
        for task in tasks:
            is_message = isinstance(task, Notify)
            if is_message and is_repeat:
                continue
            failure = self._run(task, occasion)
            has_failed_to_tell |= is_message and failure is not None
        if self.pipeline.is_service and not has_failed_to_tell:
            alert.open(cause)

    def recover(self, subject: str, tasks: Sequence[Task], news: str) -> None:
        """Tells those who were alerted, in our words since theirs are about a failure."""
        alert = Alert(self.context.home, self.pipeline.name, subject)
        if not alert.is_open:
            return
        said = message.about(self.pipeline, "success", f"{self.pipeline.name} has recovered. {news}")
        occasion = Occasion("success", message=said._replace(title=f"{self.pipeline.name}: recovered"))
        failures = [self._run(task.in_default_words(), occasion) for task in tasks if isinstance(task, Notify)]
        if not any(failures):
            alert.close()

    @property
    def _hooks(self) -> Hooks:
        return self.pipeline.hooks or Hooks()

    def _run(self, task: Task, occasion: Occasion) -> str | None:
        """Returns what went wrong, if anything."""
        run = self.context
        said = occasion.message or message.of_run(self.pipeline, self.so_far)
        never_captured = dict.fromkeys(self.pipeline.captures.values(), "")
        variables = self._variables(occasion, said)
        yielding = {name: variables.pop(name) for name in YIELDING_VARIABLES}
        values = {**yielding, **never_captured, **run.values, **variables}
        env = {**yielding, **run.tasks.env, **run.tasks.task_env, **variables}
        report = StepReport(name=task.name, action=task.action, status="running")
        with SharedResources() as shared:
            tasks = replace(run.tasks, task_env=env, shared=shared, message=lambda: said)
            run = replace(run, values=values, tasks=tasks)
            context = StepContext(run, report, StepPosition(sealed_texts=self.pipeline.sealed_texts(task)))
            try:
                task = task.filled(run.values)
                if task.enabled:
                    retry, retryable = retrying(task)
                    with_retries(lambda: task.run(pl.DataFrame(), context), retry, context, retryable)
            except Exception as error:
                failure = context.masks.text(f"`{task.name}` failed: {describe(error)}")
                context.say(failure)
                if self.so_far.run_id:
                    run.folder.add_warning(failure)
                return failure
        return None

    def _variables(self, occasion: Occasion, said: Message) -> dict[str, str]:
        summary, step, steps = self.so_far, occasion.step, self.pipeline.graph.steps
        has_summary = summary.run_id and occasion.status != "running"
        variables = {
            "Name": summary.name,
            "Status": occasion.status,
            "ExitCode": {"running": "", "failure": 1}.get(occasion.status, summary.exit_code),
            "DurationMs": summary.duration_ms,
            "StepsTotal": summary.steps_total,
            "StepsOk": summary.steps_ok,
            "StepsFailed": summary.steps_failed,
            "StepName": step.name if step else "",
            "Error": cut((step.error if step else summary.error) or "", 4000).replace("\0", ""),
            "FilesIn": sum(each.records_in for each in summary.steps if isinstance(steps.get(each.name), FileSource)),
            "Delivered": sum(each.records_out for each in summary.steps if isinstance(steps.get(each.name), Delivery)),
            "DeadLetters": summary.dead_letters,
            "SummaryFile": self.context.folder.save_summary(summary) if has_summary else "",
            "Message": self.context.secrets.masks.text(cut(said.text, 20_000)),
        }
        return {name: str(value) for name, value in variables.items()}
