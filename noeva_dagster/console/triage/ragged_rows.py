"""A ragged row has too many fields or too few, so the visitor must say which of its parts is which."""

import csv

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.records import TEXT, Record
from noeva_dagster.steps.parse.layouts import LAYOUT

RAGGED = "ragged_row"
_DELIMITERS = ";,\t|"
_MAX_LINE = 10_000  # characters


def unassigned_fields(pipeline: Pipeline, letter: Record) -> set[str]:
    """Returns the fields whose values were only guessed from their places. Only a ragged row has any."""
    if letter["code"] != RAGGED:
        return set()
    note = pipeline.home.run_folder(pipeline.name, letter["run_id"]).note(letter["step"])
    return set(letter["values"]) - {TEXT, LAYOUT, *note.get("file_fields", ())}


def parts_of_line(letter: Record) -> list[str]:
    """Returns the cells of a ragged row, or its whole line if no delimiter gives as many as the reader found."""
    line = letter["values"][TEXT].replace("\r", " ").replace("\n", " ")
    count = read_json(letter["details"])["fields"]
    for delimiter in _DELIMITERS:
        cells = next(csv.reader([line[:_MAX_LINE]], delimiter=delimiter), [])
        if len(cells) == count:
            return cells
    return [line]
