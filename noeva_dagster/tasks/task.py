"""What every task has."""

from typing import ClassVar

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.programs import Variable
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import Count
from noeva_dagster.model.records import Kind
from noeva_dagster.model.time_limit import TimeLimited

OUTPUT_LIMIT = 100_000  # bytes; Linux allows one variable 128 KiB
TOO_LARGE = f"the output is over the {OUTPUT_LIMIT:,} bytes that `output` can capture; use a file"


class Task(TimeLimited, Step):
    """A task carries no records. It has these keys too."""

    timeout_ms: Count = 30_000
    """For each attempt; 0 for none. A timeout is a failed step."""
    output: Variable | None = None
    """Captures the task's trimmed output, at most 100,000 bytes, as a placeholder and an environment variable of this
    name for later steps."""

    takes, gives = Kind.NOTHING, Kind.NOTHING
    fixed = Step.fixed | {"output"}
    one_process: ClassVar[bool] = False
    """Whether it shares something in memory with other steps, and so cannot run in parallel."""

    @property
    def tolerates_endings(self) -> bool:
        """Tells whether the task can end well and still make the run `partial`."""
        return False

    def perform(self, given: pl.DataFrame, context: StepContext) -> str | None:
        """Do the work, and return the output. `given` is empty unless the task takes something."""
        raise NotImplementedError

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        self.capture(self.perform(records, context), context)
        return Outcome(pl.DataFrame(), records_in=0)

    def holds(self, context: StepContext) -> bool:
        """Runs the task as a trigger's check, and tells whether the check holds."""
        return self.perform(pl.DataFrame(), context) not in (None, "", "false", "0", "[]", "{}")

    def capture(self, output: str | bytes | None, context: StepContext) -> None:
        """Puts the trimmed and masked output in the step's report, if the task has an `output`."""
        if not self.output:
            return
        if isinstance(output, str):
            output = output.encode(errors="replace")
        content = (output or b"").strip()
        if len(content) > OUTPUT_LIMIT:
            raise StepError(TOO_LARGE)
        if b"\0" in content:
            raise StepError("the output holds a NUL, which a variable cannot")
        try:
            context.report.output = context.run.secrets.masks.text(content.decode())
        except UnicodeDecodeError:
            raise StepError("the output is not UTF-8 text") from None
