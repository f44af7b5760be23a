"""Finds the mistakes in JSONLogic that show without any record."""

from typing import Any

from noeva_dagster.model.errors import OptionError, counted, nearest
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.rules.arguments import read_argument
from noeva_dagster.rules.evaluation import OPERATORS, argument_counts, is_spread, operation
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.values import (
    RuleError,
    text,
)


def check_operation(name: str, arguments: list[Any]) -> None:
    if name not in OPERATORS:
        raise OptionError(f"unknown operator `{name}`; {nearest(str(name), OPERATORS)}")
    _check_count(name, len(arguments))
    if name in FUNCTIONS:
        _check_constants(name, arguments)


def _check_count(name: str, count: int) -> None:
    least, most = argument_counts(name)
    signature = f": {FUNCTIONS[name].signature}" if name in FUNCTIONS else ""
    if count < least:
        raise OptionError(f"`{name}` needs at least {counted(least, 'argument')}{signature}")
    if most is not None and count > most:
        raise OptionError(f"`{name}` takes at most {counted(most, 'argument')}{signature}")


def _check_constants(name: str, arguments: list[Any]) -> None:
    """Reads the arguments of a function that depend on neither a record nor a param."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, dict | list) or names_in(text(argument)):
            continue
        try:
            read_argument(FUNCTIONS[name].parameter(position), argument)
        except RuleError as error:
            raise OptionError(f"in `{name}`, {error.found}: {error.cause}") from None


def check(logic: Any) -> None:
    if found := operation(logic):
        name, arguments = found
        if not is_spread(logic):
            check_operation(name, arguments)
        check(arguments)
    elif isinstance(logic, dict):
        raise OptionError(f"an operation has one key, not {len(logic)}; join conditions with `and` or `or`")
    elif isinstance(logic, list):
        for item in logic:
            check(item)
