"""The book that some files add up to: of rows that are the same, as many as the most that one file had."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.engine.inquiry import Inquiry
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import FILE, KEY, LINE, ORIGIN, ROW, WHY, Record, column, digest, file_origin
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, place_of

NTH = "_nth"  # which of the rows that are the same, from 0
# Of a row on its file's first or last day. Other files may start or end there.
STARTS, ENDS, OPENS, CLOSES, BALANCE = "_starts", "_ends", "_opens", "_closes", "_balance"
EDGES = (STARTS, ENDS, OPENS, CLOSES, BALANCE)


class Evidence(NamedTuple):
    """The fields that tell an overlap from a true twin."""

    date: str | None
    account: str
    opening: str
    closing: str
    running: str


def with_edges(rows: pl.DataFrame, fields: Evidence) -> pl.DataFrame:
    if fields.date is None or rows.is_empty():
        return rows

    def balance(name: str) -> pl.Expr:
        is_number = name in rows.columns and rows.schema[name].is_numeric()
        return column(name).cast(pl.Decimal(38, 6)) if is_number else pl.col(ROW).cast(pl.Decimal(38, 6)) * None

    day, own = (
        column(fields.date),
        [pl.col(ORIGIN), *([column(fields.account)] if fields.account in rows.columns else [])],
    )
    rows = rows.with_columns((day == day.min().over(own)).alias(STARTS), (day == day.max().over(own)).alias(ENDS))
    ends = {
        OPENS: balance(fields.opening).filter(STARTS).first().over(own),
        CLOSES: balance(fields.closing).filter(ENDS).last().over(own),
        BALANCE: balance(fields.running),
    }
    return rows.with_columns(
        pl.when(pl.col(STARTS) | pl.col(ENDS)).then(value).alias(name) for name, value in ends.items()
    )


TWIN, ONE, TWO = "twin", "one", "two"
CHOICES = {ONE: "keeps it once", TWO: "keeps both"}


def with_entries(rows: pl.DataFrame, inquiry: Inquiry) -> pl.DataFrame:
    """`rows` are those of each file, in the order in which the files came."""
    rows = rows.with_columns(pl.int_range(pl.len()).over(ORIGIN, KEY).alias(NTH))
    if STARTS in rows.columns:
        rows = _with_twins_apart(rows, inquiry)
    rows = rows.with_columns(pl.col(AT).first().over(KEY, NTH).alias(ENTRY)).drop(NTH, *EDGES, strict=False)
    return rows.with_columns((pl.col(AT) == pl.col(ENTRY)).alias(STANDS), pl.lit(None, pl.String).alias(WHY))


def _with_twins_apart(rows: pl.DataFrame, inquiry: Inquiry) -> pl.DataFrame:
    on_edges = rows.filter(pl.col(STARTS) | pl.col(ENDS)).filter(pl.col(ORIGIN).n_unique().over(KEY) > 1)
    files = on_edges.group_by(KEY, ORIGIN, maintain_order=True).agg(
        pl.first(FILE, ROW, LINE, AT, *EDGES[:4]), BALANCE, pl.len()
    )
    by_key = defaultdict(list)
    for file in files.iter_rows(named=True):
        by_key[file[KEY]].append(file)
    offsets: list[tuple[str, str, int]] = []
    for key, sharing in by_key.items():
        offsets += ((key, origin, offset) for origin, offset in _offsets(sharing, inquiry).items() if offset)
    if not offsets:
        return rows
    table = pl.DataFrame(offsets, {KEY: pl.String, ORIGIN: pl.Categorical, "_offset": pl.Int64}, orient="row")
    rows = rows.join(table, on=[KEY, ORIGIN], how="left", maintain_order="left")
    return rows.with_columns(pl.col(NTH) + pl.col("_offset").fill_null(0)).drop("_offset")


def _meetings(files: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Each file that ends on this day, with each other that starts on it."""
    for first in (each for each in files if each[ENDS]):
        yield from (
            (first, each) for each in files if each[STARTS] and file_origin(each[ORIGIN]) != file_origin(first[ORIGIN])
        )


def _follows(first: Record, second: Record) -> bool | None:
    """Whether the second's rows came after the first's. None if nothing tells."""
    if None not in first[BALANCE] + second[BALANCE]:
        return set(first[BALANCE]).isdisjoint(second[BALANCE])
    if None not in (first[CLOSES], second[OPENS]):
        return bool(
            first[CLOSES] == second[OPENS] != first[OPENS]
            or (first[CLOSES] == second[OPENS] and not (first[STARTS] and second[ENDS]))
        )
    return None


def _offsets(files: Sequence[Record], inquiry: Inquiry) -> dict[str, int]:
    """How many such rows came before each file's own."""
    place = {file[ORIGIN]: number for number, file in enumerate(files)}
    pairs = [(first, second) for first, second in _meetings(files) if _are_two(first, second, inquiry)]
    follows = {(first[ORIGIN], second[ORIGIN]) for first, second in pairs}
    # Where either could be the first, it is the one that came first.
    pairs = [(a, b) for a, b in pairs if (b[ORIGIN], a[ORIGIN]) not in follows or place[a[ORIGIN]] < place[b[ORIGIN]]]
    offsets = dict.fromkeys(place, 0)
    for first, second in pairs * len(files):
        offsets[second[ORIGIN]] = max(offsets[second[ORIGIN]], offsets[first[ORIGIN]] + first["len"])
    return offsets


def _are_two(first: Record, second: Record, inquiry: Inquiry) -> bool:
    follows = _follows(first, second)
    if follows is not None or (first[STARTS] and second[ENDS]):
        return bool(follows)
    question = Question(
        TWIN,
        about=digest(first[KEY]),
        cause="nothing tells whether two files have one row or two",
        finding=f"{place_of(first)} and {place_of(second)} are alike, on the day where the two files meet",
        choices=CHOICES,
    )
    return inquiry.ask(question, max(first[AT], second[AT])) == TWO
