"""Chooses among a layout's date formats by a file's own dates, and asks where they leave a doubt."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from noeva_dagster.contracts.columns import read_column
from noeva_dagster.contracts.date_formats import compile_format
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import ORIGIN, TYPED, Record, column, content_of, pick
from noeva_dagster.state.dead_letters import DATE_ORDER
from noeva_dagster.steps.parse.layouts import LoadedLayout

ORDERS = {
    "day_first": "reads 03/04 as 3 April",
    "month_first": "reads 03/04 as 4 March",
    "year_first": "reads 26/03/04 as 4 March 2026",
}
_DAY_LENGTH = 12  # characters that hold the day, whatever time follows it

DateOrders = Mapping[str, LoadedLayout]  # the layout with one format for each date, by the order of that format


def possible_orders(layout: LoadedLayout, blocks: Iterable[pl.DataFrame]) -> DateOrders:
    """Returns the orders that these rows leave open. There is only one if the rows settle it."""
    dates = _distinct_dates(blocks, list(layout.written.date_formats))
    variants = layout.date_variants
    readings = [_reading(variant, dates) for variant in variants]
    counts = [reading.count() for reading in readings]
    readable = pl.select(pl.coalesce(readings)).to_series().count()
    if readable in counts:
        possible = [position for position, count in enumerate(counts) if count == readable]
    else:  # the dates contradict each other
        possible = [position for position, count in enumerate(counts) if count]
        possible.sort(key=lambda position: counts[position], reverse=True)
    if all(readings[position].equals(readings[possible[0]]) for position in possible):
        possible = possible[:1]
    orders: dict[str, LoadedLayout] = {}
    for position in possible:
        orders.setdefault(_order_of(layout, position), variants[position])
    return orders


def _distinct_dates(blocks: Iterable[pl.DataFrame], names: list[str]) -> list[tuple[str, pl.DataFrame]]:
    """Returns, for each block and field, the field's name and one row for each day."""
    dates = []
    for rows in blocks:
        for name in filter(rows.columns.__contains__, names):
            of_field = pick(rows, [name, TYPED] if TYPED in rows.columns else [name])
            if rows.schema[name] == pl.String:
                of_field = of_field.filter(column(name).str.head(_DAY_LENGTH).is_first_distinct())
            dates.append((name, of_field))
    return dates


def _reading(variant: LoadedLayout, dates: list[tuple[str, pl.DataFrame]]) -> pl.Series:
    """Returns all the dates as this variant reads them. One that it cannot read is missing."""
    parts = [pl.Series("date", dtype=pl.String)]
    for name, rows in dates:
        values = read_column(rows, name, variant.written.fields[name]).values
        parts.append(values.cast(pl.String).alias("date"))
    return pl.concat(parts)


def _order_of(layout: LoadedLayout, position: int) -> str:
    formats = next(iter(layout.written.date_formats.values()))
    first_part = re.findall("%[dmbBYy]", compile_format(formats[position]).written)[0]
    return {"%d": "day_first", "%Y": "year_first", "%y": "year_first"}.get(first_part, "month_first")


def date_question(file: Record, layout: LoadedLayout, orders: DateOrders) -> Question:
    return Question(
        code=DATE_ORDER,
        about=content_of(file[ORIGIN]),
        cause="the file's dates do not show in which order day and month are",
        finding=f"{file['name']} fits the layout `{layout.name}`, but its dates can be read in more than one way",
        choices={order: effect for order, effect in ORDERS.items() if order in orders},
    )
