"""Renaming a field in each later step that uses it."""

from collections.abc import Callable, Mapping
from typing import Any

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.mapping.mapped_field import FROM_COLUMNS
from noeva_dagster.definition.rewriting import Was, plain
from noeva_dagster.engine.protocols import Pure, Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.placeholders import PLACEHOLDER
from noeva_dagster.model.records import step_of
from noeva_dagster.rules.formulas import with_fields_renamed
from noeva_dagster.rules.rule import IN_JSONLOGIC
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.merge.step import Merge

Names = Mapping[str, str]  # each old name, and its new one
Renamer = Callable[[Any, Names], Any]


def in_names(written: Any, names: Names) -> Any:
    """In a name, in a list of them, or among the values of a map."""
    if isinstance(written, dict):
        return {key: in_names(value, names) for key, value in written.items()}
    return [in_names(each, names) for each in written] if isinstance(written, list) else names.get(written, written)


def in_keys(written: Mapping[str, Any], names: Names) -> dict[str, Any]:
    return {names.get(key, key): Was(key, value) for key, value in written.items()}


def in_contract(written: Mapping[str, Any], names: Names) -> dict[str, Any]:
    def field(options: Any) -> Any:
        keys = options.keys() & FROM_COLUMNS if isinstance(options, dict) else ()
        return options | {key: in_names(options[key], names) for key in keys} if keys else options

    return in_keys({name: field(options) for name, options in written.items()}, names)


def _in_sort_keys(written: Any, names: Names) -> Any:
    return in_names(written, {**names, **{f"-{old}": f"-{new}" for old, new in names.items()}})


def _in_placeholders(written: Any, names: Names) -> Any:
    if isinstance(written, list):
        return [_in_placeholders(each, names) for each in written]
    return PLACEHOLDER.sub(lambda found: f"{{{{{names[found[1]]}}}}}" if found[1] in names else found[0], written)


def _keeping_titles(written: Any, names: Names) -> Any:
    """A list becomes a map, since whoever receives these columns knows them by their old names."""
    listed = [written] if isinstance(written, str) else written
    if isinstance(listed, list) and names.keys().isdisjoint(listed):
        return written
    return in_names({each: each for each in listed} if isinstance(listed, list) else listed, names)


def _in_logic(logic: Any, names: Names) -> Any:
    if isinstance(logic, list):
        return [_in_logic(each, names) for each in logic]
    if not isinstance(logic, dict):
        return logic
    ((operator, given),) = logic.items()
    if operator == "var" and isinstance(given, list):
        return {operator: [*in_names(given[:1], names), *_in_logic(given[1:], names)]}
    return {operator: (in_names if operator in ("var", "missing", "missing_some") else _in_logic)(given, names)}


def _in_rule(rule: Mapping[str, Any], names: Names) -> dict[str, Any]:
    def renamed(key: str, written: Any) -> Any:
        inside: Renamer = with_fields_renamed if key in IN_JSONLOGIC else _in_logic
        if key in ("set", "transform"):
            return in_keys({field: inside(each, names) for field, each in written.items()}, names)
        return written if key == "name" else inside(written, names)

    return {key: renamed(key, written) for key, written in rule.items()}


def _in_totals(written: Mapping[str, Any], names: Names) -> dict[str, Any]:
    """A total that is only a word, such as `count`, names no field."""
    renamed = dict(written)
    for name, total in written.items():
        if isinstance(total, dict):
            renamed[name] = in_names(total, names)
    return renamed


def _in_table_pairs(written: Any, names: Names, of_table: Names) -> Any:
    """A name alone stands for a field of both sides, and what is taken keeps its name."""
    listed = [written] if isinstance(written, str) else written
    pairs = {each: each for each in listed} if isinstance(listed, list) else listed
    renamed = in_keys(in_names(pairs, of_table), names)
    return written if plain(renamed) == pairs else renamed


_RENAMERS: dict[Reference, Renamer] = {
    Reference.NAMES: in_names,
    Reference.SORT_KEYS: _in_sort_keys,
    Reference.PLACEHOLDERS: _in_placeholders,
    Reference.TITLES: _keeping_titles,
    Reference.CONTRACT: in_contract,
    Reference.TOTALS: _in_totals,
}


class Renaming:
    def __init__(self, draft: Draft, given: Mapping[str, Names], last_run: RunFolder | None) -> None:
        """`given` has the steps that are changed already, with the names that change in their records."""
        self._draft, self._graph, self._last_run = draft, draft.written.graph, last_run
        self._given = dict(given)
        self.uses: list[str] = []  # the steps that were changed
        self.doubts: list[str] = []

    def apply(self) -> "Renaming":
        for name in (name for name in self._graph.in_order(self._graph.steps) if name not in self._given):
            inputs = {stream: self._given.get(step_of(stream), {}) for stream in self._graph.inputs(name)}
            names = {old: new for each in inputs.values() for old, new in each.items()}
            of_table = next((self._given.get(each, {}) for each in self._graph.named_inputs(name)), {})
            if names or of_table:
                self._refuse_if_unsafe(name, inputs, names)
                before = dict(self._draft.texts)
                self._given[name] = self._rename_in(name, names, of_table)
                self.uses += [name] * (before != self._draft.texts)
        return self

    def _rename_in(self, name: str, names: Names, of_table: Names) -> Names:
        """Gives the names that change in its own records."""
        step, written = self._graph.steps[name], self._draft.step(name)
        runs_users_code = isinstance(step, Pure) and step.runs_users_code
        if step.field_references is None or runs_users_code:
            self.doubts.append(f"`{name}` has code of its own, which may use the old name and is not changed.")
        changes: dict[str, Any] = {}
        for option, reference in (step.field_references or {}).items():
            if reference is Reference.RULES:
                self._rename_in_rules(name, names)
                continue
            default = type(step).model_fields[option].get_default(call_default_factory=True)
            old = written.get(option, default)
            if not old:
                continue
            if reference is Reference.TABLE_PAIRS:
                new = _in_table_pairs(old, names, of_table)
            else:
                new = _RENAMERS[reference](old, names)
            if plain(new) != old:
                changes[option] = new
        self._draft.change(name, changes)
        if step.fields_passed_on is None:
            return names
        passed_on = written.get(step.fields_passed_on, ())
        if isinstance(passed_on, str):
            passed_on = [passed_on]
        return {old: new for old, new in names.items() if old in passed_on}

    def _rename_in_rules(self, name: str, names: Names) -> None:
        rules = self._draft.rules(name)
        self._draft.change_rules(name, [Was(at, _in_rule(rule, names)) for at, rule in enumerate(rules)])

    def _refuse_if_unsafe(self, name: str, inputs: Mapping[str, Names], names: Names) -> None:
        step, written, why = self._graph.steps[name], self._draft.step(name), None
        if isinstance(step, Remembering) and self._last_run and names:
            is_sent_whole = written.get("missing") == "drop" and not any(self._graph.paths_of_new_files(name))
            why = None if is_sent_whole else "remembers earlier records, which have the old name"
        for old in names:
            why = step.why_name_is_fixed(old) or why
        for stream, own in inputs.items():
            if any(self._has(stream, old, step) for old in names.keys() - own.keys()):
                why = f"also gets a field of that name from `{stream}`"
        if why:
            raise NoevaError(f"`{next(iter(names))}` cannot be renamed here, since `{name}` {why}.")

    def _has(self, stream: str, field: str, reader: Step) -> bool:
        if self._last_run and self._last_run.has_records(stream):
            return field in self._last_run.scan(stream).collect_schema()
        return not isinstance(reader, Merge) or field in reader.key_fields
