"""Rows that a home of format 2 has in its book. They were delivered without a proof, so none goes unasked."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import KEY, ORIGIN, ROW, WHY, digest
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, keys_of, place_of, with_fields, with_values
from noeva_dagster.steps.accumulate.files import NEW, file_origins
from noeva_dagster.steps.accumulate.lining.account import WAITING
from noeva_dagster.steps.accumulate.lining.doubts import ONE, TWO
from noeva_dagster.steps.accumulate.lining.exports import Ask

DOUBLED = "doubled"
CHOICES = {ONE: "takes the second out of the book", TWO: "keeps both"}
INHERITED = "inherited"  # in a share's note: the fields of `same` when the arrival was first booked, or None


def inherited_fields(share: RunFolder) -> list[str] | None:
    """Returns the `same` with which the share's arrival was first booked in format 2, or None if it was not."""
    note = share.note(STEP)
    return note[INHERITED] if INHERITED in note else share.scan(STEP + NEW).collect_schema().names()


def with_inherited_kept(rows: pl.DataFrame, same_by_file: Mapping[str, Sequence[str]], ask: Ask) -> pl.DataFrame:
    """Keeps in the book each inherited row that today's evidence would take out, until an answer removes it.

    `same_by_file` has the inherited files, each with the fields by which its rows were told apart.
    """
    if not same_by_file or rows[STANDS].all():
        return rows
    same = list(same_by_file.values())[-1]
    old = with_fields(rows, same).with_columns(_is_old=file_origins(rows).is_in(list(same_by_file))).filter("_is_old")
    old = old.with_columns(keys_of(old, same))
    # That book had as many rows of a key as the most that one file had. Those that it would now lose are in doubt.
    old = old.with_columns(_twin=pl.int_range(pl.len()).over(KEY, ORIGIN))
    old = old.with_columns(_was_booked=pl.struct(KEY, "_twin").is_first_distinct())
    lost = (pl.col("_was_booked").sum().cast(pl.Int64) - pl.col(STANDS).sum()).over(KEY)
    leaving = old.with_columns(_lost=lost).filter(pl.col("_was_booked"), ~pl.col(STANDS))
    leaving = leaving.filter(pl.int_range(pl.len()).reverse().over(KEY) < pl.col("_lost"))

    staying: list[int] = []
    left_out: dict[int, object] = {}
    for row in leaving.iter_rows(named=True):
        if row[WHY] is not None:
            if row[WHY].startswith(WAITING):
                staying.append(row[AT])
            continue
        first = rows.row(row[ENTRY], named=True)
        question = Question(
            DOUBLED,
            about=digest(row[ORIGIN], str(row[ROW])),
            cause="the book has a movement twice",
            finding=f"The book has both {place_of(first)} and {place_of(row)}, which the bank's evidence shows as one",
            choices=CHOICES,
        )
        if ask(question, row[AT]) == ONE:
            left_out[row[AT]] = f"the answer `{ONE}`, as a copy of {place_of(first)}"
        else:
            staying.append(row[AT])
    rows = with_values(rows, WHY, left_out | dict.fromkeys(staying))
    rows = with_values(rows, ENTRY, {position: position for position in staying})
    return with_values(rows, STANDS, dict.fromkeys(staying, True))
