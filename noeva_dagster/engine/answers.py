"""What people have answered, as one step sees it."""

from collections.abc import Iterable, Mapping

import polars as pl

from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import FILE, KEY, LINE, ORIGIN, ROW, Record
from noeva_dagster.state.corrections import Correction, answers_among

_APPLIED = pl.Schema(
    {
        "correction": pl.Int64(),
        ORIGIN: pl.String(),
        KEY: pl.String(),
        "file": pl.String(),
        "row": pl.UInt32(),
        "line": pl.UInt32(),
    }
)


class Answers:
    """An answer to the question itself wins over the definition's standing answer to its code."""

    def __init__(self, corrections: Iterable[Correction], standing: Mapping[str, str]) -> None:
        self._by_question = answers_among(corrections)
        self.standing = standing
        self._applied: dict[str, tuple[object, ...]] = {}

    def to(self, question: Question, record: Record) -> str | None:
        """Gives the choice, or None while the question is open. `record` is the one that waits or would have waited."""
        correction = self._by_question.get(question.key)
        if correction is None:
            choice = self.standing.get(question.code)
            return choice if choice in question.choices else None
        place = (record[FILE], record.get(ROW), record.get(LINE))
        self._applied[question.key] = (correction.first, record[ORIGIN], question.key, *place)
        return correction.choice

    def applied(self) -> pl.DataFrame | None:
        """Lists the answers that the step has used. They are stored with its corrections, so they can be undone."""
        if not self._applied:
            return None
        return pl.DataFrame(list(self._applied.values()), _APPLIED, orient="row")
