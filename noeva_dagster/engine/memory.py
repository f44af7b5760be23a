"""How much of the records a run may hold at once."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import byte_count

LEAST_LIMIT = "1GB"
_BATCH = 12_000_000  # bytes; smaller batches cost time in Python, and larger ones leave the processor's cache
_MOST_BATCHES = 128  # a sort merges slices of all batches
_LEAST_PER_COLUMN = 1_500_000  # bytes; each column of each batch costs time in Python
_BATCHES_IN_LIMIT = 100  # several are being read, worked on and stored at once, and polars' sizes leave out overhead
_HOLDINGS_IN_LIMIT = 6  # a step holds its input and its output, again with polars' overhead
_TIMES_THE_RECORDS = 4  # for a step's input, its output and what it works with
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class MemoryBudget:
    """All sizes are in bytes, as polars estimates them."""

    limit: str | None = None  # the pipeline's `memory_limit`

    @property
    def bound(self) -> float:
        return byte_count(self.limit) if self.limit else machine_memory() / 2

    @property
    def batch_size(self) -> float:
        return min(_BATCH, self.bound / _BATCHES_IN_LIMIT) if self.limit else _BATCH

    def batch_size_for(self, input_size: float, width: int) -> float:
        """Very large and very wide inputs get larger batches, as far as the bound allows."""
        wanted = max(input_size / _MOST_BATCHES, width * _LEAST_PER_COLUMN)
        allowed = self.bound / _BATCHES_IN_LIMIT
        return max(self.batch_size, min(wanted, allowed))

    @property
    def most_held(self) -> float:
        """How much of one stream may wait in memory. What is beyond that waits on disk."""
        return self.bound / _HOLDINGS_IN_LIMIT

    def require_room_for_all(self, height: int, size: float) -> None:
        if self.limit:
            needed = size * _TIMES_THE_RECORDS
            room, said = self.bound, f"`memory_limit` is {self.limit}"
        else:
            needed = size * 2  # nobody has set a limit, so only what cannot work is refused
            room, said = machine_memory(), f"this machine has {machine_memory() / 1e9:,.1f} GB"
        if needed > room:
            raise StepError(
                f"this step needs all its {height:,} records at once, about {needed / 1e9:,.1f} GB, and {said}"
            )


@cache
def machine_memory() -> float:
    sizes = [math.inf]
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(sizes)
