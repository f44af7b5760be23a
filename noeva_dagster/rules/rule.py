"""A rule as a definition states it: in formulas, or in JSONLogic."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import Field

from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Options, Text, about
from noeva_dagster.model.records import HIDDEN
from noeva_dagster.rules.checks import check
from noeva_dagster.rules.formulas import logic_of, with_values
from noeva_dagster.rules.strict import strictly
from noeva_dagster.rules.values import exact

IN_JSONLOGIC = {"keep": "filter", "drop": "exclude", "set": "transform", "if": "when"}
_NO_LOGIC = {"name", "strict"}


class Rule(Options):
    """One of `keep`, `drop` and `set`, as [formulas](guides/shaping.md#formulas). `filter`, `exclude` and `transform`
    are the same in JSONLogic."""

    name: Text | None = None
    """By default `rule 1`, `rule 2` and so on."""
    keep: Any = None
    """Keeps a row when true."""
    drop: Any = None
    """Drops a row when true."""
    set_: dict[str, Any] | None = Field(None, validation_alias="set")
    """Field: its new value. All are worked out from the row as it was before this rule."""
    if_: Any = Field(None, validation_alias="if")
    """With `set`: only where this is true."""
    filter: Any = None
    """As `keep`, in JSONLogic."""
    exclude: Any = None
    """As `drop`, in JSONLogic."""
    transform: dict[str, Any] | None = None
    """As `set`, in JSONLogic."""
    when: Any = None
    """As `if`, in JSONLogic."""
    strict: bool = False
    """Makes JSONLogic compare as formulas always do, so that an empty value is never taken for 0."""

    def fill(self, option: str, written: Any, values: Mapping[str, object]) -> Any:
        if self.yaml_key(option) not in IN_JSONLOGIC:
            return super().fill(option, written, values)
        if isinstance(written, dict):
            return {name: with_values(formula, values) for name, formula in written.items()}
        return with_values(written, values)

    def check(self) -> None:
        self._check_keys()
        results = self._as_jsonlogic.get("transform", {})
        for name in results:
            if name in HIDDEN:
                raise OptionError(f"the field name `{name}` is reserved", "set" if self.set_ else "transform", name)
        conditions = [logic for key, logic in self._as_jsonlogic.items() if key != "transform"]
        try:
            check([*conditions, *results.values()])
        except OptionError as mistake:
            raise OptionError(f"rule `{self.name}`: {mistake}" if self.name else str(mistake)) from None

    def _check_keys(self) -> None:
        """A rule has one action, and at most one condition, which only `set` and `transform` take."""
        keys = [IN_JSONLOGIC.get(key, key) for key in map(self.yaml_key, self.model_fields_set - _NO_LOGIC)]
        actions = [key for key in keys if key != "when"]
        logic = self._as_jsonlogic
        sets_nothing = "transform" in logic and not logic["transform"]
        if len(actions) != 1 or keys.count("when") > 1 or sets_nothing:
            raise OptionError("give one of `keep`, `drop` and `set`, or of `filter`, `exclude` and `transform`")
        if "when" in keys and actions != ["transform"]:
            raise OptionError("goes with `set` or `transform`", "when" if "when" in self.model_fields_set else "if")

    @cached_property
    def _as_jsonlogic(self) -> dict[str, Any]:
        written = {self.yaml_key(name): getattr(self, name) for name in self.model_fields_set - _NO_LOGIC}
        return dict(exact(in_jsonlogic(written)))

    @cached_property
    def _logic(self) -> dict[str, Any]:
        """Holds the JSONLogic that is run. The parts that were written as formulas are strict."""
        from_formulas = {IN_JSONLOGIC.get(self.yaml_key(name)) for name in self.model_fields_set}
        logic = dict(self._as_jsonlogic)
        for key in logic:
            if not (self.strict or key in from_formulas):
                continue
            if key == "transform":
                logic[key] = {name: strictly(result) for name, result in logic[key].items()}
            else:
                logic[key] = strictly(logic[key])
        return logic

    @property
    def condition(self) -> Any:
        """Gives the logic that is true for the rows that the rule drops or transforms."""
        if "filter" in self._logic:
            return {"!": [self._logic["filter"]]}
        if "exclude" in self._logic:
            return self._logic["exclude"]
        return self._logic.get("when", True)

    @property
    def results(self) -> dict[str, Any]:
        """Gives the logic of each field that the rule sets."""
        return self._logic.get("transform") or {}


def in_jsonlogic(rule: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a rule as it is written, but with each formula parsed into JSONLogic."""

    def parsed(formula: Any, *path: str) -> Any:
        with about(*path):
            return logic_of(formula)

    logic = {}
    for key, written in rule.items():
        if key == "set" and isinstance(written, dict):
            logic["transform"] = {name: parsed(formula, key, name) for name, formula in written.items()}
        elif key in IN_JSONLOGIC:
            logic[IN_JSONLOGIC[key]] = parsed(written, key)
        else:
            logic[key] = written
    return logic
