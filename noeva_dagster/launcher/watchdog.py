"""A process that outlives its worker just long enough to end the worker's groups and remove its folders.

The worker tells it of each through a pipe, as `+what` and `-what`. However the worker ends, the system closes the pipe.
"""

import atexit
import os
import select
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from noeva_dagster.launcher.folders import remove_folder
from noeva_dagster.launcher.groups import end_group

_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import run_watchdog; run_watchdog()"
_READ_EVERY = 100  # milliseconds; waking for each message would slow short programs down


def group_entry(group: int, kill_after_ms: int) -> bytes:
    return b"%d %d" % (group, kill_after_ms)


def pipe_entry(descriptor: int) -> bytes:
    """Names a program that is starting by the pipe that is its stderr. Only Linux can find it by that."""
    return b"pipe:[%d]" % os.fstat(descriptor).st_ino


def folder_entry(folder: str) -> bytes:
    return os.fsencode(os.path.abspath(folder))


class _Watchdog:
    """Starts the watchdog from the worker, and tells it what there is to clean up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: set[bytes] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Starts the process before there is anything to tell of, so that telling of it takes one write."""
        self._tell(b"-\0")

    def watch(self, entry: bytes) -> None:
        self._entries.add(entry)
        self._tell(b"+%s\0" % entry)

    def release(self, entry: bytes) -> None:
        self._entries.discard(entry)
        self._tell(b"-%s\0" % entry)

    def dismiss(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()

    def disown(self) -> None:
        """A forked copy of the worker must not keep the pipe open."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.returncode = 0
        self._lock = threading.Lock()
        self._entries = set()
        self._process = None

    def _tell(self, message: bytes) -> None:
        if sys.platform == "win32":
            return
        with self._lock:
            if self._process and self._process.stdin:
                with suppress(BrokenPipeError):  # it was killed, and another takes over
                    self._process.stdin.write(message)
                    return
                self.dismiss()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
            assert self._process.stdin
            self._process.stdin.write(b"".join(b"+%s\0" % entry for entry in list(self._entries)))


WATCHDOG = _Watchdog()
atexit.register(WATCHDOG.dismiss)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=WATCHDOG.disown)


def run_watchdog() -> None:
    """Waits in the watchdog's own process until the worker is gone, and then cleans up after it."""
    folders = []
    pipes = set()
    graces = {}  # for each group, the seconds between SIGTERM and SIGKILL
    for entry in _entries_left_by_worker():
        if entry.startswith(b"/"):
            folders.append(os.fsdecode(entry))
        elif entry.startswith(b"pipe"):
            pipes.add(entry)
        else:
            group, kill_after_ms = entry.split()
            graces[int(group)] = int(kill_after_ms) / 1000
    for starting_group in _groups_writing_to(pipes):
        graces.setdefault(starting_group, 0)

    endings = [threading.Thread(target=end_group, args=(group, grace)) for group, grace in graces.items()]
    for ending in endings:
        ending.start()
    for ending in endings:
        ending.join()
    for folder in folders:
        remove_folder(folder)


def _entries_left_by_worker() -> set[bytes]:
    """Reads stdin to its end, and returns the entries that were watched and never released."""
    entries: set[bytes] = set()
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    unfinished = b""
    while received := os.read(0, 1 << 16):
        *messages, unfinished = (unfinished + received).split(b"\0")
        for message in messages:
            if message.startswith(b"+"):
                entries.add(message[1:])
            else:
                entries.discard(message[1:])
        hang_up.poll(_READ_EVERY)
    return entries


def _groups_writing_to(pipes: set[bytes]) -> Iterator[int]:
    if not pipes:
        return
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(os.readlink(process / "fd/2")) in pipes:
                yield os.getpgid(int(process.name))
