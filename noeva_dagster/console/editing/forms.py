"""An editor's state lives in its form. A control is named by its path, such as `rules.0.name`, and so is a command."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

Model = TypeVar("Model", bound=BaseModel)
_DEEPEST = 40


def edited(model: type[Model], form: Mapping[str, str]) -> Model:
    """After `do`: `remove PATH`, `up PATH`, `down PATH`, `add PATH JSON` or `set PATH JSON`."""
    tree: dict[str, Any] = {}
    try:
        for name, value in form.items():
            *parents, last = name.split(".", _DEEPEST)
            _at(tree, parents)[last] = value
        action, path, new, *_ = *form.get("do", "").split(" ", 2), "", ""
        if action == "add":
            items = _at(tree, path.split("."))
            items[str(len(items))] = json.loads(new)
        elif action == "set":
            _at(tree, path.split(".")).update(json.loads(new))
        elif action in ("remove", "up", "down"):
            *parents, last = path.split(".")
            items, other = _at(tree, parents), str(int(last) + (1 if action == "down" else -1))
            if action == "remove":
                del items[last]
            elif other in items:
                items[last], items[other] = items[other], items[last]
        return model.model_validate(_listed(tree))
    except (ValidationError, ValueError, KeyError, TypeError, AttributeError):
        raise HTTPException(400, "The form is not this page's. Reload the page.") from None


def _at(tree: dict[str, Any], path: list[str]) -> dict[str, Any]:
    for key in path:
        tree = tree.setdefault(key, {})
    return tree


def _listed(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if tree and all(key.isdecimal() for key in tree):
        return [_listed(tree[key]) for key in sorted(tree, key=int)]
    return {key: _listed(value) for key, value in tree.items() if value != {}}  # a list that has lost its last item
