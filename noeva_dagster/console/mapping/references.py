"""Renaming fields inside one option. There is a function for each way in which an option can refer to fields."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from noeva_dagster.console.mapping.mapped_field import FROM_COLUMNS
from noeva_dagster.definition.rewriting import Was, plain
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.placeholders import PLACEHOLDER
from noeva_dagster.rules.formulas import with_fields_renamed
from noeva_dagster.rules.rule import IN_JSONLOGIC

Renames = Mapping[str, str]  # each old name, and its new one


def renamed_option(reference: Reference, written: Any, renames: Renames, table_renames: Renames) -> Any:
    """`table_renames` are those of the table that the step consults, if it has one."""
    if reference is Reference.TABLE_PAIRS:
        return _renamed_table_pairs(written, renames, table_renames)
    return _RENAMERS[reference](written, renames)


def renamed_values(written: Any, renames: Renames) -> Any:
    """Renames a name, the names in a list, or those among the values of a map."""
    if isinstance(written, dict):
        return {key: renamed_values(value, renames) for key, value in written.items()}
    if isinstance(written, list):
        return [renamed_values(item, renames) for item in written]
    return renames.get(written, written)


def renamed_rule(rule: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    renamed = dict(rule)
    for key, written in rule.items():
        is_formula = key in IN_JSONLOGIC
        rename: Callable[[Any, Renames], Any] = with_fields_renamed if is_formula else _renamed_logic
        if key in ("set", "transform"):
            results = {field: rename(result, renames) for field, result in written.items()}
            renamed[key] = _renamed_keys(results, renames)
        elif key != "name":
            renamed[key] = rename(written, renames)
    return renamed


def _renamed_logic(logic: Any, renames: Renames) -> Any:
    if isinstance(logic, list):
        return [_renamed_logic(item, renames) for item in logic]
    if not isinstance(logic, dict):
        return logic
    ((operator, arguments),) = logic.items()
    if operator == "var" and isinstance(arguments, list):
        name = renamed_values(arguments[:1], renames)
        default = _renamed_logic(arguments[1:], renames)
        return {operator: name + default}
    if operator in ("var", "missing", "missing_some"):
        return {operator: renamed_values(arguments, renames)}
    return {operator: _renamed_logic(arguments, renames)}


def _renamed_keys(written: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    return {renames.get(key, key): Was(key, value) for key, value in written.items()}


def _renamed_contract(written: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    contract = dict(written)
    for name, entry in written.items():
        if isinstance(entry, dict):
            references = {option: entry[option] for option in entry.keys() & FROM_COLUMNS}
            contract[name] = entry | renamed_values(references, renames)
    return _renamed_keys(contract, renames)


def _renamed_sort_keys(written: Any, renames: Renames) -> Any:
    descending = {f"-{old}": f"-{new}" for old, new in renames.items()}
    return renamed_values(written, {**renames, **descending})


def _renamed_placeholders(written: Any, renames: Renames) -> Any:
    def renamed(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        return "{{" + renames[name] + "}}" if name in renames else placeholder[0]

    if isinstance(written, list):
        return [_renamed_placeholders(item, renames) for item in written]
    return PLACEHOLDER.sub(renamed, written)


def _renamed_keeping_titles(written: Any, renames: Renames) -> Any:
    """A list becomes a map, since whoever receives these columns knows them by their old names."""
    fields_by_title = _as_map(written)
    renamed = renamed_values(fields_by_title, renames)
    return written if renamed == fields_by_title else renamed


def _renamed_totals(written: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    renamed = dict(written)
    for name, total in written.items():
        if isinstance(total, dict):  # one that is only a word, such as `count`, names no field
            renamed[name] = renamed_values(total, renames)
    return renamed


def _renamed_table_pairs(written: Any, renames: Renames, table_renames: Renames) -> Any:
    """A name alone stands for a field of both sides, and what is taken from the table keeps its name."""
    pairs = _as_map(written)
    renamed = _renamed_keys(renamed_values(pairs, table_renames), renames)
    return written if plain(renamed) == pairs else renamed


def _as_map(written: Any) -> Any:
    """Turns a name, or a list of names, into a map from each name to itself."""
    if isinstance(written, str):
        return {written: written}
    if isinstance(written, list):
        return {name: name for name in written}
    return written


_RENAMERS: dict[Reference, Callable[[Any, Renames], Any]] = {
    Reference.NAMES: renamed_values,
    Reference.SORT_KEYS: _renamed_sort_keys,
    Reference.PLACEHOLDERS: _renamed_placeholders,
    Reference.TITLES: _renamed_keeping_titles,
    Reference.CONTRACT: _renamed_contract,
    Reference.TOTALS: _renamed_totals,
}
