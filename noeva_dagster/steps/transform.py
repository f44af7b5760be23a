from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.model.documents import as_python
from noeva_dagster.model.errors import OptionError, StepError, cut, describe
from noeva_dagster.model.records import (
    HIDDEN,
    SUMMARIZED,
    SUMMARY,
    TYPED,
    Kind,
    Record,
    as_dicts,
    fields_of,
    from_dicts,
    pick,
    take,
    visible,
)
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.security.user_code import Code, resolve

RECORD = "_record"


class Transform(Step):
    """Changes rows with your own Python. Modules are found beside the definition."""

    action: Literal["transform"] = "transform"
    function: Code | None = None
    """`module:callable`, from a polars frame to a frame. It must keep the column `_record`, by which rows are
    accounted for: those it drops count as filtered, and any that it invents or repeats fail the step."""
    each: Code | None = None
    """Instead of `function`: `module:callable`, from one record (a dict) to one. An exception refuses that record
    alone."""
    args: list[Any] | dict[str, Any] = Field(default_factory=list)
    """Given after the frame or the record: a list as positional arguments, a map as keyword arguments. A number with
    decimals arrives as a `Decimal`."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    example = "{name: expenses, action: transform, function: 'rules:only_expenses'}"

    @property
    def is_row_by_row(self) -> bool:
        return self.each is not None

    def check(self) -> None:
        if (self.function is None) == (self.each is None):
            raise OptionError("give either `function` or `each`")

    def verify(self, folder: Path) -> None:
        self._code(folder)

    def _code(self, folder: Path) -> Any:
        return resolve(self.function, folder, "function") or resolve(self.each, folder, "each")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        if not fields_of(records):  # no file was read, so not even the columns are known
            return Outcome(records)
        function = self._code(context.run.paths.code)
        args = as_python(self.args)

        def call(frame_or_record: Any) -> Any:
            if isinstance(args, dict):
                return function(frame_or_record, **args)
            return function(frame_or_record, *args)

        with context.in_working_dir():
            if self.function:
                return _by_frame(call, records)
            return _by_record(call, records, context)


def _by_frame(function: Callable[[pl.DataFrame], Any], records: pl.DataFrame) -> Outcome:
    numbered = visible(records).with_columns(pl.int_range(pl.len(), dtype=pl.UInt32).alias(RECORD))
    result = function(numbered)
    if isinstance(result, pl.LazyFrame):
        result = result.collect()
    if not isinstance(result, pl.DataFrame):
        raise StepError(f"`function` must return a polars frame, not {type(result).__name__}")
    if RECORD not in result.columns or not result[RECORD].dtype.is_integer():
        raise StepError(f"`function` dropped the column `{RECORD}`, by which rows are accounted for; keep it")
    positions = result[RECORD]
    invented = result.height - positions.is_between(0, records.height, "left").sum()
    if invented:
        raise StepError(f"`function` invented {invented:,} of its rows; it may change or drop rows, never add them")
    repeated = result.height - positions.n_unique()
    if repeated:
        raise StepError(f"`function` repeated {repeated:,} of its rows; it may change or drop rows, never add them")
    dropped = pl.repeat(True, records.height, eager=True).scatter(positions, False)
    return Outcome(_with_identity(result.drop(RECORD), take(records, positions)), filtered=int(dropped.sum()))


def _by_record(function: Callable[[Record], Any], records: pl.DataFrame, context: StepContext) -> Outcome:
    results = {}
    faults = {}
    for position, record in enumerate(as_dicts(records)):
        try:
            result = function(record)
        except Exception as error:
            faults[position] = _fault_of(error)
            continue
        if not isinstance(result, Mapping):
            raise StepError(f"`each` must return the record as a dict, not {type(result).__name__}")
        results[position] = dict(result)
        context.progress(position, records.height)
    old_types = pick(records, fields_of(records)).schema
    changed = from_dicts(list(results.values()), old_types, SUMMARIZED in records.columns)
    sources = records[pl.Series(list(results), dtype=pl.UInt32)]
    return Outcome(_with_identity(changed, sources), [refuse_each(records, faults)])


def _fault_of(error: Exception) -> Record:
    found = cut(str(error), 80) or None
    fault = one_fault("invalid_record", f"`each` raised {type(error).__name__}", found)
    return fault | {"message": cut(describe(error), 2000)}


def _with_identity(changed: pl.DataFrame, sources: pl.DataFrame) -> pl.DataFrame:
    """Gives the changed rows their hidden columns back. `sources` holds, for each of them, the row that it was."""
    if not fields_of(changed):
        raise StepError("the transform left no field")
    hidden = pick(sources, (name for name in HIDDEN if name in sources.columns))
    rows = pick(changed, fields_of(changed)).hstack(hidden)
    if SUMMARIZED in rows.columns and not (SUMMARIZED in changed.columns or _same_summaries(changed, sources)):
        rows = rows.drop(SUMMARIZED)
    if TYPED in rows.columns:
        rows = _with_unchanged_cells_typed(rows, sources)
    return rows


def _with_unchanged_cells_typed(rows: pl.DataFrame, sources: pl.DataFrame) -> pl.DataFrame:
    """A workbook's cell is known to be a number or a date only while it is as it was read."""
    still_typed = [
        pl.when(rows[name] == sources[name], pl.col(TYPED).list.contains(name)).then(pl.lit(name))
        for name in fields_of(rows)
        if rows.schema[name] == sources.schema.get(name)
    ]
    if not still_typed:
        return rows.drop(TYPED)
    return rows.with_columns(pl.concat_list(still_typed).list.drop_nulls().alias(TYPED))


def _same_summaries(changed: pl.DataFrame, sources: pl.DataFrame) -> bool:
    return SUMMARY in changed.columns and changed[SUMMARY].equals(sources[SUMMARY])
