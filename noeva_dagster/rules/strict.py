"""Where formulas are stricter than JSONLogic, which takes an empty value for 0 and a misread number for false.

A formula is parsed into plain JSONLogic. `strictly` then gives some of its operators another name, by which both
the exact and the compiled form know them. No definition can use those names.
"""

from typing import Any

from noeva_dagster.rules.values import RuleError, is_empty, loosely_equal, number, order, text

STRICT = "strict "  # before the name of an operator
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def strictly(logic: Any) -> Any:
    if isinstance(logic, list):
        return [strictly(item) for item in logic]
    if not isinstance(logic, dict):
        return logic
    return {_strict_name(name, arguments): strictly(arguments) for name, arguments in logic.items()}


def _strict_name(name: str, arguments: Any) -> str:
    is_computed_substring = name == "substr" and isinstance(arguments, list) and any(map(_is_computed, arguments[1:]))
    return STRICT + name if name in _COMPARISONS or is_computed_substring else name


def _is_computed(logic: Any) -> bool:
    return isinstance(logic, dict)


def equal(left: Any, right: Any) -> bool:
    """An empty value equals every other empty one, and nothing else."""
    if is_empty(left) or is_empty(right):
        return is_empty(left) and is_empty(right)
    return loosely_equal(left, right)


def empty_operand(field: str | None) -> RuleError:
    """`field` is the one that left an operand empty, if that is known."""
    subject = f"`{field}`" if field else "a value"
    return RuleError(
        f"{subject} is empty, so it is neither less nor more than anything; say what it counts as with `coalesce`, "
        "or first test that it is `!= null`"
    )


def sure_order(left: Any, right: Any) -> int:
    """Gives -1, 0 or 1 for two values that are not empty. Raises `RuleError` where that has no one answer."""
    found = order(left, right)
    if found is None:
        culprit = left if number(left) is None else right
        raise RuleError("a number is compared with something that is none; give its type in `validate`", culprit)
    left_number, right_number = number(left), number(right)
    are_numerals = left_number is not None and right_number is not None
    if are_numerals and order(left_number, right_number) != found:
        cause = "two texts have another order than the numbers that they spell; give their type in `validate`"
        raise RuleError(cause, f"{text(left)} and {text(right)}")
    return found
