"""Finds the mistakes in JSONLogic that show without any record."""

from typing import Any

from noeva_dagster.model.errors import OptionError, counted, nearest
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.rules.arguments import read_argument
from noeva_dagster.rules.evaluation import ARGUMENT_COUNTS, OPERATORS, is_spread, operation
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.values import (
    RuleError,
    text,
)


def check_operation(name: str, arguments: list[Any]) -> None:
    if name not in OPERATORS:
        raise OptionError(f"unknown operator `{name}`; {nearest(str(name), OPERATORS)}")
    least, most = ARGUMENT_COUNTS.get(name, (0, None))
    if len(arguments) < least or (most is not None and len(arguments) > most):
        limit = (
            f"needs at least {counted(least, 'argument')}"
            if len(arguments) < least
            else f"takes at most {counted(most or 0, 'argument')}"
        )
        raise OptionError(f"`{name}` {limit}" + (f": {FUNCTIONS[name].signature}" if name in FUNCTIONS else ""))
    for at, argument in enumerate(arguments if name in FUNCTIONS else ()):
        try:
            if not isinstance(argument, dict | list) and not names_in(text(argument)):
                read_argument(FUNCTIONS[name].parameter(at), argument)
        except RuleError as error:
            raise OptionError(f"in `{name}`, {error.found}: {error.cause}") from None


def check(logic: Any) -> None:
    if found := operation(logic):
        if not is_spread(logic):
            check_operation(*found)
        check(found[1])
    elif isinstance(logic, dict):
        raise OptionError(f"an operation has one key, not {len(logic)}; join conditions with `and` or `or`")
    elif isinstance(logic, list):
        for item in logic:
            check(item)
