"""Turning the mapping page's form back into a layout. What was not edited keeps its form, place and comments."""

from collections.abc import Mapping, Sequence
from typing import Any

from noeva_dagster.console.mapping.layout_form import FormulaForm, LayoutForm, WrittenLayout, sources_of
from noeva_dagster.console.mapping.mapped_field import ADDING_FIELDS, source_of
from noeva_dagster.console.mapping.option_controls import FILE_OPTIONS, LAYOUT_OPTIONS, with_texts
from noeva_dagster.console.mapping.references import renamed_rule, renamed_values
from noeva_dagster.definition.rewriting import Was
from noeva_dagster.formats.options import Source
from noeva_dagster.inspection.table import field_names

_NAMING_FIELDS = ("continued", "fill_down", "optional")  # the options of `parse` whose values are names of fields


def written_layout(form: LayoutForm, old: WrittenLayout) -> WrittenLayout:
    """Returns the data that takes the place of `old`, in the form that `rewritten` takes."""
    form.check()
    return _LayoutWriter(form, old).layout()


class _LayoutWriter:
    def __init__(self, form: LayoutForm, old: WrittenLayout) -> None:
        self._form = form
        self._old = old
        self._old_sources = sources_of(old)
        self._sources = {field.name: source_of(field.column) for field in form.fields if field.origin == "columns"}

    def layout(self) -> WrittenLayout:
        contract = self._contract()  # first, since it may need more columns
        old_options = {name: value for name, value in self._old.items() if name in (*LAYOUT_OPTIONS, "sources")}
        layout = with_texts(old_options, self._form.options, LAYOUT_OPTIONS)
        layout["parse"] = self._parse_options()
        if contract:
            layout["fields"] = contract
        if self._form.formulas:
            layout |= renamed_rule({"set": self._formulas()}, self._form.renames)
        return {key: layout[key] for key in [*self._old, *layout] if key in layout}

    def _formulas(self) -> dict[str, Any]:
        old_formulas = self._old.get("set", {})
        formulas = {}
        for formula in self._form.formulas:
            old = old_formulas.get(formula.field)
            is_unchanged = FormulaForm.of(formula.field, old) == formula
            formulas[formula.field] = old if is_unchanged else formula.text
        return formulas

    def _contract(self) -> dict[str, Any]:
        old_contract = self._old.get("fields", {})
        contract = {}
        for field in self._form.fields:
            if field.type:
                contract[field.name] = field.written(old_contract.get(field.was), self._field_of)
        return self._in_old_order(contract, old_contract)

    def _field_of(self, column: str) -> str:
        """Returns the field that holds this column, and adds one if there is none."""
        source = source_of(column)
        for name, its_source in self._sources.items():
            if its_source == source:
                return name
        taken = [field.name for field in self._form.fields] + list(self._sources)
        old_names = [name for name, old in self._old_sources.items() if old == source and name not in taken]
        name = old_names[0] if old_names else field_names([*taken, column])[-1]
        self._sources[name] = source
        return name

    def _parse_options(self) -> dict[str, Any]:
        form = self._form
        old_parse = self._old["parse"]
        of_other_formats = FILE_OPTIONS.keys() - form.offered
        edited = with_texts(old_parse, form.options, form.offered)
        parse = {option: value for option, value in edited.items() if option not in of_other_formats}
        for option in parse.keys() & _NAMING_FIELDS:
            parse[option] = renamed_values(parse[option], form.renames)
        parse["columns"] = self._columns(is_positional=parse.get("header") is False)
        for option in ADDING_FIELDS:
            added = {field.name: field.origin_text for field in form.fields if field.origin == option}
            parse[option] = self._in_old_order(added, old_parse.get(option, {}))
        if form.renames or form.skip != LayoutForm.of(self._old).skip:
            parse["skip"] = [Was(rule.was, rule.written(self._sources)) for rule in form.skip]
        return {option: value for option, value in parse.items() if value not in ({}, [])}

    def _columns(self, is_positional: bool) -> dict[str, Was] | list[Was]:
        """Returns the option `columns` in the form that it had, for as long as that form can say it."""
        as_map = self._in_old_order(self._sources, self._old_sources)
        sources = [self._sources[name] for name in as_map]
        sources_of_a_list: Sequence[Source] = range(1, len(as_map) + 1) if is_positional else list(as_map)
        old_columns = self._old["parse"].get("columns")
        if isinstance(old_columns, dict) or sources != list(sources_of_a_list):
            return as_map
        was_implied = old_columns is None and "fields" in self._old
        if was_implied and not is_positional and as_map.keys() <= self._old_sources.keys():
            return []
        return [Was(entry.key, name) for name, entry in as_map.items()]

    def _in_old_order(self, new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Was]:
        """Sorts a map by field as `old` was, with new fields last. Each entry's old key leads to its comments."""
        old_names = {name: name for name in new} | {field.name: field.was for field in self._form.fields}
        positions = {name: position for position, name in enumerate(old)}
        ordered = sorted(new, key=lambda name: positions.get(old_names[name], len(old)))
        return {name: Was(old_names[name] or None, new[name]) for name in ordered}
