"""What a service tells someone between runs: that its checks fail, or that no file has come."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.runs import message
from noeva_dagster.runs.hooks import HookRunner, Occasion
from noeva_dagster.state.alerts import Alert
from noeva_dagster.state.summary import Summary
from noeva_dagster.tasks.notify import Notify

_LOG = logging.getLogger(__name__)


class ServiceAlerts:
    def __init__(self, pipeline: Pipeline, run: RunContext) -> None:
        self._pipeline = pipeline
        self._run = replace(run, log=lambda task, text: _LOG.warning("%s: %s", pipeline.name, text))
        self._messages = [task for task in pipeline.on_failure if isinstance(task, Notify)]

    def check_failed(self, cause: str) -> None:
        """No run has failed, so only messages go: a command may be there to clean up after one."""
        said = message.about(self._pipeline, "failure", f"{self._pipeline.name} cannot look for work: {cause}")
        self._hooks(cause).alert("check", cause, self._messages, Occasion("failure", message=said))

    def check_worked(self) -> None:
        self._hooks().recover("check", self._messages, "Its checks work again.")

    def overdue(self, cause: str) -> None:
        """The `on_failure` hook runs whatever it is, and once."""
        if not Alert(self._run.home, self._pipeline.name, "overdue").is_open:
            said = message.about(self._pipeline, "overdue", f"{self._pipeline.name}: {cause}.")
            self._hooks(cause).alert("overdue", cause, self._pipeline.on_overdue, Occasion("overdue", message=said))

    def on_time(self) -> None:
        self._hooks().recover("overdue", self._messages, "What it was waiting for has come.")

    def _hooks(self, error: str | None = None) -> HookRunner:
        no_run = Summary.of(self._pipeline.name, None, "failure", datetime.now(UTC), [], error)
        return HookRunner(self._pipeline, self._run, no_run)
