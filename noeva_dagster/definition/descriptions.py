"""The docstring under each option. pydantic would read these on import, which adds a tenth to every start."""

import ast
import inspect
from contextlib import suppress
from functools import cache
from itertools import pairwise
from textwrap import dedent

from pydantic import BaseModel


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    found: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        with suppress(OSError, TypeError):  # there is no source
            body = getattr(ast.parse(dedent(inspect.getsource(base))).body[0], "body", [])
            for pair in pairwise(body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return {name: found[name] for name in model.model_fields if name in found}
