"""File pipelines on Dagster that account for every record.

Each name is imported on first use, so that the command line starts without Dagster or polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noeva_dagster.actions.parse import Parse as Parse
    from noeva_dagster.actions.process import Process as Process
    from noeva_dagster.actions.process_record import Input as Input
    from noeva_dagster.actions.process_record import Produced as Produced
    from noeva_dagster.actions.read import Read as Read
    from noeva_dagster.actions.serialize import Serialize as Serialize
    from noeva_dagster.actions.sort import Sort as Sort
    from noeva_dagster.actions.transform import Transform as Transform
    from noeva_dagster.actions.validate import Validate as Validate
    from noeva_dagster.actions.write import Write as Write
    from noeva_dagster.contracts.field import Field as Field
    from noeva_dagster.definition.loading import load_pipeline as load_pipeline
    from noeva_dagster.definition.pipeline import Pipeline as Pipeline
    from noeva_dagster.errors import DefinitionError as DefinitionError
    from noeva_dagster.errors import NoevaError as NoevaError
    from noeva_dagster.launcher.program import Finished as Finished
    from noeva_dagster.launcher.program import StartFailed as StartFailed
    from noeva_dagster.orchestration.definitions import build_definitions as build_definitions
    from noeva_dagster.orchestration.definitions import load_definitions as load_definitions
    from noeva_dagster.orchestration.launch import RunResult as RunResult
    from noeva_dagster.orchestration.launch import run as run
    from noeva_dagster.orchestration.resources import ProcessLauncher as ProcessLauncher
    from noeva_dagster.orchestration.resources import Store as Store

_NAMES_BY_MODULE = {
    "actions.parse": ["Parse"],
    "actions.process": ["Process"],
    "actions.process_record": ["Input", "Produced"],
    "actions.read": ["Read"],
    "actions.serialize": ["Serialize"],
    "actions.sort": ["Sort"],
    "actions.transform": ["Transform"],
    "actions.validate": ["Validate"],
    "actions.write": ["Write"],
    "contracts.field": ["Field"],
    "definition.loading": ["load_pipeline"],
    "definition.pipeline": ["Pipeline"],
    "errors": ["DefinitionError", "NoevaError"],
    "launcher.program": ["Finished", "StartFailed"],
    "orchestration.definitions": ["build_definitions", "load_definitions"],
    "orchestration.launch": ["RunResult", "run"],
    "orchestration.resources": ["ProcessLauncher", "Store"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
