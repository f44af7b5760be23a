"""Chooses dead letters by the options of `noeva dead-letters list`."""

from dataclasses import dataclass

import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, nearest
from noeva_dagster.state.dead_letters import WHOLE, DeadLetters


@dataclass(frozen=True)
class LetterQuery:
    pipeline: Pipeline
    dead_letters: DeadLetters
    run_id: str | None
    state: str | None
    step: str | None
    file: str | None
    code: str | None

    def __post_init__(self) -> None:
        steps = self.pipeline.graph.steps
        if self.step and self.step not in steps:
            raise NoevaError(f"unknown step `{self.step}`; {nearest(self.step, steps)}")

    @property
    def is_filtered(self) -> bool:
        return any([self.run_id, self.state, self.step, self.file, self.code])

    def letters(self, limit: int | None) -> pl.LazyFrame:
        """Returns the matching letters. `limit` only saves reading, so there may be more than that."""
        home = self.pipeline.home
        if self.run_id:
            letters = self.dead_letters.of_run(home.find_run(self.pipeline.name, self.run_id))
        elif home.exists():
            letters = self.dead_letters.open([self.state or "open"], None if self.is_filtered else limit)
        else:
            letters = pl.LazyFrame(schema=WHOLE)
        filters = {"state": self.state, "step": self.step, "file": self.file, "code": self.code}
        for column, wanted in filters.items():
            if wanted:
                letters = letters.filter(pl.col(column) == wanted)
        return letters
