"""How one sender's files are read, as the mapping page's form and as the options of a definition."""

import re
from collections.abc import Iterator, Mapping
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
from noeva_dagster.console.mapping.option_controls import OF_FILES, OF_LAYOUTS, as_texts, with_texts
from noeva_dagster.console.mapping.renaming import in_names
from noeva_dagster.definition.rewriting import Was
from noeva_dagster.formats.options import Source
from noeva_dagster.formats.registry import READERS
from noeva_dagster.inspection.table import field_names
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.placeholders import as_text

Written = dict[str, Any]  # a layout: `parse`, and `fields` unless no contract goes with it
SKIPS = {
    "start": "lines that start with",
    "line": "lines that fit the pattern",
    "column": "rows whose column fits the pattern",
    "table": "another table, whose header fits the pattern",
}


class SkipRule(BaseModel):
    how: Literal[*SKIPS] = "start"  # type: ignore[valid-type]
    column: str = ""
    text: str = ""
    was: int | None = None

    @classmethod
    def of(cls, at: int, rule: Mapping[str, Any], sources: Mapping[str, Source]) -> "SkipRule":
        if "column" in rule:
            column = source_text(sources.get(rule["column"], rule["column"]))
            return cls(how="column", column=column, text=as_text(rule["matches"]), was=at)
        ((how, pattern),) = rule.items()
        start = cls(text=re.sub(r"\\(.)", r"\1", as_text(pattern)[1:]), was=at)
        return start if start.text and start.written({}) == rule else cls(how=how, text=as_text(pattern), was=at)

    def written(self, columns: Mapping[str, Source]) -> dict[str, Any]:
        if not self.text or (self.how == "column" and not self.column):
            raise OptionError("Say which lines to skip, or remove that entry.")
        if self.how != "column":
            return {"line": "^" + pl.escape_regex(self.text)} if self.how == "start" else {self.how: self.text}
        source = source_of(self.column)
        return {"column": next((name for name in columns if columns[name] == source), source), "matches": self.text}


class LayoutForm(BaseModel):
    seen: str = ""
    sample: str = ""
    name: str = ""  # of a new layout
    options: dict[str, str] = {}
    fields: list[MappedField] = []
    skip: list[SkipRule] = []

    @classmethod
    def of(cls, layout: Written) -> "LayoutForm":
        """A column that only serves another field, as a debit does, is shown with that field."""
        parse, contract, sources = layout["parse"], layout.get("fields", {}), sources_of(layout)
        serving = {options_of(each).get(key) for each in contract.values() for key in FROM_COLUMNS}
        names = {**sources, **{name: None for key in ADDING_FIELDS for name in parse.get(key, ())}, **contract}
        return cls(
            options=as_texts(parse, OF_FILES) | as_texts(layout, OF_LAYOUTS),
            fields=[
                MappedField.of(name, contract.get(name), parse, sources)
                for name in names
                if name in contract or name not in serving & sources.keys()
            ],
            skip=[SkipRule.of(at, rule, sources) for at, rule in enumerate(parse.get("skip", ()))],
        )

    @property
    def offered(self) -> list[str]:
        """The options that its kind of file has."""
        reader = READERS.get(self.options.get("format", ""))
        return [name for name in OF_FILES if name == "format" or (reader and name in reader.options.model_fields)]

    @property
    def renames(self) -> dict[str, str]:
        return {field.was: field.name for field in self.fields if field.was not in ("", field.name)}

    def written(self, old: Written) -> Written:
        self._check()
        sources = sources_of(old)
        columns = {field.name: source_of(field.column) for field in self.fields if field.origin == "columns"}

        def field_of(column: str) -> str:
            if (source := source_of(column)) not in columns.values():
                taken = [field.name for field in self.fields] + list(columns)
                former = (name for name in sources if sources[name] == source and name not in taken)
                columns[next(former, None) or field_names([*taken, column])[-1]] = source
            return next(name for name in columns if columns[name] == source)

        typed = (field for field in self.fields if field.type)
        contract = {field.name: field.written(old.get("fields", {}).get(field.was), field_of) for field in typed}
        parse = with_texts(old["parse"], self.options, self.offered)
        parse = {key: value for key, value in parse.items() if key in self.offered or key not in OF_FILES}
        parse |= {
            key: in_names(parse[key], self.renames) for key in parse.keys() & {"continued", "fill_down", "optional"}
        }
        parse["columns"] = self._columns(columns, old, is_positional=parse.get("header") is False)
        for key in ADDING_FIELDS:
            added = {field.name: field.given for field in self.fields if field.origin == key}
            parse[key] = self._in_order(added, old["parse"].get(key, {}))
        if self.skip != LayoutForm.of(old).skip or self.renames:
            parse["skip"] = [Was(rule.was, rule.written(columns)) for rule in self.skip]
        parts = {"parse": {key: value for key, value in parse.items() if value not in ({}, [])}}
        parts |= {"fields": self._in_order(contract, old.get("fields", {}))} if contract else {}
        others = with_texts({key: old[key] for key in old.keys() & OF_LAYOUTS}, self.options, OF_LAYOUTS)
        return {key: value for key, value in (old | others | parts).items() if key in (*others, *parts)}

    def _check(self) -> None:
        names = [field.name for field in self.fields]
        if "" in names or len(set(names)) < len(names):
            raise OptionError("Give each field a name of its own.")
        for field in self.fields:
            if not field.given:
                raise OptionError(f"Say where `{field.name}` comes from, or remove that field.")
            if field.origin == "debit" and not field.is_number:
                raise OptionError(f"`{field.name}` comes from two columns, so it must be an amount.")

    def _in_order(self, new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
        """As they stood, and each with its comments."""
        was = {name: name for name in new} | {field.name: field.was for field in self.fields}
        places = {name: at for at, name in enumerate(old)}
        ordered = sorted(new, key=lambda name: places.get(was[name], len(old)))
        return {name: Was(was[name] or None, new[name]) for name in ordered}

    def _columns(self, columns: dict[str, Source], old: Written, is_positional: bool) -> Any:
        """In the form in which they were written, while that can say it."""
        ordered, written = self._in_order(columns, sources_of(old)), old["parse"].get("columns")
        is_list = all(columns[name] == (at if is_positional else name) for at, name in enumerate(ordered, 1))
        if isinstance(written, dict) or not is_list:
            return ordered
        if written is None and not is_positional and columns.keys() <= {*sources_of(old)} and "fields" in old:
            return []
        return [Was(ordered[name].key, name) for name in ordered]

    def changes_from(self, old: "LayoutForm") -> Iterator[str]:
        for name, option in (OF_FILES | OF_LAYOUTS).items():
            if (text := self.options.get(name, "")) != old.options.get(name, ""):
                yield f"{option.label}: {option.choices.get(text, text) or option.hint or 'none'}."
        before = {field.was: field for field in old.fields}
        for field in self.fields:
            if (was := before.pop(field.was, None)) is None:
                yield f"Adds `{field.name}`, from {field.origin_in_words}: {field.type_in_words}."
                continue
            if field.name != was.name:
                yield f"Renames `{was.name}` to `{field.name}`."
            if (field.origin_in_words, field.given, field.sign) != (was.origin_in_words, was.given, was.sign):
                yield from [f"`{field.name}` now comes from {field.origin_in_words}."] * (field.origin != "elsewhere")
            if field.type_in_words != was.type_in_words:
                yield f"`{field.name}` is now: {field.type_in_words}."
        yield from (f"Removes `{name}`." for name in before)
        yield from (f"Skips {SKIPS[rule.how]} “{rule.text}”." for rule in self.skip if rule not in old.skip)
        yield from (f"No longer skips {SKIPS[rule.how]} “{rule.text}”." for rule in old.skip if rule not in self.skip)


def sources_of(layout: Written) -> dict[str, Source]:
    """Without `columns`, each field is read from the column of its name."""
    parse, columns = layout["parse"], layout["parse"].get("columns")
    if isinstance(columns, dict):
        return {as_text(name): source for name, source in columns.items()}
    if columns:
        is_positional = parse.get("header") is False
        return {as_text(name): at if is_positional else as_text(name) for at, name in enumerate(columns, 1)}
    reader = READERS.get(parse.get("format", ""))
    added = {
        *Pattern(layout.get("match", ""), "`match`").names,
        *(name for key in ADDING_FIELDS for name in parse.get(key, ())),
    }
    read = (
        each
        for name, options in ((name, options_of(each)) for name, each in layout.get("fields", {}).items())
        for each in (options.get("debit", name), options.get("credit"), options.get("sign"))
    )
    return {} if reader and reader.contract else {name: name for name in read if name and name not in added}
