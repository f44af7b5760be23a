"""Every action, by the name that `action` gives it: Noeva's own, and those of other packages."""

from importlib.metadata import entry_points
from typing import Any

from noeva_dagster.actions.merge import Merge
from noeva_dagster.actions.parse import Parse
from noeva_dagster.actions.process import Process
from noeva_dagster.actions.read import Read
from noeva_dagster.actions.rules import Rules
from noeva_dagster.actions.serialize import Serialize
from noeva_dagster.actions.sort import Sort
from noeva_dagster.actions.step import Step
from noeva_dagster.actions.tasks import browser
from noeva_dagster.actions.tasks.command import Command, Script
from noeva_dagster.actions.tasks.function import Function
from noeva_dagster.actions.tasks.request import Request
from noeva_dagster.actions.tasks.response import AssertStatus, Extract
from noeva_dagster.actions.tasks.sql import Backup, Migrate, Query
from noeva_dagster.actions.transform import Transform
from noeva_dagster.actions.validate import Validate
from noeva_dagster.actions.write import Write
from noeva_dagster.errors import Mistake, describe, nearest

_BUILT_IN: list[type[Step]] = [
    *(Read, Parse, Validate, Transform, Merge, Rules, Sort, Serialize, Write, Process),
    *(Command, Script, Function, Request, AssertStatus, Extract, Query, Migrate, Backup),
    *(browser.Navigate, browser.Click, browser.Type, browser.Wait, browser.WaitLoad),
    *(browser.Screenshot, browser.Evaluate, browser.GetHtml, browser.Sleep),
]
ACTIONS = {action.model_fields["action"].default: action for action in _BUILT_IN}
IMPLIED = ("command", "script", "function")  # a step with just one of these keys needs no `action`
_REGISTERED = "noeva_dagster.actions"


def action_names() -> list[str]:
    return [*ACTIONS, *sorted(entry_points(group=_REGISTERED).names - ACTIONS.keys())]


def action_named(name: str) -> type[Step]:
    """Another package's is imported only when it is used, so a broken one spoils nothing else."""
    if name in ACTIONS:
        return ACTIONS[name]
    for registered in entry_points(group=_REGISTERED, name=name):
        try:
            action = registered.load()
        except Exception as error:
            raise Mistake(f"cannot load `{name}` from {registered.value}: {describe(error)}", "action") from error
        if not (isinstance(action, type) and issubclass(action, Step)):
            raise Mistake(f"`{name}` is registered as {registered.value}, which is not a `Step`", "action")
        return action
    raise Mistake(f"unknown action `{name}`; {nearest(name, action_names())}", "action")


def as_step(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    implied = [key for key in IMPLIED if key in written]
    if "action" not in written and len(implied) != 1:
        raise Mistake(f"`action` is required; expected one of: {', '.join(action_names())}")
    return action_named(str(written["action"] if "action" in written else implied[0])).model_validate(written)
