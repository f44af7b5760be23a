"""Every action, by the name that `action` gives it."""

from noeva_dagster.actions.parse import Parse
from noeva_dagster.actions.process import Process
from noeva_dagster.actions.read import Read
from noeva_dagster.actions.serialize import Serialize
from noeva_dagster.actions.sort import Sort
from noeva_dagster.actions.step import Step
from noeva_dagster.actions.transform import Transform
from noeva_dagster.actions.validate import Validate
from noeva_dagster.actions.write import Write

_BUILT_IN: list[type[Step]] = [Read, Parse, Validate, Transform, Sort, Serialize, Write, Process]
ACTIONS = {action.model_fields["action"].default: action for action in _BUILT_IN}
