"""Process groups. The watchdog imports this too, so it needs nothing but the standard library."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_POLL_EVERY = 0.02  # seconds between two looks at a group that is ending
_DYING = 2  # seconds that the system may take over SIGKILL


def end_group(group: int, grace: float, pause: Callable[[float], object] = time.sleep) -> None:
    """Sends SIGTERM, then SIGKILL to whatever is left after `grace` seconds, or at once if interrupted."""
    if not _signal(group, signal.SIGTERM):
        return
    try:
        _wait(group, grace, pause)
    finally:
        _signal(group, signal.SIGKILL)
    _wait(group, _DYING, pause)


def _wait(group: int, seconds: float, pause: Callable[[float], object]) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and _is_running(group):
        pause(_POLL_EVERY)


def _signal(group: int, number: int) -> bool:
    """Sends a signal to the group, and tells whether anything was there to get it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _is_running(group: int) -> bool:
    if not _signal(group, 0):
        return False
    # A signal also reaches zombies, and in a container nothing may ever collect those.
    return sys.platform != "linux" or _has_living_member(group)


def _has_living_member(group: int) -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            # The line reads `pid (name) state parent group …`, and the name may hold spaces and brackets.
            after_name = (process / "stat").read_bytes().rpartition(b")")[2]
            state, _parent, member_of = after_name.split()[:3]
            if int(member_of) == group and state != b"Z":
                return True
    return False
