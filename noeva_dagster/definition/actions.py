"""Every action, by the name that `action` gives it: Noeva's own, other packages', and those beside a definition."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import walk_packages
from typing import Any, TypeGuard

from noeva_dagster import steps, tasks
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import OptionError, describe, nearest
from noeva_dagster.security.user_code import resolve


def _built_in() -> Iterator[type[Step]]:
    """Finds each `Step` under `steps` and `tasks` that gives `action` a value."""
    for package in (steps, tasks):
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            for member in vars(import_module(module.name)).values():
                is_defined_here = _is_step_class(member) and member.__module__ == module.name
                if is_defined_here and not member.model_fields["action"].is_required():
                    yield member


def _is_step_class(value: Any) -> TypeGuard[type[Step]]:
    return isinstance(value, type) and issubclass(value, Step)


ACTIONS = {action.model_fields["action"].default: action for action in _built_in()}
IMPLIED = ("command", "script", "function")  # a step with just one of these keys needs no `action`
_REGISTERED = "noeva_dagster.actions"
_CODE_FOLDER: ContextVar[Path] = ContextVar("code_folder")


@contextmanager
def actions_beside(folder: Path) -> Iterator[None]:
    """Within the block, `module:Class` is looked for in this folder, and not in the current one."""
    token = _CODE_FOLDER.set(folder)
    try:
        yield
    finally:
        _CODE_FOLDER.reset(token)


def action_names() -> list[str]:
    return [*ACTIONS, *sorted(entry_points(group=_REGISTERED).names - ACTIONS.keys())]


def action_named(name: str) -> type[Step]:
    """Another package's action is imported only when it is used, so a broken one spoils nothing else."""
    if name in ACTIONS:
        return ACTIONS[name]
    if ":" in name:
        return _users_action(name)
    registered = entry_points(group=_REGISTERED, name=name)
    if not registered:
        raise OptionError(f"unknown action `{name}`; {nearest(name, action_names())}", "action")
    return _registered_action(registered[name])


def _users_action(name: str) -> type[Step]:
    action = resolve(name, _CODE_FOLDER.get(Path.cwd()), "action")
    if not _is_step_class(action):
        raise OptionError(f"`{name}` is not a class that derives from `Step` or `Task`", "action")
    for attribute in ("takes", "gives"):
        if not hasattr(action, attribute):
            raise OptionError(f"`{name}` must say what it `{attribute}`, such as `Kind.ROWS`", "action")
    return action


def _registered_action(entry: EntryPoint) -> type[Step]:
    try:
        action = entry.load()
    except Exception as error:
        raise OptionError(f"cannot load `{entry.name}` from {entry.value}: {describe(error)}", "action") from error
    if not _is_step_class(action):
        raise OptionError(f"`{entry.name}` is registered as {entry.value}, which is not a `Step`", "action")
    return action


def as_step(written: Any) -> Any:
    """Turns a map of options into the step that its `action` names. Anything else is left for pydantic to judge."""
    if not isinstance(written, dict):
        return written
    name = _action_name(written)
    action = action_named(name)
    if ":" in name:
        # The step goes by the name that its class declares, and not by where the class was found.
        declared = action.model_fields["action"]
        short_name = action.__name__.lower() if declared.is_required() else declared.default
        written = written | {"action": short_name}
    return action.model_validate(written)


def _action_name(written: dict[str, Any]) -> str:
    if "action" in written:
        return str(written["action"])
    implied = [key for key in IMPLIED if key in written]
    if len(implied) != 1:
        raise OptionError(f"`action` is required; expected one of: {', '.join(action_names())}")
    return implied[0]
