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
        """Why the run cannot start, if so."""
        for handler in self.pipeline.all_handlers.init:
            if (failure := self._run(handler, Occasion("running"))) and not handler.continue_on_error:
                return failure
        return None

    def after_failure_of(self, step: StepReport) -> None:
        if (hook := self._hooks.on_step_error) and self.context.folder.claim(f"on_step_error.{step.name}"):
            self.alert(f"step-{step.name}", step.error or "", [hook], Occasion("failure", step))

    def after_steps(self) -> None:
        summary, hooks, handlers = self.so_far, self._hooks, self.pipeline.all_handlers
        failed = [step for step in summary.steps if step.status == "error"]
        for step in failed:  # those that were cancelled, or whose worker died
            self.after_failure_of(step)
        if not any([self.pipeline.hooks, self.pipeline.handlers, self.pipeline.handler_on]):
            return
        if not self.context.folder.claim("ending"):
            return
        occasion, on_failure = Occasion(summary.status, failed[-1] if failed else None), self.pipeline.on_failure
        if summary.status == "failure":
            self.alert("run", summary.first_error or "", on_failure, occasion)
        else:
            self.recover("run", on_failure, f"Run {(summary.run_id or '')[:8]} did not fail.")
            for task in filter(None, [getattr(hooks, f"on_{summary.status}"), *handlers.success]):
                self._run(task, occasion)
        for step in (step for step in summary.steps if step.status == "ok" and hooks.on_step_error):
            self.recover(f"step-{step.name}", [*filter(None, [hooks.on_step_error])], f"`{step.name}` ended well.")
        for task in handlers.exit:
            self._run(task, occasion)

    def alert(self, subject: str, cause: str, tasks: Sequence[Task], occasion: Occasion) -> None:
        """A service sends one message for one cause. Other tasks may be cleaning up, and run every time."""
        alert = Alert(self.context.home, self.pipeline.name, subject)
        is_repeat = self.pipeline.is_service and alert.was_sent(cause)
        due = [task for task in tasks if not (is_repeat and isinstance(task, Notify))]
        failures = [(task, self._run(task, occasion)) for task in due]
        if self.pipeline.is_service and not any(failure and isinstance(task, Notify) for task, failure in failures):
            alert.open(cause)

    def recover(self, subject: str, tasks: Sequence[Task], news: str) -> None:
        """Tells those who were alerted, in our words since theirs are about a failure."""
        if (alert := Alert(self.context.home, self.pipeline.name, subject)).is_open:
            said = message.about(self.pipeline, "success", f"{self.pipeline.name} has recovered. {news}")
            occasion = Occasion("success", message=said._replace(title=f"{self.pipeline.name}: recovered"))
            own = (task.in_default_words() for task in tasks if isinstance(task, Notify))
            if not any([self._run(task, occasion) for task in own]):  # noqa: C419  (each must run)
                alert.close()

    @property
    def _hooks(self) -> Hooks:
        return self.pipeline.hooks or Hooks()

    def _run(self, task: Task, occasion: Occasion) -> str | None:
        said, run = occasion.message or message.of_run(self.pipeline, self.so_far), self.context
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
                if (task := task.filled(run.values)).enabled:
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
