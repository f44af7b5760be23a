"""The lock that lets one run of a pipeline go at a time, and that nested runs are told of."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from noeva_dagster.errors import NoevaError
from noeva_dagster.state.home import Home
from noeva_dagster.state.vault import IDENTITY_FILE, identity_path

_HELD = "NOEVA_HELD_LOCKS"


def nested_environment(home: Home, pipeline: str) -> dict[str, str]:
    """What a `noeva run` that this run starts must know."""
    held = os.pathsep.join(filter(None, [os.environ.get(_HELD), home.lock(pipeline).lock_file]))
    instance = {"DAGSTER_HOME": chosen} if (chosen := os.environ.get("DAGSTER_HOME")) else {}
    vault = {IDENTITY_FILE: str(identity_path())} if {IDENTITY_FILE, "XDG_CONFIG_HOME"} & os.environ.keys() else {}
    return {"NOEVA_HOME": str(home.path), _HELD: held, **instance, **vault}


def refuse_to_wait_for_caller(home: Home, pipeline: str) -> None:
    if home.exists() and home.lock(pipeline).lock_file in os.environ.get(_HELD, "").split(os.pathsep):
        raise NoevaError(f"`{pipeline}` calls itself: this run was started by a run of it, and would wait for ever")


@contextmanager
def locked(home: Home, pipeline: str, while_waiting: Callable[[], None]) -> Iterator[None]:
    refuse_to_wait_for_caller(home, pipeline)
    lock = home.lock(pipeline)
    while True:
        try:
            lock.acquire(timeout=0.2)
            break
        except Timeout:
            while_waiting()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def locked_if_free(home: Home, pipeline: str) -> Iterator[bool]:
    lock = home.create().lock(pipeline)
    with suppress(Timeout):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()
