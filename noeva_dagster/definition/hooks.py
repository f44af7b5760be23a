"""Tasks around a run: hooks and handlers."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo

from noeva_dagster.definition.actions import as_step
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Location, Options, as_list
from noeva_dagster.model.records import Kind
from noeva_dagster.tasks.command import Shell
from noeva_dagster.tasks.task import Task

VARIABLES = ("Name", "Status", "ExitCode", "DurationMs", "StepsTotal", "StepsOk", "StepsFailed", "StepName", "Error")
# A param or an output of the same name comes first.
YIELDING_VARIABLES = ("FilesIn", "Delivered", "DeadLetters", "SummaryFile", "Message")


def _task(kind: type[Task], expected: str) -> BeforeValidator:
    """Returns a validator that reads shell text, a list of words or a map of options as a task of this kind."""

    def as_task(written: Any, info: ValidationInfo) -> Any:
        if isinstance(written, str | list | bool):
            written = {"command": written}
        task = as_step({"name": info.field_name} | written) if isinstance(written, dict) else written
        if not isinstance(task, kind) or task.takes is not Kind.NOTHING:
            raise OptionError(f"expected {expected}")
        for key in ("output", "depends", "upstream"):
            if key in task.model_fields_set:
                raise OptionError("does not apply to a hook or a handler", key)
        return task

    return BeforeValidator(as_task, json_schema_input_type=str | list[str] | dict[str, Any])


Hook = Annotated[SerializeAsAny[Task], _task(Task, "a task that needs no other, such as `command` or `notify`")]
ShellHook = Annotated[SerializeAsAny[Shell], _task(Shell, "a `command` or a `script`")]
Handler = Annotated[list[Hook], BeforeValidator(as_list, json_schema_input_type=Any)]


class Commands(Options):
    def commands(self) -> Iterator[tuple[Location, Task]]:
        """Yields each task, with the path to it from here."""
        for key, value in self:
            if isinstance(value, list):
                for position, task in enumerate(value):
                    yield (key, position), task
            elif value:
                yield (key,), value


class Hooks(Commands):
    """Each is shell text, a list for no shell, or any task, such as `notify`. One that fails changes no status."""

    on_success: Hook | None = None
    """Exactly one of these three runs, after all steps."""
    on_failure: Hook | None = None
    """Also after a cancellation."""
    on_partial: Hook | None = None
    """Dead letters, or a tolerated failure."""
    on_step_error: Hook | None = None
    """Once for each step that failed."""


class Handlers(Commands):
    """Lists of tasks, which need no names."""

    init: Handler = Field(default_factory=list)
    """Before the first step. A failure here fails the run; in the others it changes no status."""
    success: Handler = Field(default_factory=list)
    """After a run that ended `success` or `partial`."""
    failure: Handler = Field(default_factory=list)
    """After any other."""
    exit: Handler = Field(default_factory=list)
    """Last, whatever happened."""
