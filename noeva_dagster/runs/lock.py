"""The lock that lets one run of a pipeline go at a time: a file's, or with `database` an advisory one of PostgreSQL."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from filelock import Timeout

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest
from noeva_dagster.security.vault import IDENTITY_FILE, identity_path
from noeva_dagster.state.home import Home

_HELD = "NOEVA_HELD_LOCKS"
_TRY_EVERY = 0.2  # seconds
_IS_HELD = sa.text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted"
    " AND (classid::bigint << 32 | objid::bigint) = :key"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


def nested_environment(home: Home, pipeline: str) -> dict[str, str]:
    """Gives what a `noeva run` that this run starts must know."""
    held = os.pathsep.join(filter(None, [os.environ.get(_HELD), home.lock(pipeline).lock_file]))
    variables = {**home.variables, _HELD: held}
    if os.environ.get("DAGSTER_HOME") and not home.is_apart:
        variables["DAGSTER_HOME"] = os.environ["DAGSTER_HOME"]
    if IDENTITY_FILE in os.environ or "XDG_CONFIG_HOME" in os.environ:
        variables[IDENTITY_FILE] = str(identity_path())
    return variables


def is_nested() -> bool:
    return _HELD in os.environ


def refuse_to_wait_for_caller(home: Home, pipeline: str) -> None:
    if home.exists() and home.lock(pipeline).lock_file in os.environ.get(_HELD, "").split(os.pathsep):
        raise NoevaError(f"`{pipeline}` calls itself: this run was started by a run of it, and would wait for ever")


@contextmanager
def locked(home: Home, pipeline: str, run_id: str, while_waiting: Callable[[], None]) -> Iterator[None]:
    refuse_to_wait_for_caller(home, pipeline)
    while True:
        with locked_if_free(home, pipeline, run_id) as is_ours:
            if is_ours:
                yield
                return
        while_waiting()
        time.sleep(_TRY_EVERY)


@contextmanager
def locked_if_free(home: Home, pipeline: str, run_id: str = "") -> Iterator[bool]:
    if home.settings.database:
        with home.operations.session() as session:
            # The second lock tells anyone whose the first is, and goes with it.
            tries = (
                sa.func.pg_try_advisory_lock(sa.cast(key, sa.BigInteger))
                for key in (_key(pipeline), _key(pipeline, run_id))
            )
            yield all(session.scalar(sa.select(each)) for each in tries)
        return
    lock = home.create().lock(pipeline)
    with suppress(Timeout):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def has_lost_lock(home: Home, pipeline: str, run_id: str) -> bool:
    """A file's lock cannot be lost: the steps die with its holder."""
    if not home.settings.database:
        return False
    with home.operations.connected() as connection:
        return not connection.scalar(_IS_HELD, {"key": _key(pipeline, run_id)})


def _key(*names: str) -> int:
    return int(digest("noeva", *names), 16)
