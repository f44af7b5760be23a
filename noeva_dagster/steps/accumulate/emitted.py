"""Which of a book's rows other runs have emitted, and which of the rows that they emitted it no longer has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import Inquiry
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import IDENTITY, KEY, ORIGIN, ROW, WHY, Record, alike, digest, pick
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, WORKING, keys_of, place_of, with_fields
from noeva_dagster.steps.accumulate.files import NEW, ROWS, candidates

WITHDRAWN = "withdrawn"
LEAVE = "leave"
CHOICES = {LEAVE: "leaves it where it was delivered"}
RUN = "_run"  # that gave the row
_TWIN = "_twin"  # which of the rows with one key, from 0


@dataclass(frozen=True)
class Comparison:
    new: pl.DataFrame  # the book's rows that no other run has emitted
    withdrawn: pl.DataFrame  # rows that were emitted and have left the book, each with its RUN


def emitted_by(share: RunFolder, same: Sequence[str], like: pl.DataFrame | None) -> pl.DataFrame:
    """Loads the rows that were new in that run, with their identity. With `like`, at least those that are the same.

    `share` may also be a part of a bundle, which has those of several runs.
    """
    emitted = candidates(share.scan(STEP + NEW), like)
    if ORIGIN not in emitted.columns or not set(same) <= set(emitted.columns):
        emitted = _completed(emitted, candidates(share.scan(STEP + ROWS), like))
    runs = emitted[RUN] if RUN in emitted.columns else pl.lit(share.run_id).alias(RUN)
    return pick(with_fields(emitted, same), dict.fromkeys([*same, *IDENTITY])).with_columns(runs)


def _completed(emitted: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Adds to emitted rows the fields that were not stored with them.

    `emitted` has only the fields that `same` named at the time. The rows of its run's files have the others.
    """
    known = [name for name in emitted.columns if name in stored.columns]
    emitted = _numbered(emitted.with_columns(keys_of(emitted, known)))
    stored = _numbered(stored.with_columns(keys_of(stored, known)))
    return emitted.join(stored.drop(known), on=[KEY, _TWIN], how="left", maintain_order="left")


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.int_range(pl.len()).over(KEY).alias(_TWIN))


def compared_with_emitted(
    rows: pl.DataFrame, others: Collection[RunFolder], same: Sequence[str], like: pl.DataFrame | None
) -> Comparison:
    """Finds the rows that are new to the book, and the emitted ones that have left it.

    `rows` are those of the files, with their entries.
    """
    parts = [emitted_by(share, same, like) for share in others]
    if not any(part.height for part in parts):
        return Comparison(rows.filter(STANDS), rows.clear().with_columns(pl.lit("").alias(RUN)))
    emitted = pl.concat(alike(parts))
    emitted = emitted.select(keys_of(emitted, same), ORIGIN, ROW, RUN)

    # Most rows that were emitted are still among those of their file, which tells their entry.
    found = rows.join(emitted, on=[KEY, ORIGIN, ROW], maintain_order="left")
    left_out = found.filter(pl.col(WHY).is_not_null())
    booked = found.filter(pl.col(WHY).is_null())
    new = rows.filter(STANDS, ~pl.col(ENTRY).is_in(booked[ENTRY].implode()))

    # Any other was corrected since, or has changed places with a twin. It counts for a row that is the same.
    repeated = booked.filter(~pl.col(ENTRY).is_first_distinct())
    lost = emitted.join(rows, on=[KEY, ORIGIN, ROW], how="anti", maintain_order="left")
    if repeated.is_empty() and lost.is_empty():
        return Comparison(new, left_out)
    new = _numbered(new)
    repeated = _numbered(repeated)
    doubled = repeated.join(new, on=[KEY, _TWIN], how="anti", maintain_order="left").drop(_TWIN)
    doubled = doubled.with_columns(pl.lit("evidence that another row is the same").alias(WHY))
    moved = _numbered(pl.concat([repeated.select(KEY), lost.select(KEY)]))
    new = new.join(moved, on=[KEY, _TWIN], how="anti", maintain_order="left").drop(_TWIN)
    return Comparison(new, pl.concat([left_out, doubled]))


def with_replaced(rows: pl.DataFrame, replaced: pl.DataFrame, compared: Sequence[str]) -> pl.DataFrame:
    """Adds, as left out, the rows of replaced files that no row of the book repeats."""
    if replaced.is_empty():
        return rows
    rows, replaced = alike([rows, replaced])
    fields = [KEY, *(name for name in compared if name in replaced.columns)]

    def contents(some: pl.DataFrame) -> pl.DataFrame:
        return some.select(keys_of(some, fields), ORIGIN).select(
            KEY, pl.int_range(pl.len()).over(KEY, ORIGIN).alias(_TWIN)
        )

    booked = contents(rows.filter(pl.col(WHY).is_null()))
    lost = contents(replaced).with_row_index(AT).join(booked, on=[KEY, _TWIN], how="anti", maintain_order="left")
    gone = replaced[lost[AT]].with_row_index(AT, rows[AT][-1] + 1 if rows.height else 0)
    gone = gone.with_columns(
        pl.col(AT).alias(ENTRY), pl.lit(False).alias(STANDS), pl.lit("a newer version of its file").alias(WHY)
    )
    return pl.concat([rows, gone], how="diagonal")


def without_replacements(comparison: Comparison, context: StepContext) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the new rows that may be emitted, and the records of the open questions about withdrawn ones.

    A row that takes the place of a delivered one waits, since the destination would otherwise have both.
    """
    withdrawn = comparison.withdrawn
    inquiry = Inquiry(context, withdrawn.drop(*WORKING, RUN))
    waiting = []
    for position, row in enumerate(withdrawn.iter_rows(named=True)):
        if inquiry.ask(_withdrawal(row), position) is None:
            waiting.append(row[KEY])
    return comparison.new.filter(~pl.col(KEY).is_in(waiting)), inquiry.refused()


def _withdrawal(row: Record) -> Question:
    return Question(
        WITHDRAWN,
        about=digest(row[KEY], row[ORIGIN], str(row[ROW])),
        cause="a row that was delivered has left the book",
        finding=(
            f"The row of {place_of(row)} was delivered, and has since been taken out of the book by {row[WHY]}. "
            f"`noeva replay FILE --run {row[RUN][:8]}` takes it out of that run's delivery"
        ),
        choices=CHOICES,
    )
