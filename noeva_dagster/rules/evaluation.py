"""JSONLogic, one record at a time. This is the definition that the compiler must agree with."""

import operator
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import pairwise, starmap
from typing import Any

from noeva_dagster.rules import strict
from noeva_dagster.rules.arguments import read_argument
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.strict import STRICT
from noeva_dagster.rules.values import (
    EXACT,
    Number,
    RuleError,
    as_items,
    contains,
    is_empty,
    loosely_equal,
    number,
    order,
    strictly_equal,
    text,
    truthy,
)

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OVER_ITEMS = ("map", "filter", "reduce", "all", "some", "none")
_SPREADING = ("+", "-", "*", "/", "%", "min", "max", "cat")


def operation(logic: Any) -> tuple[str, list[Any]] | None:
    """Returns the operator and its arguments, or None if the logic is a plain value or a list."""
    if not isinstance(logic, dict) or len(logic) != 1:
        return None
    ((name, arguments),) = logic.items()
    return name, arguments if isinstance(arguments, list) else [arguments]


def is_spread(logic: Any) -> bool:
    """Says whether the operands are the items of a list that an operation gives, as in `{"+": {"var": "prices"}}`."""
    ((name, arguments),) = logic.items()
    return name in _SPREADING and isinstance(arguments, dict)


def paths_in(logic: Any) -> Iterator[str | None]:
    """Yields the paths that the logic reads of the record. None stands for a computed path, or the whole record."""
    if isinstance(logic, list):
        for item in logic:
            yield from paths_in(item)
        return
    found = operation(logic)
    if found is None:
        return
    name, arguments = found
    for path in _path_arguments(name, arguments):
        if isinstance(path, dict):
            yield None
        else:
            yield text(path) or None
    for position, argument in enumerate(arguments):
        reads_an_item = name in _OVER_ITEMS and position == 1
        if not reads_an_item:
            yield from paths_in(argument)


def _path_arguments(name: str, arguments: list[Any]) -> list[Any]:
    if name == "var":
        return _merge(*arguments[:1]) if arguments else [""]
    if name == "missing":
        return _merge(*arguments)
    if name == "missing_some":
        return _merge(*arguments[1:])
    return []


def evaluate(logic: Any, data: Any) -> Any:
    if isinstance(logic, list):
        return [evaluate(item, data) for item in logic]
    found = operation(logic)
    if found is None:
        return logic
    name, arguments = found
    if name in _LAZY:
        return _LAZY[name](arguments, data)
    values = [evaluate(argument, data) for argument in arguments]
    if is_spread(logic):
        values = as_items(values[0])
        least, _ = argument_counts(name)
        if len(values) < least:
            raise RuleError(f"too few values for `{name}`")
    if name in _ON_DATA:
        return _ON_DATA[name](data, *values)
    return _ON_VALUES[name](*values)


def argument_counts(name: str) -> tuple[int, int | None]:
    """Returns the fewest and the most arguments of an operator. None stands for any number."""
    return _ARGUMENT_COUNTS.get(name, (0, None))


def _merge(*values: Any) -> list[Any]:
    return [item for value in values for item in as_items(value)]


def _var(data: Any, path: Any = None, default: Any = None) -> Any:
    """A missing value takes the default, since a record has every field."""
    value = _at_path(data, text(path))
    return default if value is None else value


def _at_path(data: Any, path: str) -> Any:
    if not path:
        return data
    if isinstance(data, dict) and path in data:  # a field's own name may hold a point
        return data[path]
    for key in path.split("."):
        if isinstance(data, dict):
            data = data.get(key)
        elif isinstance(data, list) and key.isdecimal() and int(key) < len(data):
            data = data[int(key)]
        else:
            return None
    return data


def missing_paths(arguments: Sequence[Any]) -> Sequence[Any]:
    """Returns the paths that `missing` asks about: its arguments, or the items of the first if that is a list."""
    if arguments and isinstance(arguments[0], list):
        return arguments[0]
    return arguments


def _missing(data: Any, *arguments: Any) -> list[Any]:
    return [path for path in missing_paths(arguments) if _var(data, path) in (None, "")]


def _missing_some(data: Any, least: Any, paths: Any) -> list[Any]:
    paths = as_items(paths)
    absent = _missing(data, paths)
    has_enough = len(paths) - len(absent) >= (number(least) or 0)
    return [] if has_enough else absent


def _if(arguments: list[Any], data: Any) -> Any:
    for condition, result in zip(arguments[::2], arguments[1::2], strict=False):
        if truthy(evaluate(condition, data)):
            return evaluate(result, data)
    return evaluate(arguments[-1], data) if len(arguments) % 2 else None


def _first_that_is(wanted: bool) -> Callable[[list[Any], Any], Any]:
    def first(arguments: list[Any], data: Any) -> Any:
        value = None
        for argument in arguments:
            value = evaluate(argument, data)
            if truthy(value) is wanted:
                break
        return value

    return first


def _items(arguments: list[Any], data: Any) -> list[Any]:
    """An element that may repeat is a plain text in a file where it never does."""
    items = evaluate(arguments[0], data)
    if isinstance(items, list):
        return items
    return [items] if isinstance(items, str) and items else []


def _verdicts(arguments: list[Any], data: Any) -> list[bool]:
    return [truthy(evaluate(arguments[1], item)) for item in _items(arguments, data)]


def _all(arguments: list[Any], data: Any) -> bool:
    """JSONLogic's `all` is false for no items."""
    verdicts = _verdicts(arguments, data)
    return bool(verdicts) and all(verdicts)


def _reduce(arguments: list[Any], data: Any) -> Any:
    """Without a value to start from, the first item is the start."""
    start = evaluate(arguments[2:], data)
    values = start + _items(arguments, data)
    if not values:
        return None
    result = values[0]
    for item in values[1:]:
        result = evaluate(arguments[1], {"current": item, "accumulator": result})
    return result


def _arithmetic(calculate: Callable[[list[Any]], Number]) -> Callable[..., Number | None]:
    """JavaScript would take a missing price for 0, and a text for NaN. Here the first stays missing."""

    def operate(*values: Any) -> Number | None:
        numbers = [_operand(value) for value in values]
        if any(map(is_empty, values)):
            return None
        if Fraction in map(type, numbers):
            numbers = [Fraction(value) for value in numbers]
        try:
            return calculate(numbers)
        except ArithmeticError:
            raise RuleError("division by zero") from None

    return operate


def _operand(value: Any) -> Number:
    found = number(value)
    if found is None:
        raise RuleError("arithmetic on something that is not a number", value)
    return found


def _from_the_left(
    on_decimals: Callable[[Any, Any], Any], on_fractions: Callable[[Any, Any], Any], neutral: int
) -> Callable[..., Number | None]:
    """A lone operand has `neutral` before it, so that `-` negates and `/` inverts."""

    def calculate(numbers: list[Any]) -> Any:
        kind = type(numbers[0]) if numbers else Decimal
        if len(numbers) < 2:
            numbers = [kind(neutral), *numbers]
        return reduce(on_decimals if kind is Decimal else on_fractions, numbers)

    return _arithmetic(calculate)


def _divided(dividend: Number, divisor: Number) -> Fraction:
    return Fraction(dividend) / Fraction(divisor)


def _chained(holds: Callable[[Any, Any], bool]) -> Callable[[list[Any], Any], bool]:
    """Makes a comparison of any number of operands, which holds if it does between all neighbours."""

    def compare(arguments: list[Any], data: Any) -> bool:
        values = (evaluate(argument, data) for argument in arguments)
        return all(starmap(holds, pairwise(values)))

    return compare


def _in_order(holds: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        found = order(left, right)
        return found is not None and holds(found, 0)

    return compare


def _strictly_in_order(holds: Callable[[int, int], bool]) -> Callable[[list[Any], Any], bool]:
    def compare(arguments: list[Any], data: Any) -> bool:
        values = (_filled_operand(argument, data) for argument in arguments)
        return all(holds(strict.sure_order(left, right), 0) for left, right in pairwise(values))

    return compare


def _filled_operand(logic: Any, data: Any) -> Any:
    value = evaluate(logic, data)
    if is_empty(value):
        empty_fields = (path for path in paths_in(logic) if path and is_empty(_var(data, path)))
        raise strict.empty_operand(next(empty_fields, None))
    return value


def _strict_substr(source: Any, *places: Any) -> str | None:
    numbers = [read_argument("number", place) for place in places]
    return None if None in numbers else _substr(source, *numbers)


def _substr(source: Any, start: Any, length: Any = None) -> str:
    rest = text(source)[int(number(start) or 0) :]
    return rest if length is None else rest[: int(number(length) or 0)]


def _at_an_end(test: Callable[[str, str], bool]) -> Callable[..., bool]:
    return lambda whole, part: whole is not None and part is not None and test(text(whole), text(part))


# These get the record and their evaluated arguments.
_ON_DATA: dict[str, Callable[..., Any]] = {"var": _var, "missing": _missing, "missing_some": _missing_some}
# These get their arguments unevaluated, as they may not need them all.
_LAZY: dict[str, Callable[[list[Any], Any], Any]] = {
    "if": _if,
    "?:": _if,
    "and": _first_that_is(False),
    "or": _first_that_is(True),
    "map": lambda arguments, data: [evaluate(arguments[1], item) for item in _items(arguments, data)],
    "filter": lambda arguments, data: [
        item for item in _items(arguments, data) if truthy(evaluate(arguments[1], item))
    ],
    "reduce": _reduce,
    "all": _all,
    "some": lambda arguments, data: any(_verdicts(arguments, data)),
    "none": lambda arguments, data: not any(_verdicts(arguments, data)),
    "==": _chained(loosely_equal),
    "!=": _chained(lambda left, right: not loosely_equal(left, right)),
    "===": _chained(strictly_equal),
    "!==": _chained(lambda left, right: not strictly_equal(left, right)),
    **{name: _chained(_in_order(holds)) for name, holds in ORDERINGS.items()},
    STRICT + "==": _chained(strict.equal),
    STRICT + "!=": _chained(lambda left, right: not strict.equal(left, right)),
    **{STRICT + name: _strictly_in_order(holds) for name, holds in ORDERINGS.items()},
}
# These get their evaluated arguments alone.
_ON_VALUES: dict[str, Callable[..., Any]] = {
    "!": lambda value=None: not truthy(value),
    "!!": lambda value=None: truthy(value),
    "+": _from_the_left(EXACT.add, operator.add, 0),
    "*": _from_the_left(EXACT.multiply, operator.mul, 1),
    "-": _from_the_left(EXACT.subtract, operator.sub, 0),
    "/": _from_the_left(_divided, _divided, 1),
    "%": _from_the_left(EXACT.remainder, lambda a, b: a - b * int(a / b), 0),
    "min": _arithmetic(min),
    "max": _arithmetic(max),
    "in": lambda part, whole: contains(whole, part),
    "cat": lambda *values: "".join(map(text, values)),
    "substr": _substr,
    STRICT + "substr": _strict_substr,
    "merge": _merge,
    "log": lambda value=None: value,
    "startsWith": _at_an_end(str.startswith),
    "endsWith": _at_an_end(str.endswith),
    **FUNCTIONS,
}
OPERATORS = tuple(name for name in (*_ON_DATA, *_LAZY, *_ON_VALUES) if not name.startswith(STRICT))
_ARGUMENT_COUNTS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("-", "/", "min", "max"), (1, None)),
    **dict.fromkeys((*ORDERINGS, "==", "!=", "===", "!==", "%"), (2, None)),
    **dict.fromkeys((*_OVER_ITEMS, "in", "startsWith", "endsWith", "missing_some"), (2, 2)),
    **dict.fromkeys(("reduce", "substr"), (2, 3)),
    **dict.fromkeys(("!", "!!", "log"), (0, 1)),
    "var": (0, 2),
    **{name: function.counts for name, function in FUNCTIONS.items()},
}
