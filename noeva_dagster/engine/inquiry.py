"""Questions about all that a step remembers, which belong to no single file or run.

Any later file may settle one, so every run asks those that are still open, and closes the ones of the runs before it.
"""

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import FAULT, FILE, KEY, LINE, ORIGIN, ROW, Record, digest, origin_of
from noeva_dagster.model.refusals import FAULT_TYPE
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import dead_letter_batches

_MARK = digest("questions")


def inquiry_origin(step_key: str) -> str:
    return origin_of(step_key, "questions", _MARK)


def is_of_an_inquiry(origin: str) -> bool:
    return origin.endswith(_MARK)


class Inquiry:
    """The dead letter of a question shows one of `rows`."""

    def __init__(self, context: StepContext, rows: pl.DataFrame) -> None:
        self._context = context
        self._rows = rows
        self._origin = inquiry_origin(context.key)
        self._open: dict[str, tuple[Question, int]] = {}
        self.positions: set[int] = set()  # of the rows that a question was about, answered or not

    def ask(self, question: Question, position: int) -> str | None:
        """Gives the choice, or None while the question is open."""
        self.positions.add(position)
        choice = self.answer_to(question, position)
        if choice is None:
            self._open.setdefault(question.key, (question, position))
        return choice

    def answer_to(self, question: Question, position: int) -> str | None:
        """Works like `ask`, but puts no open question to anyone."""
        place: Record = {name: self._rows[name][position] for name in (FILE, ROW, LINE)}
        return self._context.answers.to(question, place | {ORIGIN: self._origin})

    def refused(self) -> pl.DataFrame:
        """Gives a record for each open question. A replay asks only at its end, when all arrivals are up to date."""
        waiting = [] if self._context.run.rerun.is_pass else list(self._open.values())
        positions = pl.Series([position for _, position in waiting], dtype=pl.UInt32)
        return self._rows[positions].with_columns(
            pl.Series(ORIGIN, [self._origin] * len(waiting), pl.Categorical),
            pl.Series(KEY, [question.key for question, _ in waiting], pl.String),
            pl.Series(FAULT, [question.fault for question, _ in waiting], FAULT_TYPE),
        )


def close_earlier_inquiries(run: RunContext, operations: Operations, step: str) -> None:
    if run.rerun.is_pass:
        return
    origin = inquiry_origin(run.key_of(step))
    batches = operations.find(dead_letter_batches, pipeline=run.pipeline, origin=origin, state="open")
    operations.set_batch_states({batch["id"]: "resolved" for batch in batches if batch["run_id"] != run.folder.run_id})
