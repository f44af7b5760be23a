"""JSONLogic's values, which behave as JavaScript's do, but with exact numbers.

A number is a `Decimal`, which remembers its scale, or after a division a `Fraction`.
"""

import re
from datetime import date, time
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from noeva_dagster.model.documents import Numeral, json_text

Number = Decimal | Fraction
EXACT = Context(prec=500)
QUOTIENT_SCALE = 6  # decimals of a quotient, where no field says how many to keep
_NUMERAL = re.compile(r"\s*([+-]?(?:[0-9]{1,60}\.?[0-9]{0,60}|\.[0-9]{1,60})(?:[eE][+-]?[0-9]{1,2})?)\s*")


class RuleError(Exception):
    """A rule has no answer for one record. `found` is the data that shows why."""

    def __init__(self, cause: str, found: object = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.found = None if found is None else repr(text(found)[:80])


def exact(value: Any) -> Any:
    """Converts a value from a definition or a record: numbers become `Decimal`, and dates their ISO text."""
    if isinstance(value, Numeral) or type(value) in (int, float):
        number = Decimal(str(value))
        return number if number.is_finite() else None
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, date | time) else value


def as_items(value: Any) -> list[Any]:
    """Returns a list as it is, and anything else as a list of one."""
    return value if isinstance(value, list) else [value]


def is_number(value: Any) -> bool:
    return isinstance(value, Decimal | Fraction)


def is_empty(value: Any) -> bool:
    """Says whether a value is missing, blank, or a list of only that. JavaScript takes each of these for 0."""
    return value is None or (isinstance(value, str | list) and not text(value).strip())


def truthy(value: Any) -> bool:
    return isinstance(value, dict) or bool(value)


def number(value: Any) -> Number | None:
    """Returns the number that a comparison takes the value for. Gives None for what JavaScript calls NaN."""
    if isinstance(value, Decimal | Fraction):
        return value
    if value is None or isinstance(value, bool):
        return Decimal(bool(value))
    written = text(value)
    if found := _NUMERAL.fullmatch(written):
        return Decimal(found[1])
    return None if written.strip() else Decimal(0)


def rounded(value: Number, scale: int) -> Decimal:
    """Rounds half up, which is away from zero."""
    size = (abs(Fraction(value)) * 10**scale * 2 + 1) // 2
    return Decimal(-size if value < 0 else size).scaleb(-scale, EXACT)


def text(value: Any) -> str:
    if isinstance(value, Fraction):
        return format(rounded(value, QUOTIENT_SCALE).normalize(EXACT), "f")
    if isinstance(value, Decimal):
        return format(value if value else value.copy_abs(), "f")  # zero has no minus
    if isinstance(value, list):
        return ",".join(map(text, value))
    if isinstance(value, str):
        return value
    return "" if value is None else json_text(value)


def strictly_equal(left: Any, right: Any) -> bool:
    same_kind = type(left) is type(right) or (is_number(left) and is_number(right))
    return same_kind and not isinstance(left, list | dict) and left == right


def contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(strictly_equal(part, item) for item in whole)
    return isinstance(whole, str) and part is not None and text(part) in whole


def loosely_equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return False  # JavaScript compares these by identity
    return order(left, right) == 0


def order(left: Any, right: Any) -> int | None:
    """Returns -1, 0 or 1, or None if there is no order. Two texts go by code point, and anything else as numbers."""
    if isinstance(left, str | list) and isinstance(right, str | list):
        left, right = text(left), text(right)
    else:
        left, right = number(left), number(right)
        if left is None or right is None:
            return None
    return int(left > right) - int(left < right)
