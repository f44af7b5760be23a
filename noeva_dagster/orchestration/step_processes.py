"""What a step needs when it runs in a process of its own, here or on a worker."""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.orchestration.dagster_internals import STORAGE_MODULES
from noeva_dagster.runs.run import PipelineRun

_WATCH_EVERY = 1  # seconds
PRELOADED = ["noeva_dagster.orchestration.launch", *STORAGE_MODULES]


@cache
def die_with_parent() -> None:
    """A step must not go on, and perhaps deliver, once its run has lost the lock."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def interrupted_with(run: PipelineRun) -> Iterator[None]:
    """A step on another host is interrupted when its run is cancelled, or has lost its lock."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_WATCH_EVERY):
            with suppress(NoevaError):  # the database is away, and will tell when it is back
                if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
                    continue
                must_stop = run.folder.is_cancelled() or run.has_lost_lock()
                if must_stop and not done.is_set():
                    os.kill(os.getpid(), signal.SIGINT)
                    return

    if run.home.settings.database:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
