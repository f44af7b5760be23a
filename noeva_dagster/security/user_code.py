"""Finds the `module:name` that a definition points to, looking beside the definition first."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from noeva_dagster.model.errors import OptionError, describe, nearest
from noeva_dagster.model.options import name_of
from noeva_dagster.security.sealed_files import SealImporter


def _check_reference(code: Any) -> Any:
    if callable(code) or (isinstance(code, str) and re.fullmatch(r"[\w.]+:[\w.]+", code)):
        return code
    raise OptionError("expected `module:name`")


Code = Annotated[
    str | Callable[..., Any],
    PlainValidator(_check_reference),
    PlainSerializer(name_of),
    WithJsonSchema({"type": "string", "title": "module:name"}),
]


class _LocalModules:
    """The modules beside definitions. One folder's are importable at a time, so each may have its `contracts.py`."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._modules: dict[Path, dict[str, ModuleType]] = {}

    def load(self, module: str, folder: Path) -> ModuleType:
        self._switch_to(folder)
        before = set(sys.modules)
        importlib.invalidate_caches()
        try:
            return importlib.import_module(module)
        finally:
            for name in sys.modules.keys() - before:
                top = folder / name.partition(".")[0]
                is_sealed = isinstance(getattr(sys.modules[name], "__loader__", None), SealImporter)
                if is_sealed or top.is_dir() or top.with_suffix(".py").is_file():
                    self._modules[folder][name] = sys.modules[name]

    def _switch_to(self, folder: Path) -> None:
        if self._folder is not None:
            for name in self._modules[self._folder]:
                sys.modules.pop(name, None)
            if str(self._folder) in sys.path:
                sys.path.remove(str(self._folder))
        self._folder = folder
        sys.path.insert(0, str(folder))
        sys.modules.update(self._modules.setdefault(folder, {}))


import_beside = _LocalModules().load


def resolve(code: Any, folder: Path, *option: str) -> Any:
    """Returns the function or class that `module:name` points to. A mistake is reported against `option`."""
    if not isinstance(code, str):
        return code
    module, _, path = code.partition(":")
    try:
        found: Any = import_beside(module, folder)
    except Exception as error:
        raise OptionError(f"cannot import `{module}` from {folder}: {describe(error)}", *option) from error
    for name in path.split("."):
        if not hasattr(found, name):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise OptionError(f"`{module}` has no `{name}`; {nearest(name, public)}", *option)
        found = getattr(found, name)
    if not callable(found):
        raise OptionError(f"`{code}` is not a function or a class", *option)
    return found
