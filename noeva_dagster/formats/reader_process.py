"""A process of its own, with a cap on memory and time, for a library that a damaged file can make abort.

Starting one takes far longer than reading a small file, so it is kept for the next. It ends when its input closes.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.threads import CORES

Result = TypeVar("Result")

_LEAST_GIGABYTES = 2
_FILE_BYTES_PER_GIGABYTE = 50_000_000  # a larger file gets more memory
_SECONDS_PER_GIGABYTE = 30  # of processor time, for one call


class ReaderProcess:
    def __init__(self, gigabytes: int) -> None:
        self.gigabytes = gigabytes
        self.has_failed = False  # a call that is under way counts as failed
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(gigabytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "POLARS_MAX_THREADS": str(CORES)},
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls the function in the process. Raises `UnreadableFile` if the function does, or if the process dies."""
        assert self._process.stdin and self._process.stdout
        self.has_failed = True
        try:
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer: Result | Exception = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self._why_it_ended() from None
        if isinstance(answer, MemoryError):
            raise self._over_the_cap()
        if isinstance(answer, Exception):
            raise answer
        self.has_failed = False
        return answer

    def _why_it_ended(self) -> Exception:
        code = self._process.wait()
        if code < 0:  # by a signal
            return self._over_the_cap()
        return ChildProcessError(f"the process that reads the file ended with the code {code}")

    def _over_the_cap(self) -> UnreadableFile:
        seconds = self.gigabytes * _SECONDS_PER_GIGABYTE
        return UnreadableFile(
            f"the file is damaged, or a part of it needs more than the limit of {self.gigabytes} GB or {seconds} s"
        )

    def end(self) -> None:
        with suppress(BrokenPipeError), self._process:  # which closes the pipes, and waits
            self._process.kill()


_idle: SimpleQueue[ReaderProcess] = SimpleQueue()


@contextmanager
def reader_process(file_size: int) -> Iterator[ReaderProcess]:
    """Lends a process for reading one file. It is not used again after a large file or a failure."""
    gigabytes = _LEAST_GIGABYTES + file_size // _FILE_BYTES_PER_GIGABYTE
    is_small = gigabytes == _LEAST_GIGABYTES
    process = _idle_or_new() if is_small else ReaderProcess(gigabytes)
    try:
        yield process
    finally:
        if is_small and not process.has_failed:
            _idle.put(process)
        else:
            process.end()


def _idle_or_new() -> ReaderProcess:
    with suppress(Empty):
        process = _idle.get_nowait()
        if process.is_alive:
            return process
        process.end()
    return ReaderProcess(_LEAST_GIGABYTES)


@atexit.register
def _end_idle_processes() -> None:
    while not _idle.empty():
        _idle.get().end()


def _answer_calls(gigabytes: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower cap holds already
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes * 10**9, gigabytes * 10**9))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, gigabytes * _SECONDS_PER_GIGABYTE)  # its signal ends the process
        sys.stdout.buffer.write(_answer(function, arguments))
        sys.stdout.buffer.flush()


def _answer(function: Callable[..., object], arguments: tuple[Any, ...]) -> bytes:
    try:
        return pickle.dumps(function(*arguments))
    except Exception as error:
        return pickle.dumps(error)


if __name__ == "__main__":
    _answer_calls(int(sys.argv[1]))
