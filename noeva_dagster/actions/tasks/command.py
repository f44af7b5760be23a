"""`command` and `script`."""

from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.tasks.launched import LaunchedTask, Transcript
from noeva_dagster.actions.tasks.task import OUTPUT_LIMIT
from noeva_dagster.errors import Mistake, StepError
from noeva_dagster.options import Codes, Options, Value, about
from noeva_dagster.quoting.shell import SHELL, safe_command

Words = Annotated[list[Value], Field(min_length=1)]


class ContinueOn(Options):
    """Endings that leave the step `ok` and the run `partial`."""

    exit_code: Codes
    """Such as `[2]`, with which a nested `noeva run` may be partial."""


class Shell(LaunchedTask):
    continue_on: ContinueOn | None = None
    """See below."""

    quoted = frozenset({"command", "script"})

    @property
    def may_warn(self) -> bool:
        return super().may_warn or self.continue_on is not None

    def argv(self) -> list[str]:
        raise NotImplementedError

    def check(self) -> None:
        with about(self.action):
            if not "".join(getattr(self, self.action)).strip():
                raise Mistake("is empty")
            safe_command(self.argv())

    def perform(self, given: pl.DataFrame, context: StepContext) -> str | None:
        argv, variables = safe_command(self.argv(), context.run.values)
        printed = bytearray()
        with Transcript(context) as transcript:

            def stdout(piece: bytes) -> None:
                transcript.add(piece)
                if self.output:
                    printed.extend(piece)
                    if len(printed) > 2 * OUTPUT_LIMIT:  # too much however it is trimmed, so the program is ended
                        self.capture(b"." * len(printed), context)

            ended = self.launch(argv, context, stdout, variables=variables)
        context.report.exit_code = ended.exit_code
        self.capture(bytes(printed), context)  # also of a failure, which a later step or a hook may want to tell of
        if ended.ok:
            return context.report.output
        if ended.stopped or not self.continue_on or ended.exit_code not in self.continue_on.exit_code:
            raise StepError(self.failure(ended))
        context.report.tolerated = self.failure(ended)
        return context.report.output


class Command(Shell):
    """Runs a command.

    It sees `PATH`, `HOME`, `USER`, `LANG`, `LC_*`, `TZ`, `TMPDIR`, captured outputs, what a nested `noeva run` needs to
    find this home and its locks, and what the options add. Its output is what it prints on stdout.
    """

    action: Literal["command"] = "command"
    command: Value | Words
    """Text for `/bin/sh`, or a list for no shell."""

    example = """{name: count, action: command, command: 'wc -l < "$HOME/notes"', output: LINES}"""

    def argv(self) -> list[str]:
        return ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command


class Script(Shell):
    """Runs several commands, and stops at the first that fails. In all else it is a `command`."""

    action: Literal["script"] = "script"
    script: Value | Words
    """Text for `/bin/sh -e`, or for the shell that a first line such as `#!/bin/bash` names. Or a list for no shell."""

    example = """{name: publish, action: script, script: "cd site\\ngit push"}"""

    def argv(self) -> list[str]:
        if not isinstance(self.script, str):
            return self.script
        shell = self.script.partition("\n")[0][2:].split() if self.script.startswith("#!") else ["/bin/sh"]
        shell = shell[1:] if shell and shell[0].endswith("/env") else shell
        if not shell or not SHELL.fullmatch(shell[0].rpartition("/")[2]):
            raise Mistake("the `#!` line names no shell; for another language write `command: [python3, -c, TEXT]`")
        return [*shell, "-e", "-c", self.script]
