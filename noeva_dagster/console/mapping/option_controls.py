"""The options of a layout that the mapping page offers, each as one text. None names a program, code or a place."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from noeva_dagster.console.editing.forms import typed_json
from noeva_dagster.formats.registry import READERS
from noeva_dagster.model.placeholders import as_text


class OptionControl(NamedTuple):
    label: str
    hint: str = ""  # what holds while it is empty, or an example
    choices: Mapping[str, str] = {}


FILE_OPTIONS = {
    "header": OptionControl("Header's line", "automatic"),
    "sheet": OptionControl("Sheet", "automatic"),
    "records": OptionControl("Path of the records"),
    "delimiter": OptionControl("Delimiter", "automatic"),
    "encoding": OptionControl("Encoding", "utf-8"),
    "format": OptionControl("Kind of file", choices={name: name for name in READERS}),
    "quoting": OptionControl(
        "Quotes in a value", 'are doubled, as ""', {"backslash": 'are written \\"', "none": "are plain text"}
    ),
    "continued": OptionControl("Fields that run on to the next line"),
    "fill_down": OptionControl("Fields that repeat the row above when empty"),
    "optional": OptionControl("Fields that a file may lack"),
    "last_line": OptionControl("Pattern of the last line"),
    "namespaces": OptionControl("XML namespaces, as JSON"),
    "ragged_rows": OptionControl(
        "A row of the wrong width", "is refused", {"reject_file": "refuses the file", "allow": "passes"}
    ),
    "emit": OptionControl(
        "A file that breaks part-way", "gives no rows", {"partial": "gives the rows before the break"}
    ),
}
LAYOUT_OPTIONS = {
    "description": OptionControl("A note on these files"),
    "match": OptionControl("Pattern of the files' names", "any name"),
}
FIELD_OPTIONS = {
    "format": OptionControl("Date format", "such as %d/%m/%Y"),
    "locale": OptionControl("Language of the months", "en"),
    "timezone": OptionControl("Time zone", "such as Europe/Rome"),
    "decimal_mark": OptionControl("Decimal mark", "any that is clear", {".": "point", ",": "comma"}),
    "thousands_mark": OptionControl(
        "Thousands mark", "none", {".": "point", ",": "comma", " ": "space", "'": "apostrophe"}
    ),
    "currency": OptionControl("Currency sign to drop", "such as €"),
    "debit_signed": OptionControl("Money out is written", "without a minus", {"true": "with a minus"}),
    "scale": OptionControl("Decimals", "2"),
    "separator": OptionControl("Between the items"),
    "default": OptionControl("If empty"),
    "one_of": OptionControl("Only these values", "one, two, three"),
    "min": OptionControl("At least"),
    "max": OptionControl("At most"),
    "max_length": OptionControl("Longest"),
    "pattern": OptionControl("Pattern that it must fit"),
    "not_pattern": OptionControl("Pattern that it must not fit"),
}
_LISTS = ("continued", "fill_down", "optional", "one_of")
_NUMBERS = ("header", "sheet", "scale", "max_length")
_MAPS = ("namespaces", "fill_down")
_BOOLEANS = {"header": ("true", "false"), "debit_signed": ("true",)}


def as_texts(written: Mapping[str, Any], offered: Collection[str]) -> dict[str, str]:
    """Returns the text of the control for each offered option that is written."""
    return {name: _text_of(value) for name, value in written.items() if name in offered}


def with_texts(old: Mapping[str, Any], texts: Mapping[str, str], offered: Collection[str]) -> dict[str, Any]:
    """Applies the controls' texts to the options. An empty text removes its option."""
    options = dict(old)
    for name in offered:
        text = texts.get(name, "")
        if text == _text_of(old.get(name)):  # what was not edited stays as it was written
            continue
        if text:
            options[name] = _value_of(name, text)
        else:
            del options[name]
    return options


def _text_of(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return "tab" if value == "\t" else as_text(value)


def _value_of(name: str, text: str) -> Any:
    if name in _MAPS and text.startswith("{"):
        return typed_json(text)
    if name in _LISTS:
        return [item.strip() for item in text.split(",")]
    if name in _NUMBERS and text.isdecimal():
        return int(text)
    if text in _BOOLEANS.get(name, ()):
        return text == "true"
    return text
