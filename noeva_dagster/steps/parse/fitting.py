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
    """Raises `UnreadableFile` unless exactly one fits."""
    fits, problems, unmatched = [], {}, []
    for layout in layouts:
        try:
            if found := Pattern(layout.written.match or "", f"`match` in `{layout.name}`").search(name):
                fits.append(Fit(layout, found.groupdict() | {LAYOUT: layout.name}, _tried(layout, stream, new_rows)))
            else:
                unmatched.append(layout)
        except UnreadableFile as problem:
            problems[layout.name] = problem
    if len(fits) > 1:
        names = " and ".join(f"`{each.layout.name}`" for each in fits)
        raise UnreadableFile(f"the layouts {names} each fit; tell them apart by `match`, or by more `columns`")
    if not (fits or stream.seek(0, os.SEEK_END)):
        raise UnreadableFile("the file is empty")
    if not fits:
        raise _none_fits(problems | _but_for_the_name(unmatched, stream, new_rows))
    stream.seek(0)
    return fits[0]


def _tried(layout: LoadedLayout, stream: BinaryIO, new_rows: Callable[[], Rows]) -> Rows | None:
    stream.seek(0)
    if find_header := layout.parse.reader.find_header:
        find_header(stream, layout.parse)
        return None
    rows = layout.parse.read_rows(stream, new_rows())
    has_records = rows.found > rows.filtered
    if not has_records and (rows.problem or not layout.written.match):
        raise rows.problem or UnreadableFile("the file has no record to know it by; give the layout a `match`")
    return rows


def _but_for_the_name(
    layouts: Iterable[LoadedLayout], stream: BinaryIO, new_rows: Callable[[], Rows]
) -> dict[str, UnreadableFile]:
    problems = {}
    for layout in layouts:
        problem = problems[layout.name] = UnreadableFile("the file's name does not fit its `match`")
        try:
            _tried(layout, stream, new_rows)
            problem.share = float(layout.knows_its_files)
        except UnreadableFile:
            problem.share = -1
    return problems


def _none_fits(problems: dict[str, UnreadableFile]) -> UnreadableFile:
    if not problems:
        return UnreadableFile("no layout fits, as the folder of `layouts` has none; `noeva inspect --layout` makes one")
    name, closest = max(problems.items(), key=lambda each: (each[1].share, each[1].line is not None))
    return UnreadableFile(f"no layout fits; the closest is `{name}`: {closest.cause}", closest.line, closest.found)
