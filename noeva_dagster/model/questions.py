"""A question is a dead letter with choices. A step asks one where it would otherwise have to guess."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from noeva_dagster.model.records import KEY, Record
from noeva_dagster.model.refusals import one_fault, refuse_each

ANSWER = "answer"  # what an answer is called among the changes of a correction

# These two work on dead letters. Only a question has `details` that start with its choices.
IS_QUESTION = pl.col("details").str.starts_with('{"choices"')
CHOICES = (
    pl.when(IS_QUESTION)
    .then("details")
    .str.json_decode(pl.Struct({"choices": pl.List(pl.String)}))
    .struct.field("choices")
    .fill_null([])
)


@dataclass(frozen=True)
class Question:
    code: str
    about: str  # the content in doubt, the same in every run, so that nobody is asked twice
    cause: str  # holds no data, so that questions can be grouped by it
    finding: str  # what was found, with the files and lines that show it
    choices: Mapping[str, str]  # each choice, and what it does

    @property
    def key(self) -> str:
        return question_key(self.code, self.about)

    @property
    def fault(self) -> Record:
        offers = "; ".join(f"`{choice}` {effect}" for choice, effect in self.choices.items())
        fault = one_fault(self.code, self.cause, self.finding, details={"choices": list(self.choices)})
        fault["message"] = f"{self.finding}. {offers}. In the definition, `answers` settles `{self.code}` for good"
        return fault

    def as_refused(self, record: pl.DataFrame) -> pl.DataFrame:
        """Returns the one record that waits for the answer, ready for `Outcome.refused`."""
        keyed = record.with_columns(pl.lit(self.key).alias(KEY))
        return refuse_each(keyed, {0: self.fault})


def question_key(code: str, about: str) -> str:
    """Returns the key under which the log of corrections keeps the answer."""
    return f"{code}? {about}"
