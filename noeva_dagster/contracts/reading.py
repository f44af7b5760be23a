"""Text to typed values, in two passes.

Quick readings are polars expressions that accept a safe subset. Whatever they leave gets the exact reading, in Python
and once for each distinct text, which gives either the value or the cause.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import polars as pl

AT, CAUSE, VALUE = "at", "cause", "value"
FAULTS = pl.Schema({AT: pl.UInt32(), CAUSE: pl.String(), VALUE: pl.String()})
_MANY, _PROBED = 50_000, 200


class Refusal(ValueError):
    """Why a text is not a value. It does not quote the text, so that refusals can be grouped by it."""


class ValueReader(Protocol):
    def quick(self, text: pl.Expr) -> Sequence[pl.Expr]:
        """Tried in turn; each gives the value, or null."""

    def exact(self, text: str) -> str:
        """The value in the form that `typed` takes. Raises `Refusal`."""

    def typed(self, canonical: pl.Expr) -> pl.Expr: ...


class Reading(NamedTuple):
    values: pl.Series  # null where the text is missing or refused
    faults: pl.DataFrame


def evaluate(expression: pl.Expr, values: pl.Series) -> pl.Series:
    """An expression of the column VALUE, on all cores."""
    return values.to_frame(VALUE).lazy().select(expression).collect().to_series()


def faultless(height: int, faults: pl.DataFrame) -> pl.Series:
    """True for each row that has no fault."""
    return pl.repeat(True, height, eager=True).scatter(faults[AT].unique(), False)


def trimmed(text: pl.Expr) -> pl.Expr:
    stripped = text.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def read(text: pl.Series, reader: ValueReader) -> Reading:
    if len(text) < _MANY or text.head(_MANY).n_unique() > _MANY // 10:
        return _read(text, reader)
    # Values that repeat, as dates do, are read once each.
    distinct = evaluate(pl.col(VALUE).unique().drop_nulls(), text)
    values, faults = _read(distinct, reader)
    codes = evaluate(pl.col(VALUE).cast(pl.Enum(distinct)).to_physical(), text)
    values = values.gather(codes)
    at = values.is_null().arg_true()
    refused = pl.DataFrame({"row": at, AT: codes.gather(at).cast(pl.UInt32)}).join(faults, on=AT, maintain_order="left")
    return Reading(values, refused.select(pl.col("row").alias(AT), CAUSE, VALUE))


def _read(text: pl.Series, reader: ValueReader) -> Reading:
    readings = reader.quick(pl.col(VALUE))
    if len(text) >= _MANY:  # the one that fits most goes first, so that few values are looked at twice
        missed = (
            text.head(_PROBED)
            .to_frame(VALUE)
            .select(each.null_count().alias(str(n)) for n, each in enumerate(readings))
        )
        readings = [readings[n] for n in sorted(range(len(readings)), key=missed.row(0).__getitem__)]
    values = evaluate(readings[0], text)
    at = values.is_null().arg_true()
    left = pl.DataFrame({AT: at, VALUE: evaluate(trimmed(pl.col(VALUE)), text.gather(at))}).drop_nulls()
    for reading in readings:
        if left.is_empty():
            return Reading(values, pl.DataFrame(schema=FAULTS))
        found = evaluate(reading, left[VALUE])
        values = _filled_in(values, left[AT], found)
        left = left.filter(found.is_null())
    left = left.join(_exactly(left[VALUE].unique(), reader), on=VALUE, how="left", maintain_order="left")
    values = _filled_in(values, left[AT], evaluate(reader.typed(pl.col(VALUE)), left["canonical"]))
    return Reading(values, left.select(FAULTS.names()).drop_nulls(CAUSE))


def _filled_in(values: pl.Series, at: pl.Series, found: pl.Series) -> pl.Series:
    return values if found.null_count() == len(found) else values.scatter(at, found)


def _exactly(texts: pl.Series, reader: ValueReader) -> pl.DataFrame:
    canonical: list[str | None] = [None] * len(texts)
    causes = canonical.copy()
    for n, text in enumerate(texts.to_list()):
        try:
            canonical[n] = reader.exact(text)
        except Refusal as refusal:
            causes[n] = refusal.args[0]
    return pl.DataFrame([texts, pl.Series("canonical", canonical, pl.String), pl.Series(CAUSE, causes, pl.String)])
