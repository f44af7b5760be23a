"""Work on several things at once within a step. polars and hashlib release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = min(os.cpu_count() or 1, 8)


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int = _CORES) -> Iterator[Result]:
    """`map`, in order, that runs only a little ahead of its reader, so that results do not pile up."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
