"""Renaming a field in each later step that uses it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.mapping.mapped_fields import FROM_COLUMNS
from noeva_dagster.definition.rewriting import Was, plain
from noeva_dagster.engine.protocols import Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.placeholders import PLACEHOLDER
from noeva_dagster.model.records import step_of
from noeva_dagster.rules.formulas import with_fields_renamed
from noeva_dagster.rules.rule import IN_JSONLOGIC
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.merge.step import Merge

Names = Mapping[str, str]  # each old name, and its new one
Renamer = Callable[[Any, Names], Any]
_CHANNELS = ("google", "meta")
_BY_NAME = {"currency", "statement", "status"}  # in a proof, no option says where these are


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


# By action, the options that name a field of its input.
_OPTIONS: dict[str, dict[str, Renamer]] = {
    "validate": {"fields": in_contract},
    "sort": {"by": _in_sort_keys},
    "merge": {"merge_key": in_names},
    "accumulate": dict.fromkeys(("same", "running"), in_names),
    "reconcile": dict.fromkeys(("running", "amount", "opening", "closing", "account", "date"), in_names),
    "aggregate": {"by": in_names},
    "serialize": {"columns": _keeping_titles, "group_by": in_names, "file_name": _in_placeholders},
    "load": {"columns": _keeping_titles},
    "process": dict.fromkeys(("record_args", "input", "output_name"), _in_placeholders),
    "rules": {},
    "lookup": {},
    "write": {},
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
        if step.action not in _OPTIONS or written.get("model"):
            self.doubts.append(f"`{name}` has code of its own, which may use the old name and is not changed.")
        changes: dict[str, Any] = {}
        for option, renamer in _OPTIONS.get(step.action, {}).items():
            old = written.get(option, type(step).model_fields[option].get_default(call_default_factory=True))
            changes |= {option: new} if old and plain(new := renamer(old, names)) != old else {}
        if step.action == "rules":
            self._draft.change_rules(
                name, [Was(at, _in_rule(r, names)) for at, r in enumerate(self._draft.rules(name))]
            )
        elif step.action == "aggregate" and "fields" in written:
            totals = written["fields"].items()
            changes["fields"] = {key: in_names(each, names) if isinstance(each, dict) else each for key, each in totals}
        elif step.action == "lookup":
            changes = dict(_in_lookup(written, names, of_table))
        self._draft.change(name, changes)
        if step.action in ("validate", "aggregate", "serialize"):
            kept = written.get({"validate": "fields", "aggregate": "by", "serialize": "group_by"}[step.action], ())
            return {old: new for old, new in names.items() if old in ([kept] if isinstance(kept, str) else kept)}
        return names

    def _refuse_if_unsafe(self, name: str, inputs: Mapping[str, Names], names: Names) -> None:
        step, written, why = self._graph.steps[name], self._draft.step(name), None
        if isinstance(step, Remembering) and self._last_run and names:
            is_sent_whole = written.get("missing") == "drop" and not any(self._graph.paths_of_new_files(name))
            why = None if is_sent_whole else "remembers earlier records, which have the old name"
        if "columns" not in written and (step.action == "load" or written.get("format", "").startswith(_CHANNELS)):
            why = "delivers each field under its own name, which the receiver knows"
        if step.action in ("reconcile", "accumulate") and names.keys() & _BY_NAME:
            why = "knows the field by this name"
        for stream, own in inputs.items():
            if any(self._has(stream, old, step) for old in names.keys() - own.keys()):
                why = f"also gets a field of that name from `{stream}`"
        if why:
            raise NoevaError(f"`{next(iter(names))}` cannot be renamed here, since `{name}` {why}.")

    def _has(self, stream: str, field: str, reader: Step) -> bool:
        if self._last_run and self._last_run.has_records(stream):
            return field in self._last_run.scan(stream).collect_schema()
        return not isinstance(reader, Merge) or field in reader.key_fields


def _in_lookup(written: Mapping[str, Any], names: Names, of_table: Names) -> Iterator[tuple[str, Any]]:
    """A name alone stands for a field of both sides, and what is taken keeps its name."""
    for option in ("match", "take"):
        listed = [given] if isinstance(given := written[option], str) else given
        old = {each: each for each in listed} if isinstance(listed, list) else listed
        if plain(new := in_keys(in_names(old, of_table), names)) != old:
            yield option, new
