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
    """For a program that is starting, with this pipe as its stderr. Only Linux can find it by that."""
    return b"pipe:[%d]" % os.fstat(descriptor).st_ino


def folder_entry(folder: str) -> bytes:
    return os.fsencode(os.path.abspath(folder))


class _Watchdog:
    """The worker's side."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: set[bytes] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Before there is anything to tell of, so that telling of it takes one write."""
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
        self._lock, self._entries, self._process = threading.Lock(), set(), None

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
    entries: set[bytes] = set()
    hang_up, unfinished = select.poll(), b""
    hang_up.register(0, select.POLLHUP)
    while received := os.read(0, 1 << 16):
        *messages, unfinished = (unfinished + received).split(b"\0")
        for message in messages:
            (entries.add if message.startswith(b"+") else entries.discard)(message[1:])
        hang_up.poll(_READ_EVERY)

    folders = {entry for entry in entries if entry.startswith(b"/")}
    pipes = {entry for entry in entries if entry.startswith(b"pipe")}
    graces = dict.fromkeys(_groups_writing_to(pipes), 0)
    graces |= {int(group): int(grace) for group, grace in map(bytes.split, entries - folders - pipes)}
    endings = [threading.Thread(target=end_group, args=(group, grace / 1000)) for group, grace in graces.items()]
    for ending in endings:
        ending.start()
    for ending in endings:
        ending.join()
    for folder in folders:
        remove_folder(os.fsdecode(folder))


def _groups_writing_to(pipes: set[bytes]) -> Iterator[int]:
    for process in Path("/proc").glob("[0-9]*") if pipes else ():
        with suppress(OSError):
            if os.fsencode(os.readlink(process / "fd/2")) in pipes:
                yield os.getpgid(int(process.name))
