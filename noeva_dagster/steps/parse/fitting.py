"""Finds the one layout that a file fits. Each is tried by itself, and only those that fit are compared."""

import os
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple

from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import Record
from noeva_dagster.steps.parse.date_orders import DateOrders, possible_orders
from noeva_dagster.steps.parse.layouts import LAYOUT, LoadedLayout
from noeva_dagster.steps.parse.rivals import best_among


class Fit(NamedTuple):
    layout: LoadedLayout
    fields: Record  # what the layout and the file's name add to each row
    rows: Rows | None  # where only reading the file could tell
    date_orders: DateOrders | None = None  # to choose from, where the file's dates leave their order open


class NoneFits(UnreadableFile):
    """The file is of none of the layouts, so others may be tried."""


def fitting(layouts: Iterable[LoadedLayout], stream: BinaryIO, name: str, new_rows: Callable[[], Rows] = Rows) -> Fit:
    """Raises `UnreadableFile` unless one layout fits the file best. `name` is the file's."""
    fits = []
    problems = {}
    for_other_names = []
    for layout in layouts:
        try:
            match = Pattern(layout.written.match or "", f"`match` in `{layout.name}`").search(name)
            if match:
                rows = _try_layout(layout, stream, new_rows)
                fits.append(Fit(layout, match.groupdict() | {LAYOUT: layout.name}, rows))
            else:
                for_other_names.append(layout)
        except UnreadableFile as problem:
            problems[layout.name] = problem
    if fits:
        fit = _with_dates_settled(_best(fits, stream), stream, new_rows)
        stream.seek(0)
        return fit
    if stream.seek(0, os.SEEK_END) == 0:
        raise UnreadableFile("the file is empty")
    for layout in for_other_names:
        problems[layout.name] = _wrong_name(layout, stream, new_rows)
    raise _none_fits(problems)


def _best(fits: list[Fit], stream: BinaryIO) -> Fit:
    by_layout = {fit.layout: fit for fit in fits}
    best = best_among(list(by_layout), stream)
    if len(best) > 1:
        names = " and ".join(f"`{layout.name}`" for layout in best)
        raise UnreadableFile(f"the layouts {names} each fit; tell them apart by `match`, or by more `columns`")
    return by_layout[best[0]]


def _with_dates_settled(fit: Fit, stream: BinaryIO, new_rows: Callable[[], Rows]) -> Fit:
    if not fit.layout.date_variants:
        return fit
    stream.seek(0)
    rows = fit.rows or fit.layout.parse.read_rows(stream, new_rows())
    orders = possible_orders(fit.layout, (frame for block in rows.blocks() for frame in block.passed))
    fit = fit._replace(rows=rows if rows.room > 0 else None)  # rows that were spilled can be taken only once
    if len(orders) > 1:
        return fit._replace(date_orders=orders)
    (settled,) = orders.values()
    return fit._replace(layout=settled)


def _try_layout(layout: LoadedLayout, stream: BinaryIO, new_rows: Callable[[], Rows]) -> Rows | None:
    """Raises `UnreadableFile` unless the content fits. Returns the rows if they had to be read to tell."""
    stream.seek(0)
    if find_header := layout.parse.reader.find_header:
        find_header(stream, layout.parse)
        return None
    rows = layout.parse.read_rows(stream, new_rows())
    has_records = rows.found > rows.filtered
    if not has_records and rows.problem:
        raise rows.problem
    if not has_records and not layout.written.match:
        raise UnreadableFile("the file has no record to know it by; give the layout a `match`")
    return rows


def _wrong_name(layout: LoadedLayout, stream: BinaryIO, new_rows: Callable[[], Rows]) -> UnreadableFile:
    """Returns the problem of a layout for other names. It counts as close only if the content would fit."""
    problem = UnreadableFile("the file's name does not fit its `match`")
    try:
        _try_layout(layout, stream, new_rows)
    except UnreadableFile:
        problem.share = -1
    else:
        problem.share = 1 if layout.knows_its_files else 0
    return problem


def _none_fits(problems: dict[str, UnreadableFile]) -> NoneFits:
    if not problems:
        return NoneFits("no layout fits, and none comes close; `noeva inspect --layout` makes one")
    name = max(problems, key=lambda name: (problems[name].share, problems[name].line is not None))
    closest = problems[name]
    return NoneFits(f"no layout fits; the closest is `{name}`: {closest.cause}", closest.line, closest.found)
