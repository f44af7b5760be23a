"""Work on several things at once within a step. polars and hashlib release the GIL, so threads are enough."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Generic, TypeVar

from noeva_dagster.model.errors import TimedOut

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = min(os.cpu_count() or 1, 8)
_WINDING_DOWN = 0.5  # seconds
_PROGRESS_EVERY = 0.25  # seconds


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES) -> Iterator[Result]:
    """Works like `map`, in order, but only a little ahead of its reader, so that results do not pile up."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(copy_context().run, work, item))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class WorkQueue(Generic[Result]):
    """Like `map_ahead`, for a caller that is handed its work piece by piece. With no threads it works at once."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads) if threads else None
        self._started: deque[Future[Result]] = deque()

    def submit(self, work: Callable[[], Result]) -> list[Result]:
        """Returns the next results in order: those that are ready, and those that it waited for to stay short."""
        if self._pool is None:
            return [work()]
        self._started.append(self._pool.submit(copy_context().run, work))
        results = []
        while self._started and (self._started[0].done() or len(self._started) > self._threads):
            results.append(self._started.popleft().result())
        return results

    def drain(self) -> list[Result]:
        results = [future.result() for future in self._started]
        self._started.clear()
        return results

    def close(self) -> None:
        """Waits for the work in hand, and drops the rest."""
        self._started.clear()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def for_each(
    work: Callable[[int], bool],
    total: int,
    threads: int,
    cancelled: threading.Event,
    progress: Callable[[int, int], None],
) -> int:
    """Work on 0, 1, 2… until all are done or `work` returns false, and say how many were never begun.

    A slow one holds up no other. An error or an interrupt sets `cancelled`, then waits for the work in hand.
    """
    waiting = iter(range(total))  # shared by the threads, each of which takes the next number
    done = [0] * threads  # a count for each thread, so that none needs a lock
    halted = threading.Event()

    def keep_working(thread: int) -> None:
        while not (halted.is_set() or cancelled.is_set()):
            number = next(waiting, None)
            if number is None:
                return
            if not work(number):
                halted.set()
            done[thread] += 1

    with ThreadPoolExecutor(threads) as pool:
        try:
            busy = {pool.submit(copy_context().run, keep_working, thread) for thread in range(min(threads, total))}
            while busy:
                progress(sum(done), total)
                ended, busy = wait(busy, _PROGRESS_EVERY, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        except BaseException:
            cancelled.set()
            raise
    return sum(1 for _ in waiting)


def within(timeout_ms: int, work: Callable[[], Result], give_up: Callable[[], object]) -> Result:
    """Returns what `work` does, if in time; 0 is no limit. A thread cannot be ended, so `give_up` must stop it."""
    outcome: Future[Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        limit = timeout_ms / 1000 if timeout_ms else None
        if not wait([outcome], limit).done:
            raise TimedOut(timeout_ms)
    except BaseException:
        give_up()
        wait([outcome], _WINDING_DOWN)
        raise
    return outcome.result()
