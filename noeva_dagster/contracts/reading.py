"""Text to typed values, in two passes.

Quick readings are polars expressions that accept a safe subset. Whatever they leave gets the exact reading, in Python
and once for each distinct text, which gives either the value or the cause.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import polars as pl

AT, CAUSE, VALUE = "at", "cause", "value"
FAULTS = pl.Schema({AT: pl.UInt32(), CAUSE: pl.String(), VALUE: pl.String()})
_MANY = 50_000  # values, from which a look at the first ones pays off
_PROBED = 200  # values on which the quick readings are compared


class Refusal(ValueError):
    """Says why a text is not a value. It does not quote the text, so that refusals can be grouped by it."""


class ValueReader(Protocol):
    def quick(self, text: pl.Expr) -> Sequence[pl.Expr]:
        """Returns expressions to try in turn. Each gives the value, or null."""

    def exact(self, text: str) -> str:
        """Returns the value in the form that `typed` takes. Raises `Refusal`."""

    def typed(self, canonical: pl.Expr) -> pl.Expr: ...


class Reading(NamedTuple):
    values: pl.Series  # null where the text is missing or refused
    faults: pl.DataFrame


def evaluate(expression: pl.Expr, values: pl.Series) -> pl.Series:
    """Evaluates an expression of the column VALUE, on all cores."""
    return values.to_frame(VALUE).lazy().select(expression).collect().to_series()


def faultless(height: int, faults: pl.DataFrame) -> pl.Series:
    """Returns true for each row that has no fault."""
    return pl.repeat(True, height, eager=True).scatter(faults[AT].unique(), False)


def trimmed(text: pl.Expr) -> pl.Expr:
    stripped = text.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def read(text: pl.Series, reader: ValueReader) -> Reading:
    has_few_distinct = len(text) >= _MANY and text.head(_MANY).n_unique() <= _MANY // 10
    if not has_few_distinct:
        return _read(text, reader)
    # Values that repeat, as dates do, are read once each.
    distinct = evaluate(pl.col(VALUE).unique().drop_nulls(), text)
    reading = _read(distinct, reader)
    codes = evaluate(pl.col(VALUE).cast(pl.Enum(distinct)).to_physical(), text)
    values = reading.values.gather(codes)
    null_rows = values.is_null().arg_true()
    null_codes = pl.DataFrame({"row": null_rows, AT: codes.gather(null_rows).cast(pl.UInt32)})
    refused = null_codes.join(reading.faults, on=AT, maintain_order="left")
    return Reading(values, refused.select(pl.col("row").alias(AT), CAUSE, VALUE))


def _read(text: pl.Series, reader: ValueReader) -> Reading:
    readings = reader.quick(pl.col(VALUE))
    if len(text) >= _MANY:
        readings = _best_first(readings, text.head(_PROBED))
    values = evaluate(readings[0], text)
    at = values.is_null().arg_true()
    unread = pl.DataFrame({AT: at, VALUE: evaluate(trimmed(pl.col(VALUE)), text.gather(at))}).drop_nulls()
    for reading in readings:  # the first one too, as these texts are now trimmed
        if unread.is_empty():
            return Reading(values, pl.DataFrame(schema=FAULTS))
        found = evaluate(reading, unread[VALUE])
        values = _filled_in(values, unread[AT], found)
        unread = unread.filter(found.is_null())
    exact = unread.join(_exactly(unread[VALUE].unique(), reader), on=VALUE, how="left", maintain_order="left")
    values = _filled_in(values, exact[AT], evaluate(reader.typed(pl.col(VALUE)), exact["canonical"]))
    return Reading(values, exact.select(FAULTS.names()).drop_nulls(CAUSE))


def _best_first(readings: Sequence[pl.Expr], sample: pl.Series) -> list[pl.Expr]:
    """Orders the readings by how much of the sample they read, so that few values are looked at twice."""
    counts = (reading.null_count().alias(str(position)) for position, reading in enumerate(readings))
    misses = sample.to_frame(VALUE).select(counts).row(0)
    order = sorted(range(len(readings)), key=lambda position: misses[position])
    return [readings[position] for position in order]


def _filled_in(values: pl.Series, at: pl.Series, found: pl.Series) -> pl.Series:
    return values if found.null_count() == len(found) else values.scatter(at, found)


def _exactly(texts: pl.Series, reader: ValueReader) -> pl.DataFrame:
    """Returns each text with either its canonical form or the cause of its refusal."""
    canonical: list[str | None] = [None] * len(texts)
    causes: list[str | None] = [None] * len(texts)
    for n, text in enumerate(texts.to_list()):
        try:
            canonical[n] = reader.exact(text)
        except Refusal as refusal:
            causes[n] = refusal.args[0]
    return pl.DataFrame([texts, pl.Series("canonical", canonical, pl.String), pl.Series(CAUSE, causes, pl.String)])
