"""What `run` and `replay` return."""

from typing import Any

import polars as pl

from noeva_dagster.model.errors import NoevaError, nearest
from noeva_dagster.model.records import visible
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.dead_letters import SCHEMA, DeadLetters
from noeva_dagster.state.summary import Summary


class RunResult(Summary):
    """A run's summary, and its records."""

    _run: PipelineRun

    @classmethod
    def of_run(cls, finished: PipelineRun) -> "RunResult":
        result = cls(**dict(finished.summary or {}))
        result._run = finished
        return result

    @property
    def summary(self) -> dict[str, Any]:
        """The document that `noeva run` prints."""
        return self.as_json()

    @property
    def diff(self) -> str:
        """The lines that would go and come in each file or table, after a dry run with `diff=True`."""
        return "".join(run.folder.diff() for run in self._passes_and_run())

    def records(self, step: str) -> pl.DataFrame:
        """Returns what a step gave. `<step>.catch` names what it caught, and `<step>.files` what its program made."""
        steps = self._run.pipeline.graph.steps
        if step.partition(".")[0] not in steps:
            raise NoevaError(f"unknown step `{step}`; {nearest(step, steps)}")
        return visible(self._run.folder.records(step))

    def refused(self) -> pl.DataFrame:
        """Returns this run's dead letters. `record` and `details` are JSON."""
        letters = DeadLetters(self._run.home, self._run.pipeline.name)
        of_each_run = [letters.of_run(run.request.run_id) for run in self._passes_and_run()]
        return pl.concat(of_each_run).select(SCHEMA.names()).collect()

    def _passes_and_run(self) -> list[PipelineRun]:
        return [*self._run.reported_passes, self._run]
