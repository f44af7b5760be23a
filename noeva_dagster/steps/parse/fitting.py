"""Finds the one layout that a file fits. Each is tried by itself, so none depends on which others there are."""

import os
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple

from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import Record
from noeva_dagster.steps.parse.layouts import LAYOUT, LoadedLayout


class Fit(NamedTuple):
    layout: LoadedLayout
    fields: Record  # what the layout and the file's name add to each row
    rows: Rows | None  # where only reading the file could tell


def fitting(layouts: Iterable[LoadedLayout], stream: BinaryIO, name: str, new_rows: Callable[[], Rows] = Rows) -> Fit:
    """Raises `UnreadableFile` unless exactly one layout fits the file, whose name is `name`."""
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
    if len(fits) == 1:
        stream.seek(0)
        return fits[0]
    if fits:
        names = " and ".join(f"`{fit.layout.name}`" for fit in fits)
        raise UnreadableFile(f"the layouts {names} each fit; tell them apart by `match`, or by more `columns`")
    if stream.seek(0, os.SEEK_END) == 0:
        raise UnreadableFile("the file is empty")
    for layout in for_other_names:
        problems[layout.name] = _wrong_name(layout, stream, new_rows)
    raise _none_fits(problems)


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


def _none_fits(problems: dict[str, UnreadableFile]) -> UnreadableFile:
    if not problems:
        return UnreadableFile("no layout fits, as the folder of `layouts` has none; `noeva inspect --layout` makes one")
    name = max(problems, key=lambda name: (problems[name].share, problems[name].line is not None))
    closest = problems[name]
    return UnreadableFile(f"no layout fits; the closest is `{name}`: {closest.cause}", closest.line, closest.found)
