"""Tells layouts apart that all fit a file's header, as those of two banks with the same columns do."""

from collections.abc import Collection, Sequence
from typing import BinaryIO

from noeva_dagster.contracts.contract import FIELD, read_fields
from noeva_dagster.contracts.reading import AT, VALUE
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.steps.parse.date_orders import possible_orders
from noeva_dagster.steps.parse.layouts import LoadedLayout

Mark = tuple[str, str]  # an option of a layout, and what it found in the file


def best_among(layouts: Sequence[LoadedLayout], stream: BinaryIO) -> list[LoadedLayout]:
    """Leaves out each layout that the file speaks against. More than one remains where nothing tells them apart."""
    if len(layouts) < 2:
        return list(layouts)
    remaining = [layout for layout in layouts if not layout.parse.facts or _facts_found(layout, stream)]
    remaining = _most_specific(remaining or layouts, stream)
    return _by_values(remaining, stream) if len(remaining) > 1 else remaining


def _by_values(layouts: Sequence[LoadedLayout], stream: BinaryIO) -> list[LoadedLayout]:
    """A layout loses if it misreads most rows, or a date that another reads. A few bad rows prove nothing else."""
    trials = [_Trial(layout, stream) for layout in layouts]
    trials = [trial for trial in trials if not trial.misreads_most] or trials
    dates = set.intersection(*(trial.date_fields for trial in trials))
    trials = [trial for trial in trials if dates.isdisjoint(trial.misread_fields)] or trials
    return [trial.layout for trial in trials]


def _most_specific(layouts: Sequence[LoadedLayout], stream: BinaryIO) -> list[LoadedLayout]:
    """A layout gives way to one that recognises all that it does of the file, and more."""
    marks = [_marks(layout, stream) for layout in layouts]
    return [layout for layout, own in zip(layouts, marks, strict=True) if not any(own < other for other in marks)]


def _marks(layout: LoadedLayout, stream: BinaryIO) -> set[Mark]:
    marks = {("columns", plain_name(name)) for name in layout.parse.needed_names}
    marks.update(("preamble", pattern) for pattern in layout.parse.preamble.values())
    marks.update(("facts", pattern) for pattern in _facts_found(layout, stream))
    if layout.written.match:
        marks.add(("match", layout.written.match))
    return marks


def _facts_found(layout: LoadedLayout, stream: BinaryIO) -> Collection[str]:
    """Looks for each fact by itself, so that a file which is cut short still goes to the layout that notices."""
    found = []
    for name, pattern in layout.parse.facts.items():
        stream.seek(0)
        with_one_fact = layout.parse.model_copy(update={"facts": {name: pattern}, "last_line": None})
        if not with_one_fact.read_rows(stream).problem:
            found.append(pattern)
    return found


class _Trial:
    """Reads the file by one layout, and notes the values that are not written as it expects.

    An empty value is no evidence, since a layout that merely requires more would lose by it.
    """

    def __init__(self, layout: LoadedLayout, stream: BinaryIO) -> None:
        self.layout = layout
        self.date_fields = {name for name, field in layout.written.fields.items() if field.type in ("date", "datetime")}
        self.misread_fields: set[str] = set()
        stream.seek(0)
        blocks = layout.parse.read_rows(stream).passed
        if layout.date_variants:
            layout = next(iter(possible_orders(layout, blocks).values()))
        misread_rows = 0
        for rows in blocks:
            columns = set(rows.columns)
            fields = {
                name: field for name, field in layout.fields_for(rows).items() if {*field.sources(name)} <= columns
            }
            _, faults = read_fields(rows, fields)
            misread = faults.drop_nulls(VALUE)
            self.misread_fields.update(misread[FIELD])
            misread_rows += misread[AT].n_unique()
        self.misreads_most = misread_rows > sum(map(len, blocks)) / 2
