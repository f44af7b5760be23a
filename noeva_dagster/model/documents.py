"""JSON whose numbers never pass through a float."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

MAX_DEPTH = 200  # what reads a document may recurse, and Python's stack ends at 1,000
_TOO_DEEP = f"it is nested too deeply, over the limit of {MAX_DEPTH} levels"
_NESTING = frozenset({dict, list})


class Numeral(str):
    """A number with decimals as a definition wrote it: text to most options, and a number where they take JSON."""


def as_python(value: Any) -> Any:
    """Prepares a value for a user's function, which gets a number with decimals as a `Decimal`."""
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_python(item) for item in value]
    return Decimal(value) if isinstance(value, Numeral) else value


def read_json(text: str, unique_keys: bool = False) -> Any:
    """Parses JSON, or raises `ValueError` in words that quote nothing of the text."""
    hook = _refuse_repeated_keys if unique_keys else None
    try:
        document = json.loads(text, parse_float=Decimal, parse_constant=_refuse_constant, object_pairs_hook=hook)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ArithmeticError:
        raise ValueError("it holds a number out of range") from None
    # Few texts have enough brackets to be too deep, and counting them costs far less than a walk.
    may_be_too_deep = len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH
    if may_be_too_deep and _is_too_deep(document):
        raise ValueError(_TOO_DEEP)
    return document


def _is_too_deep(document: Any) -> bool:
    level = [document] if type(document) in _NESTING else []
    for _ in range(MAX_DEPTH):
        next_level = []
        for container in level:
            values = container.values() if type(container) is dict else container
            for value in values:
                if type(value) in _NESTING:
                    next_level.append(value)
        if not next_level:
            return False
        level = next_level
    return True


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("an object has the same key twice")
    return mapping


def _refuse_constant(_: str) -> NoReturn:
    raise ValueError("it holds a number that is not finite")


def json_text(value: Any) -> str:
    """Writes JSON in which each decimal has exactly its own digits."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(json_text, value)) + "]"
    if isinstance(value, Numeral) or (isinstance(value, Decimal) and value.is_finite()):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
