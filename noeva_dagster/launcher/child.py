"""A running program and its pipes. `communicate` will not do: it hangs while a grandchild holds stdout."""

import os
import select
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from noeva_dagster.launcher.groups import end_group
from noeva_dagster.launcher.program import Program
from noeva_dagster.launcher.watchdog import WATCHDOG, group_entry, pipe_entry
from noeva_dagster.security.masks import Sink

_PIPE = 1 << 16
_LAST_READS = 32  # more than a pipe holds, yet an end to a process that left the group and keeps writing


def _start(program: Program, stderr: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        program.argv,
        bufsize=0,
        stdin=subprocess.DEVNULL if program.stdin is None else subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd=program.cwd,
        env=program.env,
        start_new_session=True,
    )


def _start_watched(program: Program) -> "tuple[subprocess.Popen[bytes], bytes]":
    """Starts the program, and returns it with the entry by which the watchdog knows its group."""
    read_end, write_end = os.pipe()
    stderr = open(read_end, "rb", buffering=0)  # noqa: SIM115
    # The worker may die before it learns the program's id, so until then the watchdog knows it by its stderr.
    starting = pipe_entry(read_end)
    WATCHDOG.watch(starting)
    try:
        process = _start(program, write_end)
        entry = group_entry(process.pid, program.kill_after_ms)
        WATCHDOG.watch(entry)
    except BaseException:
        stderr.close()
        raise
    finally:
        os.close(write_end)
        WATCHDOG.release(starting)
    process.stderr = stderr
    return process, entry


class GroupLeader:
    """A program in a process group of its own. One thread serves all its pipes."""

    def __init__(self, program: Program, stdout: Sink, stderr: Sink) -> None:
        self.process, self._entry = _start_watched(program)
        process = self.process
        assert process.stdout and process.stderr
        self._grace = program.kill_after_ms / 1000
        self._sinks = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
        self._input = iter(program.stdin or ())
        self._unsent = memoryview(b"")
        self._poll = select.poll()
        for descriptor in self._sinks:
            self._poll.register(descriptor, select.POLLIN)
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)
            self._poll.register(process.stdin, select.POLLOUT)
        self._exit: int | None = None
        with suppress(AttributeError, OSError):  # only Linux can wake us when the leader exits
            self._exit = os.pidfd_open(process.pid)
            self._poll.register(self._exit, select.POLLIN)

    def serve(self, seconds: float) -> None:
        """Move what can be moved through the pipes, waiting at most this long for something to happen."""
        if self._exit is None and not self._sinks:
            seconds = min(seconds, 0.001)
        for descriptor, events in self._poll.poll(seconds * 1000):
            if descriptor == self._exit:
                self._poll.unregister(descriptor)
            elif descriptor in self._sinks:
                self._receive(descriptor, events)
            elif self.process.stdin:
                self._send(self.process.stdin)

    def end(self) -> None:
        """End whatever is left of the group, and take what it still wrote."""
        stdin = self.process.stdin
        if stdin and not stdin.closed:
            self._poll.unregister(stdin)  # left open, or the program would take a part of its input for the whole
        try:
            end_group(self.process.pid, self._grace, self._serve_while_ending)
            for _ in range(_LAST_READS):
                if not self._sinks:
                    break
                self.serve(0)
        finally:
            self.process.wait()
            WATCHDOG.release(self._entry)
            for pipe in filter(None, (stdin, self.process.stdout, self.process.stderr)):
                pipe.close()
            if self._exit is not None:
                os.close(self._exit)

    def _serve_while_ending(self, seconds: float) -> None:
        self.serve(seconds)
        self.process.poll()

    def _receive(self, descriptor: int, events: int) -> None:
        is_closed_and_empty = events == select.POLLHUP
        piece = b"" if is_closed_and_empty else os.read(descriptor, _PIPE)
        if piece:
            self._sinks[descriptor](piece)
        else:
            self._poll.unregister(descriptor)
            del self._sinks[descriptor]

    def _send(self, stdin: IO[bytes]) -> None:
        if not self._unsent:
            next_piece = next((piece for piece in self._input if piece), b"")
            self._unsent = memoryview(next_piece)
        if self._unsent:
            with suppress(BrokenPipeError):  # a program need not read all of its input
                sent = stdin.write(self._unsent[:_PIPE]) or 0  # it gives None if the pipe is full
                self._unsent = self._unsent[sent:]
                return
        self._poll.unregister(stdin)
        stdin.close()


class LoneChild:
    """For Windows, which has no groups and cannot poll a pipe: a thread for each pipe, and the child alone is ended."""

    def __init__(self, program: Program, stdout: Sink, stderr: Sink) -> None:
        process = _start(program)
        self.process = process
        assert process.stdout and process.stderr
        self._errors: list[Exception] = []
        self._threads = [
            self._copy(_pieces(process.stdout), stdout, process.stdout),
            self._copy(_pieces(process.stderr), stderr, process.stderr),
        ]
        if process.stdin:
            self._threads.append(self._copy(iter(program.stdin or ()), self._send, process.stdin))

    def serve(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        if self._errors:
            raise self._errors[0]

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for thread in self._threads:
            thread.join(1)  # a grandchild may hold the pipe for ever
        self.serve(0)

    def _send(self, piece: bytes) -> None:
        with suppress(OSError):
            while piece and self.process.stdin:
                sent = self.process.stdin.write(piece)
                piece = piece[sent:]

    def _copy(self, pieces: Iterator[bytes], sink: Sink, pipe: IO[bytes]) -> threading.Thread:
        def copy() -> None:
            with pipe:
                try:
                    for piece in pieces:
                        sink(piece)
                except Exception as error:
                    self._errors.append(error)

        thread = threading.Thread(target=copy, daemon=True)
        thread.start()
        return thread


def _pieces(pipe: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: pipe.read(_PIPE), b"")


Child: type[GroupLeader | LoneChild] = LoneChild if sys.platform == "win32" else GroupLeader
