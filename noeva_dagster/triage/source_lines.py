"""The line of the kept input on which each dead letter starts."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.formats.registry import READERS
from noeva_dagster.formats.signatures import is_archive
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import ORIGIN, TEXT, Record
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.triage.step_layouts import layouts_of


class _RefusedIn(NamedTuple):
    """One file, and the step of one run that refused some of its rows."""

    run_id: str
    step: str
    origin: str


def source_lines(pipeline: Pipeline, letters: Sequence[Record]) -> dict[str, str]:
    """Returns each letter's line by its id, for files that have a record a line. The letters must have `values`."""
    ids_by_line: dict[_RefusedIn, dict[int, str]] = defaultdict(dict)
    for letter in letters:
        if letter["line"] and letter["row"] and letter["step"] in pipeline.graph.steps:
            refused_in = _RefusedIn(letter["run_id"], letter["step"], letter[ORIGIN])
            ids_by_line[refused_in][letter["line"]] = letter["id"]

    lines = {}
    for refused_in, ids in ids_by_line.items():
        for parse, file in _parsed_files(pipeline, refused_in):
            for number, line in _numbered_lines(pipeline, parse, file, ids):
                lines[ids[number]] = line
    for letter in letters:
        if TEXT in letter["values"]:
            lines[letter["id"]] = letter["values"][TEXT]
    return lines


def _parsed_files(pipeline: Pipeline, refused_in: _RefusedIn) -> Iterator[tuple[Parse, Record]]:
    """Yields each `parse` step on the way to the refusing one that read the file, with the file as it got it."""
    graph = pipeline.graph
    folder = pipeline.home.run_folder(pipeline.name, refused_in.run_id)
    for name in (*graph.lineage(refused_in.step), refused_in.step):
        step = graph.steps[name]
        if not isinstance(step, Parse):
            continue
        for stream in filter(folder.has_records, graph.inputs(name)):
            for file in folder.records(stream).filter(pl.col(ORIGIN) == refused_in.origin).to_dicts():
                yield step, file


def _numbered_lines(
    pipeline: Pipeline, parse: Parse, file: Record, numbers: Collection[int]
) -> Iterator[tuple[int, str]]:
    home = pipeline.home
    encoding = _encoding(pipeline, parse, file)
    if not encoding:
        return
    with io.TextIOWrapper(home.blobs.open(file), encoding, "replace") as text:
        for number, line in enumerate(islice(text, max(numbers)), 1):
            if number in numbers:
                yield number, line.rstrip("\n")


def _encoding(pipeline: Pipeline, parse: Parse, file: Record) -> str | None:
    """Returns the encoding that `parse` read the file in, or None for a file that has no lines to show."""
    home = pipeline.home
    if is_archive(next(home.blobs.chunks(file), b"")):
        return None
    if not parse.layouts:
        return parse.encoding if parse.format in READERS and parse.reader.has_lines else None
    with home.blobs.open(file) as stream:
        try:
            options = layouts_of(pipeline, parse).fit(file, stream).layout.parse
        except UnreadableFile:
            return None
    return options.encoding if options.reader.has_lines else None
