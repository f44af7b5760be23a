"""The docstring under each option. pydantic would read these on import, which adds a tenth to every start."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent

from pydantic import BaseModel


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Returns the docstring of each option that has one. A subclass's takes the place of its base's."""
    found: dict[str, str] = {}
    our_classes = model.__mro__[: model.__mro__.index(BaseModel)]
    for base in reversed(our_classes):
        for neighbours in pairwise(_statements_of(base)):
            match neighbours:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return {name: found[name] for name in model.model_fields if name in found}


def _statements_of(cls: type) -> list[ast.stmt]:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):  # there is no source
        return []
    definition = ast.parse(dedent(source)).body[0]
    return definition.body if isinstance(definition, ast.ClassDef) else []
