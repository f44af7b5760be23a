"""Commands around a run: hooks and handlers."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo

from noeva_dagster.definition.actions import as_step
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Location, Options, as_list
from noeva_dagster.tasks.command import Shell

VARIABLES = ("Name", "Status", "ExitCode", "DurationMs", "StepsTotal", "StepsOk", "StepsFailed", "StepName", "Error")


def _command(written: Any, info: ValidationInfo) -> Any:
    if isinstance(written, str | list | bool):
        written = {"command": written}
    step = as_step({"name": info.field_name} | written) if isinstance(written, dict) else written
    if not isinstance(step, Shell):
        raise OptionError("expected a `command` or a `script`")
    for key in step.model_fields_set & {"output", "depends"}:
        raise OptionError("does not apply to a hook or a handler", key)
    return step


Hook = Annotated[
    SerializeAsAny[Shell], BeforeValidator(_command, json_schema_input_type=str | list[str] | dict[str, Any])
]
Handler = Annotated[list[Hook], BeforeValidator(as_list, json_schema_input_type=Any)]


class Commands(Options):
    def commands(self) -> Iterator[tuple[Location, Shell]]:
        for key, given in self:
            if isinstance(given, list):
                yield from (((key, position), command) for position, command in enumerate(given))
            elif given:
                yield (key,), given


class Hooks(Commands):
    """Each is shell text, a list for no shell, or the options of a `command`. One that fails changes no status."""

    on_success: Hook | None = None
    """Exactly one of these three runs, after all steps."""
    on_failure: Hook | None = None
    """Also after a cancellation."""
    on_partial: Hook | None = None
    """Dead letters, or a tolerated failure."""
    on_step_error: Hook | None = None
    """Once for each step that failed."""


class Handlers(Commands):
    """Lists of `command` or `script` steps, which need no names."""

    init: Handler = Field(default_factory=list)
    """Before the first step. A failure here fails the run; in the others it changes no status."""
    success: Handler = Field(default_factory=list)
    """After a run that ended `success` or `partial`."""
    failure: Handler = Field(default_factory=list)
    """After any other."""
    exit: Handler = Field(default_factory=list)
    """Last, whatever happened."""
