"""Validation errors in words, each with its file, line and key."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from noeva_dagster.model.errors import DefinitionError, OptionError, cut, nearest
from noeva_dagster.model.options import MAP, SCALAR, Location
from noeva_dagster.model.yaml_file import Document

_CHOICE = re.compile(r"""(?:^|, | or )(?:'(.*?)'|"(.*?)"|(-?\d+))""")  # pydantic lists them as `'a', 'b' or 3`


def mistakes_in(error: OptionError | ValidationError) -> Iterator[tuple[Location, str]]:
    """Yields the path and the message of each mistake."""
    if isinstance(error, OptionError):
        yield error.path, str(error)
        return
    for problem in error.errors():
        location = tuple(part for part in problem["loc"] if part not in (SCALAR.tag, MAP.tag))
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, OptionError):
            yield (*location, *cause.path), str(cause)
        else:
            yield location, _reworded(problem, location)


def _reworded(problem: Mapping[str, Any], location: Location) -> str:
    """Puts one of pydantic's own errors in the words of a definition."""
    written = problem["input"]
    shown = cut(repr(written), 60)
    if problem["type"] == "missing":
        return f"`{location[-1]}` is required"
    if problem["type"] == "literal_error" and isinstance(written, str):
        choices = ["".join(groups) for groups in _CHOICE.findall(problem["ctx"]["expected"])]
        return f"`{written}` is not allowed; {nearest(written, choices)}"
    if problem["type"] in ("model_type", "dict_type"):
        if written is None:
            return "expected keys and values, but it is empty"
        return f"expected keys and values, not {shown}"
    expectation = problem["msg"].replace("Input should be", "expected")
    return f"{expectation}, not {shown}"


@contextmanager
def located(*path: str | int) -> Iterator[None]:
    """Raises the block's first mistake as an `OptionError`, with this path before its own."""
    try:
        yield
    except (OptionError, ValidationError) as error:
        location, message = next(mistakes_in(error))
        raise OptionError(message, *path, *location) from None


def explained(error: OptionError | ValidationError, document: Document | None) -> DefinitionError:
    """Returns the error that a user sees, with `file:line: key: message` for each mistake."""
    lines = []
    for location, message in mistakes_in(error):
        parts = []
        if document:
            parts.append(f"{document.path}:{document.line_of(location)}")
        key = _as_key(location)
        if key:
            parts.append(key)
        lines.append(": ".join([*parts, message]))
    return DefinitionError("\n".join(lines))


def _as_key(location: Location) -> str:
    """Writes a path as in `steps[2].fields.amount`."""
    key = ""
    for part in location:
        key += f"[{part}]" if isinstance(part, int) else f".{part}"
    return key.lstrip(".")
