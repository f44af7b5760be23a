"""How much of the records a run may hold at once."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import byte_count

LEAST_LIMIT = "1GB"
_BATCHES_IN_LIMIT = 60  # several are being read, worked on and stored at once, and polars' sizes leave out its overhead
_TIMES_THE_FILES = 3  # at least; statements take over four times their size
_TIMES_THE_RECORDS = 4  # for a step's input, its output and what it works with
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class MemoryBudget:
    limit: str | None = None

    @property
    def batch_size(self) -> float:
        """In bytes."""
        return byte_count(self.limit) / _BATCHES_IN_LIMIT if self.limit else math.inf

    def require_room_to_parse(self, size: int) -> None:
        if not self.limit and size * _TIMES_THE_FILES > (there := machine_memory()):
            raise StepError(
                f"{size / 1e9:,.1f} GB of files cannot fit as rows in this machine's {there / 1e9:,.1f} GB of memory; "
                "give the pipeline a `memory_limit`, such as 4GB, and it works in batches"
            )

    def require_room_for_all(self, height: int, size: float) -> None:
        if self.limit and (needed := size * _TIMES_THE_RECORDS) > byte_count(self.limit):
            raise StepError(
                f"this step needs all its {height:,} records at once, about {needed / 1e9:,.1f} GB, and "
                f"`memory_limit` is {self.limit}"
            )


def machine_memory() -> float:
    sizes = [math.inf]
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(sizes)
