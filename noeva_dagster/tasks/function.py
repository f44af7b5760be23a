import json
import pickle
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

import cloudpickle
import polars as pl
from pydantic import Field, PlainSerializer, PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.launcher import callee
from noeva_dagster.model.documents import as_python
from noeva_dagster.model.errors import OptionError, StepError, describe, nearest
from noeva_dagster.model.options import name_of
from noeva_dagster.security.sealed_files import SEALED
from noeva_dagster.security.user_code import resolve
from noeva_dagster.tasks.launched import LaunchedTask

REGISTERED = "noeva_dagster.functions"


def _function(written: Any) -> Any:
    if callable(written) or (isinstance(written, str) and written.strip()):
        return written
    raise OptionError("expected `module:callable`, or a registered id")


Callee = Annotated[Any, PlainValidator(_function, json_schema_input_type=str), PlainSerializer(name_of)]


class Function(LaunchedTask):
    """Calls a Python function, in a process of its own so that a timeout can end it.

    It sees the variables that a `command` sees. Its output is what it returns: a text as it is, anything else as JSON.
    An exception fails the step. The summary records `function_id`.
    """

    action: Literal["function"] = "function"
    function: Callee
    """`module:callable`, or an id from the entry points `noeva_dagster.functions`."""
    args: list[Any] | dict[str, Any] = Field(default_factory=list)
    """A list gives positional arguments, a map keyword arguments. A number with decimals arrives as a `Decimal`."""

    fixed = LaunchedTask.fixed | {"function"}
    example = "{name: notify, action: function, function: 'alerts:send', args: {text: 'Run {{run_id}} is done'}}"

    def verify(self, folder: Path) -> None:
        super().verify(folder)
        resolve(self._reference(), folder, "function")

    def _reference(self) -> Any:
        if callable(self.function) or ":" in self.function:
            return self.function
        registered = entry_points(group=REGISTERED)
        if self.function not in registered.names:
            known = f"; {nearest(self.function, sorted(registered.names))}" if registered else ""
            raise OptionError(f"`{self.function}` is neither `module:callable` nor a registered id{known}", "function")
        return f"{registered[self.function].module}:{registered[self.function].attr}"

    def perform(self, given: pl.DataFrame, context: StepContext) -> str | None:
        context.report.function_id = context.masks.text(name_of(self.function))
        try:
            call = cloudpickle.dumps((self._reference(), as_python(self.args)))
        except Exception as error:
            raise StepError(f"the function cannot be sent to its own process: {describe(error)}") from error
        folder = context.run.paths.code
        paths = [str(folder), *(str(Path(path).absolute()) for path in sys.path)]
        sealed = {name: file.content for name, file in SEALED.get(folder, {}).items() if name.endswith(".py")}
        reply = bytearray()
        argv = [sys.executable, "-P", "-u", callee.__file__]
        setup = pickle.dumps((paths, sealed))
        ended = self.launch(argv, context, stdout=reply.extend, stdin=[setup, call])
        if ended.stopped or not reply:
            raise StepError(self.failure(ended))
        answer = json.loads(reply)
        if "error" in answer:
            raise StepError(answer["error"])
        return str(answer["output"])
