"""`command` and `script`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.programs import Variable
from noeva_dagster.launcher.encryption import key_to_decrypt, key_to_encrypt, plain_pieces, sink_into
from noeva_dagster.launcher.program import Finished
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Codes, Options, Text, Value, about
from noeva_dagster.security.masks import Sink
from noeva_dagster.security.quoting.shell import SHELL, safe_command
from noeva_dagster.security.vault import EXPORTS
from noeva_dagster.state.staging import staged
from noeva_dagster.tasks.exports import intercepted
from noeva_dagster.tasks.launched import LaunchedTask, Transcript
from noeva_dagster.tasks.task import OUTPUT_LIMIT, TOO_LARGE

Words = Annotated[list[Value], Field(min_length=1)]
_COULD_NOT_RUN = (126, 127)  # what a shell says of a program that it cannot start


class ContinueOn(Options):
    """Endings that leave the step `ok` and the run `partial`."""

    exit_code: Codes
    """Such as `[2]`, with which a nested `noeva run` may be partial."""


class Stream(Options):
    """A file in place of a stream, in constant memory."""

    file: Text
    """As `stdout`, it is replaced only if the command succeeds."""
    key: Text | None = None
    """The vault name of an age key. `stdin` is decrypted with it, and `stdout` encrypted."""


class Shell(LaunchedTask):
    continue_on: ContinueOn | None = None
    """See below."""

    stdin: Stream | None = None
    """See below."""
    stdout: Stream | None = None
    """See below."""
    exports: list[Variable] = Field(default_factory=list)
    """A stdout line `::set-env NAME=value` then sets that variable for later tasks of every pipeline in this home. It
    is kept and masked like a secret."""

    quoted = frozenset({"command", "script"})

    @property
    def tolerates_endings(self) -> bool:
        return self.continue_on is not None

    def argv(self) -> list[str]:
        raise NotImplementedError

    def check(self) -> None:
        with about(self.action):
            if not "".join(getattr(self, self.action)).strip():
                raise OptionError("is empty")
            safe_command(self.argv())
        if self.stdout and (self.output or self.exports):
            raise OptionError("stdout goes to a file, so it gives no `output` and no `exports`", "stdout")

    def perform(self, given: pl.DataFrame, context: StepContext) -> str | None:
        exported: dict[str, str] = {}
        with ExitStack() as stack:
            target = None
            if self.stdout:
                file = self.folder(context) / self.stdout.file
                target = stack.enter_context(staged(file, owner=context.run.owner_of(self.name)))
            ended = self._launched(context, target, exported)
            if not ended.ok:
                tolerated_codes = self.continue_on.exit_code if self.continue_on else []
                if ended.stopped or ended.exit_code not in tolerated_codes:
                    raise StepError(self.failure(ended))
                context.report.tolerated = context.masks.text(self.failure(ended))
        if exported:
            with context.run.secrets.changing(EXPORTS) as exports:
                exports |= exported
        return context.report.output

    def _launched(self, context: StepContext, target: Path | None, exported: dict[str, str]) -> Finished:
        """Runs the command. Its stdout goes to `target`, or else to the log, with its exports put in `exported`."""
        argv, variables = safe_command(self.argv(), context.run.values)
        secrets = context.run.secrets
        printed = bytearray()
        stdin = None
        with ExitStack() as stack:
            if target and self.stdout:
                key = key_to_encrypt(secrets, self.stdout.key) if self.stdout.key else None
                file = stack.enter_context(target.open("wb"))
                stdout = stack.enter_context(sink_into(file, key))
            else:
                # Exports are taken out first, then secrets are masked, and what is left is shown.
                transcript = stack.enter_context(Transcript(context))
                masked = stack.enter_context(secrets.masks.stream(self._shown(transcript, printed)))
                stdout = stack.enter_context(intercepted(self.exports, exported, masked, context))
            if self.stdin:
                identity = key_to_decrypt(secrets, self.stdin.key) if self.stdin.key else None
                source = stack.enter_context((self.folder(context) / self.stdin.file).open("rb"))
                stdin = stack.enter_context(plain_pieces(source, identity))
            ended = self.launch(argv, context, stdout, stdin, variables)
        context.report.exit_code = ended.exit_code
        self.capture(bytes(printed), context)  # also of a failure, which a later step or a hook may want to tell of
        return ended

    def _shown(self, transcript: Transcript, printed: bytearray) -> Sink:
        """Returns a sink that logs each piece, and adds it to `printed` if the task has an `output`."""

        def show(piece: bytes) -> None:
            transcript.add(piece)
            if self.output:
                printed.extend(piece)
                if len(printed) > 2 * OUTPUT_LIMIT:  # too much however it is trimmed, so the program is ended
                    raise StepError(TOO_LARGE)

        return show

    def holds(self, context: StepContext) -> bool:
        ended = self._launched(context, None, {})
        if ended.exit_code is None or ended.stopped or ended.exit_code in _COULD_NOT_RUN:
            raise StepError(self.failure(ended))
        return ended.ok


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
        return [*_shell_of(self.script), "-e", "-c", self.script]


def _shell_of(script: str) -> list[str]:
    """Returns the shell that the script's `#!` line names, with its arguments."""
    if not script.startswith("#!"):
        return ["/bin/sh"]
    first_line = script.partition("\n")[0]
    words = first_line.removeprefix("#!").split()
    if words and words[0].endswith("/env"):
        words = words[1:]
    program = words[0].rpartition("/")[2] if words else ""
    if not SHELL.fullmatch(program):
        raise OptionError("the `#!` line names no shell; for another language write `command: [python3, -c, TEXT]`")
    return words
