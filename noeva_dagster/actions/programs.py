"""The options of every action that starts a program."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from noeva_dagster.actions.step import Step
from noeva_dagster.errors import Mistake
from noeva_dagster.launcher.program import KILL_AFTER_MS, allowed_environment, is_variable_name
from noeva_dagster.options import Count, Value


def _variable(name: str) -> str:
    if not is_variable_name(name):
        raise Mistake(f"`{name}` is not a variable's name, which holds letters, digits and `_`, and no digit first")
    return name


Variable = Annotated[str, AfterValidator(_variable)]
Environment = dict[Variable, Value]


class Launching(Step):
    pass_env: list[Variable] = Field(default_factory=list)
    """Variables of the worker that the program sees, if they are set."""
    env: Environment = Field(default_factory=dict)
    """Variable: value. These win over the header's `env`."""
    kill_after_ms: Count = KILL_AFTER_MS
    """Between SIGTERM and SIGKILL, which go to the whole process group."""

    launches = True

    def environment(self, shared: Mapping[str, str]) -> dict[str, str]:
        return allowed_environment(self.pass_env, {**shared, **self.env})

    def as_written(self) -> dict[str, Any]:
        return super().as_written() | ({"env": sorted(self.env)} if self.env else {})
