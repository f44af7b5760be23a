"""Each kind of total, in parts that can be added up batch by batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from noeva_dagster.model.errors import StepError
from noeva_dagster.rules.terms import Divisor, NotCompiled, as_decimal, counted, field
from noeva_dagster.rules.values import QUOTIENT_SCALE

Kind = Literal["count", "sum", "min", "max", "mean", "first", "last", "count_distinct", "list"]
Aggregation = Callable[[pl.Expr], pl.Expr]


@dataclass(frozen=True)
class NamedTotal:
    """One entry of the step's `fields`."""

    name: str
    kind: Kind
    field: str | None  # None for the number of rows

    @property
    def subtotals(self) -> dict[str, "Subtotal"]:
        """Gives what the total is made from, by the name of the column that holds it."""
        return {f"{self.name} {number}": subtotal for number, subtotal in enumerate(PARTS[self.kind])}


class Subtotal(NamedTuple):
    """How to work out one part of a total from a batch's values, and from the parts of several batches."""

    of_values: Aggregation
    of_parts: Aggregation
    adds: bool = False


def _sum(values: pl.Expr) -> pl.Expr:
    return values.sum()


def _itself(aggregation: Aggregation) -> Subtotal:
    return Subtotal(aggregation, aggregation)


def _items(lists: pl.Expr) -> pl.Expr:
    return lists.explode().drop_nulls()


_COUNT = Subtotal(lambda values: values.count().cast(pl.Int64), _sum)
_SUM = Subtotal(_sum, _sum, adds=True)
PARTS: dict[Kind, Sequence[Subtotal]] = {
    "count": [_COUNT],
    "sum": [_SUM, _COUNT],
    "mean": [_SUM, _COUNT],
    "min": [_itself(pl.Expr.min)],
    "max": [_itself(pl.Expr.max)],
    "first": [_itself(lambda values: values.first(ignore_nulls=True))],
    "last": [_itself(lambda values: values.last(ignore_nulls=True))],
    "count_distinct": [Subtotal(lambda values: values.drop_nulls().unique(), lambda lists: _items(lists).unique())],
    "list": [Subtotal(lambda values: values.cast(pl.String).drop_nulls(), _items)],
}


def too_large(name: str) -> StepError:
    return StepError(f"`{name}` overflows: a total is too large for its field's type")


def check_type(name: str, kind: Kind, values: pl.Series) -> None:
    advice = "give it `type: decimal` or `integer` in a `validate` step before this one"
    if values.dtype.is_nested() and kind not in ("count", "first", "last"):
        raise StepError(f"`{name}`: `{values.name}` is a list, which has no `{kind}`")
    if kind in ("sum", "mean") and not values.dtype.is_numeric() and values.count():
        raise StepError(f"`{name}`: `{values.name}` is not a number; {advice}")
    if kind in ("min", "max") and values.dtype == pl.String and _are_numbers(values.head(1_000)):
        raise StepError(f"`{name}`: `{values.name}` is text, in which 9 comes after 10; {advice}")


def _are_numbers(texts: pl.Series) -> bool:
    """Identifiers of one length are in order as they are."""
    texts = texts.filter(texts != "")
    is_code = texts.str.contains(r"^\d+$").all() and texts.str.len_bytes().n_unique() <= 1
    return texts.str.contains(r"^[-+]?[\d.,]+$").all() and not is_code


class Addable(NamedTuple):
    values: pl.Series
    may_overflow: bool


def addable(values: pl.Series) -> Addable:
    """Casts the values to a type that their sum fits, as far as there is one. polars would wrap around."""
    if not values.dtype.is_numeric():
        return Addable(values.cast(pl.Int64), may_overflow=False)
    if values.dtype.is_float():
        return Addable(values, may_overflow=False)
    counts = values.to_physical()
    largest = max(abs(int(end or 0)) for end in (counts.min(), counts.max()))  # type: ignore[arg-type]
    largest_sum = largest * len(values)
    if values.dtype.is_integer():
        widened = values.cast(pl.Int64 if largest_sum < 2**63 else pl.Int128)
    else:
        widened = values.cast(pl.Decimal(38, getattr(values.dtype, "scale", 0)))
    return Addable(widened, may_overflow=largest_sum >= 10**38)


def finished(name: str, kind: Kind, parts: Sequence[pl.Series]) -> pl.Series:
    """Makes a total from its subtotals, once those cover all rows."""
    if kind == "count_distinct":
        return parts[0].list.len().cast(pl.Int64)
    if kind not in ("sum", "mean"):
        return parts[0]
    total, count = parts
    table = pl.DataFrame({"total": total.zip_with(count > 0, total.clear(len(total))), "count": count.clip(1)})
    try:
        if kind == "sum":
            return table["total"].cast(pl.Int64) if total.dtype.is_integer() else table["total"]
        if total.dtype.is_float():
            return table["total"] / table["count"]
        sums = field(table["total"])
        counts = field(table["count"])
        mean = counted(sums.expr, sums.unit, sums.bound, None, Divisor(counts.expr, counts.bound))
        return table.select(as_decimal(mean, max(QUOTIENT_SCALE, sums.scale or 0))).to_series()
    except (NotCompiled, pl.exceptions.InvalidOperationError):
        raise too_large(name) from None
