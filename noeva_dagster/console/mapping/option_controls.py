"""The options of a layout that the mapping page offers, each as one text. None names a program, code or a place."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from noeva_dagster.console.rules.choices import from_json
from noeva_dagster.formats.registry import READERS
from noeva_dagster.model.placeholders import as_text


class Option(NamedTuple):
    label: str
    hint: str = ""  # what holds while it is empty, or an example
    choices: Mapping[str, str] = {}


OF_FILES = {
    "header": Option("Header's line", "automatic"),
    "sheet": Option("Sheet", "automatic"),
    "records": Option("Path of the records"),
    "delimiter": Option("Delimiter", "automatic"),
    "encoding": Option("Encoding", "utf-8"),
    "format": Option("Kind of file", choices={name: name for name in READERS}),
    "quoting": Option(
        "Quotes in a value", 'are doubled, as ""', {"backslash": 'are written \\"', "none": "are plain text"}
    ),
    "continued": Option("Fields that run on to the next line"),
    "fill_down": Option("Fields that repeat the row above when empty"),
    "optional": Option("Fields that a file may lack"),
    "last_line": Option("Pattern of the last line"),
    "namespaces": Option("XML namespaces, as JSON"),
    "ragged_rows": Option(
        "A row of the wrong width", "is refused", {"reject_file": "refuses the file", "allow": "passes"}
    ),
    "emit": Option("A file that breaks part-way", "gives no rows", {"partial": "gives the rows before the break"}),
}
OF_LAYOUTS = {
    "description": Option("A note on these files"),
    "match": Option("Pattern of the files' names", "any name"),
}
OF_FIELDS = {
    "format": Option("Date format", "such as %d/%m/%Y"),
    "locale": Option("Language of the months", "en"),
    "timezone": Option("Time zone", "such as Europe/Rome"),
    "decimal_mark": Option("Decimal mark", "any that is clear", {".": "point", ",": "comma"}),
    "thousands_mark": Option("Thousands mark", "none", {".": "point", ",": "comma", " ": "space", "'": "apostrophe"}),
    "currency": Option("Currency sign to drop", "such as €"),
    "debit_signed": Option("Money out is written", "without a minus", {"true": "with a minus"}),
    "scale": Option("Decimals", "2"),
    "separator": Option("Between the items"),
    "default": Option("If empty"),
    "one_of": Option("Only these values", "one, two, three"),
    "min": Option("At least"),
    "max": Option("At most"),
    "max_length": Option("Longest"),
    "pattern": Option("Pattern that it must fit"),
}
_LISTS = ("continued", "fill_down", "optional", "one_of")
_NUMBERS = ("header", "sheet", "scale", "max_length")
_WORDS = {("header", "false"): False, ("header", "true"): True, ("debit_signed", "true"): True}


def as_texts(written: Mapping[str, Any], offered: Collection[str]) -> dict[str, str]:
    return {name: _text(value) for name, value in written.items() if name in offered}


def with_texts(old: Mapping[str, Any], texts: Mapping[str, str], offered: Collection[str]) -> dict[str, Any]:
    """What was not edited stays as it was written."""
    edited = {name: texts.get(name, "") for name in offered if texts.get(name, "") != _text(old.get(name))}
    every = {**old, **{name: _value(name, text) for name, text in edited.items()}}
    return {name: value for name, value in every.items() if edited.get(name) != ""}


def _text(value: Any) -> str:
    return ", ".join(map(as_text, value)) if isinstance(value, list) else "tab" if value == "\t" else as_text(value)


def _value(name: str, text: str) -> Any:
    if name in ("namespaces", "fill_down") and text.startswith("{"):
        return from_json(text)
    if name in _LISTS:
        return [item.strip() for item in text.split(",")]
    return int(text) if name in _NUMBERS and text.isdecimal() else _WORDS.get((name, text), text)
