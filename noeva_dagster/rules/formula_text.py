"""JSONLogic written as a formula, for people to read."""

from collections.abc import Mapping
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

from noeva_dagster.model.documents import Numeral, json_text
from noeva_dagster.rules.evaluation import is_spread, operation
from noeva_dagster.rules.formulas import CALLS, COMPARISONS, field_text, quoted
from noeva_dagster.rules.rule import IN_JSONLOGIC


class _Binding(IntEnum):
    """Says how tightly an operator binds. An operand that binds less tightly than its operator needs brackets."""

    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    SUM = 5
    PRODUCT = 6
    MINUS = 7
    VALUE = 8


class _Formula(NamedTuple):
    text: str
    binding: _Binding = _Binding.VALUE


_INFIX = {
    "or": _Binding.OR,
    "and": _Binding.AND,
    **dict.fromkeys((*COMPARISONS, "in"), _Binding.COMPARISON),
    **dict.fromkeys(("+", "-"), _Binding.SUM),
    **dict.fromkeys(("*", "/", "%"), _Binding.PRODUCT),
}
_FORMULA_KEYS = {jsonlogic_key: key for key, jsonlogic_key in IN_JSONLOGIC.items()}
_CALLED = {operator: name for name, operator in CALLS.items()} | {"cat": "concat", "?:": "if"}


class _NoFormula(Exception):
    pass


def in_formulas(rule: Mapping[str, Any]) -> dict[str, Any] | None:
    """Rewrites a rule from JSONLogic into formulas. Gives None if it uses what formulas lack."""
    written: dict[str, Any] = {}
    try:
        for key, logic in rule.items():
            if key == "transform":
                written["set"] = {name: _text(result) for name, result in logic.items()}
            elif key in _FORMULA_KEYS:
                written[_FORMULA_KEYS[key]] = _text(logic)
            else:
                written[key] = logic
    except _NoFormula:
        return None
    return written


def as_formula(logic: Any) -> str | None:
    try:
        return _text(logic)
    except _NoFormula:
        return None


def _text(logic: Any, least_binding: int = 0) -> str:
    formula = _formula(logic)
    return f"({formula.text})" if formula.binding < least_binding else formula.text


def _formula(logic: Any) -> _Formula:
    found = operation(logic)
    if found is None:
        return _Formula(_literal(logic))
    if is_spread(logic):
        raise _NoFormula
    match found:
        case "var", [str(path)] if path:
            return _Formula(field_text(path))
        case "!", [operand, *_]:
            return _Formula(f"not {_text(operand, _Binding.NOT)}", _Binding.NOT)
        case "!!", [operand, *_]:
            return _Formula(f"not not {_text(operand, _Binding.NOT)}", _Binding.NOT)
        case "-", [operand]:
            return _Formula(f"-{_text(operand, _Binding.VALUE)}", _Binding.MINUS)
        case name, operands if name in _INFIX and len(operands) > 1:
            return _infix(name, operands)
        case name, operands if name in _CALLED and operands:
            return _Formula(f"{_CALLED[name]}({', '.join(map(_text, operands))})")
    raise _NoFormula


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)):f}"
    if isinstance(value, str) and not isinstance(value, Numeral):
        return quoted(value)
    return json_text(value)


def _infix(name: str, operands: list[Any]) -> _Formula:
    binding = _INFIX[name]
    # Operators group from the left, so the first operand may bind as loosely. Comparisons would form a chain.
    first = _text(operands[0], binding + 1 if binding == _Binding.COMPARISON else binding)
    others = [_text(operand, binding + 1) for operand in operands[1:]]
    return _Formula(f" {name} ".join([first, *others]), binding)
