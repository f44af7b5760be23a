"""An editor's state lives in its form. A control is named by its path, such as `rules.0.name`.

The button that was pressed sends a command as `do`: `remove PATH`, `up PATH`, `down PATH`, `add PATH JSON` or
`set PATH JSON`.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import OptionError

Model = TypeVar("Model", bound=BaseModel)
_Tree = dict[str, Any]  # a list is a map here, with the keys "0", "1" and so on
_MAX_DEPTH = 40


def edited_form(model: type[Model], controls: Mapping[str, str]) -> Model:
    """Returns the posted form as a model, with its command carried out."""
    tree: _Tree = {}
    try:
        for name, value in controls.items():
            *parents, key = name.split(".", _MAX_DEPTH)
            _subtree(tree, parents)[key] = value
        _carry_out(controls.get("do", ""), tree)
        return model.model_validate(_with_lists(tree))
    except (ValidationError, ValueError, KeyError, TypeError, AttributeError):
        raise HTTPException(400, "The form is not this page's. Reload the page.") from None


def typed_json(text: str) -> Any:
    """Reads JSON that the visitor typed into a control."""
    try:
        return read_json(text, unique_keys=True)
    except ValueError as error:
        raise OptionError(f"not JSON: {error}") from None


def _carry_out(command: str, tree: _Tree) -> None:
    verb, _, arguments = command.partition(" ")
    dotted_path, _, new_json = arguments.partition(" ")
    path = dotted_path.split(".")
    if verb == "add":
        items = _subtree(tree, path)
        items[str(len(items))] = json.loads(new_json)
    elif verb == "set":
        _subtree(tree, path).update(json.loads(new_json))
    elif verb in ("remove", "up", "down"):
        *parents, position = path
        items = _subtree(tree, parents)
        offset = 1 if verb == "down" else -1
        neighbour = str(int(position) + offset)
        if verb == "remove":
            del items[position]
        elif neighbour in items:
            items[position], items[neighbour] = items[neighbour], items[position]


def _subtree(tree: _Tree, path: list[str]) -> _Tree:
    for key in path:
        tree = tree.setdefault(key, {})
    return tree


def _with_lists(tree: Any) -> Any:
    """Turns each map whose keys are numbers into a list."""
    if not isinstance(tree, dict):
        return tree
    if tree and all(key.isdecimal() for key in tree):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    # An empty map is a list that has lost its last item. Left out, it gets the model's default.
    return {key: _with_lists(value) for key, value in tree.items() if value != {}}
