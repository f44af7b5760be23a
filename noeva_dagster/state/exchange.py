"""Hands records from step to step within one process. The store is the truth; this is only its cache."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import polars as pl

from noeva_dagster.errors import StepError, describe
from noeva_dagster.state.run_folder import RunFolder, Selection

_WORTH_A_THREAD = 100_000  # records


class Exchange:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._reads_left: Counter[str] = Counter()
        self._cached: dict[str, pl.DataFrame] = {}
        self._storing: list[tuple[str, Future[None]]] = []

    def expect(self, reads: Iterable[str]) -> None:
        """A stream then stays in memory until it has been read as often as it is named here."""
        self._reads_left.update(reads)

    def put(
        self, stream: str, records: pl.DataFrame, selection: Selection | None = None, inputs: Sequence[str] = ()
    ) -> None:
        """Large records are stored while the next step works on them."""
        self.flush()
        if self._reads_left[stream] > 0:
            self._cached[stream] = records
        if stream in self._cached and records.height >= _WORTH_A_THREAD:
            thread = ThreadPoolExecutor(1)
            # A clone, because polars locks a frame against other threads while it works on it.
            storing = thread.submit(self._folder.save_records, stream, records.clone(), selection, inputs)
            self._storing.append((stream, storing))
            thread.shutdown(wait=False)
        else:
            self._folder.save_records(stream, records, selection, inputs)

    def take(self, stream: str) -> pl.DataFrame:
        if stream not in self._cached:
            self.flush()
            return self._folder.records(stream)
        self._reads_left[stream] -= 1
        return self._cached[stream] if self._reads_left[stream] else self._cached.pop(stream)

    def flush(self) -> None:
        """Wait until everything is in the store."""
        while self._storing:
            stream, storing = self._storing.pop()
            if error := storing.exception():
                raise StepError(f"could not store the records of `{stream}`: {describe(error)}") from error
