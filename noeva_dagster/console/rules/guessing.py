"""Logic is drawn by guessing: a drawing fits if it gives exactly that logic back."""

import re
from collections.abc import Iterator
from typing import Any, Protocol

from noeva_dagster.console.rules.choices import FieldTypes
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.rules.evaluation import operation

_NOT_IN_A_TEXT_BOX = re.compile("[\r\n\0]")


class _Drawing(Protocol):
    value: str

    def logic(self, types: FieldTypes) -> Any: ...


def gives_back(drawing: _Drawing, logic: Any, types: FieldTypes) -> bool:
    if _NOT_IN_A_TEXT_BOX.search(drawing.value):
        return False
    try:
        return json_text(drawing.logic(types)) == json_text(logic)
    except OptionError:
        return False


def typed_texts(logic: Any) -> Iterator[str]:
    """Yields each text that may have been typed to make this logic."""
    found = operation(logic)
    if found:
        _, arguments = found
        yield ""
        for argument in arguments:
            yield from typed_texts(argument)
    elif isinstance(logic, list):
        yield ", ".join(map(as_text, logic))
    else:
        yield as_text(logic)
