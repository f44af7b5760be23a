"""A rule as the builder draws it, and as it is written back."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from noeva_dagster.console.editing.forms import typed_json
from noeva_dagster.console.rules.choices import FORMULA, NEW_FIELD, FieldTypes
from noeva_dagster.console.rules.drawn_change import DrawnChange
from noeva_dagster.console.rules.drawn_condition import DrawnCondition
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import as_text, names_in
from noeva_dagster.rules.formula_text import in_formulas
from noeva_dagster.rules.rule import IN_JSONLOGIC, in_jsonlogic
from noeva_dagster.rules.strict import strictly

_KINDS = {"exclude": "drop the records where", "filter": "keep only the records where", "transform": "where"}
_FORMULA_CONDITIONS = ("keep", "drop", "if")
_LOGIC_CONDITIONS = ("filter", "exclude", "when")


class DrawnRule(BaseModel):
    name: str = ""
    kind: Literal["filter", "exclude", "transform"] = "exclude"
    when: DrawnCondition = DrawnCondition(kind="and")
    changes: list[DrawnChange] = []
    written: str = ""  # the rule as the definition has it, in JSON
    was: int | None = None  # its position there

    @classmethod
    def of(
        cls, written: Mapping[str, Any], types: FieldTypes, fields: Collection[str] = (), position: int = 0
    ) -> "DrawnRule":
        """`fields` are those that the records have when they reach the rule."""
        rule = in_jsonlogic(written)
        kind = next(key for key in _KINDS if key in rule)
        return cls(
            name=as_text(rule.get("name")),
            kind=kind,  # type: ignore[arg-type]
            when=_drawn_condition(written, types),
            changes=_drawn_changes(written, types, fields),
            written=json_text(written),
            was=position,
        )

    def rule(self, types: FieldTypes) -> dict[str, Any]:
        """Returns the rule for the definition: in formulas, unless it was in JSONLogic or has no such form."""
        rule = self._as_jsonlogic(types)
        old = typed_json(self.written) if self.written else {}
        old_logic = in_jsonlogic(old)
        rule = {key: rule[key] for key in [*old_logic, *rule] if key in rule}  # in the old order
        if json_text(_logic_alone(rule)) == json_text(_logic_alone(old_logic)):
            return _with_name(old, self.name)
        was_in_jsonlogic = bool(_logic_alone(old))
        formulas = None if was_in_jsonlogic else in_formulas(rule)
        if formulas is not None:
            return self._with_typed_formulas(formulas, types)
        if _compares(rule):
            rule["strict"] = True  # "is below 10" must mean the same however the rule is saved
        return rule

    def _as_jsonlogic(self, types: FieldTypes) -> dict[str, Any]:
        rule: dict[str, Any] = {"name": self.name} if self.name else {}
        if self.kind != "transform":
            rule[self.kind] = self.when.logic(types)
            return rule
        rule["transform"] = {change.target: change.logic(types) for change in self.changes}
        if not self.changes or len(rule["transform"]) != len(self.changes):
            raise OptionError("change at least one field, and each field once")
        if self.when.items:
            rule["when"] = self.when.logic(types)
        return rule

    def _with_typed_formulas(self, formulas: Mapping[str, Any], types: FieldTypes) -> dict[str, Any]:
        """Puts back the formulas as they were typed, in place of those that were made from their logic."""
        rule = dict(formulas)
        if "set" in rule:
            rule["set"] = {change.target: change.formula(types) for change in self.changes}
        for key in rule.keys() & _FORMULA_CONDITIONS:
            rule[key] = self.when.formula(types)
        return rule

    @property
    def fields(self) -> list[str]:
        return [*self.when.fields, *(change.field for change in self.changes)]

    @property
    def in_words(self) -> str:
        parts = []
        if self.kind == "transform" and self.changes:
            parts.append("; ".join(change.in_words for change in self.changes))
        if self.when.items:
            parts.append(f"{_KINDS[self.kind]} {self.when.in_words}")
        words = ", ".join(parts)
        return f"“{self.name}” ({words})" if self.name else f"“{words}”"


def _drawn_condition(written: Mapping[str, Any], types: FieldTypes) -> DrawnCondition:
    """Returns a group, since the page draws the whole condition as one."""
    for key in _FORMULA_CONDITIONS:
        formula = as_text(written.get(key))
        if names_in(formula):  # as logic, a bare param could not be told from one in quotes
            return DrawnCondition(kind="and", items=[DrawnCondition(kind="formula", value=formula)])
    rule = in_jsonlogic(written)
    key = next((key for key in _LOGIC_CONDITIONS if key in rule), "")
    if not key:
        return DrawnCondition(kind="and")
    condition = DrawnCondition.of(rule[key], types)
    return condition if condition.items else DrawnCondition(kind="and", items=[condition])


def _drawn_changes(written: Mapping[str, Any], types: FieldTypes, fields: Collection[str]) -> list[DrawnChange]:
    changes = []
    for field, logic in in_jsonlogic(written).get("transform", {}).items():
        change = DrawnChange.of(field, logic, types)
        formula = as_text(written.get("set", {}).get(field))
        if names_in(formula):  # it has a param
            change.how = FORMULA
            change.value = formula
        if field not in fields:
            change.field = NEW_FIELD
            change.new_field = field
        changes.append(change)
    return changes


def _logic_alone(rule: Mapping[str, Any]) -> dict[str, Any]:
    return {key: logic for key, logic in rule.items() if key in IN_JSONLOGIC.values()}


def _with_name(rule: Mapping[str, Any], name: str) -> dict[str, Any]:
    if name == as_text(rule.get("name")):
        return dict(rule)
    if name:
        return {**rule, "name": name}
    return {key: written for key, written in rule.items() if key != "name"}


def _compares(rule: Mapping[str, Any]) -> bool:
    """Says whether `strict` makes a difference to this rule in JSONLogic."""
    logic = [rule.get("filter"), rule.get("exclude"), rule.get("when"), *rule.get("transform", {}).values()]
    return bool(strictly(logic) != logic)
