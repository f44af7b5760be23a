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
        """Of a dry run with `diff=True`: for each file or table, the lines that would go and come."""
        return "".join(each.folder.diff() for each in (*self._run.reported_passes, self._run))

    def records(self, step: str) -> pl.DataFrame:
        """What a step gave, with `<step>.catch` what it caught, and with `<step>.files` what its program made."""
        steps = self._run.pipeline.graph.steps
        if step.partition(".")[0] not in steps:
            raise NoevaError(f"unknown step `{step}`; {nearest(step, steps)}")
        return visible(self._run.folder.records(step))

    def refused(self) -> pl.DataFrame:
        """This run's dead letters. `record` and `details` are JSON."""
        letters = DeadLetters(self._run.home, self._run.pipeline.name)
        return (
            pl.concat(letters.of_run(each.request.run_id) for each in (*self._run.reported_passes, self._run))
            .select(SCHEMA.names())
            .collect()
        )
