"""The mapping page's form: how one sender's files are read."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

from noeva_dagster.console.mapping.mapped_field import (
    ADDING_FIELDS,
    FROM_COLUMNS,
    MappedField,
    options_of,
    source_of,
    source_text,
)
from noeva_dagster.console.mapping.option_controls import FILE_OPTIONS, LAYOUT_OPTIONS, as_texts
from noeva_dagster.formats.options import Source
from noeva_dagster.formats.registry import READERS
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.placeholders import as_text

WrittenLayout = dict[str, Any]  # as YAML has it: `parse`, and `fields` unless no contract goes with it
SKIPS = {
    "start": "lines that start with",
    "line": "lines that fit the pattern",
    "column": "rows whose column fits the pattern",
    "table": "another table, whose header fits the pattern",
}


class SkipForm(BaseModel):
    """Holds the controls for one item of the option `skip`."""

    how: Literal[*SKIPS] = "start"  # type: ignore[valid-type]
    column: str = ""
    text: str = ""
    was: int | None = None  # its position in the definition

    @classmethod
    def of(cls, position: int, rule: Mapping[str, Any], sources: Mapping[str, Source]) -> "SkipForm":
        if "column" in rule:
            column = source_text(sources.get(rule["column"], rule["column"]))
            return cls(how="column", column=column, text=as_text(rule["matches"]), was=position)
        ((how, pattern),) = rule.items()
        # A pattern that is only `^` and escaped text is shown as that text.
        unescaped = re.sub(r"\\(.)", r"\1", as_text(pattern)[1:])
        as_start = cls(how="start", text=unescaped, was=position)
        if unescaped and as_start.written({}) == rule:
            return as_start
        return cls(how=how, text=as_text(pattern), was=position)

    def written(self, sources: Mapping[str, Source]) -> dict[str, Any]:
        if not self.text or (self.how == "column" and not self.column):
            raise OptionError("Say which lines to skip, or remove that entry.")
        if self.how == "start":
            return {"line": "^" + pl.escape_regex(self.text)}
        if self.how == "column":
            source = source_of(self.column)
            field = next((name for name in sources if sources[name] == source), source)
            return {"column": field, "matches": self.text}
        return {self.how: self.text}


class FormulaForm(BaseModel):
    """Holds the controls for one entry of the layout's `set`."""

    field: str = ""
    text: str = ""

    @classmethod
    def of(cls, field: str, written: Any) -> "FormulaForm":
        return cls(field=field, text="null" if written is None else as_text(written))


class LayoutForm(BaseModel):
    seen: str = ""  # the digest of the saved files when the page was opened
    sample: str = ""  # the id of the sample
    name: str = ""  # of a new layout
    options: dict[str, str] = {}
    fields: list[MappedField] = []
    skip: list[SkipForm] = []
    formulas: list[FormulaForm] = []

    @classmethod
    def of(cls, layout: WrittenLayout) -> "LayoutForm":
        parse = layout["parse"]
        contract = layout.get("fields", {})
        sources = sources_of(layout)
        # A column that only serves another field, as a debit does, is shown with that field.
        serving = {options_of(entry).get(option) for entry in contract.values() for option in FROM_COLUMNS}
        hidden = (sources.keys() & serving) - contract.keys()
        names = dict.fromkeys([*sources, *_added_fields(parse), *contract])
        return cls(
            options=as_texts(parse, FILE_OPTIONS) | as_texts(layout, LAYOUT_OPTIONS),
            fields=[MappedField.of(name, contract.get(name), parse, sources) for name in names if name not in hidden],
            skip=[SkipForm.of(position, rule, sources) for position, rule in enumerate(parse.get("skip", ()))],
            formulas=[FormulaForm.of(name, written) for name, written in layout.get("set", {}).items()],
        )

    @property
    def offered(self) -> list[str]:
        """Returns the options that its kind of file has."""
        reader = READERS.get(self.options.get("format", ""))
        of_format = reader.options.model_fields if reader else {}
        return [name for name in FILE_OPTIONS if name == "format" or name in of_format]

    @property
    def renames(self) -> dict[str, str]:
        return {field.was: field.name for field in self.fields if field.was not in ("", field.name)}

    def check(self) -> None:
        names = [field.name for field in self.fields]
        if "" in names or len(set(names)) < len(names):
            raise OptionError("Give each field a name of its own.")
        for field in self.fields:
            if not field.origin_text:
                raise OptionError(f"Say where `{field.name}` comes from, or remove that field.")
            if field.origin == "debit" and not field.is_number:
                raise OptionError(f"`{field.name}` comes from two columns, so it must be an amount.")
        self._check_formulas()

    def _check_formulas(self) -> None:
        if not all(formula.field and formula.text for formula in self.formulas):
            raise OptionError("Give each formula its field and its text, or remove it.")
        if len({formula.field for formula in self.formulas}) < len(self.formulas):
            raise OptionError("Give each field one formula at most.")


def sources_of(layout: WrittenLayout) -> dict[str, Source]:
    """Returns the column from which each field is read."""
    parse = layout["parse"]
    columns = parse.get("columns")
    if isinstance(columns, dict):
        return {as_text(name): source for name, source in columns.items()}
    if not columns:
        return {name: name for name in _implied_columns(layout)}
    names = [as_text(name) for name in columns]
    if parse.get("header") is False:
        return {name: position for position, name in enumerate(names, 1)}
    return {name: name for name in names}


def _implied_columns(layout: WrittenLayout) -> list[str]:
    """Without `columns`, each field of the contract is read from the column of its name."""
    parse = layout["parse"]
    without_column = {*Pattern(layout.get("match", ""), "`match`").names, *_added_fields(parse)}
    reader = READERS.get(parse.get("format", ""))
    if reader and reader.contract:  # the format names its fields itself
        return []
    names = []
    for name, entry in layout.get("fields", {}).items():
        options = options_of(entry)
        names += [options.get("debit", name), options.get("credit"), options.get("sign")]
    return [name for name in names if name and name not in without_column]


def _added_fields(parse: Mapping[str, Any]) -> list[str]:
    return [name for option in ADDING_FIELDS for name in parse.get(option, ())]
