"""How much of a book a run looks at. With `emit: new` that is little, so that adding to a large book is cheap."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import polars as pl

from noeva_dagster.model.records import ORIGIN, column, file_origin
from noeva_dagster.state.gaps import NEAR
from noeva_dagster.state.shares import STEP
from noeva_dagster.state.statements import Statement
from noeva_dagster.steps.accumulate.columns import as_comparable
from noeva_dagster.steps.accumulate.exports import ID, day_as_number, day_as_text, days_of
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import ROWS, BookFile, Narrowing, shares_of
from noeva_dagster.steps.reconcile.proof import AMOUNT


@dataclass(frozen=True, order=True)
class DaySpan:
    first_day: int
    last_day: int


class Days:
    """Some days, as spans that do not touch."""

    def __init__(self, spans: Iterable[DaySpan]) -> None:
        self._firsts: list[int] = []
        self._lasts: list[int] = []
        for span in sorted(spans):
            if self._lasts and span.first_day <= self._lasts[-1]:
                self._lasts[-1] = max(self._lasts[-1], span.last_day)
            else:
                self._firsts.append(span.first_day)
                self._lasts.append(span.last_day)

    def are_near(self, span: DaySpan) -> bool:
        index = bisect_left(self._lasts, span.first_day - NEAR)
        return index < len(self._lasts) and self._firsts[index] <= span.last_day + NEAR

    def have(self, days: pl.Series) -> pl.Series:
        index = pl.Series(self._lasts, dtype=pl.Int64).search_sorted(days, side="left")
        return (pl.Series([*self._firsts, None], dtype=pl.Int64).gather(index) <= days).fill_null(False)


def spans_by_file(rows: pl.LazyFrame, fields: BookFields) -> dict[str, DaySpan]:
    name = fields.date or ""
    if rows.collect_schema().get(name) not in (pl.Date, pl.Datetime):
        return {}
    ends = rows.group_by(ORIGIN).agg(_first=column(name).min(), _last=column(name).max()).drop_nulls().collect()
    firsts = days_of(ends["_first"].to_frame(name), fields)
    lasts = days_of(ends["_last"].to_frame(name), fields)
    spans: dict[str, DaySpan] = {}
    for origin, first_day, last_day in zip(map(file_origin, ends[ORIGIN]), firsts, lasts, strict=True):
        known = spans.get(origin, DaySpan(first_day, last_day))
        spans[origin] = DaySpan(min(first_day, known.first_day), max(last_day, known.last_day))
    return spans


def stored_spans(files: Mapping[str, BookFile], fields: BookFields) -> dict[str, DaySpan]:
    spans: dict[str, DaySpan] = {}
    for share in shares_of(files):
        for origin, span in spans_by_file(share.scan(STEP + ROWS), fields).items():
            stored_in = files[origin].share if origin in files else None
            if stored_in and stored_in.path == share.path:
                spans[origin] = span
    return spans


def with_stated_periods(spans: Mapping[str, DaySpan], statements: Iterable[Statement]) -> dict[str, DaySpan]:
    """Widens each file's span to the periods that its statements state.

    A statement also says that nothing happened on the days of its period for which it has no row.
    """
    widened = dict(spans)
    for statement in statements:
        days = [day_as_number(day) for day in (statement.opening_day, statement.closing_day) if day]
        if not days:
            continue
        origin = file_origin(statement.origin)
        if origin in widened:
            span = widened[origin]
            widened[origin] = DaySpan(min(span.first_day, *days), max(span.last_day, *days))
    return widened


def days_with_ids_of(own: pl.DataFrame, files: Mapping[str, BookFile], fields: BookFields) -> list[DaySpan]:
    """Lists the days of the stored rows that have the id and amount of one of these, however far off they lie."""
    names = [ID, fields.proof[AMOUNT]]
    if not fields.is_proved or not set(names) <= set(own.columns):
        return []
    if own.schema[ID].is_nested() or not own[ID].count():
        return []
    wanted = pl.DataFrame([as_comparable(own[name]) for name in names])
    has_id = column(ID).cast(pl.String).is_in(own[ID].drop_nulls().cast(pl.String).implode())
    days: set[int] = set()
    for share in shares_of(files):
        stored = share.scan(STEP + ROWS)
        schema = stored.collect_schema()
        if set(names) <= set(schema) and schema.get(fields.date or "") in (pl.Date, pl.Datetime):
            rows = stored.filter(has_id).collect()
            found = pl.DataFrame([*(as_comparable(rows[name]) for name in names), days_of(rows, fields).alias("_day")])
            days.update(found.join(wanted, on=names, how="semi")["_day"].drop_nulls())
    return [DaySpan(day, day) for day in days]


def within(fields: BookFields, spans: Sequence[DaySpan]) -> Narrowing:
    """Returns a filter for the rows from the first of these days to the last.

    A share may hold years. A range of dates lets most of its file stay unread.
    """

    def narrowed(rows: pl.LazyFrame) -> pl.LazyFrame:
        if not spans or rows.collect_schema().get(fields.date or "") != pl.Date:
            return rows
        first = date.fromisoformat(day_as_text(min(span.first_day for span in spans)))
        last = date.fromisoformat(day_as_text(max(span.last_day for span in spans)))
        return rows.filter(column(fields.date or "").is_between(first, last))

    return narrowed


def overlaps(spans: Iterable[DaySpan]) -> list[DaySpan]:
    """Lists the days that several of these spans have."""
    found = []
    reached = None
    for before, span in pairwise(sorted(spans)):
        reached = before.last_day if reached is None else max(reached, before.last_day)
        if span.first_day <= reached:
            found.append(DaySpan(span.first_day, min(reached, span.last_day)))
    return found
