"""Runs a program to its end, or ends it."""

import logging
import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from noeva_dagster.launcher import child
from noeva_dagster.launcher.folders import remove_folder
from noeva_dagster.launcher.program import (
    KILL_AFTER_MS,
    STDERR_KEPT,
    STDOUT_LIMIT,
    Finished,
    Program,
    StartFailed,
    StopReason,
    allowed_environment,
    is_variable_name,
    locate,
)
from noeva_dagster.launcher.watchdog import WATCHDOG, folder_entry
from noeva_dagster.model.errors import describe
from noeva_dagster.security.masks import Sink

_LOG = logging.getLogger(__name__)
_NOTICE_WITHIN = 0.1  # seconds, for a cancellation
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_LONGEST_CHARACTER = 4  # bytes of UTF-8
_SIGNALS = {-number: number.name for number in signal.Signals}


class Launcher:
    def default_base(self) -> str:
        """Returns the folder in which private folders are made, unless the caller names another."""
        return tempfile.gettempdir()

    def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        timeout_ms: int,
        cwd: str | Path | None = None,
        pass_env: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        stdin: bytes | Iterable[bytes] | None = None,
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        kill_after_ms: int = KILL_AFTER_MS,
    ) -> Finished:
        """Run a program with no shell. It sees only the variables in `pass_env` and `env`.

        A program that fails is returned; one that cannot be started raises `StartFailed`.
        """
        if isinstance(argv, str) or not argv:
            raise ValueError("argv is a list: the executable, then each argument")
        if type(timeout_ms) is not int or timeout_ms <= 0:
            raise ValueError("timeout_ms must be a positive integer")
        passed = list(pass_env)
        added = env or {}
        for name in (*passed, *added):
            if not is_variable_name(name):
                raise ValueError(f"{name!r} is not the name of a variable")
        environment = allowed_environment(passed, added)
        executable, *arguments = (os.fspath(part) for part in argv)
        command = [locate(executable, environment, Path.cwd()), *arguments]
        pieces = [stdin] if isinstance(stdin, bytes) else stdin
        return self.launch(Program(command, environment, timeout_ms, cwd, kill_after_ms, pieces, stdout, stderr))

    def launch(self, program: Program, cancelled: threading.Event | None = None) -> Finished:
        """Runs a program to its end. Only the main thread is ever interrupted, so any other passes `cancelled`."""
        output = _ProgramOutput(program.stderr)
        with program.masks.stream(output.add_stderr) as stderr:
            try:
                running = child.Child(program, program.stdout or output.add_stdout, stderr)
            except (OSError, ValueError) as error:
                raise StartFailed(_why_not_started(program, error)) from None
            try:
                stopped = _serve(running, program.timeout_ms, output, cancelled)
            finally:
                running.end()
        if stopped is None and output.too_large:  # which may show only in what was read at the end
            stopped = "stdout_too_large"
        code = running.process.returncode
        was_signalled = code < 0
        return Finished(
            exit_code=None if was_signalled else code,
            signal=_SIGNALS.get(code, f"signal {-code}") if was_signalled else None,
            stopped=stopped,
            stdout=b"".join(output.stdout),
            stderr=output.stderr.decode(errors="replace")[-STDERR_KEPT:],
        )

    @contextmanager
    def folder(self, base_dir: str | Path | None = None, warn: Callable[[str], None] = _LOG.warning) -> Iterator[Path]:
        """Makes a new, private folder. It is removed afterwards, even if this process is killed."""
        base = Path(base_dir or self.default_base()).expanduser().absolute()
        base.mkdir(parents=True, exist_ok=True)
        WATCHDOG.start()
        with removed_afterwards(Path(tempfile.mkdtemp(prefix="noeva-", dir=base)), warn) as folder:
            yield folder


@contextmanager
def removed_afterwards(folder: Path, warn: Callable[[str], None]) -> Iterator[Path]:
    WATCHDOG.watch(folder_entry(str(folder)))
    try:
        yield folder
    finally:
        if reason := remove_folder(str(folder)):
            warn(f"could not remove the folder {folder}: {reason}")
        WATCHDOG.release(folder_entry(str(folder)))


class _ProgramOutput:
    """What is kept of a program's output, however much it prints."""

    def __init__(self, stderr_sink: Sink | None) -> None:
        self.stdout: list[bytes] = []
        self.stderr = b""
        self.too_large = False
        self._stderr_sink = stderr_sink
        self._characters = 0
        self._bytes = 0

    def add_stdout(self, piece: bytes) -> None:
        if self.too_large:
            return
        self.stdout.append(piece)
        self._bytes += len(piece)
        self._characters += len(piece.translate(None, _CONTINUATION_BYTES))
        characters = self._characters
        if piece.endswith(b"\n"):  # the line end after a document is not a part of it
            characters -= 1
        self.too_large = characters > STDOUT_LIMIT or self._bytes > _LONGEST_CHARACTER * STDOUT_LIMIT

    def add_stderr(self, piece: bytes) -> None:
        self.stderr = (self.stderr + piece)[-_LONGEST_CHARACTER * (STDERR_KEPT + 1) :]
        if self._stderr_sink:
            self._stderr_sink(piece)


def _serve(
    running: child.GroupLeader | child.LoneChild,
    timeout_ms: int | None,
    output: _ProgramOutput,
    cancelled: threading.Event | None,
) -> StopReason | None:
    """Serves the program's pipes until it exits, or returns the reason for which it must be ended."""
    deadline = time.monotonic() + (timeout_ms or math.inf) / 1000
    while not output.too_large:
        if running.process.poll() is not None:
            return None
        if cancelled and cancelled.is_set():
            return "cancelled"
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return "timeout"
        running.serve(min(seconds_left, _NOTICE_WITHIN))
    return "stdout_too_large"


def _why_not_started(program: Program, error: OSError | ValueError) -> str:
    executable = program.argv[0]
    if isinstance(error, ValueError):
        return f"cannot start {executable}: an argument or a variable holds a NUL or broken text"
    if isinstance(error, FileNotFoundError) and error.filename == executable and os.path.exists(executable):
        return f"cannot start {executable}: its `#!` line names no interpreter that exists, or ends in CRLF"
    reason = error.strerror if error.filename == executable else describe(error)
    return f"cannot start {executable}: {reason}"
