"""JSONLogic, one record at a time. This is the definition that the compiler must agree with."""

import operator
from collections.abc import Callable, Iterator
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


def operation(logic: Any) -> tuple[str, list[Any]] | None:
    if not isinstance(logic, dict) or len(logic) != 1:
        return None
    ((name, arguments),) = logic.items()
    return name, arguments if isinstance(arguments, list) else [arguments]


def is_spread(logic: Any) -> bool:
    """Whether its operands are the items of a list that an operation gives, as in `{"+": {"var": "prices"}}`."""
    ((name, arguments),) = logic.items()
    return name in _SPREADING and isinstance(arguments, dict)


def paths_in(logic: Any) -> Iterator[str | None]:
    """What it reads of the record. None stands for a path that is itself computed."""
    name, arguments = operation(logic) or ("", logic if isinstance(logic, list) else [])
    named = {"var": arguments[:1] or [""], "missing": arguments, "missing_some": arguments[1:]}.get(name, [])
    for path in (item for given in named for item in (given if isinstance(given, list) else [given])):
        yield None if isinstance(path, dict) else text(path) or None
    for position, argument in enumerate(arguments):
        if not (name in _OVER_ITEMS and position == 1):
            yield from paths_in(argument)


def evaluate(logic: Any, data: Any) -> Any:
    if isinstance(logic, list):
        return [evaluate(item, data) for item in logic]
    if (found := operation(logic)) is None:
        return logic
    name, arguments = found
    if name in _LAZY:
        return _LAZY[name](arguments, data)
    values = [evaluate(argument, data) for argument in arguments]
    if is_spread(logic):
        values = values[0] if isinstance(values[0], list) else values
        if len(values) < ARGUMENT_COUNTS.get(name, (0,))[0]:
            raise RuleError(f"too few values for `{name}`")
    return _ON_DATA[name](data, *values) if name in _ON_DATA else _ON_VALUES[name](*values)


def _var(data: Any, path: Any = None, default: Any = None) -> Any:
    """A missing value takes the default, since a record has every field."""
    whole = text(path)
    for key in [] if not whole else [whole] if isinstance(data, dict) and whole in data else whole.split("."):
        if isinstance(data, list) and key.isdecimal() and int(key) < len(data):
            data = data[int(key)]
        else:
            data = data.get(key) if isinstance(data, dict) else None
    return default if data is None else data


def _missing(data: Any, *paths: Any) -> list[Any]:
    return [
        path for path in (paths[0] if paths and isinstance(paths[0], list) else paths) if _var(data, path) in (None, "")
    ]


def _missing_some(data: Any, least: Any, paths: Any) -> list[Any]:
    absent = _missing(data, listed := paths if isinstance(paths, list) else [paths])
    return [] if len(listed) - len(absent) >= (number(least) or 0) else absent


def _if(arguments: list[Any], data: Any) -> Any:
    for condition, result in zip(arguments[::2], arguments[1::2], strict=False):
        if truthy(evaluate(condition, data)):
            return evaluate(result, data)
    return evaluate(arguments[-1], data) if len(arguments) % 2 else None


def _first_that_is(wanted: bool) -> Callable[[list[Any], Any], Any]:
    def first(arguments: list[Any], data: Any) -> Any:
        value = None
        for argument in arguments:
            if truthy(value := evaluate(argument, data)) is wanted:
                break
        return value

    return first


def _items(arguments: list[Any], data: Any) -> list[Any]:
    """An element that may repeat is a plain text in a file where it never does."""
    items = evaluate(arguments[0], data)
    return items if isinstance(items, list) else [items] if isinstance(items, str) and items else []


def _verdicts(arguments: list[Any], data: Any) -> list[bool]:
    return [truthy(evaluate(arguments[1], item)) for item in _items(arguments, data)]


def _reduce(arguments: list[Any], data: Any) -> Any:
    result, *items = [*(evaluate(start, data) for start in arguments[2:]), *_items(arguments, data)] or [None]
    for item in items:
        result = evaluate(arguments[1], {"current": item, "accumulator": result})
    return result


def _arithmetic(calculate: Callable[[list[Any]], Number]) -> Callable[..., Number | None]:
    """JavaScript would take a missing price for 0, and a text for NaN. Here the first stays missing."""

    def operate(*values: Any) -> Number | None:
        numbers = [number(value) for value in values]
        for value in (value for value, found in zip(values, numbers, strict=True) if found is None):
            raise RuleError("arithmetic on something that is not a number", value)
        if any(map(is_empty, values)):
            return None
        try:
            return calculate(
                [Fraction(each) for each in numbers if each is not None] if Fraction in map(type, numbers) else numbers
            )
        except ArithmeticError:
            raise RuleError("division by zero") from None

    return operate


def _from_the_left(
    on_decimals: Callable[[Any, Any], Any], on_fractions: Callable[[Any, Any], Any], neutral: int
) -> Callable[..., Number | None]:
    """A lone operand has `neutral` before it, so that `-` negates and `/` inverts."""

    def calculate(numbers: list[Any]) -> Any:
        kind = type(numbers[0]) if numbers else Decimal
        return reduce(
            on_decimals if kind is Decimal else on_fractions, numbers if numbers[1:] else [kind(neutral), *numbers]
        )

    return _arithmetic(calculate)


def _divided(dividend: Number, divisor: Number) -> Fraction:
    return Fraction(dividend) / Fraction(divisor)


def _chained(holds: Callable[[Any, Any], bool]) -> Callable[[list[Any], Any], bool]:
    return lambda arguments, data: all(starmap(holds, pairwise(evaluate(each, data) for each in arguments)))


def _in_order(holds: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: (found := order(left, right)) is not None and holds(found, 0)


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
    return text(source)[int(number(start) or 0) :][: None if length is None else int(number(length) or 0)]


def _at_an_end(test: Callable[[str, str], bool]) -> Callable[..., bool]:
    return lambda whole, part: whole is not None and part is not None and test(text(whole), text(part))


_ON_DATA: dict[str, Callable[..., Any]] = {"var": _var, "missing": _missing, "missing_some": _missing_some}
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
    "all": lambda arguments, data: all(_verdicts(arguments, data) or [False]),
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
    "merge": lambda *values: [item for value in values for item in (value if isinstance(value, list) else [value])],
    "log": lambda value=None: value,
    "startsWith": _at_an_end(str.startswith),
    "endsWith": _at_an_end(str.endswith),
    **FUNCTIONS,
}
OPERATORS = tuple(name for name in (*_ON_DATA, *_LAZY, *_ON_VALUES) if not name.startswith(STRICT))
_SPREADING = ("+", "-", "*", "/", "%", "min", "max", "cat")
# The fewest and the most arguments.
ARGUMENT_COUNTS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("-", "/", "min", "max"), (1, None)),
    **dict.fromkeys((*ORDERINGS, "==", "!=", "===", "!==", "%"), (2, None)),
    **dict.fromkeys((*_OVER_ITEMS, "in", "startsWith", "endsWith", "missing_some"), (2, 2)),
    **dict.fromkeys(("reduce", "substr"), (2, 3)),
    **dict.fromkeys(("!", "!!", "log"), (0, 1)),
    "var": (0, 2),
    **{name: function.counts for name, function in FUNCTIONS.items()},
}
